"""Holds docs/config.md, docs/daemon.md and the daemon's files in config/ to the code."""

import configparser
import re
import shlex

import pytest

from orchestrator.core.errors import OrchError
from orchestrator.core.profile import Profile
from orchestrator.store.config import Config, DaemonSettings, Hook, load_config
from tests.daemon.doors import ROOT, blocks, lines
from tests.user import until

SECTIONS = {
    "Top level": (Config, "", lambda config: config),
    "Back ends": (Profile, "[backends.slurm]", lambda config: config.backends["slurm"]),
    "Daemon": (DaemonSettings, "[daemon]", lambda config: config.daemon),
    "Hooks": (Hook, '[[hooks]]\ncommand = "x"', lambda config: config.hooks[0]),
}


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setattr("orchestrator.store.config.SITE_CONFIG", str(tmp_path / "none"))
    monkeypatch.setenv("ORCH_CONFIG", str(tmp_path / "config.toml"))
    return lambda text: (tmp_path / "config.toml").write_text(f"{text}\n") and load_config()


@pytest.mark.parametrize("title", SECTIONS)
def test_every_key_is_listed_with_its_true_default(load, title):
    kind, header, table_of = SECTIONS[title]
    section = (ROOT / "docs" / "config.md").read_text().partition(f"\n## {title}\n")[2].partition("\n## ")[0]
    defaults = dict(re.findall(r"(?m)^\| `(\w+)` \| (?:`(.*?)` )?\|", section))
    assert defaults.keys() == set(kind.__struct_fields__) - {"name"}  # the table's own name
    blank = table_of(load(header))
    assert (
        table_of(load("\n".join([header, *(f"{key} = {value}" for key, value in defaults.items() if value)]))) == blank
    )
    unlisted = {key for key, value in defaults.items() if not value and getattr(blank, key) not in (None, (), {})}
    assert unlisted <= {"type", "command", "daemon"}


def test_the_examples_load(load):
    assert load(*blocks("config.md", "toml")).backends["cluster"].max_queued == 500
    example = (ROOT / "config" / "daemon.toml").read_text()
    assert load(example).daemon == DaemonSettings()
    assert load(example).hooks == load(*blocks("daemon.md", "toml")).hooks
    assert load(example.replace("# metrics_", "metrics_")).daemon.metrics_port


def test_the_example_hook_works(user):
    user.add_config((ROOT / "config" / "daemon.toml").read_text())
    sweep = user.api.submit(["false"], array=range(2))
    assert f'"id":"{sweep.id}"' in until(lambda: lines(user.home / "failures.jsonl"))[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[daemon]\nmetrics_file = "orch.prom"', "absolute path"),
        ('[daemon]\nmetrics_address = ""', "is empty"),
        ("[daemon]\nevent_files = 1", "at least 2"),
        ("[daemon]\nidle_exit = 5", "unit"),
        ('[[hooks]]\ncommand = "x"\nstates = ["faild"]', "Did you mean 'failed'"),
        ('[[hooks]]\ncommand = "x"\ntimeout = "0s"', "more than zero"),
        ('[hooks]\ncommand = "x"', r"\[\[hooks\]\]"),
    ],
)
def test_a_bad_setting_is_named(load, text, message):
    with pytest.raises(OrchError, match=message):
        load(text)


def test_the_units_commands_take_over_from_a_daemon_started_on_demand(user):
    unit = configparser.ConfigParser(interpolation=None)
    unit.read(ROOT / "config" / "orch.service")
    service = unit["Service"]
    assert (service["Type"], service["KillMode"]) == ("notify", "process")
    user("daemon", "start")
    user(*shlex.split(service["ExecStartPre"])[1:])
    daemon = user.start(*shlex.split(service["ExecStart"])[1:])
    until(lambda: user.status()["pid"] == daemon.pid)
