"""Running a plugin's async work inside ODC's time limit."""

import signal
import time
from collections.abc import Awaitable, Callable

import anyio

from orchestrator.core.errors import OrchError, UsageError
from orchestrator.core.units import parse_seconds
from orchestrator.odc.options import Arguments, Option

TIMEOUT = Option("--timeout", "TIME", "give up by then; ODC kills a plugin after 30s", default="25s")
_WORKING_SHARE = 0.85


class Budget:
    """Times on the monotonic clock. The span from `work_ends` to `ends` is kept for replying or undoing."""

    def __init__(self, arguments: Arguments) -> None:
        now = time.monotonic()
        self.seconds = positive_seconds(arguments["--timeout"])
        self.work_ends = now + self.seconds * _WORKING_SHARE
        self.ends = now + self.seconds


def positive_seconds(text: str) -> float:
    seconds = parse_seconds(text)
    if not seconds:
        raise UsageError(f"the time {text!r} must be more than zero.")
    return seconds


def run_job(work: Callable[[], Awaitable[None]]) -> None:
    """A signal cancels the work, which so gets to clear up after itself."""
    # gRPC's async client needs asyncio.
    if failure := anyio.run(_until_signalled, work, backend="asyncio"):
        raise failure


async def _until_signalled(work: Callable[[], Awaitable[None]]) -> Exception | None:
    """Returns the failure, which a task group would wrap."""
    failure: Exception | None = None

    async def attempt() -> None:
        nonlocal failure
        try:
            await work()
            failure = None
        except Exception as error:
            failure = error
        tasks.cancel_scope.cancel()

    with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(attempt)
            failure = OrchError(f"stopped by {(await anext(signals)).name}.")
            tasks.cancel_scope.cancel()
    return failure
