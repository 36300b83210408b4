"""An upstream on loopback, whose every answer is decided by a function."""

import asyncio
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import cast

from httptools import HttpRequestParser

from harness import wire

STREAM_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
LAST_CHUNK = b"0\r\n\r\n"
LARGE_READ = 128 * 1024


def response(body: bytes, status: int = 200) -> bytes:
    return b"HTTP/1.1 %d \r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%b" % (status, len(body), body)


def chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)


class Exchange(asyncio.Protocol):
    """One connection, and the request that it carries at the moment."""

    transport: asyncio.Transport

    def __init__(self, mock: "Mock") -> None:
        self.mock, self.parser = mock, HttpRequestParser(self)
        self.parts: list[bytes] = []
        self.is_blocked = False
        self.on_unblocked: Callable[[], None] = lambda: None

    @property
    def body(self) -> bytes:
        return b"".join(self.parts)

    def write(self, data: bytes) -> None:
        if not self.transport.is_closing():
            self.transport.write(data)

    def answer(self, body: bytes = wire.ANSWER, status: int = 200) -> None:
        self.write(response(body, status))

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast("asyncio.Transport", transport)
        self.transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.mock.exchanges.add(self)

    def connection_lost(self, _error: Exception | None) -> None:
        self.mock.exchanges.discard(self)

    def data_received(self, data: bytes) -> None:
        # The load shares this thread, so reading a large body at one go would show as the gateway's delay.
        if len(data) >= LARGE_READ:
            self.transport.pause_reading()
            asyncio.get_running_loop().call_soon(self._read_on)
        self.parser.feed_data(data)

    def _read_on(self) -> None:
        if not self.transport.is_closing():
            self.transport.resume_reading()

    def pause_writing(self) -> None:
        self.is_blocked = True

    def resume_writing(self) -> None:
        self.is_blocked = False
        asyncio.get_running_loop().call_soon(self.on_unblocked)

    def on_message_begin(self) -> None:
        self.parts = []

    def on_body(self, part: bytes) -> None:
        self.parts.append(part)

    def on_message_complete(self) -> None:
        if self.parser.get_method() != b"POST":
            self.answer(wire.error("not_found", "The mock has only chat completions."), 404)
            return
        self.mock.calls += 1
        self.mock.handler(self)


class Mock:
    def __init__(self, port: int) -> None:
        self.port, self.calls = port, 0
        self.exchanges: set[Exchange] = set()
        self.handler: Callable[[Exchange], object] = Exchange.answer

    def hold(self) -> list[Exchange]:
        """Leaves calls unanswered from now on, and collects them."""
        held: list[Exchange] = []
        self.handler = held.append
        return held

    def release(self, held: list[Exchange]) -> None:
        self.handler = Exchange.answer
        for exchange in held:
            exchange.answer()


@asynccontextmanager
async def mock_upstream() -> AsyncIterator[Mock]:
    loop, listener = asyncio.get_running_loop(), socket.create_server(("127.0.0.1", 0), backlog=4096)
    mock, adopting = Mock(listener.getsockname()[1]), set[asyncio.Task[object]]()

    # uvloop's own server accepts one connection at each turn of the loop, and so stalls a burst of them.
    def accept_all() -> None:
        with suppress(BlockingIOError):
            while True:
                task = loop.create_task(loop.connect_accepted_socket(lambda: Exchange(mock), listener.accept()[0]))
                adopting.add(task)
                task.add_done_callback(adopting.discard)

    listener.setblocking(False)
    loop.add_reader(listener, accept_all)
    try:
        yield mock
    finally:
        loop.remove_reader(listener)
        listener.close()
        for exchange in list(mock.exchanges):
            exchange.transport.abort()
