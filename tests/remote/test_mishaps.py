"""What a transfer meets only by bad luck."""

import io
import tarfile
import tempfile

import pytest

from orchestrator.backends import landing
from orchestrator.backends.dialect import UnreachableError
from orchestrator.backends.staging import Layout, Plan, Slot, pack
from orchestrator.core.profile import Profile
from orchestrator.store.home import Home


def plan(directory, attempt=1):
    slot = Slot(1, 0, attempt, f"{directory}/task", "log", str(directory), (), ())
    launch = {"directory": str(directory), "files": (), "workspaces": (), "portal": False, "umask": 0o22}
    return Plan(token="t", host=None, made_at=0, slots=(slot,), **launch)


def land(directory, attempt, text):
    with tempfile.TemporaryFile(buffering=0) as report:
        report.write(text)
        landing.land(report, "cut", [landing.Landing(plan(directory, attempt), {})])


def test_a_task_that_starts_while_the_host_reports_gets_its_logs_ready(tmp_path):
    (tmp_path / "task").mkdir()
    (tmp_path / "task" / ".stdout").write_text("first\n")
    claim, markers = tarfile.TarInfo(".claim.t.0"), io.BytesIO()
    claim.size = len(line := b"started 7 node\n")
    with tarfile.open(fileobj=markers, mode="w") as archive:
        archive.addfile(claim, io.BytesIO(line))
    land(tmp_path, 2, b"\ncut 0 0 markers\n%s\ncut 0 0 end\n" % markers.getvalue())
    assert [(tmp_path / "task" / name).read_text() for name in (".attempts/1/.stdout", ".stdout")] == ["first\n", ""]


def test_a_report_that_a_full_disk_left_empty_is_an_outage(tmp_path):
    with pytest.raises(UnreachableError):
        land(tmp_path, 1, b"")


def test_a_full_disk_here_is_no_reason_to_refuse_a_job(tmp_path):
    layout = Layout(Profile(name="it", type="ssh", remote_root="/far"), Home(tmp_path / "home"))
    with open("/dev/full", "wb", buffering=0) as sink, pytest.raises(OSError, match="No space"):
        pack(plan(tmp_path), layout, sink)
