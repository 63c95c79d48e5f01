"""A portal: it makes workspaces, calls the three commands, and reads files."""

import json
import shutil
import subprocess

from tests.user import ORCH, held_until, until

WAITS = f"touch running; {held_until('gate')}"


class Portal:
    def __init__(self, user):
        self.user = user

    def configure(self, *, daemon=False, **profile):
        self.user.configure(**profile)
        with self.user.config.open("a") as config:
            config.write(f"[daemon]\nautostart = {json.dumps(daemon)}\n")
        return self

    def workspace(self, name="ws"):
        path = self.user.cwd / name
        path.mkdir()
        return path

    def script(self, name, body):
        path = self.user.cwd / name
        path.write_text(f"#!/bin/sh\n{body}\n")
        path.chmod(0o755)
        return path

    def intercept(self, program, body):
        """Puts a script in front of a scheduler's command, which it finds as `$real`."""
        real = shutil.which(program, path=self.user.env["PATH"])
        self.script(program, f"real={real}\n{body}")
        self.user.env["PATH"] = f"{self.user.cwd}:{self.user.env['PATH']}"

    def start(self, workspace, shell="echo ran >>tally", *constraints, code=0):
        return self.user(*_arguments(workspace, shell, constraints), program="startJob", code=code)

    def begin(self, workspace, shell="echo ran >>tally"):
        argv = [ORCH.with_name("startJob"), *_arguments(workspace, shell, ())]
        return subprocess.Popen(argv, env=self.user.env)

    def running(self, name="ws", shell=WAITS, *constraints):
        workspace = self.workspace(name)
        self.start(workspace, shell, *constraints)
        until((workspace / "work/running").exists)
        return workspace

    def check(self, workspace, *arguments, code=0):
        return self.user(*arguments, program="checkJob", cwd=workspace, code=code)

    def record(self, workspace):
        return json.loads(self.check(workspace, "--json").stdout)

    def kill(self, workspace, *arguments, code=0):
        return self.user("-d", workspace, *arguments, program="killJob", code=code)


def _arguments(workspace, shell, constraints):
    return ["-d", workspace, "-e", "/bin/sh", *(["-r", *constraints] if constraints else []), "--", "-c", shell]


def exit_code(workspace):
    """Waits for the end as a caller does who reads only files."""
    ended = workspace / ".app_wrapper_ended"
    text = until(lambda: ended.is_file() and ended.read_text())
    assert (workspace / ".app_wrapper_exit_code").read_text() == text
    return int(text)


def runs(workspace):
    return (workspace / "work/tally").read_text().count("ran")


def has_no_job(workspace):
    markers = (".jobPID", ".app_wrapper_started", ".app_wrapper_ended")
    return not (workspace / ".job_submitted").read_text() and not any((workspace / name).exists() for name in markers)
