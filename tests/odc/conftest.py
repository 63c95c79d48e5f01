import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.odc.reader import hosts_of, read_reply


class Plugins:
    """The installed commands, with a home and a config of their own."""

    def __init__(self, root):
        self.root = root
        self.home = root / "home"
        self.config = root / "config.toml"
        self.config.touch()
        self.env = os.environ | {"ORCH_HOME": str(self.home), "ORCH_CONFIG": str(self.config)}

    def start(self, name, *arguments, **options):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        argv = [Path(sys.executable).with_name(name), *arguments]
        return subprocess.Popen(argv, env=self.env, cwd=self.root, **streams | options)

    def output(self, name, *arguments):
        with self.start(name, *arguments) as process:
            out, err = process.communicate()
        assert process.returncode == 0, err
        return out

    def refusal(self, name, *arguments):
        with self.start(name, *arguments) as process:
            out, err = process.communicate()
        assert process.returncode in (1, 2)
        assert out == b""
        assert err.startswith(f"{name}: ".encode())
        assert b"Traceback" not in err
        return err.decode()

    def ask(self, partition, request, *options):
        return read_reply(self.output("orch-rp", *options, "--res", json.dumps(request), "--id", partition))

    def hosts(self, partition, zone, n, *options):
        return hosts_of(self.ask(partition, {"zone": zone, "n": n}, *options))

    def leases(self):
        return [json.loads(line) for line in self.output("orch-rp", "--list", "--json").splitlines()]

    def events(self):
        return [json.loads(line) for line in (self.home / "odc/calls.jsonl").read_text().splitlines()]

    def reply_files(self):
        return [path for path in self.home.glob("odc/*/**/*") if path.is_file()]


@pytest.fixture
def plugins(tmp_path):
    return Plugins(tmp_path)
