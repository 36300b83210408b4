"""CPU per request, requests a second, added latency, memory and start-up time."""

import time
from dataclasses import dataclass, field
from statistics import median

from comparison.peers import Nginx, Peer
from comparison.wrk import Round, Wrk
from harness import report, samples, wire
from harness.client import Client, Reply
from harness.gateway import Gateway
from harness.process import MIB

REQUEST = wire.request(wire.user(samples.prose(950)))
ROUNDS = 3
WARM_UP_SECONDS, LOAD_SECONDS, LATENCY_SECONDS = 3, 4, 3


def answered(reply: Reply) -> Reply:
    if not reply.ok or b"warehouse" not in reply.body:
        raise ChildProcessError(f"not the mock's answer: {reply.label()} {reply.body[:500]!r}")
    return reply


@dataclass
class Figures:
    """One entry for each start of the gateway, but for the latencies, which are pooled."""

    start_up: list[float] = field(default_factory=list)
    idle: list[int] = field(default_factory=list)
    peak: list[int] = field(default_factory=list)
    rounds: list[Round] = field(default_factory=list)
    direct: list[float] = field(default_factory=list)
    through: list[float] = field(default_factory=list)

    @property
    def cpu(self) -> float:
        return median(one.cpu_seconds_each for one in self.rounds)

    def added_latency(self, share: float) -> float:
        return report.percentile(self.through, share) - report.percentile(self.direct, share)

    async def measure(self, gateway: Gateway, request: bytes, mock: Client, wrk: Wrk) -> None:
        answered(await gateway.client.post(request))
        self.start_up.append(time.perf_counter() - gateway.process.launched_at)
        self.idle.append(gateway.process.resident())
        await wrk.saturate(gateway, request, WARM_UP_SECONDS)
        await settle(gateway, request)
        deadline = time.monotonic() + LATENCY_SECONDS
        while time.monotonic() < deadline:
            self.direct.append(answered(await mock.post(REQUEST)).seconds)
            self.through.append(answered(await gateway.client.post(request)).seconds)
        self.rounds.append(await wrk.saturate(gateway, request, LOAD_SECONDS))
        if not self.rounds[-1].per_second:
            raise ChildProcessError(f"nothing was answered in {LOAD_SECONDS} s; is the machine busy?")
        self.peak.append(gateway.process.peak_resident())


async def settle(gateway: Gateway, request: bytes) -> None:
    """Waits out the requests that wrk left behind."""
    for _ in range(5):
        answered(await gateway.client.post(request))


async def run(peers: list[Peer]) -> None:
    wrk, results = Wrk(), {peer.name: Figures() for peer in peers}
    async with Nginx().as_mock(wire.ANSWER) as mock:
        for number in range(ROUNDS):
            for peer in peers:
                report.progress(f"speed, round {number + 1} of {ROUNDS}: {peer.name}")
                async with peer.start(mock.port) as gateway:
                    await results[peer.name].measure(gateway, peer.address(REQUEST), mock, wrk)
    figures = results.values()
    rows = {
        "CPU per request, µs": [one.cpu * 1e6 for one in figures],
        "The same, against the least": [one.cpu / min(other.cpu for other in figures) for one in figures],
        "Requests a second, on one core": [median(each.per_second for each in one.rounds) for one in figures],
        "Added latency p50, ms": [one.added_latency(0.5) * 1000 for one in figures],
        "Added latency p99, ms": [one.added_latency(0.99) * 1000 for one in figures],
        "Memory when idle, MiB": [median(one.idle) / MIB for one in figures],
        "Memory at its peak, MiB": [median(one.peak) / MIB for one in figures],
        "Start to first answer, ms": [median(one.start_up) * 1000 for one in figures],
    }
    report.table(["1 KB chat", *results], [(name, *map(report.figure, row)) for name, row in rows.items()])
