"""What users expect of any command: completion, help, hints, pipes, progress."""

import os
import re
import subprocess

import pytest

from orchestrator.cli.main import COMMANDS, load
from tests.history import archive, ended
from tests.terminal import Terminal
from tests.user import ORCH, held_until

# How to start each shell, and a line that loads the completion and makes Ctrl-T print the command line and clear it.
SHELLS = {
    "bash": (
        ["bash", "--norc", "-i"],
        """eval "$(orch completion bash)"; bind -x '"\\C-t": echo "<<$READLINE_LINE>>$((++n))."; READLINE_LINE='""",
    ),
    "zsh": (
        ["zsh", "-f", "-i"],
        'autoload compinit; compinit -u -D; eval "$(orch completion zsh)"; '
        't() { print "<<$BUFFER>>$((++n))."; BUFFER= }; zle -N t; bindkey "^T" t',
    ),
}
COMPLETED = {
    "orch sub": "orch submit",
    "orch show ali": "orch show align",
    "orch cancel 1 la": "orch cancel 1 last",
    "orch submit -b clu": "orch submit -b cluster",
    "orch submit --time 1h --mem-p": "orch submit --time 1h --mem-per-cpu",
    "orch submit --after=ali": "orch submit --after=align",
    "orch ls --state failed,ru": "orch ls --state failed,running",
    "orch daemon sto": "orch daemon stop",
    "orch submit --table sam": "orch submit --table samples.csv",
    "orch run -- cat sam": "orch run -- cat samples.csv",
    "orch show odd": "orch show odd",
}


@pytest.fixture
def history(user):
    archive(user.home, [ended()], name="align")
    archive(user.home, [ended()], name="odd $(touch oops) name")
    user.config.write_text('[backends.cluster]\ntype = "slurm"\n')
    (user.cwd / "samples.csv").touch()


@pytest.mark.parametrize("shell", ["bash", pytest.param("zsh", marks=pytest.mark.needs("zsh"))])
def test_the_tab_key_completes(user, history, shell):
    argv, preparation = SHELLS[shell]
    with Terminal(user, argv, columns=400, HOME=str(user.cwd), INPUTRC=os.devnull) as terminal:
        terminal.type(f"{preparation}; PS1=$((6 * 7))'> '\n")
        terminal.read(until="42> ")
        for number, (typed, completed) in enumerate(COMPLETED.items(), 1):
            terminal.type(f"{typed}\t\x14")
            screen = terminal.read(until=f">>{number}.")
            assert re.search(rf"<<([^<]*)>>{number}\.", screen)[1].strip() == completed
    assert not (user.cwd / "oops").exists()


@pytest.mark.needs("fish")
def test_fish_completes(user, history):
    script = "orch completion fish | source; for line in $argv; echo (complete -C $line)[1]; end"
    env = user.env | {"PATH": f"{ORCH.parent}:{user.env['PATH']}", "HOME": str(user.cwd)}
    argv = ["fish", "--no-config", "-c", script, *COMPLETED]
    done = subprocess.run(argv, cwd=user.cwd, env=env, capture_output=True, text=True, check=True)
    expected = [line.split()[-1] for line in COMPLETED.values()]
    assert [line.partition("\t")[0] for line in done.stdout.splitlines()] == [*expected[:-1], ""]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_examples_and_explains_every_option(command):
    parser = load(command)[1]
    assert f"orch {command}" in parser.format_help().partition("examples:")[2]
    assert [action.dest for action in parser._actions if action.option_strings and not action.help] == []


@pytest.mark.parametrize(
    ("typed", "hint"),
    [("sumbit", "'submit'"), ("kill 1", "'cancel'"), ("ls --jsno", "--json"), ("daemon strat", "'start'")],
)
def test_a_typo_gets_a_suggestion(user, typed, hint):
    assert re.search(rf"you meant? {hint}\?", user(*typed.split(), code=2).stderr)


@pytest.mark.parametrize(
    ("typed", "complaint"), [("submit --array 5-1 -- true", "--array: '5-1' runs"), ("ls -n -1", "--limit: '-1' is")]
)
def test_a_bad_value_names_its_option_once(user, typed, complaint):
    assert user(*typed.split(), code=2).stderr.startswith(f"orch: {complaint}")


def test_help_in_a_pipe_has_no_colour(user):
    user.env["FORCE_COLOR"] = "1"
    assert "\x1b" not in user("ls", "--help").stdout + user("--help", program="startJob").stdout


@pytest.mark.parametrize("depth", range(30_000, 70_000, 5_000))
def test_no_depth_of_a_job_list_ends_in_a_traceback(user, depth):
    job = '{"command": ["true"], "env": ' + '{"a": ' * depth + "1" + "}" * (depth + 1)
    assert "stdin, line 1" in user("submit", "--file", "-", stdin=job, code=2).stderr


@pytest.mark.parametrize("arguments", ["ls --json 1", "show 1", "submit --help"])
def test_a_closed_pipe_ends_it_quietly(user, arguments):
    archive(user.home, [ended()] * 100)
    user.env.pop("PYTHONUNBUFFERED", None)
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([ORCH, *arguments.split()], env=user.env, stdout=writing, stderr=subprocess.PIPE, check=False)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")


def test_text_keeps_its_bytes_under_a_locale_that_is_not_utf8(user):
    user.env |= {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    (user.cwd / "names").write_text("Müller\n")
    user("wait", user.submit("--each", "names", "--", "echo", "{item}"))
    assert user("logs", "last").stdout == "Müller\n"
    assert "Müller" in user("ls", "last").stdout


def test_wait_shows_the_rate_and_the_time_left(user):
    sweep = user.submit("--array", "0-1", "--shell", held_until("gate{index}"))
    with Terminal(user, [ORCH, "wait", sweep]) as terminal:
        terminal.read(until="0/2 ended")
        (user.cwd / "gate0").touch()
        assert re.search(r"\r1/2 ended, \d running, 0 failed, [\d.]+/(s|min), \S+ left", terminal.read(until=" left"))
        (user.cwd / "gate1").touch()
        assert re.search(r"\r2/2 ended[^\r]*\n\Z", terminal.read())
