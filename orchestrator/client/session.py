"""Submitting, following and steering jobs. The commands and the Python API are thin doors to this."""

import math
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from types import TracebackType
from typing import Self

from orchestrator.client import references
from orchestrator.client.link import ANSWER_PATIENCE_S, Link
from orchestrator.client.references import Target
from orchestrator.core.job import Answer, Task
from orchestrator.core.states import FINAL, Cause, State
from orchestrator.store.config import Config
from orchestrator.store.home import Home
from orchestrator.store.journal import Edit, entries_for
from orchestrator.store.ledger import UNTOUCHED, Ledger, codes_of
lazy from orchestrator.client.records import allocations
lazy from orchestrator.core.lifecycle import request_cancel

CANCEL_PATIENCE_S = 15
_LOOK_UP_PATIENCE_S = 5  # after a lost reply, for the search that usually settles it


class Session:
    def __init__(self, home: Home | None = None, config: Config | None = None) -> None:
        self.home = home or Home()
        self.link = Link(self.home, config)
        self._ledgers: dict[int, Ledger] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.link.close()

    def resolve(self, references_: Iterable[str]) -> list[Target]:
        return [references.resolve(self.home, reference, self._ledgers) for reference in references_]

    def current(self, references_: Iterable[str]) -> list[Target]:
        """Resolves, and brings the jobs up to date."""
        targets = self.resolve(references_)
        ledgers = {target.ledger.job.id: target.ledger for target in targets if not target.ledger.settled}
        self.link.sync(ledgers)
        for ledger in ledgers.values():
            ledger.refresh()
        return targets

    def hand_over(self, job_ids: Sequence[int]) -> list[Target]:
        """For new jobs. Returns once a scheduler has each, or has refused it, or it waits for a reason."""
        self.link.tell(job_ids)
        targets = self.resolve(map(str, job_ids))
        for _ in self.handing_over(targets):
            pass
        return targets

    def handing_over(self, targets: Sequence[Target]) -> Iterator[list[Target]]:
        began = time.monotonic()

        def is_done(target: Target) -> bool:
            return self._is_handed_over(target.ledger, patient=time.monotonic() - began < _LOOK_UP_PATIENCE_S)

        # A sweep's journal does not change when the scheduler takes its allocations.
        packed = any(target.ledger.recipe.packing for target in targets)
        return self.follow(targets, is_done, told=True, beat=0.02 if packed else 1)

    def _is_handed_over(self, ledger: Ledger, *, patient: bool) -> bool:
        if any(
            patient or task.answer is not Answer.UNKNOWN for _, _, task in ledger.runs(codes_of([State.SUBMITTING]))
        ):
            return False
        if ledger.allocations:
            lanes = list(allocations(ledger))
            return bool(lanes) and all(
                self._is_handed_over(each, patient=patient) and not refusal(each) for each in lanes
            )
        return bool(ledger.note) or UNTOUCHED not in ledger.codes

    def follow(
        self,
        targets: Sequence[Target],
        is_done: Callable[[Target], bool] = lambda target: target.state in FINAL,
        *,
        timeout: float | None = None,
        beat: float = ANSWER_PATIENCE_S,
        told: bool = False,
    ) -> Iterator[list[Target]]:
        """Yields the targets that have become done, if any, after each change and at least each `beat` seconds."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        pending: dict[int, list[Target]] = {}
        for target in targets:
            pending.setdefault(target.ledger.job.id, []).append(target)
        if not told:
            self.link.sync([job_id for job_id, own in pending.items() if not own[0].ledger.settled])
        changed: Collection[int] | None = None
        while True:
            done: list[Target] = []
            for job_id in list(pending) if changed is None else pending.keys() & changed:
                own = pending[job_id]
                own[0].ledger.refresh()
                pending[job_id] = []
                for target in own:
                    (done if is_done(target) else pending[job_id]).append(target)
                if not pending[job_id]:
                    del pending[job_id]
                    self.link.forget([job_id])
            yield done
            left = deadline - time.monotonic()
            if not pending or left <= 0:
                return
            changed = self.link.changes(min(beat, left))
            if not changed and len(pending) <= 10:
                changed = None

    def request_cancel(self, targets: Sequence[Target]) -> None:
        """Once this returns, the cancel is on record and will be repeated until it takes."""
        now = time.time()
        for target in targets:
            edit(target, set(State) - FINAL, lambda _, task: task if task.cancel else request_cancel(task, now))

    def cancel(self, targets: Sequence[Target], patience: float = CANCEL_PATIENCE_S) -> None:
        for _ in self.cancelling(targets, patience):
            pass

    def cancelling(self, targets: Sequence[Target], patience: float) -> Iterator[list[Target]]:
        self.request_cancel(targets)
        self.tell(targets)
        return self.follow(targets, is_over, timeout=patience, told=True)

    def tell(self, targets: Sequence[Target]) -> None:
        if job_ids := {target.ledger.job.id for target in targets if not target.ledger.settled}:
            self.link.tell(job_ids)


def is_over(target: Target) -> bool:
    return target.state in FINAL and (target.is_sweep or not target.ledger.task(target.position or 0).lingering)


def edit(target: Target, states: Collection[State], change: Callable[[int, Task], Task]) -> int:
    """Changes the target's tasks that are in `states`. Returns how many changed."""
    ledger = target.ledger
    with ledger.writing() as append:
        runs = ledger.runs(codes_of(states), *target.bounds)
        edits = [Edit(first, stop, old, new) for first, stop, old in runs if (new := change(first, old)) is not old]
        append(entries_for(edits, time.time()))
    return sum(each.stop - each.first for each in edits)


def refusal(ledger: Ledger) -> str | None:
    """The back end's words, if it refused the job or any of its tasks."""
    first = next(ledger.runs(codes_of([State.FAILED])), None)
    return first[2].reason if first and first[2].cause is Cause.REJECTED and not first[2].started_at else None
