"""What crosses to a host that does not share our file system, and where it lies there."""

import errno
import io
import os
import stat
import tarfile
from collections.abc import Callable
from typing import IO

from msgspec import Struct

from orchestrator.backends.base import Staging
from orchestrator.core.errors import OrchError
from orchestrator.core.job import Job, Recipe
from orchestrator.core.profile import Profile
from orchestrator.core.text import quote
from orchestrator.store import markers, rows
from orchestrator.store.home import Home
from orchestrator.system import files
from orchestrator.system.entry import describe

EVERYTHING = "."


class Slot(Struct, frozen=True, array_like=True, gc=False):
    """One task of a launch. Its inputs and outputs are relative to `base` here, and to its workspace there."""

    job: int
    position: int
    attempt: int
    workspace: str
    notice: str  # the name of its scheduler's log
    base: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


class Plan(Struct, frozen=True, kw_only=True):
    """A launch, as the mirror needs to know it."""

    token: str
    host: str | None
    made_at: float
    directory: str
    files: tuple[str, ...]
    workspaces: tuple[str, ...]  # of its jobs; a sweep's tasks make their own
    slots: tuple[Slot, ...]
    portal: bool  # then all the workspace crosses, and its links are not ours to follow
    umask: int

    def claim(self, slot: int) -> str:
        return f"{markers.claim_prefix(self.directory, self.token)}{slot}"


class Layout:
    def __init__(self, profile: Profile, home: Home) -> None:
        root = profile.remote_root or ""
        if not os.path.isabs(root) or "$" in root:
            raise OrchError(
                f"backends.{profile.name}.remote_root must be an absolute path without variables, not {root!r}."
            )
        self.root = f"{root.rstrip('/')}/{home.id}"
        self.work_root = home.work_root(profile)

    def name(self, path: str) -> str:
        """Relative to the root."""
        inside = path.startswith(f"{self.work_root}/")
        return path[len(self.work_root) + 1 :] if inside else f"portals{os.path.normpath(path)}"

    def there(self, path: str) -> str:
        return f"{self.root}/{self.name(path)}"

    def task_list(self, plan: Plan) -> str:
        """Relative to the root. Reports run this file, so it gets its name only once all has arrived."""
        return f"{self.name(plan.directory)}/.tasks.{plan.token}"


def slots_of(home: Home, staging: Staging, element_log: Callable[[str, int], str]) -> tuple[Slot, ...]:
    return tuple(
        Slot(
            member.job.id,
            position,
            member.task.attempt,
            member.job.task_workspace(position),
            os.path.basename(markers.attempt_log(member.job, position, member.task, element_log)),
            *_paths(home, member.job, position, staging.recipe),
        )
        for member in staging.members
        for position in range(member.first, member.stop)
    )


def _paths(home: Home, job: Job, position: int, recipe: Recipe) -> tuple[str, tuple[str, ...], tuple[str, ...]]:
    if recipe.portal:
        return job.workspace, (EVERYTHING,), (EVERYTHING,)
    base = rows.filled(home, job, position, job.cwd)

    def relative(texts: tuple[str, ...]) -> tuple[str, ...]:
        paths = (os.path.normpath(rows.filled(home, job, position, text)) for text in texts)
        return tuple(dict.fromkeys(os.path.relpath(path, base) if os.path.isabs(path) else path for path in paths))

    made = (job.creates,) if job.creates and not os.path.isabs(job.creates) else ()
    return base, relative(recipe.inputs), relative(recipe.outputs + made)


def is_ours(name: str) -> bool:
    """Whether a path in a workspace is one of the files by which a job is run and followed."""
    top = name.partition("/")[0]
    named = (markers.STDOUT, markers.STDERR, markers.EARLIER_ATTEMPTS, markers.NATIVE_ID, markers.SUBMITTED)
    return top in named or top.startswith((".claim.", ".tasks.", ".scheduler.", ".orch.", ".app_wrapper_"))


def pack(plan: Plan, layout: Layout, sink: IO[bytes]) -> None:
    """Writes the archive that puts a launch in place."""
    try:
        with tarfile.open(fileobj=sink, mode="w", format=tarfile.GNU_FORMAT) as archive:
            _Packer(plan, layout, archive).add_all()
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):  # of the sink: no fault of the job's, and it may pass
            raise
        raise OrchError(f"Its input cannot be sent: {describe(error)}.") from None


class _Packer:
    def __init__(self, plan: Plan, layout: Layout, archive: tarfile.TarFile) -> None:
        self._plan = plan
        self._layout = layout
        self._archive = archive
        self._sent: dict[str, str] = {}
        self._names: set[str] = set()

    def add_all(self) -> None:
        plan, layout = self._plan, self._layout
        for workspace in plan.workspaces:
            self._directory(layout.name(workspace))
        for path in plan.files:
            self._add(path, layout.name(path))
        lines = []
        for number, slot in enumerate(plan.slots):
            workspace = layout.name(slot.workspace)
            if os.path.isdir(plan.claim(number)):
                self._directory(layout.name(plan.claim(number)))
            for path in (*slot.inputs, *slot.outputs):
                if path.partition("/")[0] == "..":
                    raise OrchError(
                        f"{path} is outside the job's directory, {slot.base}, so it has no place in the remote "
                        "workspace. Link to it from there, or use --cwd."
                    )
            for path in slot.inputs:
                self._add(
                    os.path.join(slot.base, path), os.path.normpath(f"{workspace}/{path}"), top=path == EVERYTHING
                )
            for parent in filter(None, map(os.path.dirname, slot.outputs)):
                self._directory(f"{workspace}/{parent}")
            words = map(quote, (layout.there(slot.workspace), slot.notice, *slot.outputs))
            lines.append(f"o_task {number} {slot.attempt} {' '.join(words)}\n")
        tasks = os.fsencode("".join(lines))
        entry = self._entry(f"{layout.task_list(plan)}.partial", files.PRIVATE_FILE, tarfile.REGTYPE)
        entry.size = len(tasks)
        self._archive.addfile(entry, io.BytesIO(tasks))

    def _entry(self, name: str, mode: int, kind: bytes) -> tarfile.TarInfo:
        # GNU tar gives up on a parent that it must make by itself if another tar makes it at the same moment.
        if parent := os.path.dirname(name):
            self._directory(parent)
        entry = tarfile.TarInfo(name)
        entry.mode, entry.type, entry.mtime = mode, kind, int(self._plan.made_at)
        self._names.add(name)
        return entry

    def _directory(self, name: str) -> None:
        if name not in self._names:
            self._archive.addfile(self._entry(name, files.PRIVATE_DIRECTORY, tarfile.DIRTYPE))

    def _add(self, path: str, name: str, above: tuple[tuple[int, int], ...] = (), *, top: bool = False) -> None:
        portal = self._plan.portal
        status = os.stat(path, follow_symlinks=not portal)
        if stat.S_ISDIR(status.st_mode):
            if (status.st_dev, status.st_ino) in above:
                raise OrchError(f"Its input cannot be sent: {path} is a link to a directory that holds it.")
            self._directory(name)
            for child in sorted(os.listdir(path)):
                if not (top and is_ours(child)):
                    self._add(f"{path}/{child}", f"{name}/{child}", (*above, (status.st_dev, status.st_ino)))
        elif not stat.S_ISREG(status.st_mode):
            raise OrchError(f"Its input cannot be sent: {path} is not a plain file or directory.")
        elif name not in self._names:
            entry = self._entry(name, status.st_mode & 0o700 | files.PRIVATE_FILE, tarfile.REGTYPE)
            entry.mtime = int(status.st_mtime)
            if path in self._sent:  # what the tasks of a sweep share crosses once
                entry.type, entry.linkname = tarfile.LNKTYPE, self._sent[path]
                return self._archive.addfile(entry)
            self._sent[path], entry.size = name, status.st_size
            with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW * portal), "rb") as file:
                self._archive.addfile(entry, file)
        return None
