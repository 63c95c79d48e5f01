"""What the back ends that work over ssh have in common."""

import os
from abc import abstractmethod
from collections.abc import Mapping, Sequence

import anyio

from orchestrator.backends.base import Backend, Doorbell, Staging
from orchestrator.backends.connection import Connection, Shell, UnsentError
from orchestrator.backends.dialect import Request, UnreachableError
from orchestrator.core.errors import OrchError
from orchestrator.core.profile import Profile
from orchestrator.core.states import Deferred, Outcome, Refused, Unknown
lazy from orchestrator.backends.mirror import Mirror


class OverSsh(Backend):
    """With `remote_root`, a mirror makes the jobs' files appear here as if the file system were shared."""

    submissions_at_once = 4  # which leaves a connection channels for queries and cancels

    def __init__(self, profile: Profile, environment: Mapping[str, str], scratch: str) -> None:
        super().__init__(profile, environment, scratch)
        hosts = profile.via or profile.hosts
        for host in hosts:
            if host.startswith("-") or host.split() != [host] or "," in host or not host.isprintable():
                raise OrchError(f'backends.{profile.name}: {host!r} is not a host. List hosts as ["one", "two"].')
        sockets = f"{os.path.dirname(scratch)}/ssh"  # back ends that use the same host share its connection
        self.connections = {host: Connection(host, profile, sockets, lambda: self.environment) for host in hosts}
        self.places: Sequence[str | None] = [None] if profile.via else hosts  # login nodes share their files
        self.mirror: Mirror | None = None
        if profile.remote_root:
            self.mirror = Mirror(profile, scratch, self.shell, self.element_log)

    @abstractmethod
    def shell(self, host: str | None) -> Shell:
        """May raise UnsentError."""

    @abstractmethod
    async def start(self, request: Request, host: str | None) -> Outcome:
        """Submits a job whose files are in place. May raise UnsentError."""

    async def submit(
        self, request: Request, environment: Mapping[str, str], staging: Staging, host: str | None
    ) -> Outcome:
        outcome: Outcome
        try:
            if self.mirror:
                await self.mirror.send(request.token, staging, host)
            return await self.start(request, host)
        except UnsentError as error:
            outcome = Deferred(f"{error} (`orch doctor` names the fix)" if self.outage() else str(error))
        except UnreachableError as error:
            return Unknown(str(error))
        except OrchError as error:
            outcome = Refused(str(error))
        if self.mirror:
            self.mirror.plans.withdraw(request.token)
        return outcome

    def outage(self) -> str:
        return "; ".join([connection.trouble for connection in self.connections.values() if connection.trouble][:3])

    def there(self, path: str) -> str:
        return self.mirror.layout.there(path) if self.mirror else path

    def open_round(self, token: str, staging: Staging) -> None:
        if self.mirror:
            self.mirror.open_round(token, staging)

    async def void(self, claims: Sequence[str], host: str | None) -> None:
        await (self.mirror.void(claims) if self.mirror else super().void(claims, host))

    async def stop(self, claims: Sequence[str], host: str | None) -> None:
        await (self.mirror.stop(claims) if self.mirror else super().stop(claims, host))

    async def discard(self, directory: str) -> None:
        if self.mirror:
            await self.mirror.discard(directory)
        await super().discard(directory)

    async def clean(self, workspaces: Sequence[str]) -> list[str]:
        """Removes the hosts' copies of these workspaces. Returns what went wrong."""
        problems = []

        async def remove(mirror: Mirror, host: str | None) -> None:
            try:
                await mirror.remove(workspaces, host)
            except (UnreachableError, OSError) as error:
                problems.append(f"workspaces may stay in {mirror.layout.root} on {host or 'the cluster'}: {error}")

        if self.mirror:
            async with anyio.create_task_group() as removals:
                for host in self.places:
                    removals.start_soon(remove, self.mirror, host)
        return problems

    async def catch_up(self, host: str | None) -> None:
        """To follow each look at the queue: whatever has left it has its markers here afterwards."""
        if self.mirror:
            await self.mirror.fetch(host, full=True)

    async def serve(self, doorbell: Doorbell) -> None:
        if self.mirror:
            await self.mirror.serve(self.places, doorbell.drain)
