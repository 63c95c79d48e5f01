import pytest

from orchestrator.core.errors import OrchError, UsageError
from orchestrator.core.resources import Resources
from tests.dialects.talk import KINDS, TOKEN, calls_of, dialect, lines, out, request, words_of


@pytest.mark.parametrize(
    ("kind", "short", "two_days"),
    [
        ("slurm", "--time=00:01:00", "--time=48:00:00"),
        ("pbs", "-l walltime=00:00:29", "-l walltime=48:00:00"),
        ("torque", "-l walltime=00:00:29", "-l walltime=48:00:00"),
        ("sge", "-l h_rt=00:00:29", "-l h_rt=48:00:00"),
        ("condor", "allowed_job_duration = 29", "allowed_job_duration = 172800"),
        ("lsf", "-W 0:01", "-W 48:00"),
    ],
)
def test_time_is_rounded_up_and_never_padded(kind, short, two_days):
    assert short in lines(kind, time_s=29)
    assert two_days in lines(kind, time_s=48 * 3600)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("mib", [512, 2560, 24576])
def test_memory_is_whole_mebibytes_with_a_unit(kind, mib):
    assert f"{mib}m" in " ".join(lines(kind, memory_mib=mib)).lower()


def test_lsf_sizes_follow_a_site_that_takes_no_units():
    assert {"-M 3", '-R "rusage[mem=3/host]"'} <= set(lines("lsf", {"memory_unit": "GB"}, memory_mib=2148))
    with pytest.raises(OrchError, match="memory_unit"):
        lines("lsf", {"memory_unit": "gigs"}, memory_mib=1)


def test_grid_engine_shares_memory_among_slots_unless_the_site_counts_by_node():
    assert "-l h_vmem=334M" in lines("sge", cpus=3, memory_mib=1000)
    site = {"memory_per": "node", "memory_resource": "mem_free, h_rss"}
    assert "-l mem_free=1000M,h_rss=1000M" in lines("sge", site, cpus=3, memory_mib=1000)


@pytest.mark.parametrize(
    ("kind", "options", "expected"),
    [
        ("slurm", {}, {"--nodes=2", "--ntasks-per-node=4", "--cpus-per-task=3", "--mem-per-cpu=100M"}),
        ("pbs", {}, {"-l select=2:ncpus=12:mpiprocs=4:ompthreads=3:mem=1200mb", "-l place=scatter"}),
        ("torque", {}, {"-l nodes=2:ppn=12", "-l mem=2400mb"}),
        ("sge", {"mpi_pe": "mpi-{slots_per_node}"}, {"-pe mpi-12 24", "-l h_vmem=100M"}),
        ("lsf", {}, {"-n 24", '-R "span[ptile=12]"', '-R "rusage[mem=1200MB/host]"', "-M 2400MB"}),
    ],
)
def test_a_parallel_shape_keeps_its_totals(kind, options, expected):
    assert expected <= set(lines(kind, options, nodes=2, tasks_per_node=4, cpus=3, memory_per_cpu_mib=100))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "asked",
    [
        {"time_s": 60}, {"memory_mib": 9}, {"memory_per_cpu_mib": 9}, {"cpus": 2}, {"gpus": 1}, {"nodes": 2},
        {"tasks": 2}, {"tasks_per_node": 2}, {"queue": "q"}, {"account": "a"}, {"qos": "high"}, {"gpu_type": "a100"},
    ],
    ids=lambda asked: next(iter(asked)),
)  # fmt: skip
def test_no_request_is_dropped_silently(kind, asked):
    base = {"gpus": 2} if "gpu_type" in asked else {}
    try:
        assert lines(kind, **base, **asked) != lines(kind, **base)
    except UsageError as error:
        assert f"{kind} has no standard way" in str(error)


@pytest.mark.parametrize("kind", KINDS)
def test_exactly_the_declared_constraints_have_directives(kind):
    asked = {"disk": {"disk_mib": 9}, "cpu-speed": {"cpu_mhz": 9}, "arch": {"architecture": "x86_64"}}
    assert {key for key in asked if lines(kind, **asked[key]) != lines(kind)} == dialect(kind).expresses


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("key", "asked"),
    [("mem", {"memory_mib": 9}), ("time", {"time_s": 9}), ("qos", {"qos": "x"}), ("queue", {"queue": "x"}),
     ("gpus", {"gpus": 1, "gpu_type": "x"})],
)  # fmt: skip
def test_omitting_one_directive_keeps_the_others(kind, key, asked):
    assert lines(kind, cpus=2, omit=(key,), **asked) == lines(kind, cpus=2)


@pytest.mark.parametrize(
    ("kind", "directive"),
    [("slurm", "--no-requeue"), ("pbs", "-r n"), ("torque", "-r n"), ("sge", "-r n"), ("lsf", "-rn"),
     ("condor", "periodic_remove = member(JobStatus, {1, 5}) && NumJobStarts > 0")],
)  # fmt: skip
def test_requeue_is_forbidden_unless_omitted(kind, directive):
    assert f" {directive}\n" in dialect(kind).header(Resources(), request())
    omitting = request(omit=("requeue",))
    assert f" {directive}\n" not in dialect(kind).header(omitting.resources, omitting)


@pytest.mark.parametrize("kind", KINDS)
def test_the_job_is_named_by_its_token_and_gets_none_of_our_environment(kind):
    header = dialect(kind).header(Resources(), request("/data/3--4 relax 1"))
    assert TOKEN in header
    assert not {"-V", "getenv", "--export=ALL"} & set(header.split())
    assert "\r" not in header


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("field", ["queue", "account", "qos"])
@pytest.mark.parametrize("value", ["a -V", "a,h_rt=1", "$(x)", "a'b", "a\nqueue 9", "a\rb"])
def test_a_name_cannot_become_a_second_request(kind, field, value):
    try:
        (added,) = set(lines(kind, **{field: value})) - set(lines(kind))
    except UsageError:
        return
    assert words_of([added])[-1] in (value, f"--{field.replace('queue', 'partition')}={value}")


@pytest.mark.parametrize(
    ("kind", "raw"),
    [("slurm", "-J x"), ("slurm", "--array=1-4"), ("pbs", "-N x"), ("torque", "-t 1-4"), ("sge", "-l a=b -N x"),
     ("lsf", "-J x"), ("condor", "Batch_Name=x"), ("condor", "queue 5"), ("condor", "a = b \\")],
)  # fmt: skip
def test_a_raw_directive_cannot_hide_the_job_from_us(kind, raw):
    with pytest.raises(UsageError, match="directive"):
        lines(kind, directives=(raw,))


def test_a_raw_directive_replaces_ours_where_the_first_would_win():
    raw = ("-l select=1:ncpus=8,walltime=9",)
    assert lines("pbs", time_s=60, cpus=2, nodes=2, directives=raw) == list(raw)
    assert lines("lsf", time_s=60, directives=("-W 9",)) == ["-rn", "-W 9"]


def test_condor_constraints_add_to_the_users_requirements():
    found = lines("condor", architecture="X86_32", cpu_mhz=2400, directives=("requirements = HasScratch",))
    own, speed, architecture, _ = (line for line in found if line.startswith("requirements"))
    assert own == "requirements = HasScratch"
    assert speed.endswith("$(requirements:true)) && (TARGET.Mips >= 2400)")
    assert architecture.endswith('$(requirements:true)) && (TARGET.Arch == "INTEL")')


def test_slurm_takes_a_percent_sign_and_spaces_literally():
    found = dialect("slurm").directives(Resources(), request("/data/work with 50%j", size=2))
    assert "--output=/data/work with 50%%j/log.%a" in words_of(found)


@pytest.mark.parametrize("kind", ["pbs", "torque", "sge", "lsf"])
@pytest.mark.parametrize("directory", ["/d/$HOME", "/d/`x`", "/d/a'b", '/d/a"b', "/d/^array_index^", "/d/a\nb"])
def test_a_path_that_the_scheduler_would_expand_stays_out_of_directives(kind, directory):
    assert "/d/" not in dialect(kind).header(Resources(), request(directory))


@pytest.mark.parametrize("kind", ["sge", "lsf"])
def test_a_path_cannot_add_directives_to_the_submitted_script(kind):
    prefix = dialect(kind).prefix
    (call,) = calls_of(dialect(kind).submit(request(f"/d/a\n{prefix} -q other")), out(""))
    assert f"\n{prefix} -q" not in call.stdin


def test_slurm_variables_neither_beat_a_request_nor_leak_from_a_parent_job():
    (call,) = calls_of(dialect("slurm").submit(request(memory_mib=9, directives=("-p long",))), out("1"))
    removed = {name for name, value in call.env.items() if value is None}
    assert {"SBATCH_MEM_PER_NODE", "SBATCH_MEM_PER_CPU", "SBATCH_PARTITION"} <= removed
    assert {"SLURM_MEM_PER_CPU", "SLURM_CPU_BIND"} <= removed
    assert not {"SLURM_CONF", "SBATCH_ACCOUNT"} & removed


@pytest.mark.parametrize("kind", KINDS)
def test_an_unknown_option_is_an_error(kind):
    with pytest.raises(OrchError, match="unknown key nosuch"):
        dialect(kind, nosuch="1")
