"""What only long runs of the simulation come upon."""

import pytest

from orchestrator.core import lifecycle
from orchestrator.core.evidence import Claim, Evidence
from orchestrator.core.job import Recipe, Task
from orchestrator.core.profile import Profile
from orchestrator.core.resources import Resources
from orchestrator.core.states import Cause, Phase, State, Word

RECIPE = Recipe(profile=Profile(name="it", type="slurm"), site="", environment="", umask=0, resources=Resources())


@pytest.mark.parametrize("word", [Word(Phase.ENDED, cause=Cause.PREEMPTED), Word(Phase.ENDED, exit_code=143)])
def test_the_fate_of_a_copy_that_lost_the_claim_does_not_end_the_one_that_runs(word):
    task = Task(state=State.QUEUED, native_id="4", token="j-1")
    seen = Evidence(word=word, claim=Claim(started_at=1, native_id="3"), scheduled=True)
    task, _ = lifecycle.advance(task, RECIPE, seen, now=2)
    assert (task.state, task.native_id) == (State.RUNNING, "3")
