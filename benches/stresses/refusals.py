"""Past each limit, the refusal must be quick and clear, and the next caller served."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from harness import report, samples, wire
from harness.client import Reply, eventually, with_body
from harness.gateway import Gateway
from harness.mock import LAST_CHUNK, STREAM_HEAD, Exchange, Mock, chunk
from harness.process import MIB
from stresses.trial import FITTING, Trial, wait_for_queue

SLOWEST_SECONDS = 1.0
MAX_QUEUE = 50


async def announced_body(gateway: Gateway, _: Mock) -> list[Reply]:
    reply = await gateway.client.send(gateway.client.head() + b"content-length: %d\r\n\r\n" % (640 * MIB))
    gateway.client.hang_up()
    return [reply]


async def chunked_body(gateway: Gateway, _: Mock) -> list[Reply]:
    head = gateway.client.head({"transfer-encoding": "chunked"})
    return [await gateway.client.send(b"".join([head, b"\r\n", *[chunk(b" " * MIB)] * 80, LAST_CHUNK]))]


async def many_bodies(gateway: Gateway, mock: Mock) -> list[Reply]:
    request, held = with_body(gateway.client.head(), wire.request(wire.user("a" * 4 * MIB))), mock.hold()
    waiters = [gateway.client.send(request) for _ in range(40)]
    await eventually(lambda: len(held) + sum(waiter.done() for waiter in waiters) >= len(waiters))
    refused = [waiter.result() for waiter in waiters if waiter.done()]
    mock.release(held)
    await asyncio.gather(*waiters)
    return refused


async def full_queue(gateway: Gateway, mock: Mock) -> list[Reply]:
    held = mock.hold()
    admitted = [gateway.client.post(wire.SMALL_REQUEST) for _ in range(MAX_QUEUE + 1)]
    await wait_for_queue(gateway, MAX_QUEUE)
    refused = await asyncio.gather(*(gateway.client.post(wire.SMALL_REQUEST) for _ in range(9 * MAX_QUEUE)))
    mock.release(held)
    await asyncio.gather(*admitted)
    return refused


def long_header(name: str, length: int) -> Callable[[Gateway, Mock], Awaitable[list[Reply]]]:
    async def send(gateway: Gateway, _: Mock) -> list[Reply]:
        return [await gateway.client.post(wire.SMALL_REQUEST, {name: "a" * length})]

    return send


async def tools_past_the_window(gateway: Gateway, _: Mock) -> list[Reply]:
    offered = [samples.tool(f"refund_{number}", samples.prose(400, number)) for number in range(400)]
    return [await gateway.client.post(wire.request(wire.user("Refund order A1."), tools=offered))]


async def endless_event(gateway: Gateway, mock: Mock) -> list[Reply]:
    stream = b"".join([STREAM_HEAD, chunk(b"data: "), *[chunk(b"a" * MIB)] * 80])
    mock.handler = lambda exchange: exchange.write(stream)
    return [await gateway.client.post(wire.STREAM_REQUEST)]


@dataclass
class Limit:
    name: str
    exceed: Callable[[Gateway, Mock], Awaitable[list[Reply]]]
    refusal: str
    config: str = ""


LIMITS = [
    Limit("A body announced as 640 MiB", announced_body, "413 request_too_large"),
    Limit("A body of 80 MiB, unannounced", chunked_body, "413 request_too_large"),
    Limit("Ten times `max_buffered` of 16 MiB", many_bodies, "503 overloaded", '[server]\nmax_buffered = "16MiB"'),
    Limit("Ten times `max_queue` of 50", full_queue, "429 queue_full", f"concurrency = 1\nmax_queue = {MAX_QUEUE}"),
    Limit("Headers of 129 KiB", long_header("x-padding", 129 << 10), "431"),
    Limit("An idempotency key of 2,550 characters", long_header("idempotency-key", 2550), "400 invalid_header"),
    Limit("An agent's name of 2,560 characters", long_header("x-outrigger-agent", 2560), "400 invalid_header"),
    Limit("Tools that outgrow the window", tools_past_the_window, "400 context_length_exceeded", FITTING),
    Limit("An upstream event with no end", endless_event, "502 upstream_bad_response", "[retry]\nmax_retries = 0"),
]


async def run(trial: Trial) -> None:
    rows = []
    for limit in LIMITS:
        async with trial.serving(limit.config) as (gateway, mock):
            replies = await limit.exceed(gateway, mock)
            peak = gateway.process.peak_resident()
            mock.handler = Exchange.answer
            trial.check_answered([await gateway.client.post(wire.SMALL_REQUEST)], f"after {limit.name}")
        seen = ", ".join(sorted({reply.label() for reply in replies}))
        slowest = max((reply.seconds for reply in replies), default=0)
        trial.check(seen == limit.refusal, f"{limit.name}: got `{seen}`, not `{limit.refusal}`")
        trial.check_speed(slowest <= SLOWEST_SECONDS, f"{limit.name}: refused only after {slowest:.1f} s")
        rows.append((limit.name, f"`{seen}`", report.figure(slowest * 1000), f"{peak / MIB:.0f}"))
    report.table(["Past a limit", "Reply", "Slowest, ms", "Peak memory, MiB"], rows)
