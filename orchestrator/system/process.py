"""Telling one process from another that has its PID, on this host or any."""

import os
from functools import cache


def hostname() -> str:
    return os.uname().nodename


def read_proc(pid: int | str, name: str) -> bytes:
    """Empty if the process is gone, or not ours to read."""
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
            return file.read()
    except FileNotFoundError, ProcessLookupError, PermissionError:
        return b""


@cache
def _boot_id() -> str:
    return read_proc("sys", "kernel/random/boot_id").decode()[:8]


@cache
def _own_identity(pid: int) -> str:
    return identity(pid) or ""


def own_identity() -> str:
    return _own_identity(os.getpid())


def identity(pid: int) -> str | None:
    """`host boot-id PID start-time`, or None if no such process lives."""
    fields = read_proc(pid, "stat").rpartition(b")")[2].split()
    if not fields or fields[0] in (b"Z", b"X"):
        return None
    return f"{hostname()} {_boot_id()} {pid} {int(fields[19])}"


def is_alive(process: str) -> bool | None:
    """None for a process on another host."""
    host, _, pid, _ = process.split(" ")
    return identity(int(pid)) == process if host == hostname() else None
