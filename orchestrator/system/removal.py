"""Removing a directory with very many entries. Each removal waits for the disk, so several threads share them."""

import os
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import anyio

_THREADS = 6
_WORTH_A_THREAD = 200


async def remove_tree(path: str) -> None:
    """As far as it can. It follows no link."""
    import shutil

    aside = partial(anyio.to_thread.run_sync, abandon_on_cancel=True)
    with suppress(OSError):
        names = await aside(os.listdir, path)
        count = min(_THREADS, len(names) // _WORTH_A_THREAD)
        async with anyio.create_task_group() as threads:
            for number in range(count):
                threads.start_soon(aside, _remove_each, path, names[number::count])
    await aside(shutil.rmtree, path, True)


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
