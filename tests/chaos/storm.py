"""Everything at once, on a Slurm, an sshd and a late file system of its own. Needs root."""

import errno
import os
import signal
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tests.chaos.cancels import check_cancels, record_cancels
from tests.chaos.reckoning import reckon
from tests.chaos.rig import Rig, send
from tests.user import until

TESTBED = str(Path(__file__).parents[1] / "testbed" / "testbed")
BATCH = 25
CONFIG = """
[backends.cluster]
type = "slurm"
workspace_root = "{root}/nonotify/login/orch"
status_interval = "5s"
grace = "10s"
command_timeout = "5s"

[backends.cramped]
type = "slurm"
status_interval = "5s"
grace = "10s"
command_timeout = "5s"

[backends.lab]
type = "ssh"
hosts = ["node1", "node2"]
slots = 8
ssh_options = ["-F", "{root}/ssh/ssh_config"]
remote_root = "{root}/remote"
workspace_root = "{root}/staged"
status_interval = "5s"
grace = "10s"
command_timeout = "5s"
"""


class Servers:
    def __init__(self, root):
        self.root = root
        self.env = os.environ | {
            "TESTBED_DIR": str(root),
            "TESTBED_PORT": str(_free_ports()),
            "SLURM_CONF": f"{root}/slurm/slurm.conf",
        }

    def run(self, *argv):
        subprocess.run(argv, env=self.env, check=True, stdin=subprocess.DEVNULL)

    @contextmanager
    def running(self):
        try:
            self.run(TESTBED, "up", "nonotify", "ssh")
            # Slurm's jobs find the node's view of the file system under the login node's path.
            as_node = f'mount --bind "$0/node" "$0/login" && exec "{TESTBED}" up slurm'
            self.run("unshare", "--mount", "sh", "-c", as_node, f"{self.root}/nonotify")
            try:
                yield self
            finally:
                for pid in self.sshd()[1:]:  # connections outlive their listener
                    send(pid, signal.SIGTERM)
        finally:
            self.run(TESTBED, "down", "slurm", "ssh", "nonotify")

    def pid(self, name):
        return int(until((self.root / name).read_text))

    def slurmctld(self):
        return [self.pid("slurm/slurmctld.pid")]

    def sshd(self):
        """The listener, and its children that carry connections."""
        family = [self.pid("ssh/sshd.pid")]
        table = subprocess.run(["ps", "-A", "-o", "pid=,ppid=,comm="], capture_output=True, text=True).stdout
        rows = [line.split(None, 2) for line in table.splitlines()]
        for parent in family:
            family += [int(pid) for pid, ppid, name in rows if int(ppid) == parent and name.startswith("sshd")]
        return family

    def resume_node(self):
        """As an admin would. Slurm drains it when a killed controller gives out an id again."""
        argv = ["scontrol", "update", "NodeName=ALL", "State=RESUME"]
        with suppress(subprocess.TimeoutExpired):
            subprocess.run(argv, env=self.env, capture_output=True, timeout=5)

    def restart(self, pids, pid_file, argv, pause):
        for pid in pids:
            send(pid, signal.SIGKILL)
        time.sleep(pause)
        (self.root / pid_file).write_text("")
        self.run(*argv)
        self.pid(pid_file)


def _free_ports():
    for base in range(17900, 19000, 50):
        with ExitStack() as probes:
            if all(probes.enter_context(socket.socket()).connect_ex(("127.0.0.1", base + n)) for n in (0, 1, 10)):
                return base
    raise OSError("no free ports for a testbed")


@contextmanager
def small_disk(path, mib):
    path.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={mib}m,mode=700", "tmpfs", path], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", path], check=True)


def fill_disk(rig, seconds):
    ballast = Path(rig.home.path, "ballast")
    deadline = time.monotonic() + seconds
    with open(ballast, "wb", buffering=0) as file:
        while time.monotonic() < deadline:
            try:
                file.write(bytes(2**22))
            except OSError as error:
                assert error.errno == errno.ENOSPC
                time.sleep(0.05)
    ballast.unlink()
    rig.faults["disk filled"] += 1


def troubles(rig, servers, pause):
    """Each strikes after at most `pause` seconds, for a few seconds."""

    def a_while():
        return rig.dice.uniform(1, min(8, pause / 2))

    def freezing(what, pids):
        def freeze():
            with rig.frozen(what, *pids()):
                time.sleep(a_while())

        return freeze

    def killing(what, *restart):
        def kill():
            servers.restart(getattr(servers, what)(), *restart, a_while())
            rig.faults[f"{what} killed"] += 1

        return kill

    def in_turn(*turns):
        order = []

        def strike():
            order[:] = order or rig.dice.sample(turns, len(turns))
            order.pop()()

        return strike

    ssh = servers.root / "ssh"
    sshd = ["/usr/sbin/sshd", "-f", ssh / "sshd_config", "-E", ssh / "sshd.log"]
    kill_controller = killing("slurmctld", "slurm/slurmctld.pid", ["slurmctld"])
    return [
        (in_turn(freezing("slurmctld", servers.slurmctld), kill_controller), pause),
        (in_turn(freezing("sshd", servers.sshd), killing("sshd", "ssh/sshd.pid", sshd)), pause),
        (in_turn(rig.kill_daemon, rig.kill_daemon, freezing("daemon", lambda: [rig.daemon_pid()])), pause / 3),
        (in_turn(rig.kill_client, freezing("client", lambda: [c.pid for c in list(rig.clients)[:1]])), pause / 3),
        (lambda: fill_disk(rig, a_while()), pause),
        (lambda: rig.orch("wait", "--timeout", "2s", max(set(rig.accepted), key=int, default=1)), 1),
    ]


def use(rig, jobs):
    dice = rig.dice

    def habits():
        return {"failures": dice.choice([0] * 9 + [1]), "seconds": dice.choice([0, 0, 0.2, 2])}

    while (missing := jobs - len(rig.accepted)) > 0:
        # A killed controller lists some ended jobs as running, and keeps their CPUs, until their time limit.
        options = "-b", dice.choice(["cluster", "cluster", "lab", "cramped"]), "--retries", 8, "--time", "1m"
        batch = rig.submit_many([rig.task(**habits()) for _ in range(min(BATCH, missing))], *options)
        if batch:
            rig.submit(*options, after=batch[0], **habits())
        if len(batch) > 1 and dice.random() < 0.3:
            rig.cancelled.add(batch[-1])
            rig.orch("cancel", batch[-1])
        until(lambda: len(rig.home.active_ids()) < 12 * BATCH, 300)


def retry_what_slurm_removed(rig):
    """A node refuses a job whose id it has seen before, and cancels it, perhaps with its whole array."""
    removed = set()
    for _ in range(5):  # a retry may get such an id too
        cancelled = rig.json_lines("ls", "--json", "--state", "cancelled")
        job_ids = [each["id"] for each in cancelled if each["id"] not in rig.cancelled and each["backend"] != "lab"]
        if not job_ids:
            break
        for job_id in job_ids:
            rig.orch("retry", job_id)
        removed.update(job_ids)
        rig.finish(600)
    return len(removed)


@contextmanager
def kept_on_failure(directory, *folders):
    """Copies what would vanish with the mounts and the servers."""
    try:
        yield
    except BaseException:
        subprocess.run(["tar", "-cf", directory / "kept.tar", "-C", directory, *folders], check=False)
        raise


def storm(directory, jobs, seed=0, pause=40):
    directory = Path(directory)
    with (
        small_disk(directory / "home", 32 + jobs // 20),  # first, or Slurm's nodes would not see it
        Servers(directory / "bed").running() as servers,
        Rig(directory, CONFIG.format(root=servers.root), seed) as rig,
        kept_on_failure(directory, "home", "bed/slurm"),
    ):
        rig.env["SLURM_CONF"] = servers.env["SLURM_CONF"]
        record_cancels(rig)
        with rig.troubled((servers.resume_node, 5)):
            with rig.troubled(*troubles(rig, servers, pause)):
                use(rig, jobs)
                until(lambda: len(+rig.faults) == 9, 20 * pause)  # every kind
            rig.finish(600)
            removed = retry_what_slurm_removed(rig)
        # A killed slurmctld forgets its newest jobs, and a job cannot record its end on a full disk.
        figures = reckon(rig, may_be_cut=lambda record: record["backend"] != "lab")
        return figures | {"removed by Slurm": removed, "jobs that scancel hit": check_cancels(rig)}
