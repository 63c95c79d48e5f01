"""Reads a plugin's answer by the rules of ODC and DDS. It shares no code with the plugins."""

import csv
import re
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

TAGS = {"rms", "configFile", "envFile", "agents", "slots", "zone"}


@dataclass
class Worker:
    id: str
    address: str
    ssh_options: str
    work_dir: str
    slots: int


def read_reply(output, topology_zones=()):
    """The blocks for which ODC would start agents."""
    top = list(ElementTree.fromstring(b"<reply>" + output + b"</reply>"))
    nested = any(element.tag == "submit" for element in top)
    assert not nested or all(element.tag == "submit" for element in top), "a flat tag beside a block"
    blocks = [_read_block(tags) for tags in (top if nested else [top])]
    assert set(topology_zones) <= {block.get("zone") for block in blocks}, "the topology's zone has no block"
    return [block for block in blocks if block["agents"]]


def _read_block(tags):
    block = {tag.tag: tag.text or "" for tag in tags}
    assert set(block) <= TAGS, "unknown tag"
    assert block["rms"] in ("localhost", "ssh", "slurm", "pbs", "lsf"), "unknown rms"
    block |= {key: int(block.get(key, 0)) for key in ("agents", "slots")}
    assert block["rms"] != "localhost" or block["agents"] <= 1, "localhost takes one agent a block"
    for key in {"configFile", "envFile"} & set(block):
        assert Path(block[key]).is_file(), f"{key} did not outlive the plugin"
    if block["rms"] == "ssh" and block["agents"]:
        block["prologue"], block["workers"] = read_ssh_file(Path(block["configFile"]).read_text())
        # ODC waits until agents * slots slots are up.
        assert [worker.slots for worker in block["workers"]] == [block["slots"]] * block["agents"]
    return block


def read_ssh_file(text):
    prologue, workers, in_prologue = [], [], False
    for line in filter(None, (line.strip(" ") for line in text.split("\n"))):
        if edge := re.search("@bash_(begin|end)@", line):
            in_prologue = edge[1] == "begin"
        elif in_prologue:
            prologue.append(line)
        elif not line.startswith("#"):
            *fields, slots = next(csv.reader([line], skipinitialspace=True, escapechar="\\", doublequote=False))
            workers.append(Worker(*fields, int(slots)))
    assert not in_prologue, "the prologue has no end"
    assert len({worker.id for worker in workers}) == len(workers), "ids must be unique"
    return prologue, workers


def hosts_of(blocks):
    return [worker.address for block in blocks for worker in block.get("workers", ())]
