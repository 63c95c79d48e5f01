"""IBM Spectrum LSF 10."""

import re
from collections.abc import Iterator, Mapping, Sequence

from orchestrator.backends.dialect import (
    NEEDS_A_PERSON,
    Call,
    Dialect,
    Request,
    Talk,
    UnreachableError,
    chunks,
    complete,
    plain,
    spans,
    tame,
    unaccepted,
)
from orchestrator.core.resources import Resources
from orchestrator.core.states import Accepted, Cause, Outcome, Phase, Word
from orchestrator.core.units import ceil_div

_CAUSES = {
    **dict.fromkeys(("RUNLIMIT", "CPULIMIT", "DEADLINE"), Cause.TIMEOUT),
    **dict.fromkeys(("MEMLIMIT", "SWAP"), Cause.OUT_OF_MEMORY),
    **dict.fromkeys(("PREEMPT", "WINDOW", "LOAD", "RC_RECLAIM", "REQUEUE_ADMIN"), Cause.PREEMPTED),
    **dict.fromkeys(("ZOMBIE", "PRE_EXEC_FAIL", "REMOVE_HUNG_JOB"), Cause.NODE_FAILURE),
    **dict.fromkeys(("CWD_NOTEXIST", "PROCESSLIMIT", "THREADLIMIT"), Cause.REJECTED),
}
_BY_A_PERSON = ("OWNER", "ADMIN", "FORCE_OWNER", "FORCE_ADMIN", "BUCKET_KILL")
_FULL = ("pending job threshold", "reached its job limit", "no job id can be used")
_UNSURE = (
    "lsf is down", "not responding", "cannot connect", "timeout", "timed out", "connection re", "internal error",
    "lsf library call", "system call failed", "protocol error", "xdr", "end of file", "processing your request",
)  # fmt: skip
_KIB = {"kb": 1, "mb": 2**10, "gb": 2**20, "tb": 2**30}
_FIELDS = "jobid jobindex stat exit_code job_name exit_reason pend_reason delimiter='|'"
_NO_JOBS = r"No (\w+ )?job found|Job <.*> is not found"
_ONE_TRY = {"LSB_NTRIES": "1"}  # or the clients wait for ever, for the server or for room in a queue


class Lsf(Dialect):
    suffix = ".lsf"
    prefix = "#BSUB"
    program = "bsub"
    own_id = "${LSB_JOBID-}"
    own_index = "${LSB_JOBINDEX-}"
    own_element_id = "${LSB_JOBID-}[${LSB_JOBINDEX-}]"
    first_index = 1
    ending_signals = ("INT", "USR2")  # for bkill and for the time limit
    throttles = True
    reserved = r"(?:^|\s)-(J|K\b|I)"
    option_names = ("memory_unit",)

    def resource_directives(self, resources: Resources) -> Iterator[tuple[str, str]]:
        r = resources
        if r.qos and "qos" not in r.omit:
            raise self.inexpressible("a quality of service")
        slots, memory = r.cpus_per_node * r.node_count, r.node_memory_mib
        span = f"ptile={r.cpus_per_node}" if r.node_count > 1 else "hosts=1"
        model = f":gmodel={plain(r.gpu_type, 'type of GPU')}" if r.gpu_type else ""
        raw = set(re.findall(r"(?:^| )(-(?!R)\w+)", " ".join(r.directives)))
        for key, option, value in (
            ("time", "-W", r.time_s and "{}:{:02}".format(*divmod(ceil_div(r.time_s, 60), 60))),
            ("cpus", "-n", (r.cpus or slots > 1) and slots),
            ("nodes", "-R", slots > 1 and f'"span[{span}]"'),
            ("mem", "-M", memory and self._size(memory * r.node_count)),  # a site may count it over all hosts
            ("mem", "-R", memory and f'"rusage[mem={self._size(memory)}/host]"'),
            ("gpus", "-gpu", r.gpus and f'"num={r.gpus}{model}"'),
            ("queue", "-q", r.queue and plain(r.queue, "queue")),
            ("account", "-P", r.account and plain(r.account, "project")),
        ):
            if value and option not in raw:
                yield key, f"{option} {value}"
        yield "requeue", "-rn"

    def _size(self, mib: int) -> str:
        unit = self.option("memory_unit", "explicit", ("explicit", *_KIB))
        return str(ceil_div(mib * 1024, _KIB[unit])) if unit in _KIB else f"{mib}MB"

    def job_directives(self, request: Request) -> Iterator[str]:
        array = f"[1-{request.size}]" + (f"%{request.throttle}" if request.throttle else "") if request.size > 1 else ""
        yield f'-J "{request.token}{array}"'
        yield f'-o "{request.log}{array and ".%I"}"' if tame(request.log, " :,") else "-o /dev/null"
        yield '-env "none"'

    def submit(self, request: Request) -> Talk[Outcome]:
        # LSF copies the script that it was given into its report, and the job file holds the job's environment.
        cwd = request.directory if tame(request.directory, " :,") else "/"
        reply = yield Call(["bsub"], self.launcher(request), {**_ONE_TRY, "BSUB_QUIET": None, "BSUB_BLOCK": None}, cwd)
        if found := re.findall(r"(?m)^Job <(\d+)> is submitted\b", f"{reply.stdout}\n{reply.stderr}"):
            return Accepted(found[-1])
        return unaccepted(reply, full=_FULL, unsure=_UNSURE, too_large=("array index too large",))

    def listed(self, tokens: Mapping[str, str]) -> Talk[dict[str, Word]]:
        return {native_id: word for native_id, name, word in (yield from _jobs()) if tokens.get(native_id) == name}

    def find(self, token: str) -> Talk[str | None]:
        return next((i.partition("[")[0] for i, name, _ in (yield from _jobs()) if name == token), None)

    def remove(self, native_ids: Sequence[str]) -> Talk[None]:
        folded = [f"{n}[{first}-{last}]" if first else n for n, first, last in spans(native_ids)]
        for some in chunks(folded):
            reply = yield Call(["bkill", *some], env=_ONE_TRY)
            complete(reply, "already finished|No matching job|is not found|being terminated|is in progress")

    def explain(self, log: str) -> Word | None:
        found = re.search(r"(?m)^TERM_[A-Z_]+: .*", log)  # in the report, which is written after the end
        return _ending(found[0], None) if found else None


def _jobs() -> Talk[list[tuple[str, str, Word]]]:
    """The user's jobs, with those that ended lately."""
    reply = yield Call(["bjobs", "-a", "-noheader", "-o", _FIELDS], env=_ONE_TRY)
    jobs = []
    for line in re.findall(r"(?m)^\d+(?:\|.*)?$", complete(reply, _NO_JOBS)):
        fields = ["" if field.strip() == "-" else field.strip() for field in line.split("|", 6)]
        if len(fields) < 7:
            raise UnreachableError(f"bjobs gave only part of a row: {line}")
        number, index, state, code, name, ending, waiting = fields
        word = _word(state, int(code) if code.isdigit() else None, ending, waiting)
        jobs.append((number if index in ("", "0") else f"{number}[{index}]", name.partition("[")[0], word))
    if not jobs and not re.search(_NO_JOBS, reply.stderr + reply.stdout):
        raise UnreachableError(reply.words)
    return jobs


def _word(state: str, code: int | None, ending: str, waiting: str) -> Word:
    match state:
        case "PEND" | "WAIT" | "PROV" | "FWD_PEND":
            return Word(Phase.PENDING, waiting)
        case "PSUSP":
            return Word(Phase.PENDING, f"held {NEEDS_A_PERSON}")
        case "UNKWN":
            return Word(Phase.UNKNOWN, "UNKWN: LSF has lost contact with the job's host")
        case "ZOMBI":
            return Word(Phase.ENDED, "ZOMBI: killed while its host was out of reach", Cause.NODE_FAILURE)
        case "DONE":
            return Word(Phase.ENDED, state, exit_code=0)
        case "EXIT":
            return _ending(ending or state, code)
    return Word(Phase.RUNNING, "" if state == "RUN" else state)


def _ending(reason: str, code: int | None) -> Word:
    term = reason.partition(":")[0].removeprefix("TERM_")
    return Word(Phase.ENDED, reason, _CAUSES.get(term), code, term in _BY_A_PERSON)
