"""Writing the job file: directives, settings, the shell in wrappers/, and a function for each task."""

import os
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from signal import Signals

from msgspec import Struct

from orchestrator import wrappers
from orchestrator.backends.base import Backend
from orchestrator.backends.dialect import Request
from orchestrator.core import environments, placeholders
from orchestrator.core.job import Environment, Job, Member, Recipe, Travel, run_mark
from orchestrator.core.resources import Resources
from orchestrator.core.text import quote
from orchestrator.store import markers

BLOCK_SIZE = 200  # tasks of a sweep in one file
_JOBS_A_BLOCK = 20  # each element of an array reads a whole block, and a separate job takes many words
_HEAD_START_S = 10  # on a scheduler's KILL, so that the command gets TERM and its end is recorded


class Launch(Struct, frozen=True, kw_only=True):
    """One submission: a task, an array of tasks, or the tasks that some lanes will share."""

    token: str
    travel: Travel
    directory: str
    work_root: str
    recipe: Recipe
    resources: Resources
    mapped: frozenset[str]  # constraints that the profile turned into directives
    environment: Environment
    members: Sequence[Member]
    rings: bool = True
    lanes: int = 0
    pack_time_s: int | None = None

    @property
    def size(self) -> int:
        return sum(member.stop - member.first for member in self.members)

    @property
    def block_size(self) -> int:
        return BLOCK_SIZE if self.members[0].job.is_sweep else _JOBS_A_BLOCK


def script_path(launch: Launch, backend: Backend) -> str:
    job = launch.members[0].job
    if launch.travel is Travel.PACKED:
        return lanes_script(launch.directory)
    # A name for each launch, as some schedulers read the file only when the job starts.
    stem = os.getpid() if launch.recipe.portal else f"task-{launch.token}" if job.is_sweep else launch.token
    return f"{launch.directory}/job-{stem}{backend.traits.suffix}"


def lanes_script(directory: str) -> str:
    return f"{directory}/lanes.sh"


def request_for(launch: Launch, backend: Backend, throttle: int | None = None) -> Request:
    return Request(
        token=launch.token,
        script=backend.there(script_path(launch, backend)),
        log=backend.there(markers.scheduler_log(launch.directory, launch.token)),
        resources=launch.resources,
        size=launch.size,
        throttle=throttle,
        bare_environment=launch.recipe.portal,
    )


def render(launch: Launch, backend: Backend, request: Request) -> dict[str, str]:
    """Paths with their content. The job file comes first."""
    packed = launch.travel is Travel.PACKED
    settings = _settings(launch, backend) | backend.traits.presets
    if packed:
        settings["o_reset"] = None  # it would cost each task a third more
    tasks = list(_task_functions(launch, backend))
    own_id = (launch.travel is Travel.ARRAY and backend.traits.own_element_id) or backend.traits.own_id
    parts = [
        "#!/bin/sh\n",
        "" if packed else backend.header(request),
        "\n",
        *(f"{name}={'' if value is None else quote(str(value))}\n" for name, value in settings.items()),
        f'o_native="{own_id}"\numask {launch.recipe.umask:03o}\n',
        *map(wrappers.source, _wrappers_for(launch, settings)),
        _sweep_function(launch, backend),
    ]
    others = {}
    if launch.travel is Travel.ALONE:
        parts += [*tasks, "o_main 0\n"]
    else:
        size = launch.block_size
        for start in range(0, len(tasks), size):
            others[f"{launch.directory}/tasks.{start // size}"] = "".join(tasks[start : start + size])
        traits = backend.traits
        parts.append(
            'o_pack "$@"\n' if packed else f'o_index="{traits.own_index}"\no_main $((o_index - {traits.first_index}))\n'
        )
    if not packed:  # lanes inherit their allocation's
        others[f"{launch.directory}/{markers.ENVIRONMENT}"] = _environment_file(launch)
    # sbatch refuses a script with DOS line breaks. Ours can only be within an argument's single quotes.
    return {script_path(launch, backend): "".join(parts).replace("\r\n", "\r''\n"), **others}


def _wrappers_for(launch: Launch, settings: Mapping[str, object]) -> list[str]:
    """Only those that it can come to call, as the shell's reading of the others would slow each start."""
    wanted = {
        "sampling": settings["o_watched"],
        "warning": settings["o_warn_at"],
        "setup": settings["o_setup"],
        "checks": settings["o_needs"],
        "retry": any(member.task.attempt > 1 for member in launch.members),
        "sweep": settings["o_sweep_root"],
        "lanes": launch.travel is Travel.PACKED,
    }
    return ["attempt", "watch", *(name for name, is_wanted in wanted.items() if is_wanted)]


def _settings(launch: Launch, backend: Backend) -> dict[str, object]:
    recipe, resources, traits, there = launch.recipe, launch.resources, backend.traits, backend.there
    job = launch.members[0].job
    packed = launch.travel is Travel.PACKED
    scheduled = traits.scheduled and not packed
    wanted = {"disk": resources.disk_mib, "cpu-speed": resources.cpu_mhz, "arch": resources.architecture}
    met = {*traits.expresses, *launch.mapped}
    needs = {key: None if key in met else value for key, value in wanted.items()}
    memory = None if scheduled or job.serves else resources.node_memory_mib
    environment_file = there(f"{launch.directory}/{markers.ENVIRONMENT}")
    gated = job.is_sweep and launch.travel is not Travel.ALONE
    signal, lead = recipe.signal or (None, 0)
    time_s = resources.time_s
    if time_s and scheduled and traits.kills_outright:
        time_s -= min(_HEAD_START_S, time_s // 4)
    return {
        "o_claims": there(markers.claim_prefix(launch.directory, launch.token)),
        "o_bell": there(f"{launch.work_root}/bell") if launch.rings else None,
        "o_environment": environment_file,
        "o_mark": run_mark(launch.token),
        "o_size": launch.size,
        "o_blocks": None if launch.travel is Travel.ALONE else there(f"{launch.directory}/tasks."),
        "o_block_size": launch.block_size,
        "o_gates": there(markers.gate_prefix(launch.directory)) if gated else None,
        "o_sweep_root": there(job.workspace) if job.is_sweep else None,
        "o_scheduled": "yes" if scheduled else None,
        "o_watched": "yes" if time_s or memory or scheduled or packed else None,
        "o_ending_signals": " ".join(traits.ending_signals) if scheduled else None,
        "o_time": time_s,
        "o_warn_signal": signal,
        "o_warn_number": signal and Signals[f"SIG{signal}"].value,
        "o_warn_at": max(1, resources.time_s - lead) if signal and resources.time_s else None,
        "o_memory_kib": memory and memory * 1024,
        "o_file_blocks": resources.file_size_mib and resources.file_size_mib * 2048,
        "o_needs": "yes" if any(needs.values()) else None,
        "o_need_disk_mib": needs["disk"],
        "o_need_mhz": needs["cpu-speed"],
        "o_need_architecture": needs["arch"],
        "o_setup": None if packed else _setup(launch, environment_file),
        "o_lanes": launch.lanes,
        "o_pack_time": launch.pack_time_s,
        "o_gpus": resources.gpus,
        **dict.fromkeys(("o_lane", "o_node", "o_reset")),
    }


def _setup(launch: Launch, environment_file: str) -> str | None:
    lines = [*launch.recipe.profile.prologue, *launch.recipe.setup]
    if not lines:
        return None
    # `set -e` alone would miss a failure in a list such as `a && b`.
    steps = "".join(f"eval {quote(line.replace(chr(13) + chr(10), chr(10)).rstrip(chr(13)))}\n" for line in lines)
    return (
        "exec >&9 9>&-\n"
        # The login shell's own files may have replaced the caller's PATH, or changed directory.
        # They may also have made a variable read-only, as hardened sites do with TMOUT.
        f'. {quote(environment_file)} 2>/dev/null\ncd "$ORCH_CWD" || exit\n'
        # When `set -e` ends it inside a function's eval, bash 5.2 prints an internal error. A trap leaves first.
        """[ -z "${BASH_VERSION-}" ] || { set -E; trap 'case $- in *e*) exit; esac' ERR; }\n"""
        f"o_steps() {{\nset -e\n{steps}set +e\n}}\no_steps\no_given\n"
        'true >|"$ORCH_PENDING"\nunset ORCH_SETUP ORCH_CWD ORCH_PENDING\nexec "$@"'
    )


def _environment_file(launch: Launch) -> str:
    recipe, inherited = launch.recipe, launch.environment.inherited
    if recipe.portal:
        inherited = environments.for_portal_job(inherited, recipe.profile.pass_env)
    if recipe.profile.remote_root:
        inherited = {}
    if recipe.launcher[:1] == ("srun",) and launch.resources.cpus:
        inherited = inherited | {
            "SRUN_CPUS_PER_TASK": str(launch.resources.cpus)
        }  # some Slurms' srun does not inherit it
    given = "".join(f"export {name}={quote(value)}\n" for name, value in launch.environment.given.items())
    return _exports(tuple(inherited.items())) + f"o_given() {{ :\n{given}}}\no_given\n"


@lru_cache(maxsize=4)
def _exports(variables: tuple[tuple[str, str], ...]) -> str:
    return "".join(
        f'[ -n "${{{name}+set}}" ] || ' * (name in environments.YIELDING) + f"export {name}={quote(value)}\n"
        for name, value in variables
        if environments.is_variable_name(name)
    )


def _task_functions(launch: Launch, backend: Backend) -> Iterator[str]:
    slot, block_size = 0, launch.block_size
    for member in launch.members:
        job, attempt = member.job, member.task.attempt
        for position in range(member.first, member.stop):
            if job.is_sweep:
                values = " ".join(map(quote, member.row(position))) if job.columns else ""
                body = f"o_sweep_task {position} {job.index(position)} {attempt} {values}"
            else:
                place = f"o_workspace={quote(backend.there(job.workspace))}"
                run = _run(launch, backend, job, {})
                body = f"o_id={job.id} o_job={job.id} o_position=0 o_attempt={attempt} {place}\n  {run}"
            yield f"o_task_{slot % block_size}() {{ {body}; }}\n"
            slot += 1


def _sweep_function(launch: Launch, backend: Backend) -> str:
    job = launch.members[0].job
    if not job.is_sweep:
        return ""
    variables = {"index": "ORCH_INDEX"} | {name: f"ORCH_VALUE_{n}" for n, name in enumerate(job.columns, 1)}
    exports = " ".join(f'ORCH_VALUE_{n}="${{{n + 3}}}"' for n in range(1, len(job.columns) + 1))
    return (
        "o_sweep_task() {\n"
        f"  o_id={job.id}.$2 o_job={job.id} o_position=$1 o_attempt=$3 o_workspace=$o_sweep_root/$(($1 / 1000))/$2\n"
        f'  export ORCH_INDEX="$2" {exports}\n'
        f"  {_run(launch, backend, job, variables)}\n"
        "}\n"
    )


def _run(launch: Launch, backend: Backend, job: Job, variables: Mapping[str, str]) -> str:
    recipe, resources = launch.recipe, launch.resources

    def word(text: str) -> str:
        return placeholders.as_word(text, variables) if variables else quote(text)

    words = [quote(part) for part in recipe.launcher]
    if recipe.launcher in (("mpirun",), ("mpiexec",)):
        words += ["-n", str(resources.process_count)]
    if recipe.container:
        words += [
            "apptainer exec",
            *["--nv"] * bool(resources.gpus),
            '--bind "$o_workspace" --bind "$o_cwd"',
            quote(recipe.container),
        ]
    if recipe.shell:
        words += [
            "bash -o pipefail -c --",
            quote(placeholders.as_shell(job.command[0], variables) if variables else job.command[0]),
        ]
    else:
        words += map(word, job.command)
    cwd = word(job.cwd)
    if recipe.profile.remote_root:
        cwd = quote(backend.there(job.cwd)) if recipe.portal else "$o_workspace"
    creates = word(job.creates) if job.creates else ""
    return f"o_cwd={cwd} o_creates={creates}\n  o_run {' '.join(words)}"
