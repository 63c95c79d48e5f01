"""OpenPBS, as it answers in tests/dialects/openpbs.jsonl."""

import getopt
import re
import signal

from .cluster import KILL_DELAY, USER, Cluster, directives

SERVER = "pbshost.example.org"


class Commands(Cluster):
    qsub_options = "A:fhj:J:k:l:m:N:o:q:r:S:W:"
    array_option = "-J"
    resources = ("walltime", "select", "place", "nodes", "mem", "ncpus", "mpiprocs", "ompthreads", "ngpus")
    statuses = (("time", -29), ("memory", -27))
    unknown = "{}: Unknown Job Id {}"

    def __init__(self, directory):
        super().__init__(directory)
        self.phases = {}

    def unreachable(self, program):
        message = f"Connection refused\n{program}: cannot connect to server pbshost (errno=15010)"
        return self.complain(255 if program == "qstat" else 162, message)

    def qsub(self, arguments):
        try:
            given, (path,) = getopt.getopt(arguments, self.qsub_options)
            with open(path, "rb") as file:
                script = file.read()
            pairs, stray = getopt.getopt(directives(script, "#PBS"), self.qsub_options)
        except OSError as error:
            return self.complain(1, f"qsub: script file:: {error.strerror}")
        except (getopt.GetoptError, ValueError) as error:
            return self.complain(2, f"qsub: {error}")
        if stray:
            return self.complain(1, f"qsub: directive error: {' '.join(stray)}")
        options = dict(pairs + given)
        requests = ",".join(value for option, value in given + pairs if option == "-l")
        limits = dict(reversed(re.findall(r"([A-Za-z_]\w*)=((?:\d+:)*\d+(?=,|$)|[^,:]*)", requests)))
        array = re.fullmatch(r"(\d+)-(\d+)(?:%(\d+))?", options.get(self.array_option, ""))
        if refusal := self.refusal(options, limits, array):
            return self.complain(*refusal)
        clock = reversed(limits.get("walltime", "0").split(":"))
        job = {
            "name": options.get("-N", path.rpartition("/")[2]),
            "queue": "closed" if "-h" in options else options.get("-q", "workq"),
            "script": script,
            "log": options.get("-o", "/dev/null"),
            "indices": list(range(int(array[1]), int(array[2]) + 1)) if array else [None],
            "throttle": array and array[3] and int(array[3]),
            "seconds": sum(int(part) * 60**place for place, part in enumerate(clock)),
            "mib": int(limits.get("mem", "0mb")[:-2]) * (1024 if limits.get("mem", "").endswith("gb") else 1),
        }
        self.enqueue(job)
        print(self.id(job, None))
        return 0

    def refusal(self, options, limits, array):
        if not re.fullmatch(r"[\w+.-]{1,230}", options.get("-N", "x"), re.ASCII):
            return 2, "qsub: illegal -N value"
        if options.get("-q") == "nosuch":
            return 170, "qsub: Unknown queue"
        for name, form in (("walltime", r"(\d+:){0,2}\d+"), ("mem", r"\d+[mg]b")):
            if name in limits and not re.fullmatch(form, limits[name]):
                return 166, f"qsub: Illegal attribute or resource value Resource_List.{name}"
        if unknown := limits.keys() - set(self.resources):
            return 187, f"qsub: Unknown resource: {min(unknown)}"
        if self.has("full"):
            return 38, "qsub: Maximum number of jobs already in queue workq"
        return self.array_refusal(options, array) if self.array_option in options else None

    def array_refusal(self, options, array):
        if not array or int(array[1]) >= int(array[2]):
            return 2, "qsub: illegal -J value"
        if options.get("-r") == "n":
            return 2, "qsub:  cannot submit non-rerunable Array Job"
        if int(array[2]) - int(array[1]) >= 10000:
            return 3, "qsub: Array job exceeds server or queue size limit"
        return None

    def id(self, job, index):
        brackets = "" if job["indices"] == [None] else f"[{'' if index is None else index}]"
        return f"{job['number']}{brackets}.{SERVER}"

    def setting(self, job, index):
        variables = {"PBS_JOBID": self.id(job, index), "PBS_JOBNAME": job["name"], "PBS_ENVIRONMENT": "PBS_BATCH"}
        if index is not None:
            variables["PBS_ARRAY_INDEX"] = str(index)
        return USER.pw_dir, job["log"].replace("^array_index^", str(index)), variables

    def signals(self, why):
        return [(0, signal.SIGTERM), (KILL_DELAY, signal.SIGKILL)]

    def notice(self, job, why, seconds, mib):
        return {
            "time": f"=>> PBS: job killed: walltime {seconds:.0f} exceeded limit {job['seconds']}\n",
            "memory": f"=>> PBS: job killed: mem {mib * 1024:.0f}kb exceeded limit {job['mib'] * 1024}kb\n",
        }.get(why, "")

    def epilogue(self, job, state):
        return ""

    def phase(self, job):
        phases = {self.state(job, index)["phase"] for index in job["indices"]}
        return phases.pop() if len(phases) == 1 else "running"

    def status(self, state):
        status = state["status"] if state["status"] >= 0 else 256 - state["status"]
        return dict(self.statuses).get(state["killed"], status)

    def record(self, job, index, phase):
        """`phase` is that of the whole job or array."""
        record = {"Job_Name": job["name"], "Job_Owner": f"{USER.pw_name}@pbshost"}
        if index is None and job["indices"] != [None]:
            return record | {"job_state": {"queued": "Q", "running": "B", "ended": "F"}[phase], "array": "True"}
        state, ran = self.state(job, index), "Job run at Sat Jan 02 at 18:24 on (pbshost:ncpus=1)"
        if state["phase"] == "queued":
            closed = {"comment": "Not Running: Queue not started."} if job["queue"] == "closed" else {}
            return record | {"job_state": "Q"} | closed
        if state["phase"] == "running":
            return record | {"job_state": "R", "comment": ran}
        record["job_state"] = "F" if phase == "ended" or index is None else "X"
        if "status" not in state:
            return record | ({"substate": 91} if index is None else {"comment": "Subjob finished", "Exit_status": 0})
        substate, ending = {
            "deleted": (91, f"terminated by {record['Job_Owner']}"),
            "time": (93, "exceeded resource walltime"),
            "memory": (93, "exceeded resource mem"),
        }.get(state["killed"], (93, "failed") if state["status"] else (92, "finished"))
        return record | {"substate": substate, "comment": f"{ran} and {ending}", "Exit_status": self.status(state)}

    def named(self, native_id):
        """The job and the index, or None."""
        found = re.fullmatch(r"(\d+)(\[(\d*)\])?(\..*)?", native_id)
        job = found and self.read(found[1], "job")
        if not job or bool(found[2]) == (job["indices"] == [None]):
            return None
        index = int(found[3]) if found[3] else None
        if job["number"] not in self.phases:
            self.phases[job["number"]] = self.phase(job)
        job["phase"] = self.phases[job["number"]]
        forgotten = job["phase"] == "ended" and self.has("no-history")
        return None if forgotten or (index is not None and index not in job["indices"]) else (job, index)

    def qstat(self, arguments):
        pairs, native_ids = getopt.getopt(arguments, "Eftwx")
        options, errors, shown = dict(pairs), [], []
        if "-x" in options and self.has("no-history"):
            return self.complain(0, f"qstat: PBS is not configured to maintain job history {' '.join(native_ids[-1:])}")
        for native_id in native_ids:
            if not (found := self.named(native_id)):
                errors.append((153, self.unknown.format("qstat", native_id)))
            elif found[0]["phase"] == "ended" and "-x" not in options:
                errors.append(
                    (35, f"qstat: {native_id} Job has finished, use -x or -H to obtain historical job information")
                )
            else:
                job, index = found
                shown += [
                    found,
                    *((job, i) for i in job["indices"] if "-t" in options and index is None and i is not None),
                ]
        if "-E" in options:  # one request, which fails only if no job is known
            errors = [] if shown else errors[-1:]
        if shown and "-f" not in options:
            print("Job id            Name             User              Time Use S Queue\n" + "-" * 70)
        for job, index in shown:
            if "-f" in options:
                self.print_record(job, index)
            else:
                name = job["name"] if len(job["name"]) <= 15 else job["name"][:14] + "*"
                state = self.record(job, index, job["phase"])["job_state"]
                print(f"{self.id(job, index)[:29]:30} {name:15} {USER.pw_name:15} 00:00:00 {state} {job['queue']}")
        return [0, *(self.complain(*error) for error in errors)][-1]

    def print_record(self, job, index):
        print(f"Job Id: {self.id(job, index)}")
        for name, value in (self.record(job, index, job["phase"]) | {"queue": job["queue"]}).items():
            print("\n\t".join(re.findall(".{1,78}", f"    {name} = {value}")))
        print()

    def qselect(self, arguments):
        options = dict(getopt.getopt(arguments, "xN:")[0])
        if "-x" in options and self.has("no-history"):
            return self.complain(0, "qselect: PBS is not configured to maintain job history")
        for job in self.jobs():
            named = job["name"] == options.get("-N", job["name"])
            if named and (self.keeps_history(options) or self.phase(job) != "ended"):
                print(self.id(job, None))
        return 0

    def pbs_rstat(self, arguments):
        return 0

    def keeps_history(self, options):
        return "-x" in options

    def qdel(self, arguments):
        code = 0
        for native_id in arguments:
            ranged = re.fullmatch(r"(\d+)\[(\d+)-(\d+)\](.*)", native_id)
            if not (found := self.named(f"{ranged[1]}[]" if ranged else native_id)):
                code = self.complain(153, self.unknown.format("qdel", native_id))
                continue
            job, index = found
            indices = (
                range(int(ranged[2]), int(ranged[3]) + 1) if ranged else job["indices"] if index is None else [index]
            )
            if live := [i for i in indices if self.state(job, i)["phase"] != "ended"]:
                for i in live:
                    self.delete(job, i)
            else:
                code = self.too_late(job, native_id)
        return code

    def too_late(self, job, native_id):
        if job["phase"] == "ended":
            return self.complain(35, f"qdel: Job has finished {native_id}")
        return self.complain(55, f"qdel: Request invalid for finished array subjob {native_id}")
