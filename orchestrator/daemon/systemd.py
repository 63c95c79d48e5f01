"""Readiness and watchdog notices for a service manager."""

import os
import socket
from collections.abc import Mapping
from contextlib import suppress

import anyio


def notify(message: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            manager.sendto(message.encode(), socket.MSG_DONTWAIT, "\0" + address[1:] if address[0] == "@" else address)


def without_notices(environment: Mapping[str, str]) -> dict[str, str]:
    """For children, which must not speak for the service."""
    return {name: value for name, value in environment.items() if not name.startswith(("NOTIFY_SOCKET", "WATCHDOG_"))}


async def feed_watchdog() -> None:
    microseconds = os.environ.get("WATCHDOG_USEC", "")
    while microseconds.isdecimal() and int(microseconds):
        notify("WATCHDOG=1")
        await anyio.sleep(int(microseconds) / 3e6)
