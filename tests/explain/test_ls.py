"""`orch ls` as a table, as JSON and as CSV."""

import csv
import io
import json
import re
import subprocess
import sys

from orchestrator.core.states import Cause
from orchestrator.store.home import Home
from orchestrator.views.wording import width_of
from tests.history import archive, ended
from tests.terminal import on_terminal
from tests.user import ORCH


def first_column(done):
    return [line.split()[0] for line in done.stdout.splitlines()[1:]]


def test_the_table_has_the_newest_jobs_and_the_records_have_all(user):
    assert "no jobs yet" in user("ls").stderr
    for number in range(1, 26):
        archive(user.home, [ended(Cause.EXIT if number % 10 == 2 else None)])
    done = user("ls")
    assert first_column(done) == [str(number) for number in range(6, 26)]
    assert "orch: 5 older jobs not shown" in done.stderr
    assert len(first_column(user("ls", "--all"))) == 25
    assert [record["id"] for record in user.records()] == [str(number) for number in range(1, 26)]
    assert first_column(user("ls", "--state", "Running, FAILED")) == ["2", "12", "22"]
    assert "Did you mean 'failed'?" in user("ls", "--state", "faild", code=2).stderr


def test_old_jobs_are_left_unread_and_a_damaged_one_hides_no_other(user):
    for _ in range(300):
        archive(user.home, [ended()])
    with open(Home(user.home).settled_path(1), "w") as journal:
        journal.write("rubbish\n")
    assert user("ls").stderr == "orch: about 280 older jobs not shown. Add --all or --state.\n"
    done = user("ls", "--json")
    assert len(done.stdout.splitlines()) == 299
    assert "job 1 is damaged" in done.stderr


def test_a_name_never_slips_to_an_older_job_when_the_newest_is_damaged(user):
    for _ in range(2):
        archive(user.home, [ended()], name="twin")
    with open(Home(user.home).settled_path(2), "a") as journal:
        journal.write("rubbish\n")
    for name in ("twin", "last"):
        assert "job 2 is damaged" in user("ls", name, code=1).stderr


def test_a_bad_config_is_named_and_hides_no_job(user):
    archive(user.home, [ended()])
    user.config.write_text("[deamon]\n")
    done = user("ls")
    assert first_column(done) == ["1"]
    assert "Did you mean 'daemon'" in done.stderr


def test_records_are_ascii_whatever_they_hold(user):
    names = ["plain", "Müller\x9b\u202e", "not UTF-8 \udcff", "\x1b[2J\n"]
    for name in names:
        archive(user.home, [ended()], name=name)
    lines = user("ls", "--json").stdout.splitlines()
    assert [json.loads(line)["name"] for line in lines] == names
    assert lines == [json.dumps(json.loads(line)) for line in lines]


def test_a_sweep_lists_its_tasks(user):
    archive(user.home, [ended(), ended(Cause.TIMEOUT)] * 25, name="align")
    done = user("ls", "align", "--state", "failed")
    assert first_column(done) == [f"1.{index}" for index in range(1, 40, 2)]
    assert "5 more tasks not shown" in done.stderr
    assert len(user.records("last")) == 50
    assert [record["cause"] for record in user.records("align.3")] == ["timeout"]
    assert "Did you mean 'align'?" in user("ls", "aling", code=1).stderr


def test_the_table_fits_its_terminal_and_is_plain_elsewhere(user):
    long_name = "a name that is much too long for any column " * 3
    for name in (long_name, "漢字" * 30, "\x1b[2Jtwo\nlines"):
        archive(user.home, [ended(), ended(Cause.EXIT)], name=name)
    for columns in (40, 80):
        lines = on_terminal(user, "ls", columns=columns, NO_COLOR="1").splitlines()
        assert len(lines) == 4
        assert all(line.isprintable() and width_of(line) <= columns for line in lines)
        assert len({width_of(re.split("STATE|failed", line)[0]) for line in lines}) == 1
    assert "\x1b[31mfailed" in on_terminal(user, "ls")
    piped = user("ls").stdout
    assert long_name in piped
    assert "\x1b" not in piped


def test_no_cell_of_the_csv_is_a_formula(user):
    values = ["=1+1", "@SUM(A1)", " +A1", "-2+3", "-2.5", 'a,"b";c']
    (user.cwd / "values").write_text("".join(f"{value}\n" for value in values))
    sweep = user.submit("--name", "=HYPERLINK(1)\r\n", "--each", "values", "--", "true", "{item}")
    user("wait", sweep)
    [job] = csv.DictReader(io.StringIO(user("ls", "--csv").stdout))
    assert (job["name"], job["tasks_succeeded"]) == ("'=HYPERLINK(1)\\r\\n", "6")
    tasks = list(csv.DictReader(io.StringIO(user("ls", "--csv", sweep).stdout)))
    assert [task["index"] for task in tasks] == list("012345")
    assert [task["value_item"].replace("' ", "'") for task in tasks] == [
        *(f"'{v.strip()}" for v in values[:4]),
        *values[4:],
    ]


def test_reading_commands_import_no_heavy_library(user):
    archive(user.home, [ended(), ended(Cause.EXIT)])
    for command in (["ls"], ["show", "1"]):
        argv = [sys.executable, "-X", "importtime", ORCH, *command]
        imports = subprocess.run(argv, env=user.env, capture_output=True, text=True, check=True).stderr
        assert "orchestrator.views" in imports
        assert not re.search(r"\| +(rich|textual|anyio|trio|structlog|lxml)$", imports, re.MULTILINE)
