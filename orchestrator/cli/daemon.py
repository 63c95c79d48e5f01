"""orch daemon"""

import argparse
import json
import os
import signal
import time
from contextlib import suppress

from orchestrator.cli.output import tell
from orchestrator.client.link import START_PATIENCE_S, Link
from orchestrator.core.clock import rfc3339
from orchestrator.core.errors import OrchError, UsageError
from orchestrator.store import events, lease
from orchestrator.store.config import load_config
from orchestrator.store.home import Home
from orchestrator.system import process
from orchestrator.views.wording import counted
lazy from orchestrator.daemon.main import serve
lazy from orchestrator.system.log import stderr_logger

EXAMPLES = """
orch daemon status --json
orch daemon reload         # after a change to hooks or [daemon]
orch daemon run            # in the foreground, for systemd
orch daemon run --once     # one pass, for cron
"""
NOT_RUNNING = 3  # as for an init script
_STOP_PATIENCE_S = 30


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", default="status", choices=("run", "start", "stop", "reload", "status"))
    parser.add_argument("--once", action="store_true", help="with run: do what is due, then exit")
    parser.add_argument("--json", action="store_true", help="with status: print one JSON object")


def run(arguments: argparse.Namespace) -> int:
    if arguments.once and arguments.action != "run":
        raise UsageError("--once goes with `orch daemon run`.")
    home = Home()
    match arguments.action:
        case "run":
            return _run(home, once=arguments.once)
        case "start":
            return _start(home)
        case "stop":
            return _stop(home)
        case "reload":
            load_config()  # so that a mistake shows here, not only in the daemon's log
            _send(home, signal.SIGHUP)
            return 0
    return _status(home, as_json=arguments.json)


def _run(home: Home, *, once: bool) -> int:
    if serve(home, stderr_logger(), "once" if once else "forever"):
        return 0
    holder = lease.holder(home)
    tell("a daemon is running already" + (f": PID {holder.pid} on {holder.host}." if holder else "."))
    return 0 if once else 1


def _start(home: Home) -> int:
    link, holder = Link(home, load_config()), lease.holder(home)
    if holder and holder.host != process.hostname():
        tell(f"a daemon is running already, on {holder.host}.")
    elif link.await_daemon(always=True):
        link.sync()
    else:
        raise OrchError(f"the daemon did not start within {START_PATIENCE_S} s. See {lease.log_path(home)}.")
    return 0


def _send(home: Home, *signals: signal.Signals) -> lease.Holder | None:
    if holder := lease.holder(home):
        if holder.host != process.hostname():
            raise OrchError(f"the daemon runs on {holder.host}, as PID {holder.pid}. Run this command there.")
        with suppress(ProcessLookupError):
            for number in signals:
                os.kill(holder.pid, number)
    return holder


def _stop(home: Home) -> int:
    if not (holder := _send(home, signal.SIGTERM, signal.SIGCONT)):
        return 0
    deadline = time.monotonic() + _STOP_PATIENCE_S
    while process.is_alive(holder.process):
        if time.monotonic() > deadline:
            raise OrchError(f"the daemon (PID {holder.pid}) has not stopped. Killing it does no harm to jobs.")
        time.sleep(0.01)
    return 0


def _status(home: Home, *, as_json: bool) -> int:
    holder, jobs = lease.holder(home), len(home.active_ids())
    pid, host, since = (holder.pid, holder.host, rfc3339(holder.started_at)) if holder else (None, None, None)
    if as_json:
        status = {"running": bool(holder), "pid": pid, "host": host, "started_at": since}
        print(json.dumps(status | {"active_jobs": jobs, "seq": events.last_seq(home), "home": home.path}))
    else:
        state = f"running as PID {pid} on {host} since {since[:19]}Z" if since else "not running"
        print(f"{state}; {counted(jobs, 'active job')} in {home.path}")
    return 0 if holder else NOT_RUNNING
