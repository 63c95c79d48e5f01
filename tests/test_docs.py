"""The manual's examples run, and its links lead somewhere."""

import re
import subprocess
from pathlib import Path

import pytest

from tests.user import ORCH

ROOT = Path(__file__).parents[1]


def shell_examples(page):
    return re.findall(r"(?ms)^```sh\n(.*?)^```", (ROOT / page).read_text())


def run_script(user, script):
    env = user.env | {"PATH": f"{user.cwd}/bin:{ORCH.parent}:{user.env['PATH']}"}
    done = subprocess.run(["bash", "-ec", script], cwd=user.cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_guide_for_researchers(user):
    user.configure(type="local", slots=2)
    output = run_script(user, "".join(shell_examples("docs/researchers.md")))
    assert "seed 1\nseed 2\nseed 3\n2 sorted.txt\n5\n3\n" in output
    assert {job["state"] for job in user.records()} == {"succeeded"}


def test_the_submissions_of_the_readme_are_taken(user):
    """The programs are made up, so a prologue keeps them from running."""
    user.configure(type="local", slots=8, memory="200G", prologue=["exit 1"])
    (user.cwd / "samples.csv").write_text("sample,r1\na,a.fq\n")
    [example] = [text for text in shell_examples("README.md") if "orch submit" in text]
    run_script(user, re.sub(r"(?m)^orch (run|top|retry) .*", "", example).replace("0-9999", "0-9"))
    assert [job["name"] for job in user.records()] == ["sim", "bwa", "samtools"]


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda path: path.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text())
    assert [link for link in re.findall(r"\]\((?!http)([^)#]+)", prose) if not (page.parent / link).exists()] == []
