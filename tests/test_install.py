"""What users install, away from the checkout, runs a job."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def call(*argv, cwd=None):
    return subprocess.run(list(map(str, argv)), cwd=cwd, check=True, capture_output=True, text=True).stdout


@pytest.fixture
def repository(tmp_path):
    """The tracked files as they are now, committed."""
    copy = tmp_path / "repository"
    call("git", "init", "--quiet", copy)
    names = [name for name in call("git", "ls-files", "-z", cwd=ROOT).split("\0") if os.path.lexists(ROOT / name)]
    call("cp", "--parents", "--no-dereference", *filter(None, names), copy, cwd=ROOT)
    call("git", "add", ".", cwd=copy)
    call("git", "-c", "user.name=test", "-c", "user.email=test@invalid", "commit", "--quiet", "-m", "All", cwd=copy)
    return copy


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_a_job_through_each_door(source, repository, tmp_path, user):
    target = f"git+{repository.as_uri()}"
    if source == "wheel":
        call(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path / "dist", repository)
        [target] = (tmp_path / "dist").glob("*.whl")
    venv = tmp_path / "venv"
    call(sys.executable, "-m", "venv", "--without-pip", venv)
    python = venv / "bin" / "python"
    # Lends the dependencies, and pip, but not the editable install, which lives in a .pth file there.
    [packages] = venv.glob("lib/*/site-packages")
    (packages / "lent.pth").write_text(sysconfig.get_path("purelib"))
    call(
        python, "-m", "pip", "install", "--no-index", "--no-deps", "--no-build-isolation", "--ignore-installed", target
    )
    where = call(python, "-c", "import orchestrator.backends.local as it; print(it.__file__)", cwd=tmp_path)
    assert where.startswith(str(packages))
    assert {path.name for path in packages.iterdir() if not path.suffix} == {"orchestrator"}

    assert user("run", "--", "echo", "hello", program=venv / "bin" / "orch").stdout == "hello\n"
    user("-d", user.cwd, "-e", "/bin/true", program=venv / "bin" / "startJob")
    assert user.finished("last")["state"] == "succeeded"
    assert "<rms>" in user("--res", "<rms>localhost</rms>", "--id", "p", program=venv / "bin" / "orch-rp-same").stdout
