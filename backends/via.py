"""A batch scheduler whose commands run on a login node."""

from collections.abc import Mapping

from orchestrator import wrappers
from orchestrator.backends.batch import BatchBackend
from orchestrator.backends.connection import Failover, Shell
from orchestrator.backends.dialect import Call, Dialect, Request
from orchestrator.backends.remote import OverSsh
from orchestrator.core.states import Outcome, Word
from orchestrator.core.text import quote
from orchestrator.system.commands import Reply


class ViaBackend(BatchBackend, OverSsh):
    submit = OverSsh.submit

    def __init__(self, dialect: Dialect, environment: Mapping[str, str], scratch: str) -> None:
        super().__init__(dialect, environment, scratch)
        self._login = Failover(list(self.connections.values()))

    def shell(self, host: str | None) -> Shell:
        return self._login

    async def start(self, request: Request, host: str | None) -> Outcome:
        return await self.converse(self.dialect.submit(request), {})

    async def query(self, tokens: Mapping[str, str]) -> dict[str, Word]:
        words = await super().query(tokens)
        await self.catch_up(None)
        return words

    async def find(self, token: str, host: str | None) -> str | None:
        native_id = await super().find(token, host)
        await self.catch_up(None)
        return native_id

    async def run(self, call: Call, environment: Mapping[str, str]) -> Reply:
        """The clients get the login's environment, not ours."""
        lines = [wrappers.source("host")]
        if call.cwd:
            unseen = "the login node does not see this directory. Set remote_root, or a workspace_root that it sees"
            lines.append(
                f"cd {quote(call.cwd)} 2>/dev/null || {{ printf %s {quote(f'{call.cwd}: {unseen}')} >&2; exit 1; }}"
            )
        lines += (f"unset {name}" if v is None else f"export {name}={quote(v)}" for name, v in call.env.items())
        lines.append(" ".join(["o_client", *map(quote, (self.dialect.program, *call.argv))]))
        return await self._login.run("\n".join(lines), call.stdin.encode(errors="surrogateescape"))
