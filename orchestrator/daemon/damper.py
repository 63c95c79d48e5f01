"""A lone piece of news goes out at once. In a stream of them, batches are cheaper."""

import math

import anyio

BATCH_S = 0.02


class Damper:
    def __init__(self) -> None:
        self._last = -math.inf

    async def after_news(self) -> None:
        last, self._last = self._last, anyio.current_time()
        if self._last - last < 2 * BATCH_S:
            await anyio.sleep(BATCH_S)
