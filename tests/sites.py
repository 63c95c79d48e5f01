"""A user at every kind of site.

    @on("local", "slurm")            # or on(*KINDS)
    def test_it(site):               # a User whose default back end is of that kind
        site.submit(*site.held, "--", "true")

Every site is this machine, so an absolute path means the same to the test and to its jobs.
"""

import json
import os
import pwd
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path

import pytest

import orchestrator
from tests import standins
from tests.remote.plugin import install_example
from tests.user import ORCH, User

SCHEDULERS = ("slurm", "pbs", "torque", "lsf", "sge", "condor")
KINDS = ("local", *SCHEDULERS, "ssh", "via", "remote_root", "plugin")
HOLD = {"slurm": "--hold", "pbs": "-h", "torque": "-h", "sge": "-h", "condor": "hold = true", "lsf": "-H"}
SLOTS = 16
_NEEDS = {"via": ("ssh", "slurm"), "remote_root": ("ssh",)} | {k: (k,) for k in ("slurm", "sge", "condor", "ssh")}
_LISTINGS = {
    "slurm": "squeue --noheader --format=%F",
    "pbs": "qselect",
    "torque": f"qstat -u {pwd.getpwuid(os.getuid()).pw_name}",
    "lsf": "bjobs -noheader -o jobid",
    "sge": "qstat",
    "condor": "condor_q -allusers -af ClusterId",
}
_NOT_MODULES = ("..", "__pycache__")
_GUEST = "testbed"
AS_GUEST = ["setpriv", f"--reuid={_GUEST}", f"--regid={_GUEST}", "--init-groups"]


def on(*kinds):
    cases = [pytest.param(kind, marks=[pytest.mark.needs(name) for name in _NEEDS.get(kind, ())]) for kind in kinds]
    return pytest.mark.parametrize("site", cases, indirect=True)


def outcome(record):
    return record["state"], record["cause"], record["exit_code"]


def output(record, stream=".stdout"):
    return Path(record["workspace"], stream).read_bytes()


def submit_jobs(user, jobs):
    return user("submit", "--file", "-", stdin="".join(f"{json.dumps(job)}\n" for job in jobs)).stdout.split()


class Site(User):
    def __init__(self, kind, directory):
        super().__init__(directory)
        self.kind, self.directory, self.commands = kind, directory, ORCH.parent
        self.scheduler = "slurm" if kind == "via" else kind if kind in SCHEDULERS else None
        self.standin = directory / "standin"  # for its switches and its list of calls
        self.env["HOME"] = str(directory)  # prologues run in a login shell
        if kind in standins.PROGRAMS:
            self.env |= standins.install(kind, self.standin)
        self.configure()

    @property
    def held(self):
        """Options that keep a job in the scheduler's queue."""
        return [f"--directive={HOLD[self.scheduler]}"]

    def configure(self, **profile):
        """Adds to what the site needs."""
        ssh = {"ssh_options": ["-F", os.environ.get("TESTBED_SSH_CONFIG", os.devnull)]}
        pool = {"type": "ssh", "hosts": ["node1", "node2"], "slots": SLOTS, **ssh}
        own = {
            "local": {"slots": SLOTS},
            "ssh": pool,
            "remote_root": pool | {"remote_root": self.directory / "far"},
            "via": {"type": "slurm", "via": "node1", **ssh},
            "plugin": {"type": "idle"},
        }
        super().configure(**{"type": self.kind} | own.get(self.kind, {}) | profile)

    def __call__(self, *arguments, program="orch", **options):
        return super().__call__(*arguments, program=self.commands / program, **options)

    def spawn(self, *arguments, **options):
        argv = [self.commands / "orch", *map(str, arguments)]
        return subprocess.Popen(argv, cwd=self.cwd, env=self.env, **{"stdout": subprocess.PIPE, "text": True} | options)

    def run_all(self, **jobs):
        """Takes each job's options under its name, and gives its last record."""
        ids = submit_jobs(self, jobs.values())
        self("wait", "--timeout", "120s", *ids, code=None)
        records = {record["id"]: record for record in self.records()}
        return {name: records[job] for name, job in zip(jobs, ids, strict=True)}

    def listed(self, records):
        """The numbers of those jobs that the scheduler itself lists as not over."""
        argv = _LISTINGS.get(self.scheduler, "true").split()
        listing = subprocess.run(argv, env=self.env, capture_output=True, text=True).stdout
        live = re.findall(r"(?m)^ *(\d+)(?!.* C +-- $)", listing)
        return set(live) & {re.match(r"\d*", record["native_id"] or "")[0] for record in records}

    def become_guest(self, python, packages):
        """HTCondor runs no job as root, so the commands run under an ordinary account, which gets the test's files."""
        self.commands = self.directory / "bin"
        self.commands.mkdir()
        self.env |= {"PYTHONPATH": str(packages), "USER": _GUEST, "LOGNAME": _GUEST}
        for script in metadata.distribution("orch-hpc").entry_points.select(group="console_scripts"):
            code = f"import sys; sys.argv[0] = {script.name!r}; from {script.module} import {script.attr} as main"
            argv = [*AS_GUEST, python, "-Pc", f"{code}; sys.exit(main())"]
            handover = shlex.join(["chown", "-Rf", f"{_GUEST}:", str(self.cwd)])
            (self.commands / script.name).write_text(f'#!/bin/sh\n{handover}\nexec {shlex.join(argv)} "$@"\n')
            (self.commands / script.name).chmod(0o755)
        shutil.chown(self.directory, _GUEST)


def _installed_paths(distribution):
    """Of all that it requires."""
    for line in distribution.requires or ():
        if "extra" not in line.partition(";")[2]:
            for needed in metadata.distributions(name=re.match(r"[\w.-]+", line)[0]):
                yield from {needed.locate_file(f.parts[0]) for f in needed.files if f.parts[0] not in _NOT_MODULES}
                yield from _installed_paths(needed)


@contextmanager
def python_for_guests():
    """An interpreter, and a copy of our packages, for an account that may be able to read neither of root's."""
    packages = Path(tempfile.mkdtemp(prefix="orch-packages-"))
    shutil.copytree(Path(orchestrator.__file__).parent, packages / "orchestrator")
    for source in set(_installed_paths(metadata.distribution("orch-hpc"))):
        (shutil.copytree if source.is_dir() else shutil.copy)(source, packages / source.name)
    subprocess.run([sys.executable, "-m", "compileall", "-q", packages / "orchestrator"], check=True)
    subprocess.run(["chmod", "-R", "a+rX", packages], check=True)
    # The copy holds compiled modules, which fit only this version.
    fits = f"import sys; sys.exit(sys.version_info[:2] != {sys.version_info[:2]})"
    candidates = (os.path.realpath(sys.executable), "/usr/bin/python{}.{}".format(*sys.version_info))
    usable = [
        p
        for p in candidates
        if subprocess.run([*AS_GUEST, "env", p, "-c", fits], cwd="/", stderr=subprocess.DEVNULL).returncode == 0
    ]
    assert usable, f"the account {_GUEST} can run none of {candidates}"
    try:
        yield usable[0], packages
    finally:
        shutil.rmtree(packages)


@pytest.fixture(scope="session")
def readable_python():
    with python_for_guests() as found:
        yield found


@pytest.fixture(scope="session")
def example_plugin(tmp_path_factory):
    return install_example(tmp_path_factory.mktemp("plugin"))


@pytest.fixture
def site(request, tmp_path):
    guest = request.param == "condor"
    site = Site(request.param, Path(tempfile.mkdtemp(prefix="orch-site-")) if guest else tmp_path)
    if guest:
        site.become_guest(*request.getfixturevalue("readable_python"))
    if site.kind == "plugin":
        site.env |= request.getfixturevalue("example_plugin")
    yield site
    site.close()
    if guest:
        shutil.rmtree(site.directory, ignore_errors=True)
