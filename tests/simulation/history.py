"""One history: users submit, cancel and retry, faults strike, and then calm comes and every job must end."""

import os
import shutil
import tempfile
from contextlib import contextmanager
from functools import partial
from unittest.mock import patch

import trio

from orchestrator.core import lifecycle, verdicts
from orchestrator.core.errors import OrchError
from orchestrator.core.job import Environment, Job, Packing, Recipe
from orchestrator.core.profile import Profile
from orchestrator.core.resources import Resources
from orchestrator.core.states import State
from orchestrator.daemon import bells, main
from orchestrator.engine.board import Board
from orchestrator.engine.supervisor import Supervisor
from orchestrator.store.config import Config
from orchestrator.store.home import Home
from orchestrator.store.journal import Edit, create_journal, entries_for, recipe_lines
from orchestrator.store.ledger import Ledger
from tests.simulation.audit import Audit, require
from tests.simulation.cluster import Cluster, ModelBackend
from tests.simulation.world import EPOCH, GRACE_S, INTERVAL_S, Killed, Process, World, current

PATIENCE_S = 900  # after the last fault
_MOST_STEPS_IN_AN_INSTANT = 500


class Silent:
    """Stands for the socket and the log."""

    clients = ()
    is_asked = False

    def __init__(self, *_):
        self.tell = self.close = self.info = self.warning = lambda *_, **__: None

    def error(self, event, **details):
        require(event not in ("job.crashed", "job.damaged"), event, details)

    async def serve(self, *_):
        pass


class History:
    kinds = ("job", "job", "job", "portal", "sweep", "packed")

    def __init__(self, seed, root, faults):
        self.world = World(seed, root, faults)
        self.home = Home(root)
        self.audit = Audit(self.world, self.home)
        self.cluster = Cluster(self.world, self.audit)
        self.world.audit = self.audit.catch_up
        self.dice = dice = self.world.dice
        self.profile = Profile(
            name="model", type="model", status_interval=INTERVAL_S, grace=GRACE_S, command_timeout=10,
            max_queued=dice.choice([None, None, 2]), max_array=dice.choice([2, 1000]),
        )  # fmt: skip
        self.daemon = None

    async def play(self):
        world = self.world
        open(f"{self.home.path}/daemon/lease", "w").close()
        with world.installed(), self._daemon_without_its_sockets():
            async with trio.open_nursery() as background:
                background.start_soon(world.run_actors)
                background.start_soon(self._keep_a_daemon)
                async with trio.open_nursery() as foreground:
                    foreground.start_soon(self._trouble)
                    foreground.start_soon(self._users, foreground)
                deadline = world.now + PATIENCE_S
                while self.home.has_active_jobs() or not world.is_still:
                    require(world.now < deadline, "jobs never ended:", self.home.active_ids())
                    await trio.sleep(2)
                self.audit.check_the_end()
                background.cancel_scope.cancel()

    async def _as_process(self, name, body, *arguments):
        me = Process(self.world, name)
        saved = current.set(me)
        if name == "daemon":
            self.daemon = me
        try:
            with me.scope:
                await body(*arguments)
        except* Killed:
            pass
        finally:
            me.alive = False
            current.reset(saved)
        self.audit.catch_up()

    def _board(self, home, log, only):
        board = Board(home, log, only, partial(ModelBackend, self.cluster))
        board._epoch = EPOCH + current.get().skew
        return board

    @contextmanager
    def _daemon_without_its_sockets(self):
        world, audit = self.world, self.audit

        def frozen():
            return world.now < current.get().thaws_at

        class Freezable(Supervisor):
            instant, steps = None, 0

            def _step(self):
                if frozen():
                    return self.board.now() + current.get().thaws_at - world.now + 1e-3
                self.steps, self.instant = self.steps + 1 if self.instant == world.now else 0, world.now
                require(self.steps < _MOST_STEPS_IN_AN_INSTANT, "the daemon spins")
                come_back = super()._step()
                audit.catch_up()
                return max(come_back + 1e-4, self.board.now() + world.sloth)  # a real clock moves on during a step

            def has_work_in_hand(self):
                return not frozen() and super().has_work_in_hand()

        class Bells(bells.Bells):
            watch = Silent.serve

            def drain(self):
                if not frozen():
                    super().drain()

        class Daemon(main.Daemon):
            _heed_signals = Silent.serve

            def _after_step(self):
                return not frozen() and super()._after_step()

        self._supervisor, self._daemon = Freezable, Daemon
        with (
            patch.multiple(main, Board=self._board, Supervisor=Freezable, Bells=Bells, Server=Silent),
            patch.multiple(bells, POLL_S=1, IDLE_POLL_S=1),
        ):
            yield

    async def _keep_a_daemon(self):
        async def serve():
            try:
                daemon = self._daemon(self.home, Config(), Silent(), "forever")
            except OSError:
                return
            await daemon.run()

        while True:
            await self._as_process("daemon", serve)
            await trio.sleep(self.dice.choice([0.01, 0.5, 3, 10]))

    async def _trouble(self):
        world, dice = self.world, self.dice
        while world.now < world.calm_at:
            await trio.sleep(dice.uniform(0, 3))
            until = world.now + dice.choice([0.5, 3, 12])
            if world.strikes("kill", count=False):
                world.kill(self.daemon)
            elif world.strikes("freeze"):
                self.daemon.thaws_at = until = until + dice.choice([0, 0, 40])
                world.say(f"the daemon is frozen until {until:.1f}")
                world.calm_at = min(max(world.calm_at, until), 60)
            elif world.strikes("outage"):
                self.cluster.down_until = until
            elif world.strikes("full queue"):
                self.cluster.full_until = until
            elif world.strikes("full disk"):
                world.full_until = until
                world.say(f"the disk is full until {until:.1f}")

    async def _users(self, commands):
        dice = self.dice
        for _ in range(dice.randint(1, 4)):
            await self._as_process("submit", self._command, self._submit)
            await trio.sleep(dice.choice([0, 0, 0.1, 3]))
        while self.audit.accepted and self.world.now < self.world.calm_at:
            deed = dice.choice([None, None, None, None, self._cancel, self._retry])
            commands.start_soon(self._as_process, "command", self._command, deed)
            await trio.sleep(dice.uniform(0, 8))

    async def _command(self, deed):
        """Changes a journal, and then rings or acts alone, as when the daemon is frozen or on another host."""
        try:
            job_id = deed() if deed else self._some_job()
            self.home.ring(job_id)
            if not deed or Ledger(self.home, job_id).job.submitter or self.dice.random() < 0.3:
                board = self._board(self.home, Silent(), {job_id})
                board.to_read.extend(self.home.active_ids())
                supervisor = self._supervisor(board)
                await supervisor.run(supervisor.is_quiet)
                for written in board.written:
                    self.home.ring(written)
        except* (OSError, OrchError) as errors:
            self.world.say(f"gives up: {errors.exceptions[0]!r}")

    def _some_job(self):
        return self.dice.choice(sorted(self.audit.accepted))

    def _submit(self):
        dice, home = self.dice, self.home
        kind = dice.choice(self.kinds)
        order = {}
        is_sweep = kind in ("sweep", "packed")
        if kind == "portal":
            order = {"submitter": current.get().identity}
        elif self.audit.accepted and dice.random() < 0.5:
            parent = self.audit.ledgers[self._some_job()].job
            each = ["after_each"] * 2 * (parent.is_sweep and is_sweep)
            order = {dice.choice(["after", "after_any", *each]): (str(parent.id),)}
        recipe = Recipe(
            profile=self.profile, site="model", environment="", umask=0o22, resources=Resources(),
            retries=dice.choice([0, 0, 1, 2]), portal=kind == "portal",
            packing=Packing(dice.randint(1, 2), 1) if kind == "packed" else None,
            max_running=dice.choice([None, None, 2]) if kind == "sweep" else None,
        )  # fmt: skip
        job_id = home.reserve_ids(1)[0]
        job = Job(
            id=job_id, name="j", command=("true",), cwd="/", workspace=home.workspace(self.profile, job_id),
            created_at=EPOCH + self.world.now, spans=((0, 3, 1),) * is_sweep, **order,
        )  # fmt: skip
        if recipe.portal:
            os.makedirs(job.workspace)
        create_journal(home, job, recipe_lines(recipe, Environment({}, {})))
        self.world.written = True
        self.audit.accepted.add(job_id)
        self.world.say(f"accepted {kind} {job_id} {order} retries={recipe.retries}")
        return job_id

    def _edit(self, job_id, change):
        ledger = Ledger(self.home, job_id)
        with ledger.writing() as append:
            tasks = [(position, ledger.task(position)) for position in range(ledger.job.size)]
            edits = [Edit(p, p + 1, old, new) for p, old in tasks if (new := change(p, old)) != old]
            append(entries_for(edits, EPOCH + self.world.now))
        return job_id

    def _cancel(self):
        job_id = self._some_job()
        self.world.say(f"cancels {job_id}")
        self.audit.cancelled.add(job_id)
        return self._edit(job_id, lambda _, task: lifecycle.request_cancel(task, EPOCH + self.world.now))

    def _retry(self):
        job_id = self._some_job()
        self.world.say(f"retries {job_id}")
        spoiled = State.FAILED, State.CANCELLED
        return self._edit(job_id, lambda p, task: verdicts.revived(task, p, None) if task.state in spoiled else task)


def run(seed, faults=None, script=History):
    """Returns the history, and the error that ended it if there was one. Without `faults`, the seed picks them."""
    root = tempfile.mkdtemp(prefix="orch-", dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None)
    history = script(seed, root, faults)
    # The switch by which Hypothesis makes trio's order of tasks repeatable.
    scheduling = patch.multiple(trio._core._run, _ALLOW_DETERMINISTIC_SCHEDULING=True, _r=history.dice)
    try:
        with scheduling:
            trio.run(history.play, clock=history.world.clock)
    except BaseExceptionGroup as group:
        error = group
        while isinstance(error, BaseExceptionGroup):
            error = (error.subgroup(Exception) or error).exceptions[0]
        if not isinstance(error, Exception):
            raise
        return history, error
    finally:
        shutil.rmtree(root)
    return history, None
