"""The TOML config: the site's file, then the user's."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, get_type_hints
lazy import tomllib

import msgspec
from msgspec import Struct

from orchestrator.core.errors import OrchError, suggest
from orchestrator.core.profile import Profile
from orchestrator.core.resources import DIRECTIVE_KEYS
from orchestrator.core.units import parse_mib, parse_seconds
from orchestrator.system.files import read_user_text, xdg_directory
lazy from orchestrator.core.states import State

SITE_CONFIG = "/etc/orch/config.toml"
MAX_CONFIG_BYTES = 2**22
MAX_KEY_PARTS = 32
BUILT_IN_NAMES = ("local", "slurm", "pbs", "torque", "sge", "condor", "lsf")


class Hook(Struct, frozen=True, kw_only=True):
    command: tuple[str, ...]
    states: tuple[str, ...] = ()  # all, if empty
    tasks: bool = True  # a sweep's tasks too, not only the sweep
    timeout: float = 60


class DaemonSettings(Struct, frozen=True, kw_only=True):
    autostart: bool = True
    idle_exit: float = 300
    file_events: bool = True
    event_file_size: int = 32  # MiB
    event_files: int = 8
    metrics_file: str | None = None
    metrics_port: int | None = None
    metrics_address: str = "127.0.0.1"


class Config(Struct, frozen=True, kw_only=True):
    default: str = "local"
    backends: dict[str, Profile] = {}
    hooks: tuple[Hook, ...] = ()
    daemon: DaemonSettings = DaemonSettings()
    # Only orch-rp reads these, with `read_table`.
    zones: dict[str, dict[str, Any]] = {}
    resources: dict[str, Any] = {}

    def profile(self, name: str | None = None) -> Profile:
        source = ""
        if not name:
            name = os.environ.get("ORCH_BACKEND")
            source = ", which ORCH_BACKEND names" if name else ", which the config names as its default"
            name = name or self.default
        if name in self.backends:
            return self.backends[name]
        if name in BUILT_IN_NAMES:
            return Profile(name=name, type=name)
        raise OrchError(f"there is no back end {name!r}{source}. {suggest(name, {*self.backends, *BUILT_IN_NAMES})}")


def user_config_path() -> str:
    return os.environ.get("ORCH_CONFIG") or f"{xdg_directory('XDG_CONFIG_HOME', '.config')}/orch/config.toml"


def load_config() -> Config:
    """An empty config if there is no file, unless ORCH_CONFIG names one."""
    named = os.environ.get("ORCH_CONFIG")
    paths = [path for path in (SITE_CONFIG, user_config_path()) if path == named or os.path.exists(path)]
    merged: dict[str, Any] = {}
    for path in paths:
        merged = _merge(merged, _parse(path))
    try:
        return _read_config(merged)
    except OrchError as error:
        raise OrchError(f"{' with '.join(paths)}: {error}") from None


def _parse(path: str) -> dict[str, Any]:
    text = read_user_text(path, MAX_CONFIG_BYTES)
    # tomllib needs time and memory by the square of a dotted key's length.
    part = r"""[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+\."""
    if text.count(".") >= MAX_KEY_PARTS and re.search(rf"(?m)(?:^|[\[{{,])(?:{part}){{{MAX_KEY_PARTS}}}", text):
        raise OrchError(f"{path} has a key of more than {MAX_KEY_PARTS} dotted parts.")
    if re.search(r"(?<!\\)(?:\\\\)*+\\(?:u0000|U00000000)", text):
        raise OrchError(f"{path} holds a NUL character, which no command or path can take.")
    try:
        return tomllib.loads(text)
    except ValueError as error:
        raise OrchError(f"{path} is not valid TOML: {error}{_hidden_character(text, str(error))}") from None
    except RecursionError:
        raise OrchError(f"{path} is nested too deeply to be a config.") from None


def _hidden_character(text: str, complaint: str) -> str:
    """Shows what an editor hides, such as a no-break space or a curly quote."""
    place = re.search(r"at line (\d+), column (\d+)", complaint)
    character = place and text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1]
    return f". Retype the character {character!a} there." if character and not character.isascii() else ""


def _merge(base: dict[str, Any], top: dict[str, Any]) -> dict[str, Any]:
    return base | {
        key: _merge(base[key], value) if isinstance(value, dict) and isinstance(base.get(key), dict) else value
        for key, value in top.items()
    }


def _read_config(data: dict[str, Any]) -> Config:
    if isinstance(backends := data.get("backends"), dict):
        data["backends"] = {name: _read_profile(name, table) for name, table in backends.items()}
    if isinstance(hooks := data.get("hooks"), dict):
        raise OrchError("write each hook under [[hooks]], with two brackets.")
    if isinstance(hooks, list):
        data["hooks"] = [_read_hook(table) for table in hooks]
    if "daemon" in data:
        data["daemon"] = _read_daemon(data["daemon"])
    return read_table(data, Config, "")


def _read_daemon(table: Any) -> DaemonSettings:
    daemon = read_table(table, DaemonSettings, "daemon", {"idle_exit": parse_seconds, "event_file_size": parse_mib})
    if daemon.event_files < 2:
        raise OrchError("daemon.event_files must be at least 2, as the newest file starts empty.")
    if not 0 <= (daemon.metrics_port or 0) < 2**16:
        raise OrchError("daemon.metrics_port must be a port number, up to 65535.")
    if not daemon.metrics_address.strip():
        raise OrchError('daemon.metrics_address is empty. For every interface, write "0.0.0.0".')
    return msgspec.structs.replace(daemon, metrics_file=_absolute(daemon.metrics_file, "daemon.metrics_file"))


def _absolute(path: str | None, where: str) -> str | None:
    path = path and os.path.expandvars(os.path.expanduser(path))
    if path and not os.path.isabs(path):
        raise OrchError(f"{where} must be an absolute path, not {path!r}.")
    return path


def _read_hook(table: Any) -> Hook:
    hook = read_table(table, Hook, "hooks", {"timeout": parse_seconds})
    hook = msgspec.structs.replace(hook, states=tuple(state.lower() for state in hook.states))
    _require_known(hook.states, list(State), "hooks.states")
    if not hook.command:
        raise OrchError("hooks.command is empty.")
    if hook.timeout <= 0:
        raise OrchError("hooks.timeout must be more than zero.")
    return msgspec.structs.replace(hook, command=(os.path.expanduser(hook.command[0]), *hook.command[1:]))


def _read_profile(name: str, table: Any) -> Profile:
    where = f"backends.{name}"
    if isinstance(table, dict):
        table = ({"type": name} if name in BUILT_IN_NAMES else {}) | table | {"name": name}
        if not table.get("type") and table.keys() <= {*Profile.__struct_fields__}:
            raise OrchError(f'{where} needs a type, such as type = "slurm".')
    times = dict.fromkeys(
        ("status_interval", "submit_interval", "grace", "command_timeout", "held_timeout"), parse_seconds
    )
    profile = read_table(table, Profile, where, {**times, "memory": parse_mib})
    for key in ("max_queued", "max_array", "slots", "status_interval", "command_timeout"):
        if (value := getattr(profile, key)) is not None and value <= 0:
            raise OrchError(f"{where}.{key} must be more than zero.")
    _require_known(profile.omit, DIRECTIVE_KEYS, f"{where}.omit")
    root = _absolute(profile.workspace_root, f"{where}.workspace_root")
    return msgspec.structs.replace(profile, type=profile.type.lower(), workspace_root=root)


def _require_known(names: Iterable[str], known: Iterable[str], where: str) -> None:
    known = [str(name) for name in known]
    for name in names:
        if name not in known:
            raise OrchError(f"{where}: {name!r} is not known. {suggest(name, known)}")


def read_table[T: Struct](table: Any, kind: type[T], where: str, units: Mapping[str, Callable[[str], float]] = {}) -> T:
    """Checks one table against `kind`. `units` parses values that carry a unit. A lone string passes as a list."""
    prefix = f"{where}." if where else ""
    if not isinstance(table, dict):
        raise OrchError(f"{where} must be a table.")
    types = get_type_hints(kind)
    values = {}
    for key, value in table.items():
        if key not in kind.__struct_fields__:
            raise OrchError(f"unknown key {prefix}{key}. {suggest(key, kind.__struct_fields__)}")
        if key in units:
            try:
                value = units[key](str(value))
            except OrchError as error:
                raise OrchError(f"{prefix}{key}: {error}") from None
        elif isinstance(value, str) and types[key] == tuple[str, ...]:
            value = [value]
        values[key] = value
    try:
        return msgspec.convert(values, kind, strict=False)
    except msgspec.ValidationError as error:
        raise OrchError(f"{where or 'the config'}: {error}".replace("`$.", "`")) from None
