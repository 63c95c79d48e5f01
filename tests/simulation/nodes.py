"""What wrappers/attempt.sh and wrappers/lanes.sh do on a node, step by step, with the truth told to the audit."""

import os
import re
import shutil
from pathlib import Path
from typing import NamedTuple

from orchestrator.core.job import Job
from orchestrator.store import markers

_TICK_S = 0.5


class Slot(NamedTuple):
    key: tuple[int, int, int]  # job, position, attempt
    claim: str
    needs: str  # the file that the job file reads after its claim
    job: Job | None = None


def slots_of(staging):
    return [
        Slot(
            (member.job.id, position, member.task.attempt),
            markers.claim_path(member.job, position, member.task),
            f"{staging.directory}/{markers.ENVIRONMENT}",
            member.job,
        )
        for member in staging.members
        for position in range(member.first, member.stop)
    ]


def remove_tree(directory):
    shutil.rmtree(directory, ignore_errors=True)


def win_claim(world, slot):
    if world.exists_on_server(slot.claim) or not os.path.isdir(os.path.dirname(slot.claim)):
        return False
    gate = f"{markers.gate_prefix(os.path.dirname(slot.claim))}0"
    if "/launches/" in gate and (not slot.job or slot.job.is_sweep):
        if os.path.isdir(gate):
            return False
        Path(gate).touch()
    world.unseen.add(slot.claim)
    return True


def job_file(world, audit, element):
    slot = element.slot
    yield 0.01
    if element.signal:
        return 143
    if not win_claim(world, slot):
        if audit.holders.get(slot.claim) == element.native_id and not world.exists_on_server(f"{slot.claim}.end"):
            world.write_from_node(f"{slot.claim}.end", "143 requeued 0 0\n")
        return 0
    command = _lanes if slot.job.serves else _command
    return (yield from _attempt(world, audit, element, slot, element.native_id, command))


def _attempt(world, audit, element, slot, holder, command):
    clock_error = world.dice.uniform(-1000, 1000) if world.strikes("skew") else 0
    yield 0.01
    if element.signal == "KILL" or not os.path.exists(slot.needs):
        world.write_from_node(slot.claim, "")
        if element.signal:
            audit.excuse(slot.key)
        return 137
    audit.holders[slot.claim] = holder
    world.write_from_node(slot.claim, f"started {holder} node1\n", clock_error)
    _ring(world, slot, "started")
    audit.starts(slot.key)
    code, why = yield from command(world, audit, element, slot)
    audit.ends(slot.key, code if why == "exit" else None)
    if why != "killed":
        world.write_from_node(f"{slot.claim}.end", f"{code} {why} 0 0\n", clock_error)
        _ring(world, slot, "ended")
    yield 0.01
    return code


def _ring(world, slot, news):
    if not world.strikes("lost bell", 3):
        world.write_from_node("{}/work/bell/{}.{}.{}.{}".format(world.root, *slot.key, news), "")


def _command(world, audit, element, slot):
    ends_at = world.now + world.dice.choice([0, 0, 0.3, 1, 2, 4 if world.now > world.calm_at else 14])
    while not element.signal and world.now < ends_at and not os.path.exists(f"{slot.claim}.stop"):
        yield _TICK_S
    if element.signal or world.now < ends_at:
        if element.signal:
            audit.excuse(slot.key)
        return (137, "killed") if element.signal == "KILL" else (143, "stopped")
    return world.dice.choice([0, 0, 0, 3]), "exit"


def _lanes(world, audit, element, allocation):
    job = allocation.job
    block = f"{job.lanes_directory}/tasks.0"
    prefix = markers.claim_prefix(job.lanes_directory, os.path.basename(job.lanes_directory))
    if not os.path.exists(block):
        return 127, "exit"
    with open(block) as file:
        tasks = re.findall(r"o_task_(\d+)\(\) \{ o_sweep_task (\d+) \d+ (\d+)", file.read())
    for number, position, attempt in tasks:
        slot = Slot((job.serves, int(position), int(attempt)), prefix + number, block)
        if not element.signal and win_claim(world, slot):
            yield from _attempt(world, audit, element, slot, job.id, _command)
    return {None: (0, "exit"), "TERM": (143, "stopped"), "KILL": (137, "killed")}[element.signal]
