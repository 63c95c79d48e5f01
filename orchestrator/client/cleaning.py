"""`orch clean`: removing old jobs with their workspaces."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress

lazy import anyio

from orchestrator.client import portals, references
from orchestrator.core.errors import OrchError
from orchestrator.core.profile import Profile
from orchestrator.core.states import FINAL
from orchestrator.store.checkpoints import checkpoint_path
from orchestrator.store.home import Home
from orchestrator.store.journal import NoSuchJobError
from orchestrator.store.ledger import Ledger
from orchestrator.store.rows import rows_path
from orchestrator.system import files
from orchestrator.system.entry import describe
lazy from orchestrator.backends.registry import open_backend
lazy from orchestrator.backends.remote import OverSsh


def clean(home: Home, before: float, complain: Callable[[OrchError], None], *, dry_run: bool) -> Iterator[int]:
    """Takes only settled jobs that no remaining job depends on."""
    needed: set[int] = set()
    active = set(home.active_ids())
    remote: dict[str, tuple[Profile, list[str]]] = {}  # workspaces by site
    for ledger in references.newest_first(home, complain):  # a job is always newer than those it depends on
        job = ledger.job
        old = ledger.settled and ledger.state in FINAL and ledger.changed_at < before
        if old and job.id not in needed and job.serves not in active and (dry_run or _tried(ledger, complain)):
            for site, profile in {recipe.site: recipe.profile for recipe in ledger.recipes}.items():
                if profile.remote_root and not (dry_run or job.submitter):  # a portal may be using its workspace again
                    remote.setdefault(site, (profile, []))[1].append(job.workspace)
            yield job.id
        else:
            needed.update(int(parent.partition(".")[0]) for parent in (*job.after, *job.after_any, *job.after_each))
    for site, (profile, workspaces) in remote.items():
        for problem in _remove_remotely(home, site, profile, workspaces):
            complain(OrchError(problem))


def _remove_remotely(home: Home, site: str, profile: Profile, workspaces: list[str]) -> list[str]:
    """Comes last, so that a host that is gone for good keeps no job here."""
    try:
        backend = open_backend(profile, os.environ, f"{home.path}/sites/{site}")
    except OrchError:  # a profile that cannot be opened has never sent anything
        return []
    return anyio.run(backend.clean, workspaces) if isinstance(backend, OverSsh) else []


def _tried(ledger: Ledger, complain: Callable[[OrchError], None]) -> bool:
    try:
        return _remove(ledger)
    except NoSuchJobError:  # another `orch clean` came first
        return False
    except OSError as error:
        complain(OrchError(f"job {ledger.job.id} stays, as {ledger.job.workspace} cannot go: {describe(error)}."))
        return False


def _remove(ledger: Ledger) -> bool:
    home, job = ledger.home, ledger.job
    with ledger.writing():
        if not ledger.settled or not os.path.exists(home.settled_path(job.id)):
            return False
        if job.submitter:
            portals.forget(home, job)
        else:
            with suppress(FileNotFoundError):
                shutil.rmtree(job.workspace)
        for path in (rows_path(home, job.id), checkpoint_path(home, job.id), home.settled_path(job.id)):
            files.remove(path)
    return True
