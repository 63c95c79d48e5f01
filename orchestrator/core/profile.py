"""A back end as the config describes it. Each job stores the profile that it was made with."""

from msgspec import Struct


class Profile(Struct, frozen=True, omit_defaults=True, kw_only=True):
    name: str
    type: str

    queue: str | None = None
    account: str | None = None
    qos: str | None = None
    directives: tuple[str, ...] = ()
    omit: tuple[str, ...] = ()
    constraints: dict[str, str] = {}  # a constraint's name -> a directive with {value} in it
    options: dict[str, str] = {}  # settings that only this type of back end knows
    prologue: tuple[str, ...] = ()
    workspace_root: str | None = None

    max_queued: int | None = None
    max_array: int = 1000
    status_interval: float = 60
    submit_interval: float = 0
    grace: float = 90
    command_timeout: float = 120
    held_timeout: float | None = None

    via: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()
    ssh_options: tuple[str, ...] = ()
    remote_root: str | None = None
    slots: int | None = None  # CPUs to share out: on this machine, or on each ssh host
    memory: int | None = None  # MiB, likewise

    # startJob only
    pass_env: tuple[str, ...] = ()
    staging_dirs: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()
    property_files: tuple[str, ...] = ()
