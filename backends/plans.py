"""The launches that may yet have news from a host. They are on disk, so that any of our processes can carry on."""

import json
import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress

import msgspec

from orchestrator.backends.staging import Plan
from orchestrator.store import lease, markers
from orchestrator.store.home import Home
from orchestrator.system import files
lazy from orchestrator.system.log import file_logger


class Plans:
    """Each launch has a `plan` file, and a `done` file of its finished slots. A round begins as a `round` file."""

    def __init__(self, home: Home, directory: str) -> None:
        self._home = home
        self._directory = directory
        self._known: dict[str, tuple[Plan, int]] = {}  # each with the time of its file

    def path(self, name: str, kind: str) -> str:
        return f"{self._directory}/{name}.{kind}"

    def save(self, plan: Plan, kind: str) -> None:
        files.make_private_directory(self._directory)
        # Unlike msgspec, json keeps the bytes of a path that is not UTF-8.
        files.replace(self.path(plan.token, kind), json.dumps(msgspec.to_builtins(plan)).encode(), durable=True)

    def load(self, token: str, kind: str) -> Plan | None:
        path = self.path(token, kind)
        with suppress(FileNotFoundError), open(path) as file:
            try:
                return msgspec.convert(json.load(file), Plan)
            except ValueError as error:
                # No more news of this launch can come, so its tasks end as lost. The others go on.
                os.rename(path, f"{path}.damaged")
                file_logger(lease.log_path(self._home)).error("plan.damaged", path=f"{path}.damaged", error=str(error))
        return None

    def get(self, token: str) -> Plan | None:
        plan, known = self._known.get(token, (None, 0))
        if plan and not plan.portal:
            return plan
        # startJob tries one host after another under the same token.
        with suppress(FileNotFoundError):
            written = os.stat(self.path(token, "plan")).st_mtime_ns
            if plan := plan if written == known else self.load(token, "plan"):
                self._known[token] = plan, written
            return plan
        return None

    def host_of(self, token: str) -> str | None:
        plan = self.get(token)
        return plan.host if plan else None

    def withdraw(self, token: str) -> None:
        """Forgets a launch. One that never started can then be voided without its host."""
        self._known.pop(token, None)
        for kind in ("round", "plan", "done", "lock"):
            files.remove(self.path(token, kind))

    def finish(self, token: str, slots: Collection[int]) -> None:
        if slots and os.path.exists(self.path(token, "plan")):
            with open(self.path(token, "done"), "a") as done:
                done.write("".join(f" {slot}." for slot in slots))  # the dot shows that a number was written whole

    def open_on(self, host: str | None) -> Iterator[tuple[Plan, set[int]]]:
        """Each with the slots that have no more to tell."""
        try:
            tokens = [name.removesuffix(".plan") for name in os.listdir(self._directory) if name.endswith(".plan")]
        except FileNotFoundError:
            return
        self._known = {token: self._known[token] for token in tokens if token in self._known}
        for plan in [plan for token in tokens if (plan := self.get(token)) and plan.host == host]:
            done = set(map(int, re.findall(r"(\d+)\.", markers.read_tail(self.path(plan.token, "done"), 2**24))))
            jobs = {slot.job for slot in plan.slots}
            if not os.path.isdir(plan.directory):
                self.withdraw(plan.token)
            elif len(done) < len(plan.slots) and any(os.path.exists(self._home.active_path(job)) for job in jobs):
                yield plan, done
            elif plan.directory == plan.slots[0].workspace:  # the others are kept until their launch is discarded
                self.withdraw(plan.token)

    def tasks_on(self, host: str) -> int:
        return sum(len(plan.slots) - len(done) for plan, done in self.open_on(host))
