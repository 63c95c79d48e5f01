"""Other people's back ends. The contract suite runs the documented example."""

import pytest

from tests import standins

MODULE = """
from orchestrator.backends.base import Backend
from orchestrator.backends.lsf import Lsf

class Unfinished(Backend): ...
class Cousin(Lsf): ...
"""
ENTRY_POINTS = """
[orch.backends]
absent = orch_nosuch:Absent
text = orch_others:__name__
unfinished = orch_others:Unfinished
cousin = orch_others:Cousin
"""


@pytest.fixture(autouse=True)
def installed(user, tmp_path):
    record = tmp_path / "packages" / "orch_others-1.dist-info"
    record.mkdir(parents=True)
    (record / "METADATA").write_text("Name: orch-others\nVersion: 1\n")
    (record / "entry_points.txt").write_text(ENTRY_POINTS)
    (record.parent / "orch_others.py").write_text(MODULE)
    user.env["PYTHONPATH"] = str(record.parent)


def test_a_plug_in_that_cannot_work_is_refused_by_name(user):
    for kind, complaint in [
        ("absent", "orch_nosuch:Absent cannot be loaded: ModuleNotFoundError"),
        ("text", "is not a subclass"),
        ("unfinished", "lacks cancel, find, query, submit"),
        ("cousni", "Did you mean 'cousin'"),
    ]:
        user.configure(type=kind)
        done = user("submit", "--", "true", code=None)
        assert done.returncode and complaint in done.stderr


@pytest.mark.needs("ssh")
def test_a_dialect_gets_via_and_remote_root_and_is_found_in_a_login_shell(user, over_ssh, sshd, far):
    (sshd.home / ".bash_profile").write_text(f"echo Welcome; PATH={standins.install('lsf', far / 'lsf')['PATH']}\n")
    over_ssh(type="cousin", via="node1", remote_root=far)
    sweep = user.submit("--array", "1-2", "--output", "out{index}", "--shell", "echo $LSB_JOBINDEX >out{index}")
    assert user.finished(sweep)["state"] == "succeeded"
    assert [(user.cwd / f"out{n}").read_text() for n in "12"] == ["1\n", "2\n"]
