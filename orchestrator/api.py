"""The Python API: `Client` blocks, and `AsyncClient` has the same methods for trio and asyncio. See docs/api.md."""

import os
import threading
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator, Sequence
from contextlib import closing, suppress
from functools import wraps
from typing import Any, Concatenate
lazy import asyncio

lazy import anyio
lazy import trio

from orchestrator.client import operations
from orchestrator.client.operations import JobOptions, RefusedError, RetryOptions, Steps
from orchestrator.client.records import Record
from orchestrator.client.session import Session
from orchestrator.client.shared_link import Exchange, Extension
from orchestrator.core.errors import OrchError, UsageError
from orchestrator.store.config import load_config
from orchestrator.store.events import Event
from orchestrator.store.home import Home
from orchestrator.store.journal import NoSuchJobError

__all__ = [
    "AsyncClient",
    "Client",
    "Event",
    "JobOptions",
    "NoSuchJobError",
    "OrchError",
    "Record",
    "RefusedError",
    "RetryOptions",
    "UsageError",
]

type _Operation[**P, T] = Callable[Concatenate[Session, P], Steps[T]]


def _each[**P, T](operation: _Operation[P, T]) -> Callable[Concatenate[Client, P], Generator[T]]:
    @wraps(operation)
    def method(client: Client, /, *args: P.args, **kwargs: P.kwargs) -> Generator[T]:
        with Session(client._home, client._config) as session, closing(operation(session, *args, **kwargs)) as steps:
            for batch in steps:
                yield from batch

    return method


def _all[**P, T](operation: _Operation[P, T]) -> Callable[Concatenate[Client, P], list[T]]:
    each = _each(operation)

    @wraps(operation)
    def method(client: Client, /, *args: P.args, **kwargs: P.kwargs) -> list[T]:
        return list(each(client, *args, **kwargs))

    return method


def _one[**P, T](operation: _Operation[P, T]) -> Callable[Concatenate[Client, P], T]:
    every = _all(operation)

    @wraps(operation)
    def method(client: Client, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return every(client, *args, **kwargs)[0]

    return method


class Client:
    """For scripts and notebooks. Threads may share one, and there is nothing to close."""

    def __init__(self, home: str | os.PathLike[str] | None = None) -> None:
        self._home, self._config = Home(home), load_config()

    submit = _one(operations.submit)
    submit_many = _all(operations.submit_many)
    map = _one(operations.map_over)
    get = _one(operations.get)
    tasks = _all(operations.tasks)
    wait = _one(operations.wait)
    wait_all = _all(operations.wait_all)
    as_completed = _each(operations.as_completed)
    cancel = _all(operations.cancel)
    retry = _one(operations.retry)
    events = _each(operations.events)
    output = _one(operations.output)


class _Stepper[T]:
    """A cancelled task does not wait for the step under way, so whoever is last closes the operation."""

    def __init__(self, steps: Steps[T], link: Extension) -> None:
        self._steps, self._link = steps, link
        self._stepping = threading.Lock()
        self._abandoned = False

    def step(self) -> Sequence[T] | None:
        try:
            with self._stepping:
                self._link.patience = 0
                return next(self._steps, None)
        finally:
            if self._abandoned:
                self.close()

    def close(self) -> None:
        self._abandoned = True
        if self._stepping.acquire(blocking=False):
            try:
                self._steps.close()
            finally:
                self._link.close()
                self._stepping.release()


def _caller_into_loop() -> Callable[[Callable[[], None]], object]:
    """Unlike anyio's way in from a thread, these do not wait for the loop, which may be busy or gone."""
    with suppress(RuntimeError):
        return asyncio.get_running_loop().call_soon_threadsafe
    return trio.lowlevel.current_trio_token().run_sync_soon


def _async_each[**P, T](operation: _Operation[P, T]) -> Callable[Concatenate[AsyncClient, P], AsyncGenerator[T]]:
    @wraps(operation)
    async def method(client: AsyncClient, /, *args: P.args, **kwargs: P.kwargs) -> AsyncGenerator[T]:
        call_soon, news = _caller_into_loop(), anyio.Event()

        def wake() -> None:
            with suppress(RuntimeError):  # the loop has ended
                call_soon(lambda: news.set())

        session = Session(client._exchange.home)
        session.link = link = Extension(client._exchange, wake)
        with closing(_Stepper(operation(session, *args, **kwargs), link)) as stepper:
            while (batch := await anyio.to_thread.run_sync(stepper.step, abandon_on_cancel=True)) is not None:
                for item in batch:
                    yield item
                if link.patience and not batch:
                    with anyio.move_on_after(link.patience):
                        await news.wait()
                news = anyio.Event()

    return method


def _async_all[**P, T](
    operation: _Operation[P, T],
) -> Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, list[T]]]:
    each = _async_each(operation)

    @wraps(operation)
    async def method(client: AsyncClient, /, *args: P.args, **kwargs: P.kwargs) -> list[T]:
        return [item async for item in each(client, *args, **kwargs)]

    return method


def _async_one[**P, T](operation: _Operation[P, T]) -> Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]]:
    every = _async_all(operation)

    @wraps(operation)
    async def method(client: AsyncClient, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return (await every(client, *args, **kwargs))[0]

    return method


class AsyncClient:
    """For trio and asyncio. All its waiting calls share one thread and one connection."""

    def __init__(self, home: str | os.PathLike[str] | None = None) -> None:
        self._exchange = Exchange(Home(home), load_config())

    submit = _async_one(operations.submit)
    submit_many = _async_all(operations.submit_many)
    map = _async_one(operations.map_over)
    get = _async_one(operations.get)
    tasks = _async_all(operations.tasks)
    wait = _async_one(operations.wait)
    wait_all = _async_all(operations.wait_all)
    as_completed = _async_each(operations.as_completed)
    cancel = _async_all(operations.cancel)
    retry = _async_one(operations.retry)
    events = _async_each(operations.events)
    output = _async_one(operations.output)
