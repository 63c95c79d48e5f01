"""ERT's Slurm driver alone, tuned: eight submissions at a time."""

import asyncio

from ert.scheduler.slurm_driver import SlurmDriver

from benchmarks.cases.common import Meter, Result, main, trues


async def _submit_all() -> None:
    driver, slots = SlurmDriver(queue_name="closed"), asyncio.Semaphore(8)

    async def one(number: int, command: list[str]) -> None:
        async with slots:
            await driver.submit(number, *command, name=f"j{number}")

    await asyncio.gather(*map(one, range(500), trues(500), strict=True))


def submit() -> Result:
    with Meter() as meter:
        asyncio.run(_submit_all())
    return meter.rate(500)


main(submit)
