"""The one implementation behind every batch scheduler."""

from collections.abc import Mapping, Sequence

import anyio

from orchestrator.backends.base import Backend, Staging, Traits
from orchestrator.backends.dialect import Call, Dialect, Request, Talk
from orchestrator.core.resources import Resources
from orchestrator.core.states import Outcome, Word
from orchestrator.store import markers
from orchestrator.system import commands
from orchestrator.system.commands import Reply

_STOP_PATIENCE_S = 10


class BatchBackend(Backend):
    def __init__(self, dialect: Dialect, environment: Mapping[str, str], scratch: str) -> None:
        super().__init__(dialect.profile, environment, scratch)
        self.dialect = dialect
        self.remarks = dialect.remarks
        self.traits = Traits(
            suffix=dialect.suffix,
            own_id=dialect.own_id,
            own_index=dialect.own_index,
            own_element_id=dialect.own_element_id,
            first_index=dialect.first_index,
            ending_signals=dialect.ending_signals,
            kills_outright=dialect.kills_outright,
            throttles=dialect.throttles,
            expresses=dialect.expresses,
            scheduled=True,
        )

    async def submit(
        self, request: Request, environment: Mapping[str, str], staging: Staging, host: str | None
    ) -> Outcome:
        return await self.converse(self.dialect.submit(request), environment)

    async def query(self, tokens: Mapping[str, str]) -> dict[str, Word]:
        return await self.converse(self.dialect.query(tokens), self.environment)

    async def find(self, token: str, host: str | None) -> str | None:
        return await self.converse(self.dialect.find(token), self.environment)

    async def cancel(self, tokens: Mapping[str, str]) -> None:
        await self.converse(self.dialect.cancel(tokens), self.environment)

    async def stop(self, claims: Sequence[str], host: str | None) -> None:
        await super().stop(claims, host)
        # The cancel comes next. After a KILL, nobody would be left to end what has left the job's process group.
        with anyio.move_on_after(_STOP_PATIENCE_S):
            for claim in claims if self.dialect.kills_outright else ():
                while _is_running(claim):
                    await anyio.sleep(0.2)

    def header(self, request: Request) -> str:
        return self.dialect.header(request.resources, request)

    def check(self, resources: Resources) -> None:
        self.dialect.directives(resources)

    def element(self, native_id: str, index: int) -> str:
        return self.dialect.element(native_id, index)

    def element_log(self, log: str, slot: int) -> str:
        return self.dialect.element_log(log, slot + self.dialect.first_index)

    def explain(self, log: str) -> Word | None:
        return self.dialect.explain(log)

    async def converse[T](self, talk: Talk[T], environment: Mapping[str, str]) -> T:
        try:
            call = next(talk)
            while True:
                call = talk.send(await self.run(call, environment))
        except StopIteration as done:
            result: T = done.value
            return result

    async def run(self, call: Call, environment: Mapping[str, str]) -> Reply:
        env = {name: value for name, value in {**environment, **call.env}.items() if value is not None}
        stdin = call.stdin.encode(errors="surrogateescape")
        return await commands.run(call.argv, timeout=self.profile.command_timeout, stdin=stdin, env=env, cwd=call.cwd)


def _is_running(claim_file: str) -> bool:
    claim, end = markers.read_attempt(claim_file)
    return claim is not None and not claim.void and end is None
