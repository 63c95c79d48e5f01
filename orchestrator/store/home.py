"""The layout of ORCH_HOME."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from orchestrator.core.errors import OrchError
from orchestrator.core.job import SHARD
from orchestrator.core.profile import Profile
from orchestrator.system import files

FORMAT = 1
_COUNTER_BYTES = 21
_DIRECTORIES = (
    "active",
    "settled",
    "sweeps",
    "events",
    "sites",
    "portals",
    "made",
    "daemon",
    "work/bell",
    "work/launches",
)


class Home:
    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        default = os.environ.get("ORCH_HOME") or f"{files.xdg_directory('XDG_STATE_HOME', '.local/state')}/orch"
        self.path = os.path.abspath(os.path.expanduser(path or default))
        try:
            stamp = self._read_stamp()
        except FileNotFoundError:
            self._create()
            stamp = self._read_stamp()
        # Only the number is read of a newer stamp, whose other parts may differ.
        if stamp and stamp[0].isdecimal() and int(stamp[0]) > FORMAT:
            raise OrchError(
                f"{self.path} has format {stamp[0]}, from a newer Orch; this one reads up to {FORMAT}. Upgrade Orch."
            )
        if len(stamp) != 2 or not stamp[0].isdecimal() or not stamp[1].isalnum():
            raise OrchError(
                f"{self.path}/format is damaged, so it is not known which Orch wrote this directory. "
                "Unless a newer one did, remove that file: no job is lost by it."
            )
        self.id = stamp[1]
        status = os.stat(self.path)
        if status.st_uid != os.geteuid():
            raise OrchError(f"{self.path} belongs to another user. Set ORCH_HOME to a directory of your own.")
        if status.st_mode & 0o077:
            os.chmod(self.path, files.PRIVATE_DIRECTORY)
        if not all(os.path.isdir(f"{self.path}/{name}") for name in _DIRECTORIES):
            self._make_directories()  # purges of scratch space, and some backups, drop empty ones

    def _read_stamp(self) -> list[str]:
        with open(f"{self.path}/format", errors="replace") as file:
            return file.read(100).split()

    def _make_directories(self) -> None:
        for name in _DIRECTORIES:
            files.make_private_directory(f"{self.path}/{name}")

    def _create(self) -> None:
        self._make_directories()
        with self.locked("ids"):
            if not os.path.exists(f"{self.path}/format"):
                files.replace(f"{self.path}/format", f"{FORMAT} {self._lasting_id()}\n".encode(), durable=True)

    def _lasting_id(self) -> str:
        """Remote workspaces are found by the id, so a name keeps it in case `format` is lost."""
        for name in os.listdir(self.path):
            if name.startswith("id-"):
                return name.removeprefix("id-")
        own = os.urandom(4).hex()
        files.create(f"{self.path}/id-{own}")
        return own

    @contextmanager
    def locked(self, name: str, patience_s: float = 30) -> Iterator[int]:
        descriptor = os.open(f"{self.path}/{name}", os.O_RDWR | os.O_CREAT, files.PRIVATE_FILE)
        try:
            files.lock(descriptor, f"{self.path}/{name}", patience_s)
            yield descriptor
        finally:
            os.close(descriptor)

    def reserve_ids(self, count: int) -> range:
        with self.locked("ids") as descriptor:
            first = self._last_id(descriptor, count) + 1
            os.pwrite(descriptor, b"%20d\n" % (first + count - 1), 0)
        return range(first, first + count)

    def _last_id(self, descriptor: int, count: int) -> int:
        counter = os.pread(descriptor, _COUNTER_BYTES, 0)
        if len(counter) == _COUNTER_BYTES and counter[:2].isspace() and counter.strip().isdigit():
            last = int(counter)
            # The counter is not synced, so a power cut can leave it behind.
            wanted = range(last + 1, last + count + 1)
            if not any(os.access(at(n), os.F_OK) for n in wanted for at in (self.active_path, self.settled_path)):
                return last
        return next(self.ids_newest_first(), 0)

    def active_path(self, job_id: int) -> str:
        return f"{self.path}/active/{job_id}"

    def settled_path(self, job_id: int) -> str:
        return f"{self.path}/settled/{job_id // SHARD}/{job_id}"

    def active_ids(self) -> list[int]:
        return _numbers(f"{self.path}/active")

    def has_active_jobs(self) -> bool:
        with os.scandir(f"{self.path}/active") as entries:
            return any(entry.name.isdecimal() for entry in entries)

    def ids_newest_first(self) -> Iterator[int]:
        active: dict[int, set[int]] = {}
        for job_id in self.active_ids():
            active.setdefault(job_id // SHARD, set()).add(job_id)
        for shard in sorted({*active, *_numbers(f"{self.path}/settled")}, reverse=True):
            yield from sorted({*active.get(shard, ()), *_numbers(f"{self.path}/settled/{shard}")}, reverse=True)

    def work_root(self, profile: Profile | None = None) -> str:
        """Holds workspaces, `launches` and the doorbell, `bell`. Nodes must see it."""
        # The id keeps apart two homes that share a workspace root.
        return f"{profile.workspace_root}/{self.id}" if profile and profile.workspace_root else f"{self.path}/work"

    def workspace(self, profile: Profile, job_id: int) -> str:
        return f"{self.work_root(profile)}/{job_id // SHARD}/{job_id}"

    def ring(self, job_id: int) -> None:
        """Asks the daemon, on whatever host, to read a job's journal again."""
        with suppress(FileExistsError):
            files.create(f"{self.work_root()}/bell/{job_id}")


def _numbers(directory: str) -> list[int]:
    try:
        return sorted(int(name) for name in os.listdir(directory) if name.isdecimal())
    except FileNotFoundError:
        return []
