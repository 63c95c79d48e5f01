"""State directories as earlier releases wrote them, and the means to put one to use."""

import json
import shutil
from pathlib import Path

from tests.user import User

HERE = Path(__file__).parent
# Stands for the directory that holds the home. Journals are addressed by offset, so a real one must be as long.
ROOT = "/ROOT".ljust(140, "_")
CONFIG = '[backends.cluster]\ntype = "slurm"\ngrace = "100000h"\n[backends.local]\nslots = 4\n'


def user_below(directory):
    """Their Slurm takes every job and runs none. It hangs while a file `hang` exists."""
    root = Path(f"{directory}/".ljust(len(ROOT), "_"))
    assert root.parent == Path(directory), f"{directory} is too long a path"
    (root / "bin").mkdir(parents=True)
    take = f'while [ -e "{root}/hang" ]; do /bin/sleep 0.1; done; echo $$'
    for name, text in {"sbatch": take, "squeue": "", "scancel": "", "scontrol": "", "sacct": "exit 1"}.items():
        (root / "bin" / name).write_text(f"#!/bin/sh\n{text}\n")
        (root / "bin" / name).chmod(0o755)
    user = User(root)
    user.config.write_text(CONFIG)
    user.env = {"PATH": f"{root}/bin", "ORCH_HOME": str(user.home), "ORCH_CONFIG": str(user.config)}
    user.env["PYTHONDONTWRITEBYTECODE"] = "1"
    return user


def copy_replacing(source, target, replacements):
    shutil.copytree(source, target)
    for path in filter(Path.is_file, target.rglob("*")):
        content = path.read_bytes()
        for old, new in replacements.items():
            assert len(old) == len(new)
            content = content.replace(old.encode(), new.encode())
        path.write_bytes(content)


def restore(stored, user):
    """Returns the records as the release that wrote them gave them, by id."""
    root = str(user.home.parent)
    copy_replacing(stored / "home", user.home, {ROOT: root})
    records = map(json.loads, (stored / "records.jsonl").read_text().replace(ROOT, root).splitlines())
    return {record["id"]: record for record in records}
