"""Which of the caller's variables a job gets."""

import re
from collections.abc import Collection, Mapping

# These say which cluster the clients talk to, so jobs that differ in them cannot share a query.
LOCATORS = (
    "SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "PBS_SERVER", "PBS_DEFAULT", "PBS_CONF_FILE", "SGE_ROOT",
    "SGE_CELL", "SGE_QMASTER_PORT", "CONDOR_CONFIG", "LSF_ENVDIR",
)  # fmt: skip
# An allocation may set these itself, and then its value stands.
YIELDING = frozenset(
    [
        "TMPDIR",
        "TMP",
        "CUDA_VISIBLE_DEVICES",
        "ROCR_VISIBLE_DEVICES",
        "GPU_DEVICE_ORDINAL",
        "OMP_NUM_THREADS",
        "NCPUS",
        "HOSTNAME",
        "KRB5CCNAME",
    ]
)
_SHELLS_OWN = re.compile(
    r"_|PWD|OLDPWD|SHLVL|IFS|OPTIND|PPID|E?UID|SHELLOPTS|BASHOPTS|BASH_VERSINFO|o_\w+"
    r"|ORCH_(JOB_ID|ATTEMPT|WORKSPACE|INDEX|LANE|SETUP|RUN_\w+|VALUE_\w+)"
)
_SETTINGS = re.compile(
    r"SLURM_(CONF|CONF_SERVER|CLUSTERS|JWT|ACCOUNT|MPI_TYPE|HINT|TIME_FORMAT|ROOT|HOME|DIR|BIN\w*)"
    r"|PBS_(SERVER|DEFAULT|CONF_FILE|EXEC|HOME)"
)
_OF_A_PARENT_JOB = re.compile(r"SLURMD?_\w+|SRUN_(CPUS_PER_TASK|DEBUG)|PBS_\w+|PMIX?_\w+")
_ONLY_IN_A_JOB = ("SLURM_JOB_ID", "PBS_JOBID", "SGE_O_HOST", "LSB_JOBID", "_CONDOR_SLOT")
_OF_A_PARENT_ALLOCATION = re.compile(
    r"SGE_(O_\w+|TASK_\w+|STD\w+_PATH|CWD_PATH|JOB_SPOOL_DIR|ACCOUNT|BINDING)|JOB_(ID|NAME|SCRIPT)|NSLOTS|NHOSTS|NQUEUES"
    r"|PE|PE_HOSTFILE|QUEUE|REQNAME|REQUEST|RESTARTED|LSB_(?!DEFAULT)\w+|LS_(JOBPID|SUBCWD)|_CONDOR_\w+|ENVIRONMENT"
    r"|TMPDIR|(CUDA|ROCR)_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|NCPUS"
)
_FOR_PORTAL_JOBS = re.compile(r"PATH|HOME|USER|LANG|LANGUAGE|LC_\w+|TZ")
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


def is_variable_name(name: str) -> bool:
    return _NAME.fullmatch(name) is not None


def inheritable(environ: Mapping[str, str], *, leaves_allocation: bool) -> dict[str, str]:
    """A job that is submitted from inside another must not take that one's allocation for its own."""
    in_a_job = leaves_allocation and any(name in environ for name in _ONLY_IN_A_JOB)

    def is_inherited(name: str) -> bool:
        if leaves_allocation and _OF_A_PARENT_JOB.fullmatch(name):
            return _SETTINGS.fullmatch(name) is not None
        return not (_SHELLS_OWN.fullmatch(name) or (in_a_job and _OF_A_PARENT_ALLOCATION.fullmatch(name)))

    return {name: value for name, value in environ.items() if is_inherited(name)}


def for_portal_job(environ: Mapping[str, str], pass_env: Collection[str]) -> dict[str, str]:
    return {name: value for name, value in environ.items() if name in pass_env or _FOR_PORTAL_JOBS.fullmatch(name)}
