"""A command's line to the daemon, and what it does when there is none."""

import _socket  # `socket` itself takes a tenth of a short command's time to import
import os
import select
import sys
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import cached_property
lazy import subprocess
lazy from concurrent.futures import ThreadPoolExecutor

import msgspec
lazy import anyio.lowlevel

from orchestrator.store import lease
from orchestrator.store.config import Config, load_config
from orchestrator.store.home import Home
from orchestrator.system import process
lazy from orchestrator.engine.supervisor import act_alone
lazy from orchestrator.system.log import file_logger

START_PATIENCE_S = 10
ANSWER_PATIENCE_S = 5
_POLL_S = 0.25
_RESPAWN_S = 2


def connect(home: Home) -> _socket.socket | None:
    directory = lease.open_directory(home)
    connection = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
    try:
        connection.settimeout(ANSWER_PATIENCE_S)
        connection.connect(lease.socket_path(directory))
    except OSError:
        connection.close()
        return None
    finally:
        os.close(directory)
    return connection


def spawn_daemon(home: Home) -> None:
    """Returns at once. The daemon is nobody's child, and does not count as part of a job that starts it."""
    env = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("ORCH_RUN_", "ORCH_LANE", "NOTIFY_SOCKET"))
    }
    if config := env.get("ORCH_CONFIG"):
        env["ORCH_CONFIG"] = os.path.abspath(config)
    argv = ["/bin/sh", "-c", '"$@" &', "sh", sys.executable, "-P", "-m", "orchestrator.daemon", home.path]
    null = subprocess.DEVNULL
    subprocess.run(argv, stdin=null, stdout=null, stderr=null, cwd="/", env=env, start_new_session=True, check=False)


def _readable(descriptors: Collection[int | None], timeout: float) -> list[int]:
    poller = select.poll()
    for descriptor in descriptors:
        if descriptor is not None:
            poller.register(descriptor, select.POLLIN)
    return [descriptor for descriptor, _ in poller.poll(max(0, timeout) * 1000)]


def _beside_any_loop[T](work: Callable[[], T]) -> T:
    """`work` starts an event loop, and a notebook's thread has one already."""
    try:
        anyio.lowlevel.current_token()
    except RuntimeError:
        pass
    else:
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(work).result()
    return work()


class Link:
    """Keeps some jobs moving, and tells when they may have changed. The journals alone say how."""

    def __init__(self, home: Home, config: Config | None = None) -> None:
        self.home = home
        if config:
            self.config = config
        self._connection: _socket.socket | None = None
        self._interests: set[int] = set()
        self._all = False
        self._asked = self._answered = 0
        self._rest = b""
        self._changed: set[int] | None = set()
        self._revived_at = self._heard_at = 0.0
        self.interrupt: int | None = None  # a descriptor that cuts `changes` short while it is readable

    @cached_property
    def config(self) -> Config:
        return load_config()

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection, self._rest, self._changed = None, b"", None

    def fileno(self) -> int | None:
        return self._connection.fileno() if self._connection else None

    def nudge(self, job_ids: Collection[int]) -> None:
        """For those who see to the jobs themselves: tells the daemon, and starts one if need be, but never waits."""
        self._connection = self._connection or connect(self.home)
        if not self._send(job_ids):
            holder = lease.holder(self.home)
            for job_id in job_ids if holder else ():
                self.home.ring(job_id)
            if not holder and self.config.daemon.autostart:
                spawn_daemon(self.home)

    def tell(self, job_ids: Collection[int] = (), *, everything: bool = False) -> None:
        """Has these jobs read again and brought up to date, by whoever can."""
        self._interests.update(job_ids)
        self._all = self._all or everything
        if not self._send(job_ids):
            self._revive(job_ids)

    def sync(self, job_ids: Collection[int] = (), *, everything: bool = False) -> None:
        """Like `tell`, and returns once that is done."""
        self.tell(job_ids, everything=everything)
        deadline = time.monotonic() + ANSWER_PATIENCE_S
        while self._connection and self._answered < self._asked:
            if not self._receive(deadline - time.monotonic()):
                self._act_alone(job_ids)  # the daemon is frozen, or very busy
                return

    def sync_alone_if_need_be(self, job_ids: Collection[int]) -> None:
        """Like `sync`, but never waits for a daemon to start."""
        self._connection = self._connection or connect(self.home)
        if self._connection:
            return self.sync(job_ids)
        return self._act_alone(job_ids, read_all=False)

    def changes(self, timeout: float) -> set[int] | None:
        """Waits for news. Gives the ids that changed, or None if any may have."""
        if self._changed == set():
            if self._connection:
                heard = self._receive(min(timeout, ANSWER_PATIENCE_S), self.interrupt)
                if not heard and time.monotonic() - self._heard_at >= ANSWER_PATIENCE_S:
                    self._changed, self._heard_at = None, time.monotonic()
                    if self._answered < self._asked:
                        self._act_alone(self._interests)
                    else:
                        self._send(())
            else:
                _readable([self.interrupt], min(timeout, _POLL_S))
                self._changed = None
        if not self._connection and time.monotonic() - self._revived_at >= _POLL_S:
            self._revive(())
        changed, self._changed = self._changed, set()
        return changed

    def forget(self, job_ids: Collection[int]) -> None:
        self._interests.difference_update(job_ids)

    def _send(self, job_ids: Collection[int]) -> bool:
        if self._connection:
            try:
                self._connection.sendall(
                    msgspec.json.encode({"read": list(job_ids), "all": self._all}) + b"\n", _socket.MSG_NOSIGNAL
                )
                if self._answered == self._asked:
                    self._heard_at = time.monotonic()  # its silence counts from now
                self._asked += 1
                return True
            except OSError:
                self.close()
        return False

    def _receive(self, timeout: float, interrupt: int | None = None) -> bool:
        """False at the timeout."""
        assert self._connection
        if self.fileno() not in _readable([self.fileno(), interrupt], timeout):
            return False
        data, self._heard_at = b"", time.monotonic()
        with suppress(OSError):
            data = self._connection.recv(2**20)
        if not data:
            self.close()
        *lines, self._rest = (self._rest + data).split(b"\n")
        for news in map(msgspec.json.decode, lines):
            self._answered = news["answered"]
            if self._changed is not None:
                self._changed.update(news["changed"])
        return True

    def _revive(self, news: Collection[int]) -> None:
        self._revived_at = time.monotonic()
        if self._reconnect():
            return
        holder = lease.holder(self.home)
        if holder and holder.host != process.hostname():
            for job_id in news:
                self.home.ring(job_id)
            self._act_alone(self._interests)
        elif holder or self.home.has_active_jobs():
            if not holder and not self.config.daemon.autostart:
                self._serve_once()
            elif not self.await_daemon():
                for job_id in news:
                    self.home.ring(job_id)
                self._act_alone(self._interests)
        self._revived_at = time.monotonic()

    def _reconnect(self) -> bool:
        self._connection = connect(self.home)
        self._asked = self._answered = 0
        if self._connection:
            self._changed, self._heard_at = None, time.monotonic()
        return self._send(self._interests)

    def await_daemon(self, *, always: bool = False) -> bool:
        """Starts the daemon unless it is starting already, and connects to it."""
        deadline, spawned_at = time.monotonic() + START_PATIENCE_S, 0.0
        while (now := time.monotonic()) < deadline:
            if self._reconnect():
                return True
            if now - spawned_at > _RESPAWN_S and not lease.holder(self.home):
                if not (self.config.daemon.autostart or always):
                    return False
                spawn_daemon(self.home)
                spawned_at = now
            time.sleep(0.005)
        return False

    def _serve_once(self) -> None:
        # In a process of its own, as the caller may have an event loop and signal handlers.
        argv = [sys.executable, "-P", "-m", "orchestrator.daemon", self.home.path, "once"]
        subprocess.run(argv, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, check=False)

    def _act_alone(self, job_ids: Collection[int], *, read_all: bool = True) -> None:
        """Safe beside a daemon, as intents, claims and verdicts are each written once."""
        if active := {job_id for job_id in job_ids if os.path.exists(self.home.active_path(job_id))}:
            log = file_logger(lease.log_path(self.home))
            board = _beside_any_loop(lambda: act_alone(self.home, log, active, launches=True, read_all=read_all))
            for job_id in board.written:
                self.home.ring(job_id)
