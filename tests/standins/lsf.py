"""LSF 10, as its manual and users' published output describe it. A size without a unit is in gigabytes."""

import os
import re
import signal
import sys

from .cluster import KILL_DELAY, Cluster, directives

ENDINGS = {
    "deleted": "TERM_OWNER: job killed by owner",
    "time": "TERM_RUNLIMIT: job killed after reaching LSF run time limit",
    "memory": "TERM_MEMLIMIT: job killed after reaching LSF memory usage limit",
}


class Commands(Cluster):
    def unreachable(self, program):
        return self.complain(255, "LSF is down. Please wait ...")

    def bsub(self, arguments):
        script = sys.stdin.buffer.read()
        words, options = iter(directives(script, "#BSUB") + arguments), {}
        for option in words:
            if option not in ("-rn", "-H", "-J", "-o", "-env", "-W", "-n", "-R", "-M", "-gpu", "-q", "-P", "-x"):
                return self.complain(255, f"bsub: illegal option -- {option.lstrip('-')}")
            options[option] = option in ("-rn", "-H", "-x") or next(words)
        name = re.fullmatch(r"([^[]+)(?:\[(\d+)-(\d+)\](?:%(\d+))?)?", options.get("-J", "job"))
        clock = re.fullmatch(r"(?:(\d+):)?(\d+)", options.get("-W", "0"))
        memory = re.fullmatch(r"(\d+)(MB|GB)?", options.get("-M", "0"))
        queue = options.get("-q", "normal")
        for wrong, why in (
            (not name or name[2] == "0", "Bad job name"),
            (name and int(name[3] or 0) > 1000, "Job array index too large"),
            (not clock, "Bad RUNLIMIT specification"),
            (not memory, "MEMLIMIT value should be a positive integer"),
            (queue == "nosuch", "nosuch: No such queue"),
            (self.has("full"), "User <user>: Pending job threshold reached"),
        ):
            if wrong:
                return self.complain(255, f"{why}. Job not submitted.")
        job = {
            "name": name[1],
            "queue": "closed" if "-H" in options else queue,
            "script": script,
            "log": options.get("-o", "/dev/null"),
            "cwd": os.getcwd(),
            "environment": {} if options.get("-env") == "none" else dict(os.environ),
            "indices": list(range(int(name[2]), int(name[3]) + 1)) if name[2] else [None],
            "throttle": name[4] and int(name[4]),
            "seconds": (int(clock[1] or 0) * 60 + int(clock[2])) * (1 if self.has("hurried") else 60),
            "mib": int(memory[1]) * (1 if memory[2] == "MB" else 1024),
        }
        print(f"Job <{self.enqueue(job)}> is submitted to {'' if '-q' in options else 'default '}queue <{queue}>.")
        return 0

    def setting(self, job, index):
        number, index = str(job["number"]), str(index or 0)
        variables = job["environment"] | {"LSB_JOBID": number, "LSB_JOBINDEX": index, "LSB_JOBNAME": job["name"]}
        return job["cwd"], os.path.join(job["cwd"], job["log"].replace("%J", number).replace("%I", index)), variables

    def signals(self, why):
        if why == "time":
            return [(0, signal.SIGUSR2), (600, signal.SIGKILL)]
        return [(0, signal.SIGINT), (0.5, signal.SIGTERM), (KILL_DELAY, signal.SIGKILL)]

    def notice(self, job, why, seconds, mib):
        return ""

    def code(self, state):
        return state["status"] if state["status"] >= 0 else 128 - state["status"]

    def epilogue(self, job, state):
        why = f"{ENDINGS[state['killed']]}.\n" if state["killed"] else ""
        end = f"Exited with exit code {self.code(state)}." if state["status"] else "Successfully completed."
        return f"\n{'-' * 60}\nSender: LSF System <lsfadmin@node>\n\n{why}{end}\n\nResource usage summary:\n"

    def fields(self, job, index):
        state = self.state(job, index)
        failed = state.get("status") or state.get("killed")
        return {
            "jobid": job["number"],
            "jobindex": index or "0",
            "job_name": job["name"] + (f"[{index}]" if index else ""),
            "stat": {"queued": "PEND", "running": "RUN", "ended": "EXIT" if failed else "DONE"}[state["phase"]],
            "exit_code": state.get("status") and self.code(state),
            "exit_reason": ENDINGS.get(state.get("killed")),
            "pend_reason": state["phase"] == "queued"
            and job["queue"] == "closed"
            and "The queue is inactivated by the administrator;",
        }

    def bjobs(self, arguments):
        names, _, delimiter = arguments[arguments.index("-o") + 1].partition("delimiter=")
        ended_too = "-a" in arguments and not self.has("no-history")
        rows = [self.fields(job, index) for job in self.jobs() for index in job["indices"]]
        rows = [row for row in rows if ended_too or row["stat"] in ("PEND", "RUN")]
        for row in rows:
            print((delimiter.strip("'") or " ").join(str(row[name] or "-") for name in names.split()))
        return 0 if rows else self.complain(255, "No job found")

    def bkill(self, arguments):
        code = 0
        for argument in arguments:
            number, *span = map(int, re.findall(r"\d+", argument))
            if not (job := self.read(number, "job")):
                code = self.complain(255, f"Job <{argument}>: No matching job found")
                continue
            for index in range(span[0], span[-1] + 1) if span else job["indices"]:
                name = f"Job <{number}{f'[{index}]' if index else ''}>"
                if self.state(job, index)["phase"] == "ended":
                    code = self.complain(255, f"{name}: Job has already finished")
                else:
                    self.delete(job, index)
                    print(f"{name} is being terminated")
        return code
