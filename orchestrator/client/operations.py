"""What the Python API does, written once for its blocking and its async form.

Each operation yields its results in batches, and an empty batch between any two waits for news.
"""

import math
import os
from collections.abc import Collection, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import chain, islice
from typing import Any, Literal, TypedDict, Unpack

from orchestrator.client import event_stream, intake, logs
from orchestrator.client import retry as retrying
from orchestrator.client.link import Link
from orchestrator.client.options import RECIPE_KEYS, Options, flag
from orchestrator.client.records import Record, of_task, record, task_records
from orchestrator.client.references import Target
from orchestrator.client.session import CANCEL_PATIENCE_S, Session, refusal
from orchestrator.core.errors import OrchError, UsageError, suggest
from orchestrator.core.job import Task
from orchestrator.core.states import FINAL, Cause, State
from orchestrator.store import markers
from orchestrator.store.events import Event
from orchestrator.store.journal import Change
from orchestrator.store.ledger import Ledger, codes_of

type Steps[T] = Generator[Sequence[T]]
Path = str | os.PathLike[str]
Value = Path | int | float
Texts = str | Sequence[str]
JobRef = Record | str | int
JobRefs = JobRef | Iterable[JobRef]
_BATCH = 1000


class RefusedError(OrchError):
    """The back end will not take the job. The message has its words."""


class RetryOptions(TypedDict, total=False):
    backend: str | None
    time: Texts | None
    mem: Texts | None
    mem_per_cpu: Texts | None
    disk: str | None
    cpus: int | None
    gpus: int | str | None
    nodes: int | None
    tasks: int | None
    tasks_per_node: int | None
    queue: str | None
    account: str | None
    qos: str | None
    resource: Mapping[str, Value] | Texts | None
    directive: Texts | None
    omit: Texts | None
    env: Mapping[str, Value] | Texts | None
    setup: Texts | None
    container: Path | None
    launcher: str | None
    signal: str | None
    input: Path | Sequence[Path] | None
    output: Path | Sequence[Path] | None
    retries: int | None
    retry_on: Texts | None
    max_running: int | None
    pack: int | None
    lanes: int | None
    pack_time: str | None


class JobOptions(RetryOptions, total=False):
    name: str | None
    cwd: Path | None
    shell: str | None
    after: JobRefs | None
    after_any: JobRefs | None
    after_each: JobRefs | None
    creates: Path | None
    array: range | str | None
    each: Path | Iterable[Value] | None
    table: Path | Iterable[Mapping[str, Value]] | None


def submit(session: Session, command: Sequence[Value] | None = None, **options: Unpack[JobOptions]) -> Steps[Record]:
    """Submits a job or a sweep. Returns once the scheduler has it, or it waits for a reason."""
    draft = intake.Intake(session.home, session.link.config).draft(_with_ids({"command": command, **options}))
    [target] = yield from _hand_over(session, [draft])
    if words := refusal(target.ledger):
        raise RefusedError(f"job {target.id} was refused: {words}")
    yield [record(target)]


def submit_many(
    session: Session, jobs: Iterable[Sequence[Value] | Mapping[str, Any]], **options: Unpack[JobOptions]
) -> Steps[Record]:
    """Submits separate jobs, each a command or a mapping of options. Like jobs travel as one array."""
    maker, defaults, drafts = intake.Intake(session.home, session.link.config), _with_ids(options), []
    for number, job in enumerate(jobs):
        try:
            drafts.append(maker.draft(defaults | _with_ids(job if isinstance(job, Mapping) else {"command": job})))
        except OrchError as error:
            raise UsageError(f"jobs[{number}]: {error} Nothing was submitted.") from None
    if drafts:
        yield from _batches(map(record, (yield from _hand_over(session, drafts))))


def map_over(
    session: Session,
    command: Sequence[Value] | None,
    items: Iterable[Value] | Iterable[Mapping[str, Value]],
    **options: Unpack[JobOptions],
) -> Steps[Record]:
    """Submits a sweep with a task for each item: a value is `{item}`, and a mapping has a placeholder a key."""
    if isinstance(items, str | bytes | Mapping):
        raise UsageError(f"map takes a list of items, not one {type(items).__name__}.")
    rows = list(items)
    key = "table" if rows and isinstance(rows[0], Mapping) else "each"
    if key in options:
        raise UsageError(f"map makes its own `{key}` from the items.")
    sweep: dict[str, Any] = {**options, key: rows}
    yield from submit(session, command, **sweep)


def get(session: Session, job: JobRef) -> Steps[Record]:
    """The job as it is now, whoever submitted it."""
    yield [record(_current(session, job))]


def tasks(session: Session, sweep: JobRef, *, state: Texts | None = None) -> Steps[Record]:
    """A sweep's tasks, in their order."""
    states = [State(name) for name in _known(state, State, "state")] or list(State)
    yield from _batches(task_records(_current(session, sweep), states))


def wait(session: Session, job: JobRef, *, timeout: float | None = None) -> Steps[Record]:
    """The job once it has ended, in whatever way. TimeoutError leaves it running."""
    yield from wait_all(session, [job], timeout=timeout)


def wait_all(session: Session, jobs: JobRefs, *, timeout: float | None = None) -> Steps[Record]:
    """Like `wait`, for many. The records keep the order of `jobs`."""
    _check(timeout)
    targets = session.resolve(_ids(jobs))
    for _ in _until_ended(session, targets, timeout):
        yield []
    yield from _batches(map(record, targets))


def as_completed(session: Session, jobs: JobRefs, *, timeout: float | None = None) -> Steps[Record]:
    """Each job as it ends, and of a sweep each task."""
    _check(timeout)
    named = {target.id: target for target in session.resolve(_ids(jobs))}.values()
    sweeps = [target.ledger for target in named if target.is_sweep]
    given = {ledger.job.id: bytearray(len(ledger.codes)) for ledger in sweeps}
    targets = [target for target in named if target.is_sweep or target.ledger.job.id not in given]
    earlier = ((ledger, *run) for ledger in sweeps for run in ledger.runs(codes_of(FINAL)))
    ended: list[tuple[Ledger, int, int, Task]] = []

    def observe(ledger: Ledger, change: Change) -> None:
        if (task := change.entry.task) and task.state in FINAL:
            ended.append((ledger, change.entry.first, change.entry.first + change.entry.count, task))

    def ended_tasks() -> Iterator[Record]:
        for ledger, first, stop, task in chain(earlier, ended):
            for position in range(first, stop):
                if not given[ledger.job.id][position]:
                    given[ledger.job.id][position] = True
                    yield of_task(ledger, position, task)
        ended.clear()

    for ledger in sweeps:
        ledger.observer = observe
    for done in _until_ended(session, targets, timeout):
        yield from _batches(ended_tasks())
        yield [record(target) for target in done if not target.is_sweep]


def cancel(session: Session, jobs: JobRefs, *, timeout: float = CANCEL_PATIENCE_S) -> Steps[Record]:
    """Waits up to `timeout` for the jobs to stop. After that the daemon goes on repeating the cancel."""
    _check(timeout)
    targets = session.resolve(_ids(jobs))
    for _ in session.cancelling(targets, timeout):
        yield []
    yield from _batches(map(record, targets))


def retry(
    session: Session, job: JobRef, *, cause: Texts | None = None, **options: Unpack[RetryOptions]
) -> Steps[Record]:
    """Runs again what failed or was cancelled, and revives its dependants."""
    causes, changes = _known(cause, Cause, "cause"), Options(options)
    if fixed := sorted(changes.given.keys() - RECIPE_KEYS):
        raise UsageError(f"a retry cannot change {flag(fixed[0])}.")
    target = _current(session, job)
    retrying.retry(session, target, causes, changes)
    target.ledger.refresh()
    yield [record(target)]


def events(session: Session, *, after: int = 0, follow: bool = False) -> Steps[Event]:
    """The events whose `seq` is above `after`. With `follow` it never ends."""
    batch: list[Event] = []
    for item in event_stream.stream(session, after, follow=follow):
        if item:
            batch.append(item[0])
        if not item or len(batch) >= _BATCH:
            yield batch
            batch = []


def output(
    session: Session, job: JobRef, stream: Literal["stdout", "stderr"] = "stdout", *, attempt: int | None = None
) -> Steps[str]:
    """What a job or task has written so far, by default in its latest attempt."""
    _known(stream, ("stdout", "stderr"), "stream")
    target = _current(session, job)
    if target.is_sweep:
        raise UsageError(f"job {target.id} is a sweep. Name one of its tasks, as {target.ledger.job.task_id(0)}.")
    latest = logs.last_started_attempt(target) or 0
    if attempt is not None and not 1 <= attempt <= latest:
        raise UsageError(f"job {target.id} has not started an attempt {attempt}.")
    reader = logs.Output(target, attempt or latest, [markers.STDOUT if stream == "stdout" else markers.STDERR])
    chunks = () if not latest else reader.drain() if target.state in FINAL else reader.read()
    yield [b"".join(data for _, data in chunks).decode(errors="replace")]


def _hand_over(session: Session, drafts: Sequence[intake.Draft]) -> Generator[Sequence[Record], None, list[Target]]:
    job_ids = intake.store(session.home, drafts)
    try:
        session.link.tell(job_ids)
        targets = session.resolve(map(str, job_ids))
        for _ in session.handing_over(targets):
            yield []
    except GeneratorExit, KeyboardInterrupt:
        # The caller never learns the ids, so nobody would see to these jobs.
        session.request_cancel(session.resolve(map(str, job_ids)))
        with closing(Link(session.home, session.link.config)) as link:
            link.nudge(job_ids)
        raise
    return targets


def _until_ended(session: Session, targets: Sequence[Target], timeout: float | None) -> Iterator[list[Target]]:
    session.tell(targets)
    left = len(targets)
    for done in session.follow(targets, timeout=timeout, beat=math.inf, told=True):
        left -= len(done)
        yield done
    if left:
        raise TimeoutError(f"{left} of {len(targets)} jobs have not ended within {timeout:g} s. They go on.")


def _check(timeout: object) -> None:
    if not isinstance(timeout, int | float | None):
        raise UsageError(f"timeout is a number of seconds, not {timeout!r:.80}.")


def _current(session: Session, job: JobRef) -> Target:
    return session.current(_ids([job]))[0]


def _ids(jobs: JobRefs) -> list[str]:
    ids = []
    for job in jobs if isinstance(jobs, Iterable) and not isinstance(jobs, str | bytes) else [jobs]:
        if not isinstance(job, Record | str | int):
            raise UsageError(f"a job is a record, an id or a name, not {job!r:.80}.")
        ids.append(job.id if isinstance(job, Record) else str(job))
    return ids


def _with_ids(options: Mapping[str, Any]) -> dict[str, Any]:
    given = Options(options).given
    return given | {key: _ids(given[key]) for key in ("after", "after_any", "after_each") if key in given}


def _known(names: Texts | None, known: Iterable[str], kind: str) -> Collection[str]:
    listed, choices = [names] if isinstance(names, str) else names or (), [str(name) for name in known]
    for name in listed:
        if name not in choices:
            raise UsageError(f"there is no {kind} {name!r}. {suggest(name, choices)}")
    return listed


def _batches[T](items: Iterator[T]) -> Iterator[list[T]]:
    while batch := list(islice(items, _BATCH)):
        yield batch
