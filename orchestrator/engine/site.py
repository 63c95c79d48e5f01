"""One back end in use: what we have on it, and what is to be done there."""

from collections import Counter, OrderedDict
from collections.abc import Hashable

from orchestrator.backends.base import Backend
from orchestrator.core.job import Environment, Task, Travel
from orchestrator.core.resources import Resources
from orchestrator.core.states import Word
from orchestrator.store.ledger import Ledger

Place = tuple[int, int]  # a job's id and a position in it


class Pace:
    """Lets one call run at a time, and backs off while calls fail."""

    def __init__(self) -> None:
        self.busy = False
        self.due = 0.0
        self.failures = 0

    def is_open(self, now: float) -> bool:
        return not self.busy and now >= self.due

    def back_off(self, now: float, first: float, longest: float) -> None:
        self.due = now + min(first * 2.0 ** min(self.failures, 20), longest)
        self.failures += 1

    def reset(self) -> None:
        self.due, self.failures = 0, 0


class Site:
    def __init__(self, key: str, backend: Backend, work_root: str) -> None:
        self.key = key
        self.backend = backend
        self.profile = backend.profile
        self.work_root = work_root

        self.flying: Counter[int] = Counter()  # tasks by job; lanes' tasks count for nothing here
        self.flying_total = 0
        self.used: dict[str, tuple[int, int]] = {}  # CPUs and MiB by host
        self._used_by_job: dict[int, Counter[tuple[str, int, int]]] = {}
        self.launch_directories: Counter[str] = Counter()
        self.spent_directories: set[str] = set()

        self.awaited: dict[int, tuple[list[str], float]] = {}  # by job: its many parents, and when to go through all
        self.ready: OrderedDict[Hashable, OrderedDict[int, None]] = OrderedDict()  # jobs that could travel together
        self.unexplained: set[int] = set()  # ready jobs that have not been told why they wait
        self.explained = ("", 0.0)  # the reason that the others were given, and when
        self.submissions = 0
        self.submitting = Pace()
        self.pause_reason = ""
        self.paused_as_full = False
        self.array_limit = self.array_size = backend.profile.max_array if backend.traits.own_index else 1

        self.words: dict[str, Word] = {}
        self.words_began = 0.0
        self.querying = Pace()
        self.was_empty = False  # and has accepted nothing since

        self.to_find: dict[str, tuple[str | None, set[Place]]] = {}
        self.to_void: set[Place] = set()
        self.to_cancel: set[Place] = set()
        self.voided: set[Place] = set()
        self.cancelled_at: dict[Place, float] = {}
        self.finding, self.voiding, self.cancelling = Pace(), Pace(), Pace()
        self.environment: tuple[str, Environment] | None = None  # of the last launch, with its digest

    @property
    def grace(self) -> float:
        return 0 if self.backend.traits.nearby else self.profile.grace

    def word(self, task: Task, position: int) -> Word | None:
        return self.words.get(f"{task.token} {task.native_id_at(position)}") if self.words else None

    def account(self, ledger: Ledger, task: Task, count: int) -> None:
        """Counts tasks in as they take off, and out as they land."""
        packed = task.travel is Travel.PACKED
        if task.launch_directory and not _add(self.launch_directories, task.launch_directory, count) and not packed:
            self.spent_directories.add(task.launch_directory)
        if packed:
            return
        job_id = ledger.job.id
        self.flying_total += count
        _add(self.flying, job_id, count)
        if task.host:
            resources = ledger.recipes[task.recipe].resources_for(task)
            share = (task.host, resources.cpus_per_node, resources.node_memory_mib or 0)
            _add(self._used_by_job.setdefault(job_id, Counter()), share, count)
            self._use(share, count)

    def forget(self, job_id: int) -> None:
        self.flying_total -= self.flying.pop(job_id, 0)
        for share, count in self._used_by_job.pop(job_id, Counter()).items():
            self._use(share, -count)
        self.unexplained.discard(job_id)
        self.awaited.pop(job_id, None)

    def _use(self, share: tuple[str, int, int], count: int) -> None:
        host, cpus, memory = share
        used_cpus, used_memory = self.used.get(host, (0, 0))
        self.used[host] = used_cpus + cpus * count, used_memory + memory * count

    def host_for(self, resources: Resources, *, squeeze: bool, only: str | None = None) -> str | None:
        """The least busy host that has room. With `squeeze`, room does not matter."""
        best: tuple[float, str] | None = None
        for host, capacity in (self.backend.capacity() or {}).items():
            if only not in (None, host):
                continue
            cpus, memory = self.used.get(host, (0, 0))
            fits = cpus + resources.cpus_per_node <= capacity.cpus and (
                not capacity.memory_mib or memory + (resources.node_memory_mib or 0) <= capacity.memory_mib
            )
            if (fits or squeeze or not cpus) and (best is None or cpus / capacity.cpus < best[0]):
                best = cpus / capacity.cpus, host
        return best[1] if best else None


def _add[K](counter: Counter[K], key: K, count: int) -> int:
    total = counter[key] + count
    if total:
        counter[key] = total
    else:
        del counter[key]
    return total
