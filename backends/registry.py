"""Finding a back end by its type. Each is imported only when it is used."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any
lazy from importlib.metadata import entry_points

from orchestrator.backends.base import Backend
from orchestrator.backends.batch import BatchBackend
from orchestrator.backends.dialect import Dialect
from orchestrator.core.errors import OrchError, suggest
from orchestrator.core.profile import Profile
lazy from orchestrator.backends.via import ViaBackend

ENTRY_POINT_GROUP = "orch.backends"
BUILT_IN = {
    "local": "Local",
    "ssh": "SshPool",
    "slurm": "Slurm",
    "pbs": "Pbs",
    "torque": "Torque",
    "sge": "GridEngine",
    "condor": "Condor",
    "lsf": "Lsf",
}


def backend_class(profile: Profile) -> Any:
    """A subclass of Backend or of Dialect."""
    if profile.type in BUILT_IN:
        return getattr(import_module(f"orchestrator.backends.{profile.type}"), BUILT_IN[profile.type])
    plugins = entry_points(group=ENTRY_POINT_GROUP)
    if profile.type not in plugins.names:
        hint = suggest(profile.type, {*BUILT_IN, *plugins.names})
        raise OrchError(f"backends.{profile.name}.type: there is no back end of type {profile.type!r}. {hint}")
    plugin = plugins[profile.type]
    where = f"backends.{profile.name}.type: the plug-in {plugin.value}"
    try:
        kind = plugin.load()
    except Exception as error:  # other people's code can raise anything
        raise OrchError(f"{where} cannot be loaded: {type(error).__name__}: {error}") from None
    if not (isinstance(kind, type) and issubclass(kind, (Backend, Dialect))):
        raise OrchError(f"{where} is not a subclass of Backend or of Dialect.")
    if lacking := sorted(kind.__abstractmethods__):
        raise OrchError(f"{where} lacks {', '.join(lacking)}.")
    return kind


def open_backend(profile: Profile, environment: Mapping[str, str], scratch: str) -> Backend:
    kind = backend_class(profile)
    where = f"backends.{profile.name}"
    if profile.via and not issubclass(kind, Dialect):
        raise OrchError(
            f"{where}.via is for schedulers. To reach ssh hosts through another, set ProxyJump in ssh's config."
        )
    if profile.remote_root and not profile.via and (issubclass(kind, Dialect) or profile.type == "local"):
        raise OrchError(f'{where}.remote_root needs a host to be on: set via, or type = "ssh" with hosts.')
    if profile.via:
        return ViaBackend(kind(profile), environment, scratch)
    if issubclass(kind, Dialect):
        return BatchBackend(kind(profile), environment, scratch)
    backend: Backend = kind(profile, environment, scratch)
    return backend
