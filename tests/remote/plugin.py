"""The example of docs/plugins.md."""

import re
import subprocess
import sys
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "plugins.md"


def install_example(directory):
    """Installs it under `directory`, and returns the variables that lead to it."""
    source = directory / "example"
    source.mkdir(parents=True)
    for name, text in re.findall(r"(?ms)^`([\w.]+)`:\n\n```\w+\n(.*?)^```", PAGE.read_text()):
        (source / name).write_text(text)
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-index", "--no-build-isolation"]
    subprocess.run([*pip, "--target", directory / "installed", source], check=True)
    return {"PYTHONPATH": str(directory / "installed")}
