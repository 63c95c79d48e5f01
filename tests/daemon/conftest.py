import os

import pytest

from orchestrator.api import Client
from tests.daemon.doors import Operator, Slurm


@pytest.fixture
def user(tmp_path, monkeypatch):
    """This process is the user too, so `user.api` sees what the commands see."""
    user = Operator(tmp_path)
    for name in os.environ.keys() - user.env.keys():
        monkeypatch.delenv(name)
    for name, value in user.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(user.cwd)
    user.configure(type="local", slots=16)
    yield user
    user.close()


@pytest.fixture
def api(user):
    return Client()


@pytest.fixture
def slurm(user, tmp_path, monkeypatch):
    slurm = Slurm(tmp_path / "front")
    user.env["PATH"] = f"{slurm.directory}:{user.env['PATH']}"
    monkeypatch.setenv("PATH", user.env["PATH"])
    user.configure(type="slurm")
    yield slurm
    slurm.heal()
