"""Writes tests/stored/format-N with this release. Run it once for each new format, and keep the older ones.

unshare --user --map-root-user --uts python -m tests.stored.write
"""

import os
import signal
import socket
import tempfile
from contextlib import suppress
from pathlib import Path

from orchestrator.client import records, references
from orchestrator.store import lease
from orchestrator.store.home import FORMAT, Home
from tests.stored.states import HERE, ROOT, copy_replacing, user_below
from tests.user import until


def sh(text, *arguments):
    return "--", "/bin/sh", "-c", text, "sh", *arguments


def make_jobs(user):
    root, home = user.home.parent, Home(user.home)

    def state(name):
        return references.resolve(home, name).state

    (user.cwd / "samples.csv").write_text("sample,code\nliver,0\nMüller,3\nlung,0\n")
    for name, *arguments in [
        ("succeeded", *sh("echo hello")),
        ("failed", "--retries", 1, *sh("echo attempt $ORCH_ATTEMPT; exit 3")),
        ("orphaned", "--after", "failed", *sh(":")),
        ("sweep", "--table", "samples.csv", *sh('echo "$1"; [ $ORCH_ATTEMPT -gt 1 ] || exit $2', "{sample}", "{code}")),
        ("packed", "--array", "1-7:2", "--pack", 1, "--lanes", 2, *sh("exit $(($1 == 5))", "{index}")),
    ]:
        user.finished(user.submit("--name", name, *arguments))
    user.submit("--name", "running", *sh("until [ -e go ]; do /bin/sleep 0.1; done"))
    user.submit("--name", "waiting", "-b", "cluster", "--after", "running", *sh(":"))
    user("cancel", user.submit("--name", "cancelled", "--after", "running", *sh(":")))
    user.submit("--name", "queued", "-b", "cluster", "--time", "1h", "--mem", "1G,2G", *sh(":"))
    until(lambda: state("running") == "running")
    user("daemon", "stop")
    user("daemon", "start")
    (root / "hang").touch()
    before = len(home.active_ids())
    client = user.spawn("submit", "--name", "submitting", "-b", "cluster", *sh(":"))
    until(lambda: len(home.active_ids()) > before and state("submitting") == "submitting")
    client.kill()
    client.communicate()
    os.kill(lease.holder(home).pid, signal.SIGKILL)
    (root / "hang").unlink()
    # It ends with no daemon to see it, so a later release must read this one's markers.
    (user.cwd / "go").touch()
    until(lambda: any(user.home.glob("work/bell/*.ended")))


def store(user, target):
    listed = []
    for ledger in references.newest_first(Home(user.home)):
        tasks = records.task_records(references.Target(ledger)) if ledger.job.is_sweep else ()
        listed[:0] = [records.record(references.Target(ledger)), *tasks]
    # Nothing reads these once a job has started, and the scheduler here starts none.
    for pattern in ("daemon/*.sock", "work/**/job-*", "work/**/.orch.env", "work/**/.scheduler.*"):
        for path in user.home.glob(pattern):
            path.unlink()
    root, boot = str(user.home.parent), Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    copy_replacing(user.home, target / "home", {root: ROOT, boot: "0" * len(boot), boot[:8]: "0" * 8})
    for directory, _, _ in os.walk(target, topdown=False):
        with suppress(OSError):
            os.rmdir(directory)  # as git would, if it is empty
    (target / "records.jsonl").write_text("".join(f"{each.as_json()}\n" for each in listed).replace(root, ROOT))


if __name__ == "__main__":
    if Path("/proc/self/uid_map").read_text().split()[2] != "1":
        raise SystemExit(__doc__)  # it would rename the real host
    socket.sethostname("example")
    with tempfile.TemporaryDirectory() as directory:
        user = user_below(directory)
        make_jobs(user)
        store(user, HERE / f"format-{FORMAT}")
