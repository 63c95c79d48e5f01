"""HTCondor, on a pool that shares a file system."""

import re
from collections.abc import Iterator, Mapping, Sequence

import msgspec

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
    unaccepted,
)
from orchestrator.core.errors import UsageError
from orchestrator.core.resources import Resources
from orchestrator.core.states import Accepted, Cause, Outcome, Phase, Word

# JSDL's and uname's names. Any other is taken as HTCondor's own; its comparisons ignore letter case.
_ARCHITECTURES = {
    **dict.fromkeys(("x86_64", "amd64", "x64"), ("X86_64",)),
    **dict.fromkeys(("x86_32", "i386", "i686"), ("INTEL",)),
    **dict.fromkeys(("aarch64", "arm64"), ("aarch64",)),
    "x86": ("INTEL", "X86_64"),
    "arm": ("aarch64", "armv7l"),
    "powerpc": ("PPC", "PPC64", "ppc64le"),
    "sparc": ("SUN4u", "SUN4x"),
    "parisc": ("HPPA1", "HPPA2"),
}
_REQUIRE = "requirements = ($(requirements:true)) && "
# Evicted or held after its start. The job file records such an end, so nothing else would take the job off the queue.
_INTERRUPTED = "member(JobStatus, {1, 5}) && NumJobStarts > 0"
_FULL = ("max_jobs_per_owner", "max_jobs_submitted")
_UNSURE = ("failed to connect", "can't find address", "cedar:", "secman:", "timed out", "failed to commit")
_HOLDS = {34: Cause.OUT_OF_MEMORY, 46: Cause.TIMEOUT, 47: Cause.TIMEOUT}


class _Ad(msgspec.Struct, rename="pascal", gc=False):
    cluster_id: int
    proc_id: int
    job_status: int
    job_batch_name: str = ""
    total_submit_procs: int = 1
    num_job_starts: int = 0  # lags while the job runs
    job_current_start_executing_date: int = 0
    last_rej_match_reason: str = ""
    hold_reason: str = ""
    hold_reason_code: int = 0
    last_hold_reason: str = ""
    last_hold_reason_code: int = 0
    remove_reason: str = ""
    exit_by_signal: bool = False
    exit_code: int | None = None
    exit_signal: int | None = None


class Condor(Dialect):
    suffix = ".condor"
    prefix = "#CONDOR"
    program = "condor_submit"
    own_id = "${ORCH_CONDOR_ID-}"
    own_index = "${ORCH_CONDOR_INDEX-}"
    expresses = frozenset({"disk", "cpu-speed", "arch"})
    reserved = r"(?i)^\s*(queue\b|(executable|environment|env|batch_name|initial_?dir|max_materialize|max_idle)\s*=)"
    option_names = ("cpu_speed_attribute",)

    def resource_directives(self, resources: Resources) -> Iterator[tuple[str, str]]:
        r = resources
        if r.node_count > 1 and "nodes" not in r.omit:
            raise self.inexpressible("several nodes", "Orch runs HTCondor jobs on one node each.")
        for key, value in (("queue", r.queue), ("qos", r.qos)):
            if value and key not in r.omit:
                raise self.inexpressible(f"a {key}")
        for key, name, setting in (
            ("time", "allowed_job_duration", r.time_s),
            ("mem", "request_memory", r.node_memory_mib and f"{r.node_memory_mib}M"),
            ("disk", "request_disk", r.disk_mib and f"{r.disk_mib}M"),
            ("cpus", "request_cpus", (r.cpus or r.cpus_per_node > 1) and r.cpus_per_node),
            ("gpus", "request_gpus", r.gpus),
            ("gpus", "require_gpus", r.gpu_type and f'regexp("{plain(r.gpu_type, "type of GPU")}", DeviceName, "i")'),
            ("account", "accounting_group", r.account and plain(r.account, "accounting group")),
        ):
            if setting:
                yield key, f"{name} = {setting}"
        if r.cpu_mhz:
            yield "cpu-speed", f"{_REQUIRE}(TARGET.{self.option('cpu_speed_attribute', 'Mips')} >= {r.cpu_mhz})"
        if r.architecture:
            names = _ARCHITECTURES.get(r.architecture.lower(), (plain(r.architecture, "architecture"),))
            yield "arch", _REQUIRE + "(" + " || ".join(f'TARGET.Arch == "{name}"' for name in names) + ")"
        yield "requeue", f"{_REQUIRE}(NumJobStarts == 0)"
        yield "requeue", f"periodic_remove = {_INTERRUPTED}"

    def job_directives(self, request: Request) -> Iterator[str]:
        # Names are relative to where we submit, which spares the directory's own name the macro language.
        script, log = (
            path.removeprefix(f"{request.directory}/").replace("$", "$(DOLLAR)")
            for path in (request.script, request.log)
        )
        log += ".$(Process)" if request.size > 1 else ""
        yield "universe = vanilla"
        yield f"batch_name = {request.token}"
        yield f"executable = {script}"
        yield "transfer_executable = false"
        yield "should_transfer_files = no"
        yield f"output = {log}"
        yield f"error = {log}"
        yield 'environment = "ORCH_CONDOR_ID=$(Cluster).$(Process) ORCH_CONDOR_INDEX=$(Process)"'

    def directives(self, resources: Resources, request: Request | None = None) -> list[str]:
        for line in resources.directives:
            if "=" not in line or line.rstrip().endswith("\\"):
                raise UsageError(f"{line!r} cannot be a directive for HTCondor: write `key = value`.")
        # Ours add to the user's own requirements, so they follow them.
        return sorted(super().directives(resources, request), key=lambda line: line.startswith(_REQUIRE))

    def submit(self, request: Request) -> Talk[Outcome]:
        description = "\n".join([*self.directives(request.resources, request), f"queue {request.size}\n"])
        reply = yield Call(["condor_submit", "-terse", "-"], description, cwd=request.directory)
        found = re.findall(r"(?m)^(?:(\d+)\.0 - \d+\.\d+|\d+ job\(s\) submitted to cluster (\d+)\.)\s*$", reply.stdout)
        if found and reply.exit_code == 0:
            return Accepted(_native_id("".join(found[-1]), request.size))
        # A failed commit that gives its reason is a refusal.
        unsure = _UNSURE[:-1] if reply.stderr.count("ERROR") > 1 else _UNSURE
        return unaccepted(reply, full=_FULL, unsure=unsure, too_large=("max_jobs_per_submission",))

    def listed(self, tokens: Mapping[str, str]) -> Talk[dict[str, Word]]:
        words: dict[str, Word] = {}
        for clusters in chunks(_clusters(list(tokens)), 5000):
            words |= _words((yield from _ads(["condor_q", "-allusers"], _among(clusters))), tokens, queued=True)
        return words

    def history(self, tokens: Mapping[str, str]) -> Talk[dict[str, Word]]:
        words: dict[str, Word] = {}
        for clusters in chunks(_clusters(list(tokens)), 5000):
            # The history is read from its newest end, and only so far.
            argv = ["condor_history", "-match", str(len(tokens)), "-scanlimit", str(len(tokens) + 20_000)]
            try:
                words |= _words((yield from _ads(argv, _among(clusters))), tokens, queued=False)
            except UnreachableError:
                break  # the queue has already said that they are gone
        return words

    def find(self, token: str) -> Talk[str | None]:
        ads = yield from _ads(["condor_q", "-allusers", "-limit", "1"], f'JobBatchName == "{token}"')
        return _native_id(str(ads[0].cluster_id), ads[0].total_submit_procs) if ads else None

    def remove(self, native_ids: Sequence[str]) -> Talk[None]:
        for some in chunks(native_ids, 5000):
            complete((yield Call(["condor_rm", *some])), "not found|marked for removal|Couldn't find|already completed")

    def element(self, native_id: str, index: int) -> str:
        return f"{native_id.partition('.')[0]}.{index}"


def _native_id(cluster: str, size: int) -> str:
    return cluster if size > 1 else f"{cluster}.0"


def _clusters(native_ids: Sequence[str]) -> list[str]:
    return sorted({native_id.partition(".")[0] for native_id in native_ids})


def _among(clusters: Sequence[str]) -> str:
    return f"member(ClusterId, {{{','.join(clusters)}}})"


def _ads(argv: Sequence[str], constraint: str) -> Talk[list[_Ad]]:
    attributes = ",".join(_Ad.__struct_encode_fields__)
    reply = yield Call([*argv, "-constraint", constraint, "-json", "-attributes", attributes])
    if re.search("(?i)failed to fetch|error", reply.stderr):
        raise UnreachableError(reply.words)
    try:
        return msgspec.json.decode(answered(reply).strip() or "[]", type=list[_Ad])
    except msgspec.DecodeError as error:
        raise UnreachableError(f"{argv[0]} gave no whole list ({error}): {reply.words}") from None


def _words(ads: Sequence[_Ad], tokens: Mapping[str, str], *, queued: bool) -> dict[str, Word]:
    named = ((f"{ad.cluster_id}.{ad.proc_id}", ad) for ad in ads)
    return {native_id: _word(ad, queued) for native_id, ad in named if tokens.get(native_id) == ad.job_batch_name}


def _word(ad: _Ad, queued: bool) -> Word:
    if ad.job_status == 4:
        return Word(
            Phase.ENDED, exit_code=128 + ad.exit_signal if ad.exit_by_signal and ad.exit_signal else ad.exit_code
        )
    if ad.job_status == 3 and queued and (ad.num_job_starts or ad.job_current_start_executing_date):
        return Word(Phase.RUNNING, "being removed")
    if ad.job_status == 3 or not queued:
        if "NumJobStarts > 0" in ad.remove_reason:
            if reason := ad.last_hold_reason:
                return Word(Phase.ENDED, f"held: {reason}", _hold(ad.last_hold_reason_code, reason) or Cause.PREEMPTED)
            return Word(Phase.ENDED, "evicted from its machine", Cause.PREEMPTED)
        cause = _limit(ad.remove_reason)
        return Word(Phase.ENDED, ad.remove_reason, cause, cancelled=cause is None)
    if ad.job_status == 5:
        if cause := _hold(ad.hold_reason_code, ad.hold_reason):
            return Word(Phase.STUCK, f"held: {ad.hold_reason}", cause)
        if ad.num_job_starts:  # its processes are dead, and an attempt never runs twice
            return Word(Phase.STUCK, f"held: {ad.hold_reason}", Cause.PREEMPTED)
        return Word(Phase.PENDING, f"held: {ad.hold_reason} {NEEDS_A_PERSON}")
    if ad.job_status == 1:
        return (
            Word(Phase.STUCK, "evicted from its machine", Cause.PREEMPTED)
            if ad.num_job_starts
            else Word(Phase.PENDING, ad.last_rej_match_reason.strip())
        )
    return Word(Phase.RUNNING, "suspended" if ad.job_status == 7 else "")


def _hold(code: int, reason: str) -> Cause | None:
    return _HOLDS.get(code) or _limit(reason)


def _limit(reason: str) -> Cause | None:
    """Sites enforce memory with policies of their own, which have no code of their own."""
    excess = re.search(r"(?i)memory ?usage|ResidentSetSize|(over|exceed\w*) .*memory|memory .*exceed", reason)
    return Cause.OUT_OF_MEMORY if excess else None
