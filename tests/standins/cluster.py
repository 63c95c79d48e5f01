"""What the stand-ins share: a queue in a directory, and one detached process for each job or array."""

import json
import os
import pwd
import signal
import sys
import time
from contextlib import suppress

USER = pwd.getpwuid(os.getuid())
SLOTS = 16  # elements of one array that run at once
KILL_DELAY = 3


class Cluster:
    """A job is a dict with name, queue, script, indices ([None] unless it is an array), throttle, seconds and mib.

    An element's state has a phase (queued, running, ended), and then perhaps a status and why it was killed
    (deleted, time, memory).
    """

    def __init__(self, directory):
        self.directory = directory

    def main(self, program, arguments):
        with open(f"{self.directory}/calls", "a") as calls:
            calls.write(json.dumps([program, *arguments]) + "\n")
        sys.exit(self.unreachable(program) if self.has("down") else getattr(self, program)(arguments))

    def has(self, switch):
        return os.path.exists(f"{self.directory}/{switch}")

    def complain(self, code, message):
        print(message, file=sys.stderr)
        return code

    def path(self, number, name):
        return f"{self.directory}/jobs/{number}/{name}"

    def read(self, number, name):
        with suppress(FileNotFoundError), open(self.path(number, name)) as file:
            return json.load(file)

    def write(self, number, name, value):
        draft = self.path(number, f"draft.{os.getpid()}")
        with open(draft, "w") as file:
            json.dump(value, file)
        os.rename(draft, self.path(number, name))

    def jobs(self):
        numbers = sorted(map(int, os.listdir(f"{self.directory}/jobs")))
        return [job for number in numbers if (job := self.read(number, "job"))]

    def state(self, job, index):
        if state := self.read(job["number"], f"state.{index}"):
            return state
        if os.path.exists(self.path(job["number"], f"delete.{index}")) and job["queue"] == "closed":
            return {"phase": "ended", "killed": "deleted"}
        return {"phase": "queued"}

    def delete(self, job, index):
        open(self.path(job["number"], f"delete.{index}"), "w").close()

    def enqueue(self, job):
        number = len(os.listdir(f"{self.directory}/jobs")) + 1
        while True:
            with suppress(FileExistsError):
                os.mkdir(self.path(number, ""))
                break
            number += 1
        with open(os.open(self.path(number, "script"), os.O_WRONLY | os.O_CREAT, 0o700), "wb") as spooled:
            spooled.write(job.pop("script"))
        job["number"] = number
        self.write(number, "job", job)
        if job["queue"] != "closed" and os.fork() == 0:
            try:
                os.setsid()
                for descriptor in range(3):
                    os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
                self.supervise(job)
            finally:
                os._exit(0)
        return number

    def supervise(self, job):
        number, waiting, running = job["number"], list(job["indices"]), []
        while waiting or running:
            deleted = {name[7:] for name in os.listdir(self.path(number, "")) if name.startswith("delete.")}
            for index in [index for index in waiting if str(index) in deleted]:
                waiting.remove(index)
                self.write(number, f"state.{index}", {"phase": "ended", "killed": "deleted"})
            while waiting and len(running) < min(job["throttle"] or SLOTS, SLOTS):
                self.write(number, f"state.{waiting[0]}", {"phase": "running"})
                running.append(Run(self, job, waiting.pop(0)))
            time.sleep(0.25)
            processes = process_table()
            running = [run for run in running if run.goes_on(processes, str(run.index) in deleted)]


class Run:
    def __init__(self, cluster, job, index):
        self.cluster, self.job, self.index = cluster, job, index
        self.began, self.killed, self.signals, self.members = time.monotonic(), None, [], set()
        cwd, self.log, variables = cluster.setting(job, index)
        login = {"HOME": USER.pw_dir, "USER": USER.pw_name, "LOGNAME": USER.pw_name, "PATH": "/usr/bin:/bin"}
        self.pid = os.fork()
        if self.pid == 0:
            try:
                os.setsid()
                for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGPIPE, signal.SIGXFSZ):
                    signal.signal(number, signal.SIG_DFL)
                with suppress(OSError):
                    log = os.open(self.log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
                    os.dup2(log, 1)
                    os.dup2(log, 2)
                os.chdir(cwd if os.path.isdir(cwd) else "/")
                script = cluster.path(job["number"], "script")
                os.execve(script, [script], login | variables)
            finally:
                os._exit(127)

    def goes_on(self, processes, deleted):
        self.members = {pid for pid, row in processes.items() if pid in self.members or row[1] == self.pid}
        while children := {pid for pid, row in processes.items() if row[0] in self.members} - self.members:
            self.members |= children
        ended, status = os.waitpid(self.pid, os.WNOHANG)
        if ended:
            self.send(signal.SIGKILL)
            state = {"phase": "ended", "killed": self.killed, "status": os.waitstatus_to_exitcode(status)}
            time.sleep(2 * self.cluster.has("late-report"))
            self.note(self.cluster.epilogue(self.job, state))
            self.cluster.write(self.job["number"], f"state.{self.index}", state)
            return False
        now, mib = time.monotonic(), sum(processes[pid][2] for pid in self.members) / 2**20
        over = {
            "deleted": deleted,
            "time": self.job["seconds"] and now - self.began > self.job["seconds"],
            "memory": self.job["mib"] and mib > self.job["mib"],
        }
        if not self.killed and any(over.values()):
            self.killed = next(why for why in over if over[why])
            self.note(self.cluster.notice(self.job, self.killed, now - self.began, mib))
            self.signals = [(now + delay, number) for delay, number in self.cluster.signals(self.killed)]
        if self.signals and now >= self.signals[0][0]:
            self.send(self.signals.pop(0)[1])
        return True

    def send(self, number):
        for pid in sorted(self.members):
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    def note(self, text):
        with suppress(OSError), open(self.log, "a") as log:
            log.write(text)


def process_table():
    """Each process's parent, session and resident bytes."""
    table = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb") as stat:
            fields = stat.read().rpartition(b")")[2].split()
            table[int(pid)] = (int(fields[1]), int(fields[3]), int(fields[21]) * os.sysconf("SC_PAGESIZE"))
    return table


def directives(script, prefix):
    """The words of the directives that come before the first command."""
    import shlex

    words = []
    for line in os.fsdecode(script).split("\n"):
        if line.startswith(prefix):
            words += shlex.split(line.removeprefix(prefix))
        elif line.strip() and not line.startswith("#"):
            break
    return words
