"""The zones and named resources of the config, and what DDS is told about each zone."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence

from msgspec import Struct

from orchestrator.core.errors import OrchError, UsageError, suggest
from orchestrator.core.resources import DIRECTIVE_KEYS, Resources
from orchestrator.core.units import parse_count, parse_mib, parse_time_limit
from orchestrator.odc.hosts import read_hosts
from orchestrator.odc.job import positive_seconds
from orchestrator.odc.partition_files import PartitionFiles
from orchestrator.odc.reply import submit_block
from orchestrator.odc.request import (
    BYTE_ORDER_MARK,
    EXAMPLE,
    Request,
    parse_requests,
    read_requests,
    unknown_zone,
    whole_number,
)
from orchestrator.odc.ssh_file import DEFAULT_WORK_DIR, SshFile
from orchestrator.store.config import Config, read_table
lazy from orchestrator.backends.registry import backend_class
lazy from orchestrator.inputs.profile_mapping import with_profile

MAX_LOCAL_AGENTS = 1000
_UNITS = {
    **dict.fromkeys(("slots", "cpus"), parse_count),
    **dict.fromkeys(("lease_time", "probe_timeout"), positive_seconds),
    **dict.fromkeys(("mem", "mem_per_cpu"), parse_mib),
    "time": parse_time_limit,
    "default_n": lambda text: whole_number(text, "it"),
}


class Settings(Struct, frozen=True, kw_only=True):
    rms: str
    slots: int = 1
    default_n: int | None = None
    lease_time: float | None = None
    prologue: tuple[str, ...] = ()
    env_file: str = ""


class SshSettings(Settings, frozen=True, kw_only=True):
    hosts: tuple[str, ...]
    ssh_options: tuple[str, ...] = ()
    work_dir: str = DEFAULT_WORK_DIR
    probe: bool = False
    probe_timeout: float = 8


class BatchSettings(Settings, frozen=True, kw_only=True):
    backend: str | None = None
    time: int | None = None
    mem: int | None = None
    mem_per_cpu: int | None = None
    cpus: int | None = None
    gpus: int | str | None = None
    queue: str | None = None
    account: str | None = None
    qos: str | None = None
    directives: tuple[str, ...] = ()
    omit: tuple[str, ...] = ()


class Zone(ABC):
    def __init__(self, name: str, settings: Settings) -> None:
        self.name = name
        self.settings = settings
        self._prologue = "\n".join(settings.prologue)
        self._env_file = os.path.expanduser(settings.env_file)
        if self._prologue and self._env_file:
            raise OrchError("DDS takes a prologue or an env_file, not both.")
        if self._env_file and not (os.path.isabs(self._env_file) and os.path.isfile(self._env_file)):
            raise OrchError(f"env_file must be the absolute path of a file, not {self._env_file!r}.")

    @property
    def default_count(self) -> int:
        if self.settings.default_n is not None:
            return self.settings.default_n
        # ODC keeps a Slurm block of no agents if the topology asks for cores in its zone, and else drops it.
        return 0 if self.settings.rms == "slurm" else 1

    @abstractmethod
    def reply(self, count: int, hosts: Sequence[str], kept: PartitionFiles) -> bytes:
        """Plans the files that it names in `kept`."""

    def _block(self, agents: int, config_file: str, env_file: str) -> bytes:
        rms, slots = self.settings.rms, self.settings.slots
        return submit_block(
            rms=rms, zone=self.name, agents=agents, slots=slots, config_file=config_file, env_file=env_file
        )

    def _environment(self, kept: PartitionFiles) -> str:
        return kept.plan(os.fsencode(f"{self._prologue}\n"), ".sh") if self._prologue else self._env_file


class LocalZone(Zone):
    def reply(self, count: int, hosts: Sequence[str], kept: PartitionFiles) -> bytes:
        if count > MAX_LOCAL_AGENTS:
            raise UsageError(f"n for zone {self.name!r} is over the limit of {MAX_LOCAL_AGENTS} agents on localhost.")
        # DDS takes one agent a block here.
        return self._block(min(count, 1), "", self._environment(kept)) * max(count, 1)


class SshZone(Zone):
    settings: SshSettings

    def __init__(self, name: str, settings: SshSettings) -> None:
        super().__init__(name, settings)
        self.addresses = read_hosts(settings.hosts)
        for option in settings.ssh_options:
            if " " in option and not option.startswith("-"):
                raise OrchError(f"DDS would split the ssh option {option!r} at its spaces. Move it to a file for -F.")
        self.ssh_options = " ".join(settings.ssh_options)
        self._file = SshFile(
            name,
            ssh_options=self.ssh_options,
            work_dir=settings.work_dir,
            slots=settings.slots,
            prologue=self._prologue,
        )

    def reply(self, count: int, hosts: Sequence[str], kept: PartitionFiles) -> bytes:
        listing = self._file.listing(self.addresses[host] for host in hosts)
        return self._block(count, kept.plan(listing, ".cfg"), self._env_file)


class BatchZone(Zone):
    """DDS pastes the config file into its job script, below its own directives and above its commands."""

    def __init__(self, name: str, settings: BatchSettings, config: Config) -> None:
        super().__init__(name, settings)
        profile = config.profile(settings.backend or settings.rms)
        if {"torque": "pbs"}.get(profile.type, profile.type) != settings.rms:
            raise OrchError(f"rms is {settings.rms}, but back end {profile.name!r} is of type {profile.type}.")
        if settings.mem and settings.mem_per_cpu:
            raise OrchError("give mem or mem_per_cpu, not both.")
        for key in settings.omit:
            if key not in DIRECTIVE_KEYS:
                raise OrchError(f"omit: {key!r} is not known. {suggest(key, DIRECTIVE_KEYS)}")
        gpu_type, _, gpus = str(settings.gpus or "").rpartition(":")
        resources = Resources(
            time_s=settings.time,
            memory_mib=settings.mem,
            memory_per_cpu_mib=settings.mem_per_cpu,
            # Only of Slurm does DDS itself ask a CPU for each slot.
            cpus=settings.cpus or (None if settings.rms == "slurm" else settings.slots),
            gpus=parse_count(gpus) if settings.gpus else None,
            gpu_type=gpu_type or None,
            queue=settings.queue,
            account=settings.account,
            qos=settings.qos,
            directives=settings.directives,
            omit=settings.omit,
        )
        header = backend_class(profile)(profile).header(with_profile(resources, profile)[0])
        self._script = os.fsencode(header + "".join(f"{line}\n" for line in profile.prologue))

    def reply(self, count: int, hosts: Sequence[str], kept: PartitionFiles) -> bytes:
        return self._block(count, kept.plan(self._script, ".cfg"), self._environment(kept))


_SETTINGS: dict[str, type[Settings]] = {
    "ssh": SshSettings,
    **dict.fromkeys(("slurm", "pbs", "lsf"), BatchSettings),
    "localhost": Settings,
}


def load_zone(config: Config, name: str) -> Zone:
    if name not in config.zones:
        raise unknown_zone(name, config.zones)
    table, where = config.zones[name], f"zones.{name}"
    rms = str(table.get("rms")).lower()
    if rms not in _SETTINGS:
        raise OrchError(f"{where}.rms must be one of {', '.join(_SETTINGS)}.")
    settings = read_table(table | {"rms": rms}, _SETTINGS[rms], where, _UNITS)
    try:
        match settings:
            case SshSettings():
                return SshZone(name, settings)
            case BatchSettings():
                return BatchZone(name, settings, config)
        return LocalZone(name, settings)
    except OrchError as error:
        raise OrchError(f"{where}: {error}") from None


def resolve_resource(config: Config, text: str) -> list[Request]:
    """`text` is a request, or the name of one."""
    name = text.removeprefix(BYTE_ORDER_MARK).strip()
    if name.startswith(("{", "[")):
        return parse_requests(text)
    if name not in config.resources:
        hint = suggest(name, config.resources)
        raise UsageError(f"--res {name[:80]!r} is neither JSON such as {EXAMPLE} nor a named resource. {hint}")
    stored = config.resources[name]
    try:
        return parse_requests(stored) if isinstance(stored, str) else read_requests(stored)
    except OrchError as error:
        raise OrchError(f"resources.{name}: {error}") from None
