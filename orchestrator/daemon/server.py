"""The socket. It carries no job: a client names jobs to be read again, and hears which have changed.

client: {"read": [ids], "all": false}      daemon: {"changed": [ids], "answered": number of requests dealt with}
"""

import os
import socket
import struct
from collections.abc import Callable
from contextlib import suppress

import anyio
import msgspec
from msgspec import Struct

from orchestrator.daemon.damper import Damper
from orchestrator.engine.board import Board
from orchestrator.store import lease
from orchestrator.system import files

MAX_REQUEST_BYTES = 2**26


class Request(Struct):
    read: list[int] = []
    all: bool = False  # hear of every job, not only those named


class _Client:
    def __init__(self) -> None:
        self.interests: set[int] | None = set()
        self.changed: set[int] = set()
        self.asked = self.answered = 0
        self.news = anyio.Event()


class Server:
    def __init__(self, board: Board, check_doorbell: Callable[[], None]) -> None:
        self._board = board
        self._check_doorbell = check_doorbell
        self.clients: set[_Client] = set()
        self._directory = lease.open_directory(board.home)
        files.remove(lease.socket_path(self._directory))
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(lease.socket_path(self._directory))
        os.chmod(lease.socket_path(self._directory), files.PRIVATE_FILE)
        self._listener.listen(1024)
        self._listener.setblocking(False)

    def close(self) -> None:
        files.remove(lease.socket_path(self._directory))
        self._listener.close()
        os.close(self._directory)

    @property
    def is_asked(self) -> bool:
        return any(client.answered != client.asked for client in self.clients)

    def tell(self, changed: set[int], *, caught_up: bool) -> None:
        """News piles up in a set, so a slow client costs little and delays nobody."""
        for client in self.clients:
            client.changed |= changed if client.interests is None else changed & client.interests
            if client.changed or (caught_up and client.answered != client.asked):
                client.answered = client.asked if caught_up else client.answered
                client.news.set()

    async def serve(self) -> None:
        async with anyio.create_task_group() as connections:
            while True:
                await anyio.wait_readable(self._listener)
                try:
                    connection, _ = self._listener.accept()
                except OSError:
                    await anyio.sleep(0.05)
                    continue
                _, user, _ = struct.unpack("3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
                if user == os.geteuid() and len(self.clients) < _most_clients():
                    connection.setblocking(False)
                    self.clients.add(client := _Client())
                    connections.start_soon(self._converse, connection, client)
                else:
                    connection.close()

    async def _converse(self, connection: socket.socket, client: _Client) -> None:
        try:
            async with anyio.create_task_group() as halves:
                halves.start_soon(self._send, connection, client)
                with suppress(OSError, ValueError, RecursionError):
                    await self._receive(connection, client)
                halves.cancel_scope.cancel()
        finally:
            self.clients.discard(client)
            connection.close()

    async def _receive(self, connection: socket.socket, client: _Client) -> None:
        rest = b""
        while len(rest) < MAX_REQUEST_BYTES:
            await anyio.wait_readable(connection)
            if not (data := connection.recv(2**20)):
                return
            *lines, rest = (rest + data).split(b"\n")
            for line in lines:
                request = msgspec.json.decode(line, type=Request)
                if request.all:
                    client.interests = None
                    self._check_doorbell()
                elif client.interests is not None:
                    client.interests.update(request.read)
                client.changed.update(request.read)  # they may have changed while the request was on its way
                self._board.to_read.extend(request.read)
                client.asked += 1
            self._board.wake()

    async def _send(self, connection: socket.socket, client: _Client) -> None:
        damper, answered = Damper(), 0
        with suppress(OSError):
            while True:
                await client.news.wait()
                client.news = anyio.Event()
                changed, client.changed = client.changed, set()
                data = memoryview(msgspec.json.encode({"changed": changed, "answered": client.answered}) + b"\n")
                while data:
                    try:
                        data = data[connection.send(data, socket.MSG_NOSIGNAL) :]
                    except BlockingIOError:
                        await anyio.wait_writable(connection)
                if client.answered == answered:  # a client that asks is waiting for each answer
                    await damper.after_news()
                answered = client.answered


def _most_clients() -> int:
    """Leaves descriptors for the work itself. A client that is turned away polls the files."""
    return os.sysconf("SC_OPEN_MAX") // 2
