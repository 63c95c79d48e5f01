"""One history's clock, dice, processes and file system."""

import errno
import heapq
import itertools
import os
import random
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from unittest.mock import patch

import trio
from trio.testing import MockClock

from orchestrator.system import process

EPOCH = 1_700_000_000
GRACE_S = 6
INTERVAL_S = 4
SKEW_S = 1  # between login nodes, either way
LAG_S = GRACE_S - 2 * SKEW_S - 0.5
FAULTS = (
    "kill", "freeze", "full disk", "outage", "slow call", "lost reply", "lost request", "late request", "full queue",
    "refusal", "late file", "lost bell", "race", "preemption", "requeue", "node failure", "removal", "skew",
    "twin",
)  # fmt: skip

current = ContextVar("process", default=None)


class Killed(BaseException):
    pass


class Process:
    def __init__(self, world, name):
        self.name = f"{name}#{len(world.processes)}"
        self.identity = f"{world.dice.choice(['here', 'here', 'there'])} boot {len(world.processes)} 0"
        self.skew = world.dice.uniform(-SKEW_S, SKEW_S) if world.rates["skew"] else 0
        self.fuse = world.dice.randrange(1, 120) if world.strikes("kill", 3, count=False) else None
        self.alive = True
        self.thaws_at = 0
        self.scope = trio.CancelScope()
        world.processes[self.identity] = self


class World:
    def __init__(self, seed, root, faults=None):
        self.dice = dice = random.Random(seed)
        self.root = root
        self.clock = clock = MockClock(autojump_threshold=0)
        clock.current_time = lambda: clock._virtual_base  # it only ever jumps, so it need not ask for the real time
        self.sloth = dice.choice([0, *[0.5, 1] * 4])  # the least that an idle loop sleeps, unless it is woken
        # Each history leaves some faults out altogether, so that they do not hide the rarer ones.
        self.rates = {fault: dice.choice([0, 0, 0.1, 0.3]) for fault in FAULTS}
        if faults is not None:
            self.rates = {fault: 0.3 * (fault in faults) for fault in FAULTS}
        self.calm_at = dice.uniform(8, 30)
        self.struck = dict.fromkeys(FAULTS, 0)
        self.trace = []
        self.processes = {}
        self.unseen = set()  # files that the server has, and the login node does not show yet
        self.full_until = 0
        self.written = False
        self.audit = lambda: None
        self._agenda = []
        self._order = itertools.count()
        self._news = trio.Event()

    @property
    def now(self):
        return self.clock.current_time()

    def say(self, text):
        who = current.get()
        self.trace.append(f"{self.now:8.3f} {who.name if who else '':10} {text}".replace(self.root, ""))

    def strikes(self, fault, weight=1, count=True):
        if self.now >= self.calm_at or self.dice.random() >= self.rates[fault] * weight:
            return False
        self.struck[fault] += count
        return True

    def start(self, actor, delay=0):
        """An actor is a generator that yields the seconds until its next step."""
        heapq.heappush(self._agenda, (self.now + delay, next(self._order), actor))
        if current.get():
            self._news.set()

    def _step_next_actor(self):
        actor = heapq.heappop(self._agenda)[2]
        with self.outside():
            self.audit()
            if (delay := next(actor, None)) is not None:
                self.start(actor, delay)

    async def run_actors(self):
        while True:
            while self._agenda and self._agenda[0][0] <= self.now:
                self._step_next_actor()
            self._news = trio.Event()
            with trio.move_on_at(self._agenda[0][0] if self._agenda else float("inf")):
                await self._news.wait()

    @property
    def is_still(self):
        return not self._agenda

    @contextmanager
    def outside(self):
        saved = current.set(None)
        try:
            yield
        finally:
            current.reset(saved)

    def kill(self, victim):
        if victim.alive:
            self.struck["kill"] += 1
            self.say(f"{victim.name} is killed")
            victim.alive = False
            victim.scope.cancel()

    def step(self):
        """Between any two steps of a process it may die, and the rest of the world may move."""
        who = current.get()
        if who.fuse and self.now < self.calm_at:
            who.fuse -= 1
            if not who.fuse:
                self.kill(who)
        if not who.alive:
            raise Killed
        while self._agenda and self._agenda[0][0] < self.now + 0.3 and self.strikes("race", 0.5):
            self._step_next_actor()
            self._news.set()

    def write_from_node(self, path, text, clock_error=0):
        """The login node may see the file late, and empty at first. Each file has a delay of its own."""
        written_at = EPOCH + self.now + clock_error
        lag = self.dice.uniform(0, LAG_S) if self.strikes("late file", 3) else 0

        def show(content):
            with suppress(FileNotFoundError):
                with open(path, "w") as file:
                    file.write(content)
                os.utime(path, (written_at, written_at))
            self.unseen.discard(path)

        def arrive():
            if self.dice.random() < 0.3:
                show(text[: self.dice.randrange(len(text) + 1)])
            yield lag / 2
            show(text)
            self.say(f"{path} arrives")

        if lag:
            self.unseen.add(path)
            self.start(arrive(), lag / 2)
        else:
            show(text)

    def exists_on_server(self, path):
        return path in self.unseen or os.path.lexists(path)

    @contextmanager
    def installed(self):
        """Puts this world between our processes and the operating system."""
        real = {name: getattr(os, name) for name in ("open", "write", "mkdir", "rename", "unlink", "rmdir")}

        def need_space():
            if self.now < self.full_until:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        def open_(path, flags, *rest, **options):
            if flags & os.O_CREAT and not os.path.exists(path):
                need_space()
            return real["open"](path, flags, *rest, **options)

        def write(descriptor, data):
            self.written = True
            who = current.get()
            if len(data) > 1 and (who.fuse == 1 or self.now < self.full_until) and self.dice.random() < 0.5:
                return real["write"](descriptor, data[: self.dice.randrange(1, len(data))])
            need_space()
            return real["write"](descriptor, data)

        def mkdir(path, *rest):
            if self.exists_on_server(path):
                raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST))
            need_space()
            return real["mkdir"](path, *rest)

        def stepping(plain, faulty):
            def call(*arguments, **options):
                if current.get() is None:
                    return plain(*arguments, **options)
                self.step()
                return faulty(*arguments, **options)

            return call

        def is_alive(identity):
            same_host = identity.split()[0] == current.get().identity.split()[0]
            return self.processes[identity].alive if same_host else None

        faulty = real | {"open": open_, "write": write, "mkdir": mkdir}
        with ExitStack() as stack:
            stack.enter_context(
                patch.multiple(os, urandom=self.dice.randbytes, **{n: stepping(real[n], faulty[n]) for n in real})
            )
            stack.enter_context(patch.multiple(process, own_identity=lambda: current.get().identity, is_alive=is_alive))
            yield
