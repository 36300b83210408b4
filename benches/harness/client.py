"""An HTTP client that costs little more than its system calls, since it shares the machine with what it measures."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self, cast

from httptools import HttpParserError, HttpResponseParser

CHAT = "/v1/chat/completions"
API_KEY = "sk-bench-0123456789abcdef0123456789abcdef"
HEADERS = {"content-type": "application/json", "authorization": f"Bearer {API_KEY}"}
# Shorter than any server's keep-alive, so that no request meets a closing connection.
LONGEST_IDLE = 3.0


@dataclass(slots=True)
class Reply:
    sent_at: float
    seconds: float = 0.0
    status: int = 0
    headers: dict[bytes, bytes] = field(default_factory=dict)
    body: bytearray = field(default_factory=bytearray)
    # False if the connection closed or failed first.
    is_whole: bool = False

    @property
    def ok(self) -> bool:
        return self.is_whole and self.status == 200

    def json(self) -> Any:
        return json.loads(self.body)

    def label(self) -> str:
        """The status, with the code of an error."""
        if not self.is_whole:
            return "broken connection"
        try:
            return f"{self.status} {self.json()['error']['code']}"
        except (ValueError, LookupError, TypeError):
            return str(self.status)


class Connection(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self, client: "Client") -> None:
        self.client, self.parser = client, HttpResponseParser(self)
        self.reply = Reply(0)
        self.waiter: asyncio.Future[Reply] | None = None
        self.idle_since = 0.0

    def send(self, request: bytes, reply: Reply, waiter: asyncio.Future[Reply]) -> None:
        self.reply, self.waiter = reply, waiter
        self.transport.write(request)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast("asyncio.Transport", transport)
        self.client.connections.add(self)

    def data_received(self, data: bytes) -> None:
        try:
            self.parser.feed_data(data)
        except HttpParserError:
            self.client.stray_replies += 1
            self.transport.abort()

    def connection_lost(self, _error: Exception | None) -> None:
        self.client.connections.discard(self)
        self._finish()

    def on_header(self, name: bytes, value: bytes) -> None:
        self.reply.headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        self.client.stray_replies += self.waiter is None
        self.reply.status = self.parser.get_status_code()

    def on_body(self, chunk: bytes) -> None:
        self.reply.body += chunk

    def on_message_complete(self) -> None:
        self.reply.is_whole = True
        self._finish()
        if self.parser.should_keep_alive() and not self.transport.get_write_buffer_size():
            self.idle_since = time.perf_counter()
            self.client.idle.append(self)
        else:
            self.transport.abort()

    def _finish(self) -> None:
        waiter, self.waiter = self.waiter, None
        if waiter and not waiter.done():
            self.reply.seconds = time.perf_counter() - self.reply.sent_at
            waiter.set_result(self.reply)


class Client:
    """Reuses an idle connection, or else opens one. It never resends."""

    def __init__(self, port: int, path: str = CHAT, headers: Mapping[str, str] | None = None) -> None:
        self.port, self.path = port, path
        self.headers = {"host": f"127.0.0.1:{port}", **HEADERS, **(headers or {})}
        self.connections: set[Connection] = set()
        self.idle: list[Connection] = []
        # Replies that were not HTTP, or that nobody had asked for.
        self.stray_replies = 0
        self._loop = asyncio.get_running_loop()
        self._connecting: set[asyncio.Task[None]] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.hang_up()

    def hang_up(self) -> None:
        for task in self._connecting:
            task.cancel()
        for connection in list(self.connections):
            connection.transport.abort()

    def head(self, headers: Mapping[str, str] | None = None, start: str = "") -> bytes:
        """All but the length and the blank line."""
        lines = "".join(f"{name}: {value}\r\n" for name, value in {**self.headers, **(headers or {})}.items())
        return f"{start or f'POST {self.path}'} HTTP/1.1\r\n{lines}".encode()

    def post(self, body: bytes, headers: Mapping[str, str] | None = None) -> asyncio.Future[Reply]:
        return self.send(with_body(self.head(headers), body))

    def get(self, path: str) -> asyncio.Future[Reply]:
        return self.send(self.head(start=f"GET {path}") + b"\r\n")

    def send(self, request: bytes) -> asyncio.Future[Reply]:
        reply, waiter = Reply(time.perf_counter()), self._loop.create_future()
        while self.idle:
            connection = self.idle.pop()
            if reply.sent_at - connection.idle_since < LONGEST_IDLE and not connection.transport.is_closing():
                connection.send(request, reply, waiter)
                return waiter
            connection.transport.abort()
        task = self._loop.create_task(self._connect_and_send(request, reply, waiter))
        self._connecting.add(task)
        task.add_done_callback(self._connecting.discard)
        return waiter

    async def _connect_and_send(self, request: bytes, reply: Reply, waiter: asyncio.Future[Reply]) -> None:
        try:
            _, connection = await self._loop.create_connection(lambda: Connection(self), "127.0.0.1", self.port)
        except OSError:
            connection = None
        if connection and not connection.transport.is_closing():
            connection.send(request, reply, waiter)
        elif not waiter.done():
            waiter.set_result(reply)


def with_body(head: bytes, body: bytes) -> bytes:
    return b"%bcontent-length: %d\r\n\r\n%b" % (head, len(body), body)


async def in_lanes(lanes: int, count: int, call: Callable[[int], Awaitable[Reply]]) -> list[Reply]:
    """Makes `count` calls, `lanes` at a time."""
    numbers, replies = iter(range(count)), dict[int, Reply]()

    async def lane() -> None:
        for number in numbers:
            replies[number] = await call(number)

    await asyncio.gather(*(lane() for _ in range(lanes)))
    return [replies[number] for number in range(count)]


async def eventually(condition: Callable[[], bool], seconds: float = 60) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(0.01)
    return True
