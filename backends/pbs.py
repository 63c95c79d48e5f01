"""OpenPBS and PBS Professional."""

import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import ClassVar

from orchestrator.backends.dialect import (
    NEEDS_A_PERSON,
    Call,
    Dialect,
    Request,
    Talk,
    UnreachableError,
    answered,
    chunks,
    complete,
    plain,
    spans,
    tame,
    unaccepted,
)
from orchestrator.core.resources import Resources
from orchestrator.core.states import Accepted, Cause, Outcome, Phase, Word
from orchestrator.core.units import clock_time
from orchestrator.system.commands import Reply

Record = dict[str, str]

_ID = r"\d+(?:\[\d*\])?"
_GONE = r"(?i)unknown job id|job has finished|finished array subjob|nonexistent job id|unknown array id"
_NO_HISTORY = "not configured to maintain job history"
_FULL = ("would exceed", "maximum number of jobs", "too busy")
_UNSURE = (
    "cannot connect", "time out", "timed out", "end of file", "protocol", "communication", "premature end",
    "connection re", "failed to recv", "system error", "internal server error",
)  # fmt: skip
_TOO_LARGE = ("array job exceeds", "array size too large")


class Pbs(Dialect):
    suffix = ".pbs"
    prefix = "#PBS"
    program = "pbs_rstat"  # Torque and Grid Engine have a qsub too
    own_id = "${PBS_JOBID-}"
    own_index = "${PBS_ARRAY_INDEX-}"
    throttles = True
    reserved = r"(?:^|\s)-[NJtI]"
    option_names: ClassVar[tuple[str, ...]] = ("gpu_resource", "gpu_type_resource", "chunk", "live_log")

    qsub: ClassVar[tuple[str, ...]] = ("qsub", "-f")  # without -f it leaves a process behind
    # What a negative exit status means. Any other says that the node could not run the job.
    causes: ClassVar[Mapping[int, Cause]] = {
        **dict.fromkeys((-28, -29), Cause.TIMEOUT),
        **dict.fromkeys((-26, -27), Cause.OUT_OF_MEMORY),
        **dict.fromkeys((-10, -13, -17, -19, -23, -24, -25), Cause.REJECTED),
        **dict.fromkeys((-11, -12), Cause.PREEMPTED),
    }
    punctuation: ClassVar[str] = "%:# "  # that a path may hold: the log may travel through scp and a shell

    _has_history = True

    def resource_directives(self, resources: Resources) -> Iterator[tuple[str, str]]:
        # Of two requests for one resource qsub takes the first, and the user's own come last.
        raw = set(re.findall(r"(?:-l\s*|,)(\w+)=", " ".join(resources.directives)))
        if raw & {"select", "nodes"}:
            raw |= {"select", "nodes", "place"}
        limits = [("time", f"walltime={clock_time(resources.time_s)}")] if resources.time_s else []
        for key, limit in (*limits, *self.limits(resources)):
            if limit.partition("=")[0] not in raw:
                yield key, f"-l {limit}"
        if resources.queue:
            yield "queue", f"-q {plain(resources.queue, 'queue')}"
        if resources.account:
            yield "account", f"-A {shlex.quote(resources.account)}"

    def limits(self, r: Resources) -> Iterator[tuple[str, str]]:
        if r.qos and "qos" not in r.omit:
            raise self.inexpressible("a quality of service")
        gpu_type = self.option("gpu_type_resource")
        if r.gpu_type and not gpu_type and "gpus" not in r.omit:
            raise self.inexpressible("a type of GPU", "Name your site's resource in options.gpu_type_resource.")
        parallel = r.nodes or r.tasks or r.tasks_per_node
        parts = [
            (key, f"{name}={value}")
            for key, name, value in (
                ("cpus", "ncpus", (r.cpus or parallel) and r.cpus_per_node),
                ("tasks-per-node" if r.tasks_per_node else "tasks", "mpiprocs", parallel and r.processes_per_node),
                ("cpus", "ompthreads", parallel and r.cpus),
                ("mem", "mem", r.node_memory_mib and f"{r.node_memory_mib}mb"),
                ("gpus", self.option("gpu_resource", "ngpus"), r.gpus),
                ("gpus", gpu_type, r.gpu_type and plain(r.gpu_type, "type of GPU")),
            )
            if value and key not in r.omit
        ]
        count = 1 if "nodes" in r.omit else r.node_count
        chunk = [text for _, text in parts] + ([self.option("chunk")] if self.option("chunk") else [])
        if chunk or count > 1:
            yield parts[0][0] if parts else "nodes", ":".join([f"select={count}", *chunk])
        if count > 1:
            yield "nodes", "place=scatter"

    def job_directives(self, request: Request) -> Iterator[str]:
        yield f"-N {request.token}"
        yield "-j oe"
        yield "-m n"
        yield from self.log_and_array(request, tame(request.log, self.punctuation))

    def log_and_array(self, request: Request, logged: bool) -> Iterator[str]:
        log = request.log + (".^array_index^" if request.size > 1 else "")
        yield f"-o {shlex.quote(log) if logged else '/dev/null'}"
        if logged and self.option("live_log", "yes", ("yes", "no")) == "yes":
            yield "-k oed"
        if request.size > 1:
            yield f"-J 0-{request.size - 1}" + (f"%{request.throttle}" if request.throttle else "")
        elif "requeue" not in request.resources.omit:
            yield "-r n"  # which arrays refuse

    def submit(self, request: Request) -> Talk[Outcome]:
        # qsub sends its directory in a list of variables that cannot hold every character.
        cwd = request.directory if tame(request.directory, self.punctuation) else "/"
        reply = yield Call([*self.qsub, request.script], env={"PBS_DPREFIX": None, "PWD": cwd}, cwd=cwd)
        found = re.findall(rf"(?m)^({_ID}(?:\.(?!\d+$)[\w.:@-]+)?)\s*$", reply.stdout)
        if found and reply.exit_code == 0:
            return Accepted(found[-1])
        return unaccepted(reply, full=_FULL, unsure=_UNSURE, too_large=_TOO_LARGE)

    def listed(self, tokens: Mapping[str, str]) -> Talk[dict[str, Word]]:
        """Full records are large, so of an array's elements only those that have ended are read in full."""
        parents = {native_id: parent_of(native_id) for native_id in tokens}
        records = yield from self.records(sorted(set(parents.values())))
        ours = {i: parent for i, parent in parents.items() if records.get(key(parent), {}).get("Job_Name") == tokens[i]}
        of_parent = {parent: self.word(records[key(parent)]) for parent in set(ours.values())}
        states: dict[str, str] = {}
        for arrays in chunks(sorted(parent for parent in of_parent if "[]" in parent)):
            states |= {number: row[-2] for number, row in rows((yield from self.qstat(["-t", "-w"], arrays)))}
        words, ended = {}, []
        for native_id, parent in ours.items():
            state = states.get(key(native_id), "F")
            if native_id == parent or (state in "QHW" and of_parent[parent].phase is Phase.PENDING):
                words[native_id] = of_parent[parent]
            elif state in "XF":
                ended.append(native_id)
            else:
                words[native_id] = self.word({"job_state": state})
        records = yield from self.records(ended)
        return words | {i: self.word(records[key(i)]) for i in ended if key(i) in records}

    def records(self, native_ids: Sequence[str]) -> Talk[dict[str, Record]]:
        """Reads the text form: in some versions one job's environment breaks the JSON of all."""
        found = {}
        for some in chunks(native_ids):
            listing = (yield from self.qstat(["-f"], some)).replace("\n\t", "")
            for number, body in re.findall(rf"(?ms)^Job Id: ?({_ID})(.*?)(?=^Job Id:|\Z)", listing):
                found[number] = dict(reversed(re.findall(r"(?m)^    ([\w.]+) = (.*)$", body)))
                if not {"Job_Name", "job_state"} <= found[number].keys():
                    raise UnreachableError(f"qstat gave only part of its record of job {number}")
        return found

    def qstat(self, options: Sequence[str], native_ids: Sequence[str]) -> Talk[str]:
        # -E asks for all ids in one request.
        return (yield from self.ask("qstat", ["-E", *options, *native_ids], about_jobs=True))

    def ask(self, program: str, arguments: Sequence[str], *, about_jobs: bool = False) -> Talk[str]:
        reply = yield Call([program, *["-x"] * self._has_history, *arguments])
        if _NO_HISTORY in reply.stderr:  # it then exits 0 and lists nothing, not even running jobs
            self._has_history = False
            reply = yield Call([program, *arguments])
        return listing_of(reply) if about_jobs else answered(reply)

    def word(self, record: Record) -> Word:
        state, comment = record["job_state"], record.get("comment", "")
        if state == "H":
            return Word(Phase.PENDING, f"held{': ' + comment if comment else ''} {NEEDS_A_PERSON}")
        if state in "QWT":
            return Word(Phase.PENDING, f"{comment} {NEEDS_A_PERSON}" if "Can Never Run" in comment else comment)
        if state == "M" and record.get("substate") != "92":
            return Word(Phase.UNKNOWN, f"moved to {record.get('queue', 'another server')}")
        if state not in "FXCM":
            return Word(Phase.RUNNING, "suspended" if state in "SU" else "")
        status = record.get("Exit_status") or record.get("exit_status")
        deleted = record.get("substate") == "91" or (state == "C" and status is None)
        # An element that never ran has no comment of its own, and shows a status of 0 all the same.
        if status is None or comment.startswith("Subjob"):
            return Word(Phase.ENDED, comment or "ended before it started", cancelled=deleted)
        code = int(status)
        if code < 0:
            return Word(
                Phase.ENDED, f"{comment} (exit status {code})".strip(), self.causes.get(code, Cause.NODE_FAILURE)
            )
        return Word(Phase.ENDED, comment, exit_code=128 + code % 128 if code > 256 else code, cancelled=deleted)

    def find(self, token: str) -> Talk[str | None]:
        return first_id((yield from self.ask("qselect", ["-N", token])).splitlines())

    def remove(self, native_ids: Sequence[str]) -> Talk[None]:
        for arguments in self.deletions(native_ids):
            complete((yield Call(["qdel", *arguments])), f"{_GONE}|invalid for state of job")

    def deletions(self, native_ids: Sequence[str]) -> Iterator[Sequence[str]]:
        singles, arrays = by_array(native_ids)
        return chunks([*singles, *(array.replace("[]", f"[{span}]") for array in arrays for span in arrays[array])])

    def element(self, native_id: str, index: int) -> str:
        return native_id.replace("[]", f"[{index}]", 1)

    def explain(self, log: str) -> Word | None:
        if found := re.search(r"(?m)^=>> PBS: (job killed: (\w+).*)|^(Cgroup mem\w* limit exceeded.*)", log):
            if found[3]:
                return Word(Phase.RUNNING, found[3], Cause.OUT_OF_MEMORY)
            causes = {
                "walltime": Cause.TIMEOUT,
                "cput": Cause.TIMEOUT,
                "pcput": Cause.TIMEOUT,
                "node": Cause.NODE_FAILURE,
            }
            return Word(Phase.RUNNING, found[1], Cause.OUT_OF_MEMORY if "mem" in found[2] else causes.get(found[2]))
        return None


def key(native_id: str) -> str:
    """qstat may shorten the server's name, so ids are compared without it."""
    return native_id.partition(".")[0]


def parent_of(native_id: str) -> str:
    return re.sub(r"\[\d+\]", "[]", native_id)


def by_array(native_ids: Sequence[str]) -> tuple[list[str], dict[str, list[str]]]:
    """The ids that are no elements, and each array with its ranges of elements."""
    singles: list[str] = []
    elements: dict[str, list[str]] = {}
    for native_id in native_ids:
        array = parent_of(native_id)
        if array == native_id:
            singles.append(native_id)
        else:
            elements.setdefault(array, []).append(key(native_id))
    return singles, {
        array: [f"{first}-{last}" if first < last else str(first) for _, first, last in spans(some)]
        for array, some in elements.items()
    }


def rows(table: str) -> Iterator[tuple[str, list[str]]]:
    """The jobs in any of qstat's tables. In each, the state is the last column but one."""
    for found in re.finditer(rf"(?m)^({_ID})[.* ].*$", table):
        if len(row := found[0].split()) < 6:
            raise UnreachableError(f"qstat gave only part of a row: {found[0]}")
        yield found[1], row


def first_id(lines: Iterable[str]) -> str | None:
    return next((parent_of(line) for line in lines if re.fullmatch(rf"{_ID}(\.\S+)?", line)), None)


def listing_of(reply: Reply) -> str:
    """What qstat says of named jobs: it either lists one, or says that it has none."""
    listing = complete(reply, _GONE)
    if not re.search(rf"(?m)^(Job Id: ?)?{_ID}", listing) and not re.search(_GONE, reply.stderr):
        raise UnreachableError(f"qstat did not answer for its jobs: {reply.words}")
    return listing
