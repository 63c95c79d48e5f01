"""Each dialect against its scheduler, or its stand-in, with a job file of a few lines."""

import os
import shutil
import tempfile
import uuid
from pathlib import Path

import pytest
import trio

from orchestrator.backends.batch import BatchBackend
from orchestrator.backends.dialect import Request, UnreachableError
from orchestrator.core.resources import Resources
from orchestrator.core.states import Accepted, Cause, Deferred, Phase, Refused, Unknown
from tests import standins
from tests.dialects.talk import KINDS, dialect
from tests.sites import HOLD, on


class Site:
    def __init__(self, kind, root):
        self.kind, self.root, self.tokens = kind, root, {}
        self.environment = os.environ | (standins.install(kind, root) if kind in standins.PROGRAMS else {})
        self.backend = BatchBackend(dialect(kind), self.environment, str(root))

    async def offer(self, body, directory="w", size=1, **resources):
        token, folder = f"orch-{uuid.uuid4().hex[:16]}", self.root / directory
        folder.mkdir(exist_ok=True)
        folder.chmod(0o777)
        script = folder / f"{token}.sh"
        request = Request(
            token=token, script=str(script), log=f"{script}.log", resources=Resources(**resources), size=size
        )
        script.write_text(f"#!/bin/sh\n{self.backend.header(request)}{body}\n")
        script.chmod(0o755)
        return request, await self.backend.submit(request, self.environment, None, None)

    async def start(self, body, directory="w", size=1, **resources):
        self.request, outcome = await self.offer(body, directory, size, **resources)
        assert isinstance(outcome, Accepted), outcome
        self.native_id = outcome.native_id
        first = self.backend.traits.first_index
        ids = (
            [self.backend.element(self.native_id, first + slot) for slot in range(size)]
            if size > 1
            else [self.native_id]
        )
        tokens = dict.fromkeys(ids, self.request.token)
        self.tokens |= tokens
        return tokens

    async def until(self, tokens, *phases):
        """None stands for absent."""
        with trio.fail_after(120):
            while True:
                words = await self.backend.query(tokens)
                if all((words[i].phase if i in words else None) in phases for i in tokens):
                    return [words.get(i) for i in tokens]
                await trio.sleep(0.2)


@pytest.fixture
def site(request):
    # Open to all, as HTCondor runs root's jobs under another account.
    root = Path(tempfile.mkdtemp(prefix="orch-dialect-"))
    root.chmod(0o1777)
    site = Site(request.param, root)
    yield site
    (root / "down").unlink(missing_ok=True)
    trio.run(site.backend.cancel, site.tokens)
    shutil.rmtree(root, ignore_errors=True)


@on(*KINDS)
async def test_each_element_knows_its_number_and_writes_its_own_log(site):
    one = site.backend.dialect
    tokens = await site.start(
        f'echo "{one.own_index} {one.own_element_id or one.own_id}"; exit $(({one.own_index} + 3))',
        size=2,
        cpus=2,
        time_s=90,
    )
    for index, word in enumerate(await site.until(tokens, Phase.ENDED), one.first_index):
        assert word.exit_code in ((index + 3, None) if site.kind == "slurm" else (index + 3,))  # squeue has no codes
        assert (
            Path(one.element_log(site.request.log, index))
            .read_text()
            .startswith(f"{index} {one.element(site.native_id, index)}\n")
        )


@on(*KINDS)
async def test_a_cancel_spares_other_jobs_that_have_got_its_ids(site):
    held = {"directives": (HOLD[site.kind],)}
    others = await site.start("true", **held) | await site.start("true", size=2, **held)
    ours = await site.start("true", **held)
    await site.backend.cancel(dict.fromkeys(others, "orch-an-older-job") | ours)
    await site.until(ours, Phase.ENDED, None)
    assert [word.phase for word in (await site.backend.query(others)).values()] == [Phase.PENDING] * 3


@on(*KINDS)
async def test_a_job_runs_from_any_directory_and_knows_its_id(site):
    tokens = {}
    for number, directory in enumerate(["a b#c,d:e", "'q\" $HOME $(x) `y` 50%j %J \\é"]):
        tokens |= await site.start(f'echo "{site.backend.dialect.own_id}" >{site.root}/{number}', directory)
    await site.until(tokens, Phase.ENDED)
    assert [(site.root / name).read_text().strip() for name in "01"] == list(tokens)


@on(*KINDS)
async def test_a_waiting_array_is_found_by_its_token_and_cancelled_element_by_element(site):
    tokens = await site.start("true", size=5, directives=(HOLD[site.kind],))
    assert await site.backend.find(site.request.token, None) == site.native_id
    assert await site.backend.find("orch-never-submitted", None) is None
    middle = list(tokens)[2]
    spared = {middle: tokens.pop(middle)}
    for _ in range(2):
        await site.backend.cancel(tokens)
        await site.until(tokens, Phase.ENDED, None)
    assert [word.phase for word in (await site.backend.query(spared)).values()] == [Phase.PENDING]


@on("pbs", "torque", "sge", "condor")
async def test_the_time_limit_is_the_cause(site):
    (word,) = await site.until(await site.start("sleep 100", time_s=1), Phase.ENDED, Phase.STUCK)
    assert word.cause is Cause.TIMEOUT


@on("pbs", "torque", "lsf", "condor")
async def test_the_memory_limit_is_the_cause(site):
    hog = 'awk \'BEGIN { s = "x"; while (length(s) < 2^27) s = s s; system("sleep 100") }\''
    (word,) = await site.until(await site.start(hog, memory_mib=30), Phase.ENDED, Phase.STUCK)
    assert word.cause is Cause.OUT_OF_MEMORY


@on("sge")
async def test_grid_engine_error_state_gives_its_reason(site):
    (word,) = await site.until(await site.start("true", directives=("-i /nonexistent/input",)), Phase.STUCK)
    assert "/nonexistent/input" in word.reason


@on("sge")
async def test_grid_engine_neither_obeys_exit_codes_nor_the_job_files_text(site):
    tokens = await site.start("cat <<E\n#$ -q nosuch\nE\nexit $((98 + SGE_TASK_ID))", size=2)
    assert [word.exit_code for word in await site.until(tokens, Phase.ENDED, Phase.STUCK)] == [1, 1]


@on("slurm")
async def test_slurm_takes_no_other_schedulers_directives_from_the_job_files_text(site):
    await site.until(await site.start("cat <<E\n#PBS -q nosuch\n#BSUB -q nosuch\nE"), Phase.ENDED)


@on("condor")
async def test_condor_matches_machines_by_the_constraints(site):
    unfit = await site.start("true", architecture="sparc") | await site.start("true", cpu_mhz=10**7)
    await site.until(await site.start("true", architecture=os.uname().machine, cpu_mhz=100, disk_mib=5), Phase.ENDED)
    assert [word.phase for word in (await site.backend.query(unfit)).values()] == [Phase.PENDING] * 2


@on("pbs", "torque", "lsf")
async def test_refusals_limits_and_outages_differ(site):
    tokens = await site.start("true", queue="closed")
    assert isinstance((await site.offer("true", queue="nosuch"))[1], Refused)
    for switch, outcome in (("full", Deferred), ("down", Unknown)):
        (site.root / switch).touch()
        assert isinstance((await site.offer("true"))[1], outcome)
    with pytest.raises(UnreachableError):
        await site.backend.query(tokens)


@on("pbs", "torque", "lsf")
async def test_without_history_a_job_is_listed_until_it_ends(site):
    (site.root / "no-history").touch()
    tokens = await site.start("sleep 100")
    await site.until(tokens, Phase.RUNNING)
    await site.backend.cancel(tokens)
    await site.until(tokens, None)
