"""The model scheduler, and the back end that talks to it."""

import itertools

import trio

from orchestrator.backends.base import Backend, Traits
from orchestrator.backends.dialect import UnreachableError
from orchestrator.core.states import Accepted, Cause, Deferred, Phase, Refused, Unknown, Word
from tests.simulation import nodes
from tests.simulation.world import current

_PENDING = Word(Phase.PENDING, "Priority")
_BLOWS = {
    "preemption": Word(Phase.ENDED, "PREEMPTED", Cause.PREEMPTED),
    "requeue": _PENDING,
    "node failure": Word(Phase.ENDED, "NODE_FAIL", Cause.NODE_FAILURE),
    "removal": Word(Phase.ENDED, "CANCELLED", cancelled=True),
}


class Element:
    """A job, or one element of an array."""

    def __init__(self, number, native_id, token, slot):
        self.number, self.native_id, self.token, self.slot = number, native_id, token, slot
        self.word = _PENDING
        self.signal = None  # TERM lets the job file record an end; KILL does not
        self.fate = None


class Cluster:
    def __init__(self, world, audit):
        self.world, self.audit = world, audit
        self.listed = {}
        self.down_until = self.full_until = 0
        self.memory_s = world.dice.choice([0, 0, 2, 10])  # how long an ended job stays listed

    def accept(self, token, slots):
        taken = {element.number for element in self.listed.values()}
        number = next(str(n) for n in itertools.count(1) if str(n) not in taken)  # ids are used again at once
        for index, slot in enumerate(slots):
            native_id = f"{number}[{index}]" if len(slots) > 1 else number
            element = self.listed[native_id] = Element(number, native_id, token, slot)
            self.world.start(self._live(element), self.world.dice.choice([0, 0.05, 0.5, 3]))
        self.world.say(f"scheduler takes {token} as {number}: {[slot.key for slot in slots]}")
        return number

    def accept_late(self, token, slots):
        yield self.world.dice.choice([0.1, 1, 1.2, 5, 12])
        self.accept(token, slots)

    def _live(self, element):
        world = self.world
        while element.word is _PENDING:
            element.word, element.signal, element.fate = Word(Phase.RUNNING), None, None
            for blow, word in _BLOWS.items():
                if world.strikes(blow):
                    world.start(self._strike(element, blow, word), world.dice.choice([0, 0.2, 1, 3]))
                    break
            code = yield from nodes.job_file(world, self.audit, element)
            element.word = element.fate or Word(Phase.ENDED, exit_code=code)
            world.say(f"{element.native_id} leaves its node: {element.word}")
            if element.word is _PENDING:
                yield world.dice.uniform(0, 4)
        yield self.memory_s
        del self.listed[element.native_id]

    def _strike(self, element, blow, word):
        if element.word.phase is Phase.RUNNING and not element.signal:
            self.world.say(f"{blow} of {element.native_id}")
            self.audit.excuse(element.slot.key)
            element.fate = word
            element.signal = "KILL" if blow == "node failure" else self.world.dice.choice(["TERM", "KILL"])
        yield from ()

    def cancel(self, native_id, token):
        element = self.listed.get(native_id)
        if not element or element.token != token or element.word.phase is Phase.ENDED:
            return
        self.world.say(f"scheduler cancels {native_id}")
        if element.word is _PENDING:
            element.word = _BLOWS["removal"]
        else:
            element.fate, element.signal = _BLOWS["removal"], element.signal or "TERM"


class ModelBackend(Backend):
    traits = Traits(own_id="$ID", own_index="$INDEX", throttles=True, scheduled=True)

    def __init__(self, cluster, *arguments):
        super().__init__(*arguments)
        self.cluster, self.world = cluster, cluster.world

    async def _travel(self):
        """One way, to the scheduler or back."""
        world = self.world
        world.step()
        await trio.sleep(world.dice.uniform(0, 5) if world.strikes("slow call") else 0.02)
        while world.now < current.get().thaws_at:
            await trio.sleep_until(current.get().thaws_at)
        world.step()

    async def _call(self, name, answer):
        await self._travel()
        if self.world.now < self.cluster.down_until or self.world.strikes("lost request"):
            raise UnreachableError("no answer")
        result = answer()
        self.world.say(f"{name}: {result}")
        await self._travel()
        if self.world.strikes("lost reply"):
            raise UnreachableError("no answer")
        return result

    async def submit(self, request, environment, staging, host):
        cluster, world, slots = self.cluster, self.world, nodes.slots_of(staging)

        def answer():
            if world.now < cluster.full_until:
                return Deferred("the queue is full")
            if world.strikes("refusal", 0.3):
                for slot in slots:
                    cluster.audit.excuse(slot.key)
                return Refused("no such account")
            if world.strikes("late request", 2):
                world.start(cluster.accept_late(request.token, slots))
                return Unknown("timed out")
            if len(slots) == 1 and world.strikes("twin"):
                cluster.accept(request.token, slots)
            return Accepted(cluster.accept(request.token, slots))

        try:
            return await self._call(f"submit {request.token}", answer)
        except UnreachableError as error:
            return Unknown(str(error))

    async def query(self, tokens):
        self.cluster.audit.query_begins()
        listed = self.cluster.listed
        return await self._call(
            f"query {list(tokens)}", lambda: {i: e.word for i, e in listed.items() if tokens.get(i) == e.token}
        )

    async def find(self, token, host):
        listed = self.cluster.listed
        return await self._call(
            f"find {token}", lambda: next((e.number for e in listed.values() if e.token == token), None)
        )

    async def cancel(self, tokens):
        await self._call("cancel", lambda: len([self.cluster.cancel(*pair) for pair in tokens.items()]))

    async def void(self, claims, host):
        await self._travel()
        self.world.say(f"void {claims}")
        await super().void(claims, host)
        await self._travel()

    async def discard(self, directory):
        if current.get().alive:
            with self.world.outside():
                nodes.remove_tree(directory)
