"""Holds every journal entry, as it is written, against what really happened on the nodes."""

from collections import defaultdict

from orchestrator.core.states import FINAL, Cause, State
from orchestrator.store.events import EventReader
from orchestrator.store.ledger import Ledger
from tests.simulation.world import INTERVAL_S, SKEW_S


class BrokenPromise(Exception):
    pass


def require(condition, promise, key=""):
    if not condition:
        raise BrokenPromise(f"{promise} {key}".strip())


class Audit:
    """A key is (job, position, attempt)."""

    def __init__(self, world, home):
        self.world, self.home = world, home
        self.ledgers = {}
        self.accepted = set()
        self.holders = {}
        self.running = set()
        self.results = {}  # the command's own exit code; None if it was cut short
        self.closed = set()  # attempts that the records call over
        self.excused = set()  # attempts that a real misfortune has hit
        self.cancelled = set()  # jobs that a user has asked to cancel
        self.states = defaultdict(lambda: [State.WAITING])
        self._last_query = None

    def excuse(self, key):
        self.excused.add(key)

    def starts(self, key):
        self.world.say(f"{key} starts")
        require(key not in self.running and key not in self.results, "an attempt ran twice:", key)
        require(key not in self.closed, "an attempt started after it was reported over:", key)
        job = self.ledgers[key[0]].job
        for parent in job.after:
            require(self.ledgers[int(parent)].state is State.SUCCEEDED, "it started before its parent succeeded:", key)
        for parent in job.after_each:
            require(self.ledgers[int(parent)].state_at(key[1]) is State.SUCCEEDED, "it started out of turn:", key)
        self.running.add(key)

    def ends(self, key, code):
        self.world.say(f"{key} ends with {code}")
        self.running.discard(key)
        self.results[key] = code

    def query_begins(self):
        now, last = self.world.now, self._last_query
        require(last is None or now - last >= INTERVAL_S - 2 * SKEW_S - 1e-3, "two queries in one interval")
        self._last_query = now

    def catch_up(self):
        if not self.world.written:
            return
        with self.world.outside():
            for job_id in self.home.ids_newest_first():
                if job_id in self.ledgers:
                    self.ledgers[job_id].refresh()
                else:
                    self.ledgers[job_id] = Ledger(self.home, job_id, self._check)
        self.world.written = False

    def _check(self, ledger, change):
        entry, old, new = change.entry, change.old, change.entry.task
        if not new:
            return
        job = ledger.job
        self.world.say(
            f"record {job.id}[{entry.first}+{entry.count}] #{new.attempt} {new.state} {new.cause or ''} "
            f"id={new.native_id} answer={new.answer} cancel={new.cancel} {new.reason}"
        )
        for position in range(entry.first, entry.first + entry.count):
            key = job.id, position, old.attempt
            if new.state is not old.state:
                self.states[job.task_id(position)].append(new.state)
            require(old.state is not State.SUCCEEDED or new == old, "a success was taken back:", key)
            if old.state not in FINAL and (new.state in FINAL or new.attempt > old.attempt):
                self._check_verdict(job, key, old, new)

    def _check_verdict(self, job, key, old, new):
        verdict = new if new.attempt == old.attempt else new.past[-1]
        require(key not in self.running, "an attempt was reported over while it ran:", key)
        if old.token:
            self.closed.add(key)
        result = self.results.get(key)
        if new.state is State.SUCCEEDED:
            require(result == 0, "success without the job's word:", key)
        elif new.state is State.CANCELLED:
            require(key[0] in self.cancelled or key in self.excused or job.serves, "nobody cancelled:", key)
        elif verdict.cause is Cause.DEPENDENCY:
            require(job.after or job.after_each, "it depends on nothing:", key)
        elif verdict.cause is Cause.REJECTED and job.submitter:
            require(key not in self.results, "a portal was told that a job which ran was not submitted:", key)
        elif key not in self.excused and not self._starved(job):
            require(result, f"a failure ({verdict.cause}) that did not happen:", key)
            require((verdict.cause, verdict.exit_code) == (Cause.EXIT, result), "the exit code was lost:", key)

    def _starved(self, job):
        """Whether an allocation of this sweep met with misfortune before it could run a task."""
        return any(
            self.ledgers[key[0]].job.serves == job.id and key not in self.results and key not in self.running
            for key in self.excused
        )

    def check_the_end(self):
        self.world.written = True
        self.catch_up()
        require(self.accepted <= self.ledgers.keys(), "a job was lost")
        told = defaultdict(list)
        for number, (event, _) in enumerate(EventReader(self.home).read(), 1):
            require(event.seq == number, "a gap in the events at", number)
            previous = told[event.id][-1] if told[event.id] else State.WAITING if "." in event.id else None
            require(event.previous == previous, "an event is missing or doubled:", event)
            told[event.id].append(event.state)
        for ledger in self.ledgers.values():
            job = ledger.job
            require(ledger.state in FINAL and told[str(job.id)][-1:] == [ledger.state], "no last event:", job.id)
            for task_id in map(job.task_id, range(job.size)):
                # A run that no look caught is told, though it has no entry.
                recorded = [state for state in self.states[task_id][job.is_sweep :] if state != State.RUNNING]
                require([s for s in told[task_id] if s != State.RUNNING] == recorded, "events differ:", task_id)
