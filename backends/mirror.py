"""`remote_root`: sends launches to a host with a file system of its own, and keeps our copy of their files fresh."""

import hashlib
import os
import re
import tempfile
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from typing import IO, Any

import anyio
from msgspec.structs import replace

from orchestrator import wrappers
from orchestrator.backends import landing, staging
from orchestrator.backends.base import Staging
from orchestrator.backends.connection import Shell, Transfer, UnsentError, holding
from orchestrator.backends.dialect import UnreachableError, answered
from orchestrator.backends.landing import Landing
from orchestrator.backends.plans import Plans
from orchestrator.backends.staging import Layout, Plan
from orchestrator.core.errors import OrchError
from orchestrator.core.profile import Profile
from orchestrator.core.text import quote
from orchestrator.store import markers
from orchestrator.store.home import Home
from orchestrator.system import files
from orchestrator.system.removal import in_thread

_QUICKEST_S, _SLOW_S, _SLOWEST_S = 0.1, 2, 15  # between reports: it slows while there is no news
# Each report starts the login shell, whose startup files may be slow. So a host rests this many times as long.
_BUSY_REST, _QUIET_REST = 3, 30
_CLAIM = re.compile(r"\.claim\.([\w-]+)\.(\d+)")


class Mirror:
    def __init__(
        self,
        profile: Profile,
        scratch: str,
        shell: Callable[[str | None], Shell],
        element_log: Callable[[str, int], str],
    ) -> None:
        self._home = Home(os.path.dirname(os.path.dirname(scratch)))
        self.layout = Layout(profile, self._home)
        self.plans = Plans(self._home, scratch)
        self._element_log = element_log
        self._scratch = scratch
        self._shell = shell
        self._sent: dict[str | None, anyio.Event] = {}
        self._check_doorbell: Callable[[], None] = lambda: None

    def open_round(self, token: str, launch: Staging) -> None:
        """A round has no host, and so no plan, until it crosses with its first allocation."""
        self.plans.save(self._draft(token, launch, None), "round")

    def _draft(self, token: str, launch: Staging, host: str | None) -> Plan:
        return Plan(
            token=token,
            host=host,
            made_at=time.time(),
            directory=launch.directory,
            files=tuple(launch.files),
            workspaces=tuple({member.job.workspace for member in launch.members}),
            slots=staging.slots_of(self._home, launch, self._element_log),
            portal=launch.recipe.portal,
            umask=launch.recipe.umask,
        )

    async def send(self, token: str, launch: Staging, host: str | None) -> None:
        """Raises UnsentError, or OrchError for what a second try would not mend."""
        if lanes := launch.members[0].job.lanes_directory:
            await self._send_round(os.path.basename(lanes), host)
        async with self._enrolling():
            if any(name.startswith(f".claim.{token}.") for name in os.listdir(launch.directory)):
                raise UnsentError("It was called off before it was sent.")
            plan = self._draft(token, launch, host)
            self.plans.save(plan, "plan")
        await self._upload(plan)
        if host in self._sent:
            self._sent[host].set()

    async def _send_round(self, token: str, host: str | None) -> None:
        async with holding(self.plans.path(token, "lock")):
            if not self.plans.get(token) and (draft := self.plans.load(token, "round")):
                plan = replace(draft, host=host)
                await self._upload(plan)
                self.plans.save(plan, "plan")
        if self.plans.get(token) and self.plans.host_of(token) != host:
            raise UnsentError(f"Its sweep has gone to {self.plans.host_of(token)}.")

    async def _upload(self, plan: Plan) -> None:
        shell, root, tasks = self._shell(plan.host), quote(self.layout.root), quote(self.layout.task_list(plan))
        with tempfile.TemporaryFile(dir=self._scratch) as archive:
            await _to_its_end(staging.pack, plan, self.layout, archive)
            archive.flush()
            script = f"umask 077 && mkdir -p {root} && cd {root} && tar -xof - && mv -f {tasks}.partial {tasks}"
            reply = await shell.run(script, transfer=Transfer(source=_path_of(archive)))
        if reply.exit_code is None:
            raise UnsentError(reply.words)
        if reply.exit_code:
            raise OrchError(f"Its files cannot be put under remote_root: {reply.words}")

    async def void(self, claims: Sequence[str]) -> None:
        for token in set(map(_token_of, claims)):
            if os.path.exists(self.plans.path(token, "round")):
                async with holding(self.plans.path(token, "lock")):
                    if not self.plans.get(token):  # then these will cross with the rest
                        markers.void(claim for claim in claims if _token_of(claim) == token)
        claims = [claim for claim in claims if not os.path.isdir(claim)]
        for host, lines in self._commands("o_void", claims).items():
            await self.fetch(host, first=lines, full=True)
        # The others were never sent, or have their fate here already.
        async with self._enrolling():
            markers.void(claim for claim in claims if not self.plans.get(_token_of(claim)))

    def _enrolling(self) -> AbstractAsyncContextManager[None]:
        """A launch is either sent or voided here, never both."""
        files.make_private_directory(self._scratch)
        return holding(f"{self._scratch}/enrolling")

    async def stop(self, claims: Sequence[str]) -> None:
        for host, lines in self._commands("o_stop", claims).items():
            answered(await self._shell(host).run(*_called(lines)))

    async def discard(self, directory: str) -> None:
        token = os.path.basename(directory)
        if plan := self.plans.get(token):
            with suppress(UnreachableError, OSError):  # what stays behind has all its claims taken
                await self.remove([directory], plan.host)
        self.plans.withdraw(token)

    async def remove(self, directories: Sequence[str], host: str | None) -> None:
        """Removes the host's copies of these directories of ours."""
        lines = "".join(f"o_remove {quote(self.layout.there(directory))}\n" for directory in directories)
        answered(await self._shell(host).run(*_called(f'o_failed=0\n{lines}exit "$o_failed"')))

    def _commands(self, function: str, claims: Sequence[str]) -> dict[str | None, str]:
        by_token: dict[str, list[str]] = {}
        for claim in claims:
            by_token.setdefault(_token_of(claim), []).append(os.path.basename(claim))
        lines: dict[str | None, str] = {}
        for token, names in by_token.items():
            if plan := self.plans.get(token):
                words = map(quote, (self.layout.there(plan.directory), *names))
                lines[plan.host] = f"{lines.get(plan.host, '')}{function} {' '.join(words)}\n"
        return lines

    async def serve(self, hosts: Sequence[str | None], check_doorbell: Callable[[], None]) -> None:
        self._check_doorbell = check_doorbell
        async with anyio.create_task_group() as followers:
            for host in hosts:
                followers.start_soon(self._follow, host)

    async def _follow(self, host: str | None) -> None:
        pause, full = _QUICKEST_S, True
        while True:
            self._sent[host] = sent = anyio.Event()
            began = anyio.current_time()
            try:
                news, full = await self.fetch(host, full=full), False
            except UnreachableError, OSError:  # the next query reports it
                news, full, pause = False, True, _SLOW_S
            took = anyio.current_time() - began
            await anyio.sleep(min(max(_QUICKEST_S, took * _BUSY_REST), 10))
            slowest = min(max(_SLOW_S, took * _QUIET_REST), _SLOWEST_S)
            pause = _QUICKEST_S if news or sent.is_set() else min(pause * 1.3, slowest)
            with anyio.move_on_after(pause - _QUICKEST_S):
                await sent.wait()

    async def fetch(self, host: str | None, *, full: bool, first: str = "") -> bool:
        """One round trip, which runs `first` and brings back what is new. True if there was anything."""
        if not any(self.plans.open_on(host)):
            return False
        async with holding(self.plans.path(hashlib.sha256(repr(host).encode()).hexdigest()[:16], "fetching")):
            cut = os.urandom(12).hex()
            # Newest first: an allocation that is seen to have ended then has its round's last markers with it.
            plans = sorted(self.plans.open_on(host), key=lambda entry: -entry[0].made_at)
            lines, landings = [f"umask 077\no_cut={cut} o_full={'yes' * full} o_number=0\n{first}"], []
            for number, (plan, done) in enumerate(plans):
                offsets = _offsets(plan, done)
                landings.append(Landing(plan, offsets))
                lines += (f"o_have_{number}_{slot}='{out} {err}'" for slot, (out, err) in offsets.items())
                there = quote(self.layout.there(plan.directory))
                lines.append(f"o_report {number} {there} {plan.token} '{_ranges(done)}'")
            lines.append("o_section 0 end")
            with tempfile.TemporaryFile(dir=self._scratch) as report:
                reply = await self._shell(host).run(*_called("\n".join(lines)), Transfer(sink=_path_of(report)))
                if reply.exit_code != 0:
                    raise UnreachableError(reply.words)
                news, failure = await _to_its_end(landing.land, report, cut, landings)
            for (plan, _), landed in zip(plans, landings, strict=True):
                self._announce(plan, landed)
        if news:
            self._check_doorbell()
        if failure:
            raise failure
        return news

    def _announce(self, plan: Plan, landed: Landing) -> None:
        self.plans.finish(plan.token, landed.finished)
        for number in landed.started | landed.finished:
            slot = plan.slots[number]
            ended = number in landed.finished and not os.path.isdir(plan.claim(number))
            ring = f"{slot.job}.{slot.position}.{slot.attempt}.{'ended' if ended else 'started'}"
            with suppress(OSError):
                files.create(f"{self.layout.work_root}/bell/{ring}")


def _called(lines: str) -> tuple[str, bytes]:
    """The script and the input that run these calls of mirror.sh, however many they are."""
    return f'{wrappers.source("mirror")}eval "$(cat)"', os.fsencode(lines)


async def _to_its_end[T](work: Callable[..., T], *arguments: Any) -> T:
    """A cancel waits for the work, which needs its caller's files and locks."""
    with anyio.CancelScope(shield=True):
        result = await in_thread(work, *arguments)
    return result  # noqa: RET504 - to mypy, the scope could swallow a return


def _offsets(plan: Plan, done: Collection[int]) -> dict[int, list[int]]:
    """How much we have of the logs of each task that runs."""
    claims = (_CLAIM.fullmatch(name) for name in os.listdir(plan.directory))
    numbers = (int(claim[2]) for claim in claims if claim and claim[1] == plan.token)
    return {
        number: [landing.log_size(plan.slots[number], name) for name in landing.LOGS]
        for number in numbers
        if number not in done and number < len(plan.slots) and "\n" in markers.read_tail(plan.claim(number))
    }


def _ranges(numbers: Collection[int]) -> str:
    firsts = sorted(number for number in numbers if number - 1 not in numbers)
    lasts = sorted(number for number in numbers if number + 1 not in numbers)
    return "".join(f"{first}-{last} " for first, last in zip(firsts, lasts, strict=True))


def _token_of(claim: str) -> str:
    return claim.rsplit(".", 2)[1]


def _path_of(file: IO[bytes]) -> str:
    """By which a child can open a file that has no name, and so cannot be left behind."""
    return f"/proc/{os.getpid()}/fd/{file.fileno()}"
