"""Records each scancel that Orch sends, with the jobs that had those ids at that moment."""

import re
import shutil

from orchestrator.store.ledger import Ledger

_SHIM = """#!/bin/sh
queue=$(squeue --me --noheader --array --format='%i %A %F %j') || exit
printf '%s\\n' "$*" "$queue" >"$(mktemp "$0.XXXXXXXX")"
exec {} "$@"
"""


def record_cancels(rig):
    shim = rig.directory / "cancels" / "scancel"
    shim.parent.mkdir()
    shim.write_text(_SHIM.format(shutil.which("scancel")))
    shim.chmod(0o755)
    rig.env["PATH"] = f"{shim.parent}:{rig.env['PATH']}"


def check_cancels(rig):
    """Returns how many jobs were hit."""
    tasks = [Ledger(rig.home, int(job_id)).task() for job_id in rig.cancelled]
    wanted = {(task.native_id_at(0), task.token) for task in tasks}
    hit = {job for call in rig.directory.glob("cancels/scancel.*") for job in _hit_by(call.read_text())}
    # A job whose submission was never answered has no id on record.
    strays = {(native_id, name) for native_id, name in hit - wanted if (None, name) not in wanted}
    assert not strays, f"scancel hit jobs that were not to be cancelled: {strays}"
    return len(hit)


def _hit_by(call):
    """A bare number also stands for the array of that number, and for the element that runs under it."""
    arguments, _, queue = call.partition("\n")
    named = set(arguments.split())
    for array, indices in re.findall(r"(\d+)_\[([\d,]+)\]", arguments):
        named.update(f"{array}_{index}" for index in indices.split(","))
    return [(ids[0], name) for *ids, name in map(str.split, filter(None, queue.splitlines())) if named & set(ids)]
