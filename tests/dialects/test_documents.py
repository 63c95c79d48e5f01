"""Holds docs/backends.md and the profiles in config/ to the code."""

import re
from pathlib import Path

import pytest

from orchestrator.backends.registry import BUILT_IN, open_backend
from orchestrator.core.errors import UsageError
from orchestrator.core.resources import Resources
from orchestrator.store.config import load_config
from tests.dialects.talk import KINDS, dialect, request

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "backends.md").read_text()
REQUESTS = {
    "`--time 90m`": {"time_s": 5400},
    "`--mem 2G`": {"memory_mib": 2048},
    "`--mem-per-cpu 1G`": {"memory_per_cpu_mib": 1024},
    "`--disk 1G`": {"disk_mib": 1024},
    "`--cpus 4`": {"cpus": 4},
    "`--gpus 2`": {"gpus": 2},
    "`--gpus a100:2`": {"gpus": 2, "gpu_type": "a100"},
    "`--nodes 2`": {"nodes": 2},
    "`--tasks 8`": {"tasks": 8},
    "`--tasks-per-node 4`": {"tasks_per_node": 4},
    "`--queue q`": {"queue": "q"},
    "`--account a`": {"account": "a"},
    "`--qos high`": {"qos": "high"},
    "`-r CPUSpeed=2400`": {"cpu_mhz": 2400},
    "`-r CPUArchitecture=x86_64`": {"architecture": "x86_64"},
}


def cell(kind, asked, base):
    try:
        with_it, without = (dialect(kind).directives(one.resources, one) for one in (asked, base))
    except UsageError:
        return "refused"
    added = (line.replace("= ($(requirements:true)) &&", "= … &&") for line in with_it if line not in without)
    return " ".join(f"`{line}`" for line in added if "/log" not in line and "= log" not in line) or "node"


def directive_table():
    rows = [["Request", *(f"`{kind}`" for kind in KINDS)], ["---"] * (len(KINDS) + 1)]
    rows += [[name, *(cell(kind, request(**asked), request()) for kind in KINDS)] for name, asked in REQUESTS.items()]
    rows.append(["No requeue (always)", *(cell(kind, request(), request(omit=("requeue",))) for kind in KINDS)])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def test_the_table_of_directives_is_what_the_dialects_write():
    assert re.search(r"(?m)^\| Request .*\n(\|.*\n)+", PAGE)[0] == directive_table()


def test_every_type_and_option_is_listed():
    types, options = PAGE.partition("## Directives")[0], PAGE.partition("## Options")[2]
    assert set(re.findall(r"(?m)^\| `(\w+)`", types)) == set(BUILT_IN)
    listed = re.findall(r"(?m)^\| `(\w+)` \| `(\w+)`", options)
    assert listed == [(kind, name) for kind in KINDS for name in dialect(kind).option_names]


@pytest.mark.parametrize("name", ["slurm", "pbs", "sge", "condor", "lsf"])
@pytest.mark.parametrize("uncommented", [False, True])
def test_an_example_profile_loads_also_with_its_settings_switched_on(name, uncommented, tmp_path, monkeypatch):
    text = (ROOT / "config" / f"{name}.toml").read_text()
    (tmp_path / "config.toml").write_text(re.sub(r"(?m)^# (?=[\w.]+ = )", "", text) if uncommented else text)
    monkeypatch.setenv("ORCH_CONFIG", str(tmp_path / "config.toml"))
    profile = load_config().profile("cluster")
    assert profile.type == name
    open_backend(profile, {}, str(tmp_path)).check(
        Resources(cpus=2, memory_mib=9, gpus=1, directives=profile.directives)
    )
