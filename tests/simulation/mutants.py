"""Safeguards taken away, one at a time, to show that the simulation can fail."""

from unittest.mock import AsyncMock, patch

from orchestrator.core import lifecycle
from orchestrator.engine.site import Site
from tests.simulation import nodes
from tests.simulation.cluster import ModelBackend

_submitting = lifecycle._submitting


def _resubmit_without_winning_the_claim(task, recipe, seen, now):
    step = _submitting(task, recipe, seen, now)
    return (lifecycle._not_submitted(task, recipe, now), ()) if lifecycle.Action.VOID in step[1] else step


MUTANTS = {
    "claim": lambda: patch.object(nodes, "win_claim", lambda *_: True),
    "void": lambda: patch.object(lifecycle, "_submitting", _resubmit_without_winning_the_claim),
    "token": lambda: patch.object(ModelBackend, "find", AsyncMock(return_value=None)),
    "grace": lambda: patch.object(Site, "grace", 0),
}
