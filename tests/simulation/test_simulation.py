import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.engine.queries import FIRST_QUERY_DELAY_S
from tests.inputs.fuzzing import seeded
from tests.simulation import cluster, history, nodes
from tests.simulation.audit import BrokenPromise
from tests.simulation.mutants import MUTANTS
from tests.simulation.world import FAULTS


def test_the_promises_hold_in_every_history():
    struck = set()
    for seed in range(150):
        played, error = history.run(seed)
        assert error is None, f"python -m tests.simulation --replay {seed}"
        struck.update(fault for fault, count in played.world.struck.items() if count)
    assert struck == set(FAULTS)


@settings(seeded, max_examples=40)
@given(st.integers(0, 2**32), st.sets(st.sampled_from(FAULTS)))
def test_the_promises_hold_under_any_mix_of_faults(seed, faults):
    """A failure shrinks to the fewest faults that cause it."""
    assert history.run(seed, faults)[1] is None


@pytest.mark.parametrize("seed", [0, 12637])
def test_a_seed_gives_one_history(seed):
    assert len({tuple(history.run(seed)[0].world.trace) for _ in range(6)}) == 1


@pytest.mark.parametrize(
    ("safeguard", "harm"),
    [("claim", "ran twice"), ("void", "ran twice"), ("token", "over while it ran"), ("grace", "did not happen")],
)
def test_a_missing_safeguard_is_caught(safeguard, harm):
    with MUTANTS[safeguard]():
        errors = (history.run(seed)[1] for seed in range(300))
        assert any(isinstance(error, BrokenPromise) and harm in str(error) for error in errors)


class DiskFillsAsARoundGivesUp(history.History):
    kinds = ("packed",)

    async def _users(self, _):
        await self._as_process("submit", self._command, self._submit)

    def _board(self, home, log, only):
        board, world = super()._board(home, log, only), self.world

        class GivenUp(dict):
            def __setitem__(self, token, word):
                world.full_until = world.full_until or world.now + 3
                super().__setitem__(token, word)

        board.given_up = GivenUp()
        return board


def test_a_round_gives_up_despite_a_full_disk(monkeypatch):
    def lanes_that_cannot_start(world, audit, element, allocation):
        for position in range(4):
            audit.excuse((allocation.job.serves, position, 1))
        yield 0.01
        return 127, "exit"

    monkeypatch.setattr(nodes, "_lanes", lanes_that_cannot_start)
    for seed in range(5):
        played, error = history.run(seed, (), DiskFillsAsARoundGivesUp)
        assert error is None
        assert played.world.full_until
        assert "no allocation got as far" in "\n".join(played.world.trace)


class SweepsArriveTogether(history.History):
    kinds = ("sweep",)

    async def _users(self, _):
        async def submit_all():
            for _ in range(3):
                self.home.ring(self._submit())
                self.audit.catch_up()

        await self._as_process("submit", submit_all)


def test_the_first_query_waits_until_the_scheduler_may_have_reasons(monkeypatch):
    calls = []

    async def answer_at_once(self, name, answer):
        calls.append((name.split()[0], self.world.now))
        return answer()

    monkeypatch.setattr(cluster.ModelBackend, "_call", answer_at_once)
    gaps = []
    for seed in range(20):
        calls.clear()
        assert history.run(seed, (), SweepsArriveTogether)[1] is None
        first = dict(reversed(calls))
        gaps += [first["query"] - first["submit"]] if "query" in first else []
    assert min(gaps) >= FIRST_QUERY_DELAY_S
