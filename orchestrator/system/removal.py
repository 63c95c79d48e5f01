"""Removing a directory with very many entries. Each removal waits for the disk, so several threads share them."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any
lazy import shutil

import anyio

_THREADS = 6
_WORTH_A_THREAD = 200


async def in_thread[T](work: Callable[..., T], *arguments: Any, limiter: anyio.CapacityLimiter | None = None) -> T:
    """Login nodes limit a user's threads. With none to be had, the work is done here."""
    begun = False

    def begin() -> T:
        nonlocal begun
        begun = True
        return work(*arguments)

    try:
        return await anyio.to_thread.run_sync(begin, abandon_on_cancel=True, limiter=limiter)
    except RuntimeError:
        if begun:
            raise
        return begin()


async def remove_tree(path: str) -> None:
    """As far as it can. It follows no link."""
    with suppress(OSError):
        names = await in_thread(os.listdir, path)
        count = min(_THREADS, len(names) // _WORTH_A_THREAD)
        async with anyio.create_task_group() as threads:
            for number in range(count):
                threads.start_soon(in_thread, _remove_each, path, names[number::count])
    await in_thread(shutil.rmtree, path, True)


def _remove_each(path: str, names: Sequence[str]) -> None:
    try:
        directory = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    except OSError:
        return
    for name in names:
        with suppress(OSError):
            try:
                os.unlink(name, dir_fd=directory)
            except IsADirectoryError:
                os.rmdir(name, dir_fd=directory)
    os.close(directory)
