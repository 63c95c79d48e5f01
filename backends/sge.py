"""Grid Engine: Sun's, Son of Grid Engine, Univa's and their heirs."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile

from orchestrator.backends.dialect import (
    NEEDS_A_PERSON,
    Call,
    Dialect,
    Request,
    Talk,
    UnreachableError,
    answered,
    as_user,
    chunks,
    complete,
    expand,
    plain,
    spans,
    tame,
    unaccepted,
)
from orchestrator.core.errors import UsageError
from orchestrator.core.resources import Resources
from orchestrator.core.states import Accepted, Cause, Outcome, Phase, Word
from orchestrator.core.units import ceil_div, clock_time

_FULL = ("jobs are allowed per", "is allowed per", "job limit")
_UNSURE = ("commlib", "unable to contact", "unable to send", "failed receiving", "timeout", "can't unpack", "gdi ")
_DELETED = "does not exist|comprises no tasks|has deleted|has registered|already in deletion"
_RAN = {0, 12, 13, 14, 15, 16, 17, 30, 100}  # of qacct's `failed` codes; see sge_status(5)
_CAUSES = {24: Cause.PREEMPTED, 25: Cause.PREEMPTED, 26: Cause.REJECTED, 27: Cause.REJECTED, 28: Cause.REJECTED}
_REASONS_ASKED = 20  # waiting jobs whose reason one query fetches


class GridEngine(Dialect):
    suffix = ".sge"
    prefix = "#$"
    program = "qconf"
    own_id = "${JOB_ID-}"
    own_index = "${SGE_TASK_ID-}"
    own_element_id = "${JOB_ID-}.${SGE_TASK_ID-}"
    first_index = 1
    kills_outright = True
    throttles = True
    reserved = r"(?:^|\s)-[Nt]\s"
    option_names = ("pe", "mpi_pe", "memory_resource", "memory_per", "gpu_resource", "gpu_type_resource")

    def resource_directives(self, resources: Resources) -> Iterator[tuple[str, str]]:
        r = resources
        slots = r.cpus_per_node * r.node_count
        if r.qos and "qos" not in r.omit:
            raise self.inexpressible("a quality of service")
        if r.time_s:
            yield "time", f"-l h_rt={clock_time(r.time_s)}"
        if r.node_count > 1 and "nodes" not in r.omit:
            if not self.option("mpi_pe"):
                raise self.inexpressible("several nodes", "Name your site's parallel environment in options.mpi_pe.")
            yield "nodes", f"-pe {self.option('mpi_pe').replace('{slots_per_node}', str(r.cpus_per_node))} {slots}"
        elif r.cpus_per_node > 1:
            yield "cpus", f"-pe {self.option('pe', 'smp')} {slots}"
        if r.node_memory_mib:
            per_slot = self.option("memory_per", "slot", ("slot", "node")) == "slot" and "cpus" not in r.omit
            mib = ceil_div(r.node_memory_mib, r.cpus_per_node if per_slot else 1)
            names = re.findall(r"[\w.-]+", self.option("memory_resource", "h_vmem"))
            yield "mem", "-l " + ",".join(f"{name}={mib}M" for name in names)
        if r.gpus:
            yield "gpus", f"-l {self.option('gpu_resource', 'gpu')}={r.gpus}"
        if r.gpu_type and "gpus" not in r.omit:
            if not self.option("gpu_type_resource"):
                raise self.inexpressible("a type of GPU", "Name your site's resource in options.gpu_type_resource.")
            yield "gpus", f"-l {self.option('gpu_type_resource')}={plain(r.gpu_type, 'type of GPU')}"
        if r.queue:
            if not re.fullmatch(r"[\w.@*][\w.@*,-]*", r.queue):
                raise UsageError(f"{r.queue!r} is not a valid queue.")
            yield "queue", f"-q {r.queue}"
        if r.account:
            yield "account", f"-A {plain(r.account, 'account')}"
        yield "requeue", "-r n"

    def job_directives(self, request: Request) -> Iterator[str]:
        yield f"-N {request.token}"
        yield "-S /bin/sh"
        yield "-j y"
        # A colon, a comma or a space cannot stand in the path, but may in the directory from which we submit.
        log = request.log if tame(request.log, "%") else request.log.removeprefix(f"{request.directory}/")
        if tame(log, "%") and "$" not in request.log:
            yield "-cwd"
            yield f"-o {log}" + (".$TASK_ID" if request.size > 1 else "")
        else:
            yield "-wd /"
            yield "-o /dev/null"
        if request.size > 1:
            yield f"-t 1-{request.size}"
            if request.throttle:
                yield f"-tc {request.throttle}"

    def submit(self, request: Request) -> Talk[Outcome]:
        # Exit code 99 would requeue the job and 100 would leave it in the error state, whatever -r says.
        script = self.launcher(
            request, 'trap : INT TERM USR1 USR2 XCPU\n{}\ncode=$?\nexit "$((code == 99 || code == 100 ? 1 : code))"'
        )
        argv = ["qsub", "-terse", "-b", "n", "-sync", "n", "-C", self.prefix]  # against a user's .sge_request
        reply = yield Call(argv, script, cwd=request.directory if "\n" not in request.directory else "/")
        found = re.findall(
            r"(?m)^(?:Your job(?:-array)? )?(\d+)(?:\.\d+-\d+:\d+)?(?: \(.*submitted)?\s*$", reply.stdout
        )
        if found and reply.exit_code == 0:
            return Accepted(found[-1])
        return unaccepted(reply, full=_FULL, unsure=_UNSURE, too_large=("submit a job with more than",))

    def listed(self, tokens: Mapping[str, str]) -> Talk[dict[str, Word]]:
        rows = yield from _queue()
        states = {native_id: state for native_id, name, state in rows if tokens.get(native_id) == name}
        job = {native_id: native_id.partition(".")[0] for native_id in tokens}
        # A user's .sge_qstat can hide jobs from the list, but not from -j.
        unlisted = set(job.values()) - {native_id.partition(".")[0] for native_id, _, _ in rows}
        broken = {job[native_id] for native_id, state in states.items() if "E" in state}
        waiting = sorted({job[native_id] for native_id, state in states.items() if state == "qw"}, key=int)
        details: dict[str, str] = {}
        for some in chunks(sorted({*unlisted, *broken, *waiting[:_REASONS_ASKED]})):
            text = complete((yield Call(["qstat", "-j", ",".join(some)])), r"jobs do not exist|^[\d, ]+$")
            details |= re.findall(r"(?ms)^job_number: +(\d+)(.*?)(?=^job_number:|\Z)", text)
        known = {pair: _word(pair[0], details.get(pair[1], "")) for pair in {(s, job[i]) for i, s in states.items()}}
        words = {native_id: known[state, job[native_id]] for native_id, state in states.items()}
        names = {number: _field(details.get(number, ""), "job_name") for number in unlisted}
        for native_id, token in tokens.items():
            if names.get(job[native_id]) == token:
                words[native_id] = Word(
                    Phase.UNKNOWN, "qstat knows the job but does not list it. Look at ~/.sge_qstat."
                )
        return words

    def history(self, tokens: Mapping[str, str]) -> Talk[dict[str, Word]]:
        """qacct reads the site's whole file each time, so it is asked once. It lags, and many sites have none."""
        columns = takewhile(lambda letters: len(set(letters)) == 1, zip(*tokens.values(), strict=False))
        pattern = "".join(letters[0] for letters in columns)
        reply = yield as_user(f"qacct -o \"$user\" -E -d 2 -j '{plain(pattern, 'name') if pattern else ''}*'")
        words = {}
        for text in re.split(r"(?m)^=====+$", reply.stdout if reply.exit_code == 0 else ""):
            record = dict(re.findall(r"(?m)^(\w+) +(.*?) *$", text))
            task = record.get("taskid", "")
            native_id = record.get("jobnumber", "") + (f".{task}" if task.isdigit() and task != "0" else "")
            if "exit_status" in record and tokens.get(native_id) == record["jobname"]:
                words[native_id] = _ending(record)
        return words

    def find(self, token: str) -> Talk[str | None]:
        text = complete((yield Call(["qstat", "-j", token])), rf"jobs do not exist|^{re.escape(token)}\s*$")
        return _field(text, "job_number") or None

    def remove(self, native_ids: Sequence[str]) -> Talk[None]:
        for some in chunks([f"{n}.{first}-{last}" if first else n for n, first, last in spans(native_ids)]):
            complete((yield Call(["qdel", *some])), _DELETED)

    def element(self, native_id: str, index: int) -> str:
        return f"{native_id}.{index}"


def _queue() -> Talk[list[tuple[str, str, str]]]:
    reply = yield as_user('qstat -xml -u "$user" -s prs')
    if not answered(reply).rstrip().endswith("</job_info>"):
        raise UnreachableError(f"qstat gave no whole list: {reply.words}")
    rows = []
    for text in re.findall(r"(?s)<job_list\b.*?</job_list>", reply.stdout):
        row = dict(re.findall(r"<(JB_job_number|JB_name|state|tasks)>([^<]*)<", text))
        number = row["JB_job_number"]
        for native_id in [f"{number}.{index}" for index in expand(row.get("tasks", ""))] or [number]:
            rows.append((native_id, row["JB_name"], row["state"]))
    return rows


def _field(text: str, name: str) -> str:
    found = re.search(rf"(?m)^{name}:?[ \t]+(.*)", text)
    return found[1].strip() if found else ""


def _word(state: str, details: str) -> Word:
    if "E" in state:
        return Word(Phase.STUCK, f"{state}: {_field(details, r'error reason +[0-9]+') or 'error'}", Cause.REJECTED)
    if "q" not in state:
        return Word(Phase.RUNNING, f"suspended ({state})" if set(state) & set("sSTPN") else "")
    return Word(Phase.PENDING, f"held {NEEDS_A_PERSON}" if "h" in state else _field(details, "scheduling info"))


def _ending(record: Mapping[str, str]) -> Word:
    failed, code = (int(record[name].split()[0]) for name in ("failed", "exit_status"))
    reason = " ".join(record["failed"].split()) if failed else ""
    if record.get("deleted_by", "NONE") != "NONE" and failed != 37:
        return Word(Phase.ENDED, f"deleted by {record['deleted_by']}", exit_code=code, cancelled=True)
    # One code stands for every limit, and some versions give only "killed". The time used tells them apart.
    limit = re.search(r"h_rt=(\d+)", record.get("category", ""))
    used = re.match(r"[\d.]+", record.get("ru_wallclock", ""))
    if failed in (37, 44, 100) and limit and used and float(used[0]) >= int(limit[1]):
        return Word(Phase.ENDED, reason, Cause.TIMEOUT, code)
    if failed in (37, 44, 46):
        return Word(Phase.ENDED, reason, Cause.TIMEOUT if failed == 44 else Cause.OUT_OF_MEMORY, code)
    if failed in _RAN:
        return Word(Phase.ENDED, reason, exit_code=code if code or failed != 100 else None)
    return Word(Phase.ENDED, reason, _CAUSES.get(failed, Cause.NODE_FAILURE))
