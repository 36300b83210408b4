"""The invariants that every part checks, and the record of those that broke."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from harness import wire
from harness.client import Client, Reply, eventually
from harness.gateway import Gateway, outrigger
from harness.mock import Mock, mock_upstream
from harness.process import MIB
from stresses.memory_cap import memory_cap

GAUGES = ("outrigger_queued", "outrigger_in_flight", "outrigger_buffered_bytes")
FITTED_TOKENS = 8000
FITTING = f"[context]\nmax_input_tokens = {FITTED_TOKENS}"


@dataclass
class Trial:
    short: bool
    peak_seconds: int
    most_memory: int
    seeds: list[int]
    part: str = ""
    checked: int = 0
    broken: list[str] = field(default_factory=list)

    def size(self, full: int, short: int) -> int:
        return short if self.short else full

    def check(self, holds: bool, otherwise: str) -> None:
        self.checked += 1
        if not holds:
            self.broken.append(f"{self.part}: {otherwise}")

    def check_speed(self, holds: bool, otherwise: str) -> None:
        if not self.short:
            self.check(holds, otherwise)

    def check_answered(self, replies: Iterable[Reply], what: str) -> None:
        wrong = Counter(reply.label() for reply in replies if not reply.ok or reply.body != wire.ANSWER)
        self.check(not wrong, f"{what}: not the upstream's answer: {dict(wrong)}")

    @asynccontextmanager
    async def serving(self, config: str = "") -> AsyncIterator[tuple[Gateway, Mock]]:
        """A fresh gateway that has answered once. Whatever it is put through, it must come out sound."""
        async with (
            mock_upstream() as mock,
            outrigger(mock.port, config) as gateway,
            memory_cap(gateway.process, self.most_memory),
        ):
            self.check_answered([await gateway.client.post(wire.SMALL_REQUEST)], "the first request")
            yield gateway, mock
            await self._check_sound(gateway)

    async def _check_sound(self, gateway: Gateway) -> None:
        process = gateway.process
        process.ensure_running()
        gateway.client.hang_up()
        self.check(not gateway.client.stray_replies, "a reply was not HTTP, or came twice")
        # The kernel's own record, for a spike too short for the watchdog to see.
        peak, cap = process.peak_resident(), self.most_memory
        self.check(peak <= cap, f"memory reached {peak // MIB} MiB, over the cap of {cap // MIB}")
        deadline = time.monotonic() + 20
        while True:
            gauges = {name: sum((await scrape(gateway, name)).values()) for name in GAUGES}
            if not any(gauges.values()) or time.monotonic() > deadline:
                break
            await asyncio.sleep(0.05)
        self.check(not any(gauges.values()), f"gauges did not return to zero: {gauges}")
        process.child.terminate()
        await eventually(lambda: process.child.poll() is not None, 30)
        self.check(process.child.returncode == 0, f"no clean exit on SIGTERM: status {process.child.returncode}")
        with process.log.open("rb") as log:
            panics = [line for line in log if b"panicked" in line]
        self.check(not panics, f"a panic: {panics[:1]}")


async def scrape(gateway: Gateway, metric: str) -> dict[str, float]:
    """The metric's series, by their labels."""
    with Client(gateway.client.port) as client:
        reply = await client.get("/metrics")
    samples = (line.rsplit(" ", 1) for line in reply.body.decode().splitlines())
    series = {sample[0]: float(sample[1]) for sample in samples if sample[0].partition("{")[0] == metric}
    if not series:
        raise LookupError(f"/metrics answered {reply.label()} without `{metric}`")
    return series


async def wait_for_queue(gateway: Gateway, length: int) -> None:
    async with asyncio.timeout(30):
        while sum((await scrape(gateway, "outrigger_queued")).values()) < length:
            await asyncio.sleep(0.05)


def was_fitted(reply: Reply) -> bool:
    return 0 < int(reply.headers.get(b"x-outrigger-tokens-after", 0)) <= FITTED_TOKENS
