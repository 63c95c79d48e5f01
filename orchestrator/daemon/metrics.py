"""Prometheus metrics. The daemon imports this only if the config asks for them."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from wsgiref.simple_server import WSGIServer

import prometheus_client as prometheus

from orchestrator.core.states import FINAL, State
from orchestrator.engine.board import Board
from orchestrator.store.config import DaemonSettings
from orchestrator.store.events import Event
from orchestrator.store.journal import Change
from orchestrator.store.ledger import Ledger

_REWRITE_S = 15
_SECONDS = (1, 10, 60, 300, 1800, 3600, 4 * 3600, 12 * 3600, 24 * 3600, 7 * 24 * 3600)
_UNENDED = [state for state in State if state not in FINAL]


class Metrics:
    """The port's thread reads only prometheus-client's own objects, never the board."""

    def __init__(self, board: Board, seq: Callable[[], int], hook_backlog: Callable[[], int]) -> None:
        prometheus.disable_created_metrics()  # type: ignore[no-untyped-call]
        self._board, self._seq = board, seq
        self._registry = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)

        def gauge(name: str, meaning: str, *labels: str) -> prometheus.Gauge:
            return prometheus.Gauge(name, meaning, labels, registry=registry)

        def counter(name: str, meaning: str, label: str) -> prometheus.Counter:
            return prometheus.Counter(name, meaning, ["backend", label], registry=registry)

        def histogram(name: str, meaning: str) -> prometheus.Histogram:
            return prometheus.Histogram(name, meaning, ["backend"], registry=registry, buckets=_SECONDS)

        self._tasks = gauge("orch_tasks", "Jobs and tasks that have not ended.", "backend", "state")
        self._up = gauge("orch_backend_up", "0 while status queries fail.", "backend")
        gauge("orch_event_seq", "The number of the last event.").set_function(seq)
        gauge("orch_hook_backlog", "Events that the hooks have yet to see.").set_function(hook_backlog)
        self._changes = counter("orch_state_changes", "Jobs and tasks that have entered a state.", "state")
        self._failures = counter("orch_failures", "Jobs and tasks that have failed for good.", "cause")
        self._queue_time = histogram("orch_queue_seconds", "From an attempt's submission to its start.")
        self._run_time = histogram("orch_run_seconds", "From an attempt's start to its end.")
        self._backends: set[str] = set()
        self._address: tuple[str, int] | None = None
        self._server: WSGIServer | None = None
        self._counted_seq, self._counted_at, self._written_at = -1, -math.inf, -math.inf
        self._file_error = ""
        board.listeners.append(self._time)

    def count(self, events: Sequence[Event]) -> None:
        for event in events:
            of_whole_sweep = event.attempt is None
            if event.event == "job.state" and not of_whole_sweep:
                self._changes.labels(event.backend, event.state).inc(event.tasks)
                if event.state == State.FAILED:
                    self._failures.labels(event.backend, event.cause).inc(event.tasks)

    def _time(self, ledger: Ledger, change: Change) -> None:
        old, new = change.old, change.entry.task
        # A job that is not in hand is having its past replayed.
        if not new or ledger.job.id not in self._board.jobs or ledger.job.serves:
            return
        attempt = new.past[-1] if new.attempt > old.attempt else new
        if attempt.started_at:
            backend = ledger.recipes[old.recipe].profile.name
            if attempt.submitted_at and not old.started_at:
                self._queue_time.labels(backend).observe(max(0, attempt.started_at - attempt.submitted_at))
            if attempt.ended_at and not old.ended_at:
                self._run_time.labels(backend).observe(max(0, attempt.ended_at - attempt.started_at))

    def listen(self, address: tuple[str, int] | None) -> None:
        """A port that cannot be had is logged, and stops no job."""
        if address == self._address:
            return
        if self._server:
            self._server.shutdown()
            self._server.server_close()
        self._address = self._server = None
        if address:
            try:
                self._server, _ = prometheus.start_http_server(address[1], address[0], self._registry)
            except (OSError, UnicodeError) as error:
                self._board.log.error("metrics.unavailable", address=address[0], port=address[1], error=str(error))
            else:
                self._address = address
                self._board.log.info("metrics.listening", address=address[0], port=self._server.server_port)

    def update(self, settings: DaemonSettings, *, last: bool = False) -> None:
        board, now = self._board, self._board.now()
        for site in board.sites.values():
            name = site.profile.name
            self._up.labels(name).set(
                not any(other.querying.failures for other in board.sites.values() if other.profile.name == name)
            )
        recount = self._counted_seq != self._seq() and (last or now - self._counted_at > len(board.jobs) / 1000)
        if recount:
            self._counted_seq, self._counted_at = self._seq(), now
            self._count_tasks()
        if settings.metrics_file and (recount or last or now - self._written_at >= _REWRITE_S):
            self._written_at = now
            self._write(settings.metrics_file)

    def _count_tasks(self) -> None:
        tasks: Counter[tuple[str, State]] = Counter()
        for ledger in self._board.jobs.values():
            if not ledger.job.serves:
                self._backends.add(backend := ledger.recipe.profile.name)
                for state in _UNENDED:
                    tasks[backend, state] += ledger.count(state)
        for backend in self._backends:
            for state in _UNENDED:
                self._tasks.labels(backend, state).set(tasks[backend, state])

    def _write(self, path: str) -> None:
        try:
            prometheus.write_to_textfile(path, self._registry)
            self._file_error = ""
        except OSError as error:
            if error.strerror != self._file_error:
                self._board.log.error("metrics.unavailable", file=path, error=error.strerror)
            self._file_error = error.strerror or ""
