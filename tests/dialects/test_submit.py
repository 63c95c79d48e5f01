import pytest

from orchestrator.core.states import Accepted, Deferred, Refused, Unknown
from orchestrator.system.commands import Reply
from tests.dialects.talk import KINDS, dialect, err, out, play, request


def submit(kind, reply):
    return play(dialect(kind).submit(request()), reply)


@pytest.mark.parametrize(
    ("kind", "stdout", "native_id"),
    [
        ("slurm", "75168975\n", "75168975"),
        ("slurm", "75168975;clustername\n", "75168975;clustername"),
        ("slurm", "Submitted batch job 3969755 on cluster nautilus\n", "3969755;nautilus"),
        ("pbs", "38438.master.example.org\n", "38438.master.example.org"),
        ("torque", "38438[].master\n", "38438[].master"),
        ("torque", "38438\n", "38438"),
        ("sge", "260032\n", "260032"),
        ("sge", "260032.1-9:1\n", "260032"),
        ("sge", 'Your job 260032 ("x") has been submitted\n', "260032"),
        ("condor", "12.0 - 12.0\n", "12.0"),
        ("condor", "Submitting job(s).\n1 job(s) submitted to cluster 12.\n", "12.0"),
        ("lsf", "Job <128952> is submitted to default queue <normal>.\n", "128952"),
    ],
)
@pytest.mark.parametrize(
    "noise", ["", "sbatch: You will be charged for 16 CPUs\n", "JSV: setting default h_data=1G\n16 CPUs\n0.5\n"]
)
def test_the_id_is_found_among_a_sites_messages(kind, stdout, native_id, noise):
    assert submit(kind, Reply(0, noise + stdout + noise, "99\n")) == Accepted(native_id)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "reply", [err("did not answer within 120 s", None), err("queue full", None), out(""), out("Welcome\n"), err("")]
)
def test_silence_leaves_the_outcome_unknown(kind, reply):
    assert isinstance(submit(kind, reply), Unknown)


@pytest.mark.parametrize("kind", KINDS)
def test_a_missing_client_is_a_refusal(kind):
    assert isinstance(submit(kind, err("cannot run it: No such file or directory", 127)), Refused)


@pytest.mark.parametrize(
    ("kind", "message", "outcome"),
    [
        ("slurm", "Batch job submission failed: Socket timed out on send/recv operation", Unknown),
        (
            "slurm",
            "sbatch: error: AssocMaxSubmitJobLimit\nJob violates accounting/QOS policy (job submit limit)",
            Deferred,
        ),
        ("slurm", "sbatch: error: QOSMaxSubmitJobPerUserLimit\nJob violates accounting/QOS policy", Deferred),
        ("slurm", "sbatch: error: QOSMaxWallDurationPerJobLimit\nJob violates accounting/QOS policy", Refused),
        ("slurm", "Invalid account or account/partition combination specified", Refused),
        ("torque", "qsub: submit error (Maximum number of jobs already in queue for user MSG=total)", Deferred),
        ("torque", "qsub: submit error (Pbs Server is currently too busy to service this request.)", Deferred),
        ("torque", "qsub: submit error (End of File)", Unknown),
        ("torque", "qsub: submit error (Unknown queue MSG=cannot locate queue)", Refused),
        (
            "sge",
            "Unable to run job: job rejected: only 300 jobs are allowed per user (current job count: 300)",
            Deferred,
        ),
        ("sge", "error: commlib error: got select error (Connection refused)", Unknown),
        ("sge", "Unable to run job: failed receiving gdi request response for mid=1", Unknown),
        ("sge", "Unable to run job: error: no suitable queues", Refused),
        ("condor", "ERROR: Number of submitted jobs would exceed MAX_JOBS_PER_OWNER", Deferred),
        ("condor", "ERROR: Can't find address of local schedd", Unknown),
        ("condor", "ERROR: Failed to commit job submission into the queue.", Unknown),
        ("condor", "ERROR: Failed to commit job submission into the queue.\nERROR: No group is set", Refused),
        ("lsf", "User <a>: Pending job threshold reached. Job not submitted.", Deferred),
        ("lsf", "LSF is down. Please wait ...", Unknown),
        ("lsf", "Request aborted by esub. Job not submitted.", Refused),
    ],
)
def test_a_complaint_is_told_apart_as_final_passing_or_unclear(kind, message, outcome):
    assert submit(kind, err(message)) == outcome(" ".join(message.split()))


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("slurm", "sbatch: error: Batch job submission failed: Invalid job array specification"),
        ("pbs", "qsub: Array job exceeds server or queue size limit"),
        ("torque", "qsub: submit error (Bad Job Array Request MSG=Requested array size too large, limit is 10)"),
        ("sge", "Unable to run job: job rejected: you tried to submit a job with more than 75000 tasks"),
        ("condor", "ERROR: Number of submitted jobs would exceed MAX_JOBS_PER_SUBMISSION"),
        ("lsf", "Job array index too large. Job not submitted."),
    ],
)
def test_an_array_over_the_sites_limit_may_be_split(kind, message):
    assert submit(kind, err(message)) == Deferred(message, too_large=True)
