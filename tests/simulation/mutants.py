"""Safeguards taken away, one at a time, to show that the simulation can fail."""

from unittest.mock import AsyncMock, patch

from orchestrator.engine.site import Site
from tests.simulation import nodes
from tests.simulation.cluster import ModelBackend

MUTANTS = {
    "claim": lambda: patch.object(nodes, "win_claim", lambda *_: True),
    "token": lambda: patch.object(ModelBackend, "find", AsyncMock(return_value=None)),
    "grace": lambda: patch.object(Site, "grace", 0),
}
