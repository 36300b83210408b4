"""Ten times the usual size in each direction: CPU time and memory must grow no faster."""

import asyncio
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial

from harness import report, samples, wire
from harness.client import eventually, in_lanes, with_body
from harness.gateway import Gateway
from harness.mock import STREAM_HEAD, Exchange, Mock, chunk
from harness.process import MIB
from stresses.trial import FITTING, Trial, scrape, wait_for_queue, was_fitted

FACTOR = 10
# Linear growth gives 10 and quadratic growth 100. The rest is room for caches and noise.
MOST_GROWTH = 20
# The allocator takes memory in steps, so less than this cannot be told from nothing.
MEMORY_STEP = 4 * MIB
CONCURRENCY = 8
LABEL_VALUES = 200


@dataclass
class Load:
    trial: Trial
    gateway: Gateway
    mock: Mock
    size: int
    cpu: float = 0
    memory: int = 0

    @property
    def repeats(self) -> int:
        return self.trial.size(10, short=1)

    @asynccontextmanager
    async def measured(self) -> AsyncIterator[None]:
        process = self.gateway.process
        process.forget_peak()
        cpu, resident = process.cpu_seconds(), process.resident()
        yield
        self.cpu, self.memory = process.cpu_seconds() - cpu, max(0, process.peak_resident() - resident)


async def body(load: Load) -> None:
    request = wire.request(wire.user(samples.log(load.size)))
    held: list[bytes] = []

    def keep(exchange: Exchange) -> None:
        held[:] = [exchange.body]
        exchange.answer()

    load.mock.handler = keep
    async with load.measured():
        replies = await in_lanes(1, load.repeats, lambda _: load.gateway.client.post(request))
    load.trial.check_answered(replies, "body")
    load.trial.check(held == [request], "the body was changed on its way")
    is_lean = load.memory <= 2 * load.size + 4 * MEMORY_STEP
    load.trial.check_speed(is_lean, f"forwarding {load.size:,} bytes took {load.memory // MIB} MiB")


async def messages(load: Load) -> None:
    # The first to be fitted loads the vocabulary.
    await load.gateway.client.post(wire.request(*samples.agent_history(50, 1000)))
    requests = [wire.request(*samples.agent_history(load.size // 2, 600, seed + 1)) for seed in range(load.repeats)]
    async with load.measured():
        replies = await in_lanes(1, load.repeats, lambda at: load.gateway.client.post(requests[at]))
    load.trial.check_answered(replies, "messages")
    load.trial.check(all(map(was_fitted, replies)), "a long history was not fitted")


async def tools(load: Load) -> None:
    offered = [samples.tool(f"refund_{number}", samples.prose(200, number)) for number in range(load.size)]
    request = wire.request(wire.user("Refund order A1."), tools=offered)
    broken = wire.completion(wire.calling(f"refund_{load.size - 1}", '{"order": "A1", "amount": 5,}'))
    load.mock.handler = lambda exchange: exchange.answer(broken)
    async with load.measured():
        replies = await in_lanes(1, load.repeats * 10, lambda _: load.gateway.client.post(request))
    repaired = [reply.headers.get(b"x-outrigger-tool-guard") == b"repaired" for reply in replies]
    load.trial.check(all(repaired), "a call to the last of many tools was not repaired")


async def one_each(load: Load, header: str, prefix: str) -> None:
    post = partial(load.gateway.client.post, wire.SMALL_REQUEST)
    replies = await in_lanes(32, load.size, lambda number: post({header: f"{prefix}{number}"}))
    load.trial.check_answered(replies, header)


async def idempotency_keys(load: Load) -> None:
    calls = load.mock.calls
    async with load.measured():
        await one_each(load, "idempotency-key", "order-")
        await one_each(load, "idempotency-key", "order-")
    load.trial.check(load.mock.calls - calls == load.size, f"{load.mock.calls - calls} calls for {load.size} keys")


async def api_keys(load: Load) -> None:
    async with load.measured():
        await one_each(load, "authorization", "Bearer sk-tenant-")


async def agents(load: Load) -> None:
    async with load.measured():
        await one_each(load, "x-outrigger-agent", "agent-")
    series = [name for name in await scrape(load.gateway, "outrigger_tokens_total") if 'kind="output"' in name]
    load.trial.check(len(series) <= LABEL_VALUES + 1, f"{len(series)} agents have metrics of their own")


async def queue(load: Load) -> None:
    held = load.mock.hold()
    async with load.measured():
        waiters = [load.gateway.client.post(wire.SMALL_REQUEST) for _ in range(load.size)]
        await wait_for_queue(load.gateway, load.size - CONCURRENCY)
        load.trial.check(len(held) <= CONCURRENCY, f"{len(held)} calls at once, with a limit of {CONCURRENCY}")
        load.mock.release(held)
        load.trial.check_answered(await asyncio.gather(*waiters), "queue")


async def slow_readers(load: Load) -> None:
    """The upstream has no end of events, and the callers read none of them."""
    events, client, loop = chunk(wire.text_event("word " * 3000)), load.gateway.client, asyncio.get_running_loop()
    streams: list[Exchange] = []
    last_write = loop.time()

    def pour(exchange: Exchange) -> None:
        nonlocal last_write
        if not exchange.is_blocked and not exchange.transport.is_closing():
            exchange.write(events)
            last_write = loop.time()
            loop.call_soon(pour, exchange)

    def begin(exchange: Exchange) -> None:
        streams.append(exchange)
        exchange.on_unblocked = partial(pour, exchange)
        exchange.write(STREAM_HEAD)
        pour(exchange)

    load.mock.handler = begin
    async with load.measured():
        readers = [socket.create_connection(("127.0.0.1", client.port)) for _ in range(load.size)]
        for reader in readers:
            reader.sendall(with_body(client.head(), wire.STREAM_REQUEST))
        is_held_back = await eventually(
            lambda: sum(stream.is_blocked for stream in streams) == load.size and loop.time() - last_write > 0.5
        )
    load.trial.check(is_held_back, "the upstream was not held back")
    load.mock.handler = Exchange.answer
    load.trial.check_answered([await client.post(wire.SMALL_REQUEST)], "beside slow readers")
    for reader in readers:
        reader.close()
    is_freed = await eventually(lambda: all(stream.transport.is_closing() for stream in streams))
    load.trial.check(is_freed, "upstream calls outlived the readers who left")


@dataclass
class Direction:
    name: str
    apply: Callable[[Load], Awaitable[None]]
    usual: int
    short: int
    config: str = ""


DIRECTIONS = [
    Direction("Bytes in a body", body, 4_000_000, short=200_000),
    Direction("Messages, fitted", messages, 1000, short=100, config=FITTING),
    Direction("Tools, with a call to repair", tools, 128, short=16),
    Direction("Idempotency keys, each sent twice", idempotency_keys, 5000, short=30),
    Direction("Callers' API keys", api_keys, 3000, short=30),
    Direction("Agents", agents, 2000, short=30),
    Direction("Requests in the queue", queue, 1000, short=30, config=f"concurrency = {CONCURRENCY}"),
    Direction("Callers who stop reading", slow_readers, 20, short=1),
]


async def measure(trial: Trial, direction: Direction, size: int) -> Load:
    async with trial.serving(direction.config) as (gateway, mock):
        load = Load(trial, gateway, mock, size)
        await direction.apply(load)
    return load


async def run(trial: Trial) -> None:
    rows = []
    for direction in DIRECTIONS:
        size = trial.size(direction.usual, short=direction.short)
        usual, large = await measure(trial, direction, size), await measure(trial, direction, size * FACTOR)
        if not trial.short and large.cpu > MOST_GROWTH * usual.cpu:
            # A busy host can double one measurement, but growth that is worse than linear shows every time.
            large = await measure(trial, direction, size * FACTOR)
        cpu = f"{report.figure(usual.cpu * 1000)} → {report.figure(large.cpu * 1000)}"
        memory = f"{usual.memory / MIB:.0f} → {large.memory / MIB:.0f}"
        trial.check_speed(large.cpu <= MOST_GROWTH * usual.cpu, f"{direction.name}: CPU {cpu} ms")
        trial.check(large.memory <= MOST_GROWTH * max(usual.memory, MEMORY_STEP), f"{direction.name}: {memory} MiB")
        rows.append((direction.name, f"{size:,} → {large.size:,}", cpu, f"{large.cpu / usual.cpu:.1f}", memory))
    report.table(["Direction", "Size", "CPU, ms", "CPU, times", "Added memory at its peak, MiB"], rows)
