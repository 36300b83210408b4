"""Outrigger against nginx alone: large bodies, streams, and 5,000 streams held open."""

import asyncio
from functools import partial
from statistics import median

from comparison.peers import Nginx, Outrigger, Peer
from comparison.wrk import Wrk
from harness import report, samples, wire
from harness.client import eventually, in_lanes
from harness.gateway import Gateway
from harness.mock import LAST_CHUNK, STREAM_HEAD, Exchange, chunk, mock_upstream

ROUNDS, SECONDS = 3, 2
EVENTS, EVENT = 100, wire.text_event(" word")
STREAM = EVENT * EVENTS + wire.STREAM_END
PACED_STREAMS, PACED_AT_ONCE, EVENT_GAP = 128, 32, 0.005
OPEN_STREAMS = 5000


async def saturated_cpu(peer: Peer, request: bytes, reply: bytes) -> float:
    async with Nginx().as_mock(reply) as mock, peer.start(mock.port) as gateway:
        if (await gateway.client.post(request)).body != reply:
            raise ChildProcessError(f"{peer.name} changed the mock's reply")
        return (await Wrk().saturate(gateway, request, SECONDS)).cpu_seconds_each * 1e6


def drip(exchange: Exchange, sent: int = 0) -> None:
    if sent == EVENTS:
        exchange.write(chunk(wire.STREAM_END) + LAST_CHUNK)
    else:
        exchange.write((b"" if sent else STREAM_HEAD) + chunk(EVENT))
        asyncio.get_running_loop().call_later(EVENT_GAP, drip, exchange, sent + 1)


async def paced_cpu(peer: Peer) -> float:
    async with mock_upstream() as mock, peer.start(mock.port) as gateway:
        await gateway.client.post(wire.SMALL_REQUEST)
        mock.handler, cpu = drip, gateway.process.cpu_seconds()
        replies = await in_lanes(PACED_AT_ONCE, PACED_STREAMS, lambda _: gateway.client.post(wire.STREAM_REQUEST))
        if any(reply.body != STREAM for reply in replies):
            raise ChildProcessError(f"{peer.name} changed the mock's stream")
        return (gateway.process.cpu_seconds() - cpu) / PACED_STREAMS * 1e6


def streams_begun(gateway: Gateway, count: int) -> bool:
    return sum(connection.reply.body == EVENT for connection in gateway.client.connections) >= count


async def open_stream_kib(peer: Peer) -> float:
    async with mock_upstream() as mock, peer.start(mock.port) as gateway:
        await gateway.client.post(wire.SMALL_REQUEST)
        mock.handler, before = lambda exchange: exchange.write(STREAM_HEAD + chunk(EVENT)), gateway.process.resident()
        for count in range(1, OPEN_STREAMS + 1):
            gateway.client.post(wire.STREAM_REQUEST)
            if count % 250 == 0 and not await eventually(partial(streams_begun, gateway, count)):
                raise ChildProcessError(f"{peer.name} did not open {count} streams; is `ulimit -Hn` above 12,000?")
        return (gateway.process.resident() - before) / OPEN_STREAMS / 1024


async def run(_: list[Peer]) -> None:
    history = wire.request(*samples.agent_history(75, 4800))
    measures = {
        "CPU per 400 KB agent history, µs": partial(saturated_cpu, request=history, reply=wire.ANSWER),
        "CPU per stream of 100 events, sent at once, µs": partial(
            saturated_cpu, request=wire.STREAM_REQUEST, reply=STREAM
        ),
        "CPU per stream of 100 events, 5 ms apart, µs": partial(paced_cpu),
        "Memory per open stream, 5,000 open, KiB": partial(open_stream_kib),
    }
    outrigger, nginx, rows = Outrigger(), Nginx(), []
    for name, measure in measures.items():
        report.progress(name)
        pairs = [(await measure(outrigger), await measure(nginx)) for _ in range(ROUNDS)]
        ours, theirs = (median(side) for side in zip(*pairs, strict=True))
        rows.append((name, *map(report.figure, (ours, theirs, ours / theirs))))
    report.table(["Against the floor", outrigger.name, nginx.name, "Times"], rows)
