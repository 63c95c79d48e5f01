"""Torque 6, as its manual and source describe it."""

import getopt

from . import pbs
from .cluster import USER


class Commands(pbs.Commands):
    qsub_options = "A:hj:k:l:m:N:o:q:r:S:t:W:"
    array_option = "-t"
    resources = ("walltime", "nodes", "ppn", "gpus", "mem", "pmem", "qos")
    statuses = (("time", -11), ("memory", -10))
    unknown = "{}: Unknown Job Id Error {}"

    def array_refusal(self, options, array):
        return None if array else (2, "qsub: submit error (Bad Job Array Request)")

    def setting(self, job, index):
        cwd, log, variables = super().setting(job, index)
        if index is not None:
            variables["PBS_ARRAYID"] = variables.pop("PBS_ARRAY_INDEX")
            log = log if log == "/dev/null" else f"{log}-{index}"
        return cwd, log, variables

    def record(self, job, index, phase):
        record = {"Job_Name": job["name"] + ("" if index is None else f"-{index}")}
        state = {"phase": phase} if index is None and job["indices"] != [None] else self.state(job, index)
        record["job_state"] = {"queued": "Q", "running": "R", "ended": "C"}[state["phase"]]
        return record | ({"exit_status": self.status(state)} if "status" in state else {})

    def qstat(self, arguments):
        pairs, native_ids = getopt.getopt(arguments, "ftu:")
        code = 0
        for native_id in native_ids:
            if found := self.named(native_id):
                self.print_record(*found)
            else:
                code = self.complain(153, self.unknown.format("qstat", native_id))
        if dict(pairs).get("-u") == USER.pw_name:
            print(f"\n{pbs.SERVER}:\nJob ID  Username Queue Jobname SessID NDS TSK Memory Time S Time\n" + "-" * 70)
            for job in self.jobs():
                for index in job["indices"]:
                    record = self.record(job, index, None)
                    name = record["Job_Name"]
                    if record["job_state"] != "C" or not self.has("no-history"):
                        print(
                            f"{self.id(job, index):23.23} {USER.pw_name:11} {job['queue']:8} {name:16.16}",
                            f"   --      1      1       --   01:00:00 {record['job_state']}       -- ",
                        )
        return code

    def qdel(self, arguments):
        if arguments[0] == "-t":
            arguments = [arguments[2].replace("[]", f"[{span}]") for span in arguments[1].split(",")]
        return super().qdel(arguments)

    def qchkpt(self, arguments):
        return self.complain(2, "usage: qchkpt job_identifier...")

    def keeps_history(self, options):
        return not self.has("no-history")

    def too_late(self, job, native_id):
        return self.complain(
            170, f"qdel: Request invalid for state of job MSG=invalid state for job - COMPLETE {native_id}"
        )
