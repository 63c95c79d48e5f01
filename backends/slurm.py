"""Slurm."""

import re
from collections.abc import Iterator, Mapping, Sequence

from orchestrator.backends.dialect import (
    NEEDS_A_PERSON,
    RENAMED,
    Call,
    Dialect,
    Request,
    Talk,
    UnreachableError,
    answered,
    chunks,
    complete,
    expand,
    unaccepted,
)
from orchestrator.core.errors import UsageError
from orchestrator.core.resources import Resources
from orchestrator.core.states import Accepted, Cause, Outcome, Phase, Word
from orchestrator.core.units import ceil_div, clock_time

_ENDINGS = {
    "COMPLETED": None,
    "FAILED": None,
    "CANCELLED": None,
    "TIMEOUT": Cause.TIMEOUT,
    "DEADLINE": Cause.TIMEOUT,
    "OUT_OF_MEMORY": Cause.OUT_OF_MEMORY,
    "NODE_FAIL": Cause.NODE_FAILURE,
    "BOOT_FAIL": Cause.NODE_FAILURE,
    "PREEMPTED": Cause.PREEMPTED,
}
_PENDING = {"PENDING", "CONFIGURING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD", "SPECIAL_EXIT"}
_STALLED = r"(?i)held|PerJob|PartitionTimeLimit|PartitionNodeLimit|PartitionConfig|BadConstraints|Invalid|NeverSat"
_NOTICES = {
    r"[Ee]xceeded (?:job|step) memory limit|exceeded memory limit|oom[-_]kill": Cause.OUT_OF_MEMORY,
    r"DUE TO TIME LIMIT": Cause.TIMEOUT,
    r"DUE TO PREEMPTION|DUE TO JOB REQUEUE": Cause.PREEMPTED,
    r"DUE TO NODE FAILURE": Cause.NODE_FAILURE,
    r"\*\*\* JOB .* CANCELLED AT": None,
}
_FULL = (
    "maxsubmit",
    "grpsubmit",
    "queue full",
    "queue is full",
    "temporarily unable",
    "temporarily unavailable",
    "rate limit",
)
_UNSURE = (
    "timed out", "unable to contact", "zero bytes", "munge", "authentication error", "connection re", "communication",
    "standby mode", "transport endpoint", "unexpected message", "i/o error writing script",
)  # fmt: skip
_MEMORY_VARIABLES = ("MEM_PER_NODE", "MEM_PER_CPU", "MEM_PER_GPU")
# SBATCH_ variables beat directives, so these go when the job has the directive.
_OVERRIDES = {
    "--time": ("TIMELIMIT",),
    "--mem": _MEMORY_VARIABLES,
    "--mem-per-cpu": _MEMORY_VARIABLES,
    "--gres": ("GRES", "GPUS", "GPUS_PER_NODE", "GPUS_PER_TASK"),
    "-t": ("TIMELIMIT",),
    "-p": ("PARTITION",),
    "-A": ("ACCOUNT",),
    "-q": ("QOS",),
    "-C": ("CONSTRAINT",),
    "-G": ("GPUS",),
    "--output": ("OUTPUT", "ERROR", "INPUT", "ARRAY_INX", "WAIT", "EXPORT"),
    "--no-requeue": ("REQUEUE",),
}
# Of a job from which we submit. sbatch would hand them on, and srun in the new job would obey them.
_INHERITED = (
    *_MEMORY_VARIABLES,
    "CPU_BIND",
    "CPU_BIND_LIST",
    "CPU_BIND_TYPE",
    "CPUS_PER_TASK",
    "NTASKS",
    "NPROCS",
    "NTASKS_PER_NODE",
    "TRES_PER_TASK",
    "ARRAY_JOB_ID",
    "ARRAY_TASK_ID",
)
# These filter or reshape what the clients print, and a hidden job would pass for an ended one.
_FILTERS = {
    "SQUEUE": "ACCOUNT ARRAY FORMAT FORMAT2 LICENSES NAMES PARTITION PRIORITY QOS SORT STATES USERS",
    "SCANCEL": "ACCOUNT BATCH HURRY INTERACTIVE NAME PARTITION QOS STATE USER WCKEY",
    "SACCT": "FORMAT",
    "SLURM": "CLUSTERS",
}
_PLAIN_OUTPUT: dict[str, str | None] = {
    **{f"{client}_{name}": None for client, names in _FILTERS.items() for name in names.split()},
    "SLURM_BITSTR_LEN": "0",
}


class Slurm(Dialect):
    suffix = ".slurm"
    prefix = "#SBATCH"
    program = "sbatch"
    own_id = "${SLURM_JOB_ID-}"
    own_index = "${SLURM_ARRAY_TASK_ID-}"
    own_element_id = "${SLURM_ARRAY_JOB_ID-}_${SLURM_ARRAY_TASK_ID-}"
    throttles = True
    expresses = frozenset({"disk"})
    reserved = r"(?:^|\s)(--job-name|--array|--wait(?!-)|--wrap|-[JaW])"

    _has_accounting = True

    def resource_directives(self, resources: Resources) -> Iterator[tuple[str, str]]:
        r = resources
        gpus = ":".join(filter(None, ("gpu", r.gpu_type, str(r.gpus))))
        for key, option, value in (
            ("time", "time", r.time_s and clock_time(60 * ceil_div(r.time_s, 60))),
            ("mem", "mem", r.memory_mib and f"{r.memory_mib}M"),
            ("mem", "mem-per-cpu", r.memory_per_cpu_mib and f"{r.memory_per_cpu_mib}M"),
            ("disk", "tmp", r.disk_mib and f"{r.disk_mib}M"),
            ("cpus", "cpus-per-task", r.cpus),
            ("gpus", "gres", r.gpus and gpus),
            ("nodes", "nodes", r.nodes),
            ("tasks", "ntasks", r.tasks),
            ("tasks-per-node", "ntasks-per-node", r.tasks_per_node),
            ("queue", "partition", r.queue),
            ("account", "account", r.account),
            ("qos", "qos", r.qos),
        ):
            if value:
                yield key, f"--{option}={_quote(str(value))}"
        yield "requeue", "--no-requeue"

    def job_directives(self, request: Request) -> Iterator[str]:
        yield f"--job-name={request.token}"
        yield f"--output={_log_pattern(request)}"
        yield "--open-mode=append"
        if request.size > 1:
            yield f"--array=0-{request.size - 1}" + (f"%{request.throttle}" if request.throttle else "")

    def submit(self, request: Request) -> Talk[Outcome]:
        options = (re.split(r"[= ]", line)[0] for line in self.directives(request.resources, request))
        overriding = (name for o in options for name in _OVERRIDES.get(o, (o.lstrip("-").replace("-", "_").upper(),)))
        env = dict.fromkeys(f"SBATCH_{name}" for name in overriding) | dict.fromkeys(
            f"SLURM_{name}" for name in _INHERITED
        )
        # Unlike --export=NONE, this starts no login shell on the node, and leaves srun in the job as it is.
        bare = ["--export-file=/dev/stdin"] if request.bare_environment else []
        argv = ["sbatch", "--parsable", "--ignore-pbs", *bare, request.script]
        reply = yield Call(argv, "PATH=/usr/bin:/bin\0" if bare else "", env, request.directory)
        found = re.findall(r"(?m)^(?:Submitted batch job )?(\d+)(?:(?:;| on cluster )(\S+))?\s*$", reply.stdout)
        if found and reply.exit_code == 0:
            number, cluster = found[-1]
            return Accepted(f"{number};{cluster}" if cluster else number)
        return unaccepted(reply, full=_FULL, unsure=_UNSURE, too_large=("invalid job array specification",))

    def listed(self, tokens: Mapping[str, str]) -> Talk[dict[str, Word]]:
        words = {}
        for cluster in _by_cluster(list(tokens)):
            for native_id, name, word in _rows((yield from _squeue(cluster)), cluster):
                if native_id in tokens and tokens[native_id] in name:  # a site's filter may add to the name
                    words[native_id] = word
                elif native_id in tokens and word.phase is not Phase.ENDED:
                    words[native_id] = RENAMED
        return words

    def history(self, tokens: Mapping[str, str]) -> Talk[dict[str, Word]]:
        words: dict[str, Word] = {}
        for cluster, native_ids in _by_cluster(list(tokens)).items():
            purged = sorted({re.split("[_;]", native_id)[0] for native_id in native_ids})
            for numbers in chunks(purged if self._has_accounting else []):
                argv = ["sacct", "-nPX", *_cluster_option(cluster), "-o", "JobID,State,ExitCode,JobName"]
                reply = yield Call([*argv, "-j", ",".join(numbers)], env=_PLAIN_OUTPUT)
                if self._has_accounting and "storage is disabled" in reply.stderr:
                    self._has_accounting = False
                    self.remarks.append("Slurm has no accounting: a job that the queue forgets has only its markers.")
                for native_id, name, word in _rows(reply.stdout, cluster):
                    # Ids wrap, and accounting lags: it only explains a job that the queue has let go.
                    if native_id in tokens and tokens[native_id] in name and word.phase is Phase.ENDED:
                        words.setdefault(native_id, word)
        return words

    def find(self, token: str) -> Talk[str | None]:
        asked = (re.fullmatch(r"(?:-M\s*|--clusters?[= ])(\S+)", line) for line in self.profile.directives)
        cluster = next((found[1] for found in asked if found), "")
        for native_id, name, _ in _rows((yield from _squeue(cluster, f"--name={token}")), cluster):
            if name == token:
                return re.sub(r"_\d+", "", native_id, count=1)
        return None

    def remove(self, native_ids: Sequence[str]) -> Talk[None]:
        for cluster, group in _by_cluster(native_ids).items():
            for some in chunks(_folded([native_id.partition(";")[0] for native_id in group])):
                reply = yield Call(["scancel", *_cluster_option(cluster), *some], env=_PLAIN_OUTPUT)
                complete(reply, "Invalid job id|already (complet|finish)")

    def element(self, native_id: str, index: int) -> str:
        number, separator, cluster = native_id.partition(";")
        return f"{number}_{index}{separator}{cluster}"

    def explain(self, log: str) -> Word | None:
        for pattern, cause in _NOTICES.items():
            if found := re.search(rf"(?m)^(?:\[\S+\] |slurmstepd\S*: )error: (.*(?:{pattern}).*)$", log):
                # Slurm kills at once for memory, but perhaps only one step. Otherwise the job has time left to stop.
                dead = cause is Cause.OUT_OF_MEMORY and not re.search(r"(?i)step(id=| )\d+\.\d", found[1])
                phase = Phase.ENDED if dead else Phase.RUNNING
                return Word(phase, found[1].strip("* "), cause, cancelled=cause is None)
        return None


def _quote(value: str) -> str:
    if re.search(r'["\\]', value):
        raise UsageError(f"Slurm cannot take {value!r} in a directive.")
    return value if re.fullmatch(r"[\w.:,@/+-]+", value) else f'"{value}"'


def _log_pattern(request: Request) -> str:
    # A backslash anywhere turns Slurm's patterns off, and is itself dropped unless doubled.
    if "\\" not in request.log:
        pattern = request.log.replace("%", "%%") + (".%a" if request.size > 1 else "")
    elif request.size == 1:
        pattern = request.log.replace("\\", "\\\\")
    else:
        raise UsageError(f"Slurm cannot write an array's output under a path with a backslash: {request.directory}")
    return '"' + re.sub(r'(["\\])', r"\\\1", pattern) + '"'


def _by_cluster(native_ids: Sequence[str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for native_id in native_ids:
        groups.setdefault(native_id.partition(";")[2], []).append(native_id)
    return groups


def _cluster_option(cluster: str) -> list[str]:
    return [f"--clusters={cluster}"] if cluster else []


def _squeue(cluster: str, *options: str) -> Talk[str]:
    argv = ["squeue", "--me", "--all", "--noheader", "--states=all", "--format=%i|%T|%r|%j"]
    reply = yield Call([*argv, *_cluster_option(cluster), *options], env=_PLAIN_OUTPUT)
    # A site's wrapper may print a table of its own.
    if re.search(r"(?m)^ *JOBID |^\d+(_[^|\s]+)?\|[^|\n]*(\|[^|\n]*)?$", reply.stdout):
        raise UnreachableError(f"squeue gave no whole list: {reply.words}")
    return answered(reply)


def _folded(native_ids: Sequence[str]) -> list[str]:
    """Joins an array's elements, as scancel sends one request an argument."""
    arrays: dict[str, list[str]] = {}
    for native_id in native_ids:
        number, _, index = native_id.partition("_")
        arrays.setdefault(number, []).append(index)
    return [f"{n}_[{','.join(some)}]" if some[0] else n for n, indices in arrays.items() for some in chunks(indices)]


def _rows(listing: str, cluster: str) -> Iterator[tuple[str, str, Word]]:
    """Reads squeue's rows (id, state, reason, name) and sacct's (id, state, exit code, name)."""
    suffix = f";{cluster}" if cluster else ""
    known: dict[tuple[str, str], Word] = {}
    for number, indices, state, detail, name in re.findall(
        r"(?m)^(\d+)(?:_(\S+?))?\|([^|\n]*)\|([^|\n]*)\|(.*)$", listing
    ):
        word = known.get((state, detail)) or known.setdefault((state, detail), _word(state, detail))
        if not indices:
            yield number + suffix, name, word
        for index in expand(indices.partition("%")[0]) if indices else ():
            yield f"{number}_{index}{suffix}", name, word


def _word(state: str, detail: str) -> Word:
    state = state.partition(" ")[0].rstrip("+")
    detail = "" if detail == "None" else detail
    if state in _PENDING:
        stalled = re.search(_STALLED, detail)
        return Word(Phase.PENDING, f"{detail} {NEEDS_A_PERSON}" if stalled else detail)
    if state not in _ENDINGS:
        return Word(Phase.RUNNING, state if state in ("SUSPENDED", "STOPPED") else "")
    code = None
    if status := re.fullmatch(r"(\d+):(\d+)", detail):
        signal = int(status[2])
        code, detail = 128 + signal if 0 < signal <= 64 else int(status[1]), ""
        code = code if code or state == "COMPLETED" else None  # a job that was killed may show 0:0
    cause = Cause.OUT_OF_MEMORY if detail == "OutOfMemory" else _ENDINGS[state]
    return Word(Phase.ENDED, f"{state} ({detail})" if detail else state, cause, code, state == "CANCELLED")
