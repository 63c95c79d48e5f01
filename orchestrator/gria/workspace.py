"""What must be in place before a wrapper can run."""

import os
import shutil
from collections.abc import Iterable
from contextlib import suppress

from orchestrator.core.errors import UsageError
from orchestrator.core.profile import Profile


def existing_workspace(path: str) -> str:
    _require(path, "the workspace", directory=True)
    return os.path.abspath(path)


def checked_workspace(path: str) -> str:
    """For a new job."""
    if not os.path.isabs(path):
        raise UsageError(f"the workspace must be an absolute path, not {path!r}.")
    _require(path, "the workspace", directory=True)
    if not os.access(path, os.W_OK):
        raise UsageError(f"the workspace {path} is not writable.")
    return path.rstrip("/") or "/"


def checked_wrapper(name: str) -> str:
    """Its absolute path. A name without a slash is looked for on PATH, and then in the current directory."""
    path = os.path.abspath(shutil.which(name) or name)
    if not os.path.isfile(path):
        raise UsageError(f"the wrapper {path} {'is not a file' if os.path.exists(path) else 'does not exist'}.")
    if not os.access(path, os.X_OK):
        raise UsageError(f"the wrapper {path} is not executable. Run chmod +x on it.")
    with suppress(PermissionError), open(path, "rb") as file:
        line = file.readline(256)
        if line.startswith(b"\xef\xbb\xbf#!") or (line.startswith(b"#!") and line.endswith(b"\r\n")):
            raise UsageError(f"the wrapper {path} has DOS line breaks or a byte order mark. Run dos2unix on it.")
    return path


def require_files(workspace: str, wrapper: str, profile: Profile, staged: Iterable[str]) -> None:
    for name in profile.staging_dirs:
        _require(os.path.join(workspace, name), "the staging directory", directory=True)
    for name in (*profile.inputs, *staged):
        _require(os.path.join(workspace, name), "the input")
    for name in profile.property_files:
        _require(os.path.join(os.path.dirname(wrapper), name), "the property file")


def _require(path: str, what: str, *, directory: bool = False) -> None:
    if not os.path.exists(path):
        raise UsageError(f"{what} {path} does not exist.")
    if directory and not os.path.isdir(path):
        raise UsageError(f"{what} {path} is not a directory.")
    if not os.access(path, os.R_OK):
        raise UsageError(f"{what} {path} is not readable.")


def work_directory(workspace: str) -> str:
    """Made if it is missing."""
    path = f"{workspace}/work"
    with suppress(FileExistsError):
        os.mkdir(path)
    if os.path.islink(path) or not os.path.isdir(path):
        raise UsageError(f"{path} must be a directory, not a file or a link.")
    return path
