"""`orch init`: finds the scheduler and writes a config for it."""

import argparse
import json
import os
import sys
from collections.abc import Iterator

import anyio
from msgspec.structs import replace

from orchestrator import wrappers
from orchestrator.backends.connection import Connection, Failover
from orchestrator.backends.dialect import answered
from orchestrator.backends.registry import open_backend
from orchestrator.backends.remote import OverSsh
from orchestrator.core.errors import OrchError, UsageError
from orchestrator.core.profile import Profile
from orchestrator.store.config import BUILT_IN_NAMES, user_config_path
from orchestrator.store.home import Home
from orchestrator.system import commands, files

EXAMPLES = """
orch init
orch init --hosts node1,node2
orch init --via login1,login2 --remote-root /scratch/me/orch
orch init --print --type pbs
"""


def configure(parser: argparse.ArgumentParser) -> None:
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--via", metavar="HOST[,HOST]", type=_hosts, default=(), help="look on these login nodes")
    where.add_argument("--hosts", metavar="HOST[,HOST]", type=_hosts, default=(), help="make a pool of ssh hosts")
    parser.add_argument("--type", type=str.lower, choices=BUILT_IN_NAMES, help="name the scheduler instead of looking")
    parser.add_argument("--remote-root", metavar="DIR", help="a directory there, if they do not share our file system")
    parser.add_argument("--ssh-config", metavar="FILE", type=os.path.abspath, help="for ssh's -F")
    parser.add_argument("--print", action="store_true", help="print the config instead of writing it")
    parser.add_argument("--force", action="store_true", help="replace the config, and keep the old one beside it")


def _hosts(text: str) -> tuple[str, ...]:
    return tuple(text.replace(",", " ").split())


def run(arguments: argparse.Namespace) -> int:
    path = user_config_path()
    if os.path.lexists(path) and not (arguments.force or arguments.print):
        raise OrchError(f"{path} exists. See the new config with --print, or replace it with --force.")
    if arguments.hosts and arguments.type:
        raise UsageError("--hosts makes a pool without a scheduler. For a scheduler's login node, use --via.")
    profile = Profile(
        name="new",
        type="ssh" if arguments.hosts else arguments.type or "",
        via=arguments.via,
        hosts=arguments.hosts,
        remote_root=arguments.remote_root,
        ssh_options=("-F", arguments.ssh_config) if arguments.ssh_config else (),
    )
    profile = anyio.run(_complete, profile, f"{Home().path}/sites/init")
    text = "\n".join(_lines(profile)) + "\n"
    if arguments.print:
        print(text, end="")
        return 0
    os.makedirs(os.path.dirname(os.path.abspath(path)), exist_ok=True)
    if os.path.lexists(path):
        kept = next(name for number in range(1, sys.maxsize) if not os.path.lexists(name := f"{path}.old{number}"))
        os.rename(path, kept)
        print(f"The old config is now {kept}.", file=sys.stderr)
    files.create(path, text.encode(errors="replace"), 0o644)
    found = "no scheduler, so jobs run on this machine" if profile.type == "local" else profile.type
    print(f"Wrote {path} for {found}. Try it with `orch doctor`.", file=sys.stderr)
    return 0


async def _complete(profile: Profile, scratch: str) -> Profile:
    """Fills in what only the hosts can tell, and refuses a profile that would not work."""
    # Until the scheduler is known, any will do to check the rest.
    backend = open_backend(replace(profile, type=profile.type or "slurm"), os.environ, scratch)
    connections: list[Connection] = list(backend.connections.values()) if isinstance(backend, OverSsh) else []
    for connection in connections:
        connection.end_rest()
    if profile.hosts:
        count = answered(await Failover(connections).run("nproc")).strip()
        return replace(profile, slots=int(count) if count.isdecimal() else 1)
    if profile.type:
        return profile
    script = wrappers.source("detect")
    if connections:
        reply = await Failover(connections).run(f"{wrappers.source('host')}o_client '' /bin/sh", script.encode())
    else:
        reply = await commands.run(["/bin/sh"], stdin=script.encode(), timeout=profile.command_timeout)
    found = answered(reply).split()
    if not found and connections:
        raise OrchError(f"{profile.via[0]} has no scheduler on its PATH. To run jobs on it directly, use --hosts.")
    if len(found) > 1:
        print(f"Found {', '.join(found)}. For another than the first, use --type.", file=sys.stderr)
    return replace(profile, type=found[0] if found else "local")


def _lines(profile: Profile) -> Iterator[str]:
    name = {"local": "local", "ssh": "pool"}.get(profile.type, "cluster")
    yield "# Orch's config. `orch doctor` tries it with a real job."
    yield f'default = "{name}"\n\n[backends.{name}]\ntype = "{profile.type}"'
    scheduled, remote = name == "cluster", bool(profile.via or profile.hosts)
    for applies, key, example, comment in (
        (name == "pool", "hosts", (), "The least busy host gets the next job."),
        (scheduled, "via", ["login1", "login2"], "Runs the scheduler's commands on the first of these that answers."),
        (remote, "ssh_options", ["-l", "me"], "Given to ssh, which also reads ~/.ssh/config."),
        (remote, "remote_root", "/scratch/me/orch", "For hosts that do not share our file system: jobs run there."),
        (not scheduled, "slots", 8, "The CPUs to share out on each machine."),
        (not scheduled, "memory", "32G", "The memory to share out on each machine."),
        (name != "local", "workspace_root", "/scratch/$USER/orch", "Unless nodes see ORCH_HOME: a place they do see."),
        (scheduled and profile.type != "condor", "queue", "main", "The queue for jobs that name none."),
        (scheduled, "account", "physics", "The account for jobs that name none."),
        (scheduled, "max_queued", 300, "Further jobs wait in Orch. Keep it below the site's limit for one user."),
        (name != "local", "status_interval", "60s", "One query this often. Jobs report their own end sooner."),
        (True, "prologue", ["module load gcc"], "Runs before each command."),
    ):
        if applies:
            value = getattr(profile, key) if key != "status_interval" else None
            yield f"\n# {comment}\n{'' if value else '# '}{key} = {json.dumps(value or example, ensure_ascii=False)}"
