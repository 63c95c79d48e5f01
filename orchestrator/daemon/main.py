"""The daemon's life: take the lease, serve, leave."""

import gc
import os
import signal
import time
from contextlib import suppress
from typing import Literal

import anyio

from orchestrator.core.errors import OrchError
from orchestrator.daemon import systemd
from orchestrator.daemon.bells import Bells
from orchestrator.daemon.damper import BATCH_S
from orchestrator.daemon.hooks import Hooks
from orchestrator.daemon.publisher import Publisher
from orchestrator.daemon.server import Server
from orchestrator.engine.board import Board
from orchestrator.engine.site import Site
from orchestrator.engine.supervisor import Supervisor
from orchestrator.store import lease
from orchestrator.store.config import Config, load_config
from orchestrator.store.home import Home
from orchestrator.system.log import Logger
lazy from orchestrator.daemon.metrics import Metrics

Mode = Literal["forever", "until-idle", "once"]
RESCAN_S = 30
_STOP_PATIENCE_S = 5  # for calls and hooks under way; their outcome is found out later if need be


class Daemon:
    def __init__(self, home: Home, config: Config, log: Logger, mode: Mode) -> None:
        self.config = config
        self._mode = mode
        self.board = board = Board(home, log, only=None)
        self._supervisor = Supervisor(board)
        self.publisher = Publisher(board, config.daemon)
        self._bells = Bells(board)
        self._server = Server(board, self._bells.drain)
        self._hooks = Hooks(board, lambda: self.config.hooks, self.publisher.seq)
        self._metrics: Metrics | None = None
        self._active_at = board.now()
        self._stop_by: float | None = None
        self._publish_after = 0.0
        self._batch_until = 0.0
        self._ready = False
        self._deposed = False

    async def run(self) -> None:
        board = self.board
        board.to_read.extend(board.home.active_ids())
        self._set_up_metrics()
        try:
            async with anyio.create_task_group() as services:

                def serve_site(site: Site) -> None:
                    services.start_soon(site.backend.serve, self._bells)

                board.site_listeners.append(serve_site)
                for service in (self._heed_signals, self._server.serve, self._hooks.run, self._keep_house):
                    services.start_soon(service)
                if self._mode != "once":
                    services.start_soon(self._bells.poll)
                    services.start_soon(self._bells.watch, lambda: self.config.daemon.file_events)
                    services.start_soon(systemd.feed_watchdog)
                await anyio.lowlevel.checkpoint()
                await self._supervisor.run(self._after_step)
                services.cancel_scope.cancel()
        finally:
            systemd.notify("STOPPING=1")
            board.job_logs.write()
            if not self._deposed:  # else the socket and the files are its successor's
                with suppress(OSError):
                    self._server.close()
                    self.publisher.save()
            if self._metrics and not self._deposed:
                self._metrics.update(self.config.daemon, last=True)

    def _set_up_metrics(self) -> None:
        settings = self.config.daemon
        port = None if self._mode == "once" else settings.metrics_port
        if not self._metrics and (settings.metrics_file or port is not None):
            self._metrics = Metrics(self.board, lambda: self.publisher.seq, lambda: self._hooks.backlog)
            self.publisher.listeners.append(self._metrics.count)
        if self._metrics:
            self._metrics.listen(None if port is None else (settings.metrics_address, port))

    def _after_step(self) -> bool:
        board, publisher, now = self.board, self.publisher, self.board.now()
        # While jobs stand in line, events go out in batches.
        if now < self._batch_until and not self._server.is_asked:
            self._supervisor.wake_by = self._batch_until
            return False
        board.job_logs.write()
        if publisher.is_behind and any(site.ready for site in board.sites.values()):
            self._batch_until = now + BATCH_S
        if (publisher.is_behind or self._stop_by or not board.jobs) and lease.is_anothers(board.home):
            board.log.warning("daemon.stopping", reason="another daemon has the lease")
            self._deposed = True
            return True
        if publisher.is_behind and now >= self._publish_after:
            try:
                publisher.publish()
            except OSError as error:
                board.log.error("events.postponed", error=str(error))
                self._publish_after = now + 1
        self._server.tell(publisher.changed, caught_up=not (board.to_read or board.marks))
        publisher.changed.clear()
        self._hooks.catch_up(publisher.seq)
        publisher.tidy()
        if not self._ready and not board.to_read:
            self._ready = True
            systemd.notify("READY=1")
            board.log.info("daemon.ready", pid=os.getpid(), jobs=len(board.jobs))
        behind = publisher.is_behind and now >= self._publish_after
        if behind:
            board.wake()
        quiet = self._supervisor.is_quiet() and not behind and not self._hooks.backlog
        if self._stop_by:
            return quiet or now >= self._stop_by
        if self._mode == "once":
            return quiet
        if board.jobs or board.unread or self._server.clients or not quiet:
            self._active_at = now
        if self._mode == "forever" or now - self._active_at < max(self.config.daemon.idle_exit, 1):
            return False
        # A command that has just made a job may be counting on us.
        board.to_read.extend(set(board.home.active_ids()) - board.damaged)
        return not board.to_read

    def _stop(self, why: str) -> None:
        self.board.log.info("daemon.stopping", reason=why)
        self._stop_by = self._stop_by or self.board.now() + _STOP_PATIENCE_S
        self._supervisor.launches = False
        self.board.wake()

    async def _heed_signals(self) -> None:
        with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
            async for number in signals:
                if number == signal.SIGHUP:
                    self._reload()
                else:
                    self._stop(number.name)

    def _reload(self) -> None:
        try:
            self.config = load_config()
        except OrchError as error:
            self.board.log.error("config.refused", error=str(error))
        else:
            self.publisher.settings = self.config.daemon
            self._set_up_metrics()
            self.board.log.info("config.reloaded")
            self.board.wake()

    async def _keep_house(self) -> None:
        """Finds the jobs whose makers died before they could tell us, and notices when ORCH_HOME is removed."""
        board, scanned_at = self.board, self.board.now()
        while True:
            await anyio.sleep(1)
            if not os.path.exists(f"{board.home.path}/daemon/lease"):
                self._stop("ORCH_HOME is gone")
                self._stop_by = board.now()
            elif board.now() - scanned_at >= RESCAN_S:
                scanned_at = board.now()
                with suppress(OSError):
                    board.to_read.extend(set(board.home.active_ids()).difference(board.jobs, board.damaged))
            if self._metrics:
                self._metrics.update(self.config.daemon)
            if board.to_read or not board.jobs or self._stop_by or self.publisher.is_behind:
                board.wake()


def serve(home: Home, log: Logger, mode: Mode) -> bool:
    """False if another daemon holds the lease."""
    config = load_config()

    async def run() -> None:
        await Daemon(home, config, log, mode).run()

    if (held := lease.take(home, time.time())) is None:
        return False
    try:
        gc.freeze()
        gc.set_threshold(20_000)
        anyio.run(run, backend="trio")
    finally:
        os.close(held)
    return True
