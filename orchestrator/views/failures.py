"""A sweep's failures, grouped by cause, and within a cause by message and by node."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from msgspec import Struct

from orchestrator.core.job import Attempt, Task
from orchestrator.core.states import Cause, State
from orchestrator.core.text import printable
from orchestrator.store import markers
from orchestrator.store.ledger import Ledger
from orchestrator.views import sampling

LOGS_A_CAUSE = 200
_TAIL_BYTES = 4096
_LONGEST_MESSAGE = 200
_MOST_SHARES = 3
_COLOURS = r"\x1b\[[0-9;]*[mK]"
# What schedulers, shells and runtimes print after the line that matters.
_NOISE = (
    r"\W*$|srun: |slurmstepd|\[[\dT:.-]+\] error: |Execution halted|Calls: |exit status \d|make(\[\d+\])?: |"
    r"\s+at \S|\s+\.\.\. \d+ more|note: run with|Node\.js v\d|Try '\S+ --help'"
)
_ALARM = r"(?i)error|exception|fatal|fail|panic|abort|cannot|denied|not found|no such|killed|fault\b"
_PARTICULARS = (
    (r"""(?<![^\s'"`=(\[])(?!I/O)[\w.~+@%-]*/[\w.~+@%/-]*\w""", "<path>"),
    (r"(?<![\w.-])[\w-]*[^\W\d][\w-]*(\.[a-z]{2,5}){1,2}(?![\w.(])", "<path>"),
    (r"\b0x[0-9a-fA-F]+\b|\b(?=[a-f-]*\d)[0-9a-f][0-9a-f-]{7,}\b|\d+(\.\d+)*(e[-+]?\d+)?", "<n>"),
)


class Tally(Struct, frozen=True):
    label: str
    count: int
    example: int  # a task's position


class Group(Struct, frozen=True, kw_only=True):
    """The failures with one cause. Lists begin with the commonest, and all text is printable."""

    cause: Cause
    count: int  # an estimate, unless the whole is `exact`
    tasks: list[Task]  # the records that were read, which `nodes` and `exit_codes` count
    nodes: list[Tally]
    exit_codes: list[Tally]
    messages: list[Tally]
    logs_read: int  # what `messages` counts


class Failures(Struct, frozen=True):
    total: int
    records_read: int
    groups: list[Group]

    @property
    def exact(self) -> bool:
        return self.records_read == self.total


def summarise(ledger: Ledger, *, records: int | None = sampling.RECORDS, logs: int | None = LOGS_A_CAUSE) -> Failures:
    """Reads at most `records` failed tasks, and the stderr of `logs` for each cause. None reads all."""
    chosen = list(sampling.tasks(ledger, [State.FAILED], records))
    return of_tasks(chosen, ledger.count(State.FAILED), partial(message, ledger), logs)


def of_tasks(
    failed: Sequence[tuple[int, Task]], total: int, message_of: Callable[[int, Task], str], logs: int | None
) -> Failures:
    """The numbers that come with the tasks come back as examples, so the tasks may belong to several jobs."""
    by_cause: dict[Cause, list[tuple[int, Task]]] = {}
    for at, task in failed:
        by_cause.setdefault(task.cause or Cause.LOST, []).append((at, task))
    read = len(failed)
    groups = []
    for cause, found in sorted(by_cause.items(), key=lambda pair: -len(pair[1])):
        chosen = [found[number] for number in sampling.spread(len(found), logs)]
        group = Group(
            cause=cause,
            count=round(len(found) * total / read),
            tasks=[task for _, task in found],
            nodes=tally((printable(task.node), at) for at, task in found if task.node),
            exit_codes=tally((str(task.exit_code), at) for at, task in found if task.exit_code is not None),
            messages=_alike([(message_of(at, task), at) for at, task in chosen]),
            logs_read=len(chosen),
        )
        groups.append(group)
    return Failures(total, read, groups)


def tally(labelled: Iterable[tuple[str, int]]) -> list[Tally]:
    by_label: dict[str, list[int]] = {}
    for label, position in labelled:
        by_label.setdefault(label, []).append(position)
    return sorted((Tally(label, len(at), at[0]) for label, at in by_label.items()), key=lambda each: -each.count)


def listed(tallies: Sequence[Tally]) -> str:
    """With shares, which hold for a sample too."""
    if len(tallies) == 1:
        return tallies[0].label
    total = sum(each.count for each in tallies)
    shown = ", ".join(f"{each.label} ({max(1, round(100 * each.count / total))}%)" for each in tallies[:_MOST_SHARES])
    return shown + (f" and {len(tallies) - _MOST_SHARES:,} more" if len(tallies) > _MOST_SHARES else "")


def _alike(messages: list[tuple[str, int]]) -> list[Tally]:
    """A message keeps its numbers and paths where all its tasks agree on them."""
    patterns = {text: generalised(text) for text in {text for text, _ in messages}}
    wordings: dict[str, list[str]] = {}
    for text, pattern in patterns.items():
        wordings.setdefault(pattern, []).append(text)
    return tally((text if len(wordings[patterns[text]]) == 1 else patterns[text], at) for text, at in messages)


def generalised(line: str) -> str:
    for pattern, stand_in in _PARTICULARS:
        line = re.sub(pattern, stand_in, line)
    return line


def message(ledger: Ledger, position: int, task: Task) -> str:
    """The last line of stderr that says something; for a task that never started, the reason."""
    lines = stderr_tail(ledger, position, task) if task.started_at else [printable(task.reason)]
    telling = [line for line in lines[-20:] if not re.match(_NOISE, line)] or lines or ["(nothing on stderr)"]
    alarming = [line for line in telling[-5:] if re.search(_ALARM, line)]
    return " ".join((alarming or telling)[-1].split())[:_LONGEST_MESSAGE]


def stderr_tail(ledger: Ledger, position: int, attempt: Attempt) -> list[str]:
    return [line for line in output_tail(ledger, position, attempt.attempt) if line]


def output_tail(
    ledger: Ledger, position: int, attempt: int, stream: str = markers.STDERR, limit: int = _TAIL_BYTES
) -> list[str]:
    """The lines in the last `limit` bytes, as a terminal would have left them."""
    path = markers.output_path(ledger.job.task_workspace(position), attempt, stream)
    text = re.sub(_COLOURS, "", markers.read_tail(path, limit)).rstrip()
    return [printable(line.rstrip().rpartition("\r")[2].expandtabs()) for line in text.split("\n")] if text else []
