"""Sweeps: their values, and state, logs, retry, cancel and order for each task."""

import pytest

from tests.user import held_until, until

PACKED_OR_NOT = pytest.mark.parametrize("travel", [(), ("--pack", "1")], ids=["apart", "packed"])
AWKWARD = ["a b", "it's", '"q"', "$HOME", "$(touch x)", "`touch x`", "{index}", "é\\n", "-n", "007", "*"]


def states(user, sweep):
    return [task["state"] for task in user.records(sweep)]


@PACKED_OR_NOT
def test_values_reach_commands_and_shell_text_as_typed(user, travel):
    listed = "\n".join(AWKWARD)
    expected = "".join(f"<{index}:{item}>" for index, item in enumerate(AWKWARD))
    command = user("run", *travel, "--each", "-", "--", "printf", "<%s>", "{index}:{item}", stdin=listed)
    text = user("run", *travel, "--each", "-", "--shell", "printf '<%s>' {index}:{item}", stdin=listed)
    assert command.stdout == text.stdout == expected
    assert not (user.cwd / "x").exists()


def test_a_table_as_a_spreadsheet_saves_it(user):
    (user.cwd / "t.csv").write_bytes('\ufeffRun 7;\r\n\r\n Sample ;DOSE\r\na;0,50\r\n;\r\n"b;c";007\r\n'.encode())
    assert user("run", "--table", "t.csv", "--", "echo", "{sample}={dose}").stdout == "a=0,50\nb;c=007\n"


@pytest.mark.parametrize(
    ("table", "word", "named"),
    [("sample,dose\na,1\n", "{smaple}", "sample"), ("sample,dose\na,1\nb\nc,3\n", "{sample}{dose}", "line 3")],
)
def test_a_misspelt_placeholder_or_a_ragged_row_is_named_and_nothing_is_submitted(user, table, word, named):
    (user.cwd / "t.csv").write_text(table)
    assert named in user("submit", "--table", "t.csv", "--", "echo", word, code=2).stderr
    assert user.records() == []


@PACKED_OR_NOT
def test_each_task_has_its_own_state_output_and_retry(user, travel):
    script = "echo {index} >>tally; echo out{index}.$ORCH_ATTEMPT; [ {index} != 7 ] || [ -e mended ] || exit 3"
    sweep = user.submit(*travel, "--array", "5-9:2", "--shell", script)
    assert user.finished(sweep)["counts"] == {"succeeded": 2, "failed": 1}
    [failed] = user.records("--state", "failed", sweep)
    assert (failed["id"], failed["cause"], failed["exit_code"]) == (f"{sweep}.7", "exit", 3)
    assert user("logs", f"{sweep}.9").stdout == "out9.1\n"

    (user.cwd / "mended").touch()
    user("retry", sweep)
    assert user.finished(sweep)["counts"] == {"succeeded": 3}
    assert sorted((user.cwd / "tally").read_text().split()) == ["5", "7", "7", "9"]
    assert user("logs", f"{sweep}.7").stdout == "out7.2\n"
    assert user("logs", "--attempt", "1", f"{sweep}.7").stdout == "out7.1\n"


@PACKED_OR_NOT
def test_one_task_is_cancelled_and_the_others_go_on(user, travel):
    user.configure(type="local", slots=2)
    sweep = user.submit(*travel, "--array", "0-3", "--shell", f"touch ran{{index}}; {held_until('go')}")
    until(lambda: states(user, sweep)[:2] == ["running"] * 2)
    user("cancel", f"{sweep}.1", f"{sweep}.3")
    (user.cwd / "go").touch()
    user.finished(sweep)
    assert states(user, sweep) == ["succeeded", "cancelled", "succeeded", "cancelled"]
    assert not (user.cwd / "ran3").exists()


@pytest.mark.parametrize("backend", ["local", pytest.param("slurm", marks=pytest.mark.needs("slurm"))])
@PACKED_OR_NOT
def test_max_running_binds(user, backend, travel):
    user.configure(type=backend, slots=8 if backend == "local" else None)
    lanes = ("--lanes", "4") if travel else ()
    script = "echo 1 >>tally; sleep 0.3; echo -1 >>tally"
    user("run", *travel, *lanes, "--array", "1-6", "--max-running", "2", "--shell", script)
    steps = list(map(int, (user.cwd / "tally").read_text().split()))
    assert len(steps) == 12
    assert max(sum(steps[:end]) for end in range(12)) <= 2


@PACKED_OR_NOT
def test_after_each_pairs_tasks_and_a_retry_revives_the_counterpart(user, travel):
    user.configure(type="local", slots=6)
    script = f"case {{index}} in 1) [ -e mended ] || exit 1;; 2) {held_until('go')};; esac; touch made{{index}}"
    first = user.submit("--array", "0-2", "--shell", script)
    second = user.submit(*travel, "--array", "0-2", "--after-each", first, "--", "test", "-e", "made{index}")
    until(lambda: states(user, second) == ["succeeded", "failed", "waiting"])
    assert user.show(f"{second}.1")["cause"] == "dependency"
    (user.cwd / "mended").touch()
    (user.cwd / "go").touch()
    user("retry", first)
    assert user.finished(second)["counts"] == {"succeeded": 3}


@PACKED_OR_NOT
def test_creates_skips_only_what_a_successful_task_made(user, travel):
    script = "echo {index} >>tally; case {index} in 0) touch out0;; 1) touch out1; exit 1;; esac"
    options = (*travel, "--array", "0-2", "--creates", "out{index}")
    sweep = user.submit(*options, "--shell", script)
    user.finished(sweep)
    assert [task["cause"] for task in user.records(sweep)] == [None, "exit", "missing_output"]
    (user.cwd / "tally").unlink()
    user("run", *options, "--shell", "echo {index} >>tally; touch out{index}")
    assert sorted((user.cwd / "tally").read_text().split()) == ["1", "2"]


def test_a_million_tasks_are_one_record(user):
    gate = user.submit("--shell", held_until("go"))
    sweep = user.submit("--array", "1-1000000", "--after", gate, "--", "echo", "{index}")
    assert user.show(sweep)["counts"] == {"waiting": 1_000_000}
    user("cancel", f"{sweep}.999999")
    assert user.show(sweep)["counts"] == {"waiting": 999_999, "cancelled": 1}
    user("cancel", sweep)
    assert user.show(f"{sweep}.1000000")["state"] == "cancelled"
    assert len(list(user.home.rglob("*"))) < 100
