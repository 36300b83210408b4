"""Plays seeds side by side, each with its own gateway and providers, and reports on them."""

import asyncio
import gc
import time
from collections import Counter
from contextlib import AsyncExitStack
from dataclasses import dataclass

from harness import report
from harness.gateway import outrigger
from harness.mock import mock_upstream
from stresses.differential.calls import Api, Call, Content
from stresses.differential.plays import Finding, Kind, Play, compare, play
from stresses.differential.schedule import TROUBLES, Schedule
from stresses.trial import Trial

SEEDS_AT_ONCE = 24
SEEDS_AT_ONCE_AFTER_STALLS = (4, 1)
# About what a call costs this process, on both sides. Seeds start no faster.
SECONDS_PER_CALL = 0.012
# How late the event loop may wake before seeds are held back, and before their timeouts prove nothing.
BUSY_SECONDS = 0.1
STALL_SECONDS = 0.5
FINDINGS_SHOWN = 5


@dataclass
class Result:
    schedule: Schedule
    direct: Play
    gateway: Play
    findings: list[Finding]
    panics: list[str]
    has_stalled: bool

    def is_in_doubt(self) -> bool:
        """A stall can make a call time out, but excuses no wrong answer."""
        is_wrong = self.panics or any(finding.kind is Kind.CHANGED for finding in self.findings)
        return self.has_stalled and bool(self.findings) and not is_wrong


class Runner:
    def __init__(self) -> None:
        self.stalls, self._busy_at = 0, 0.0
        self._launching = asyncio.Lock()

    async def watch_load(self) -> None:
        while True:
            due = time.monotonic() + 0.05
            await asyncio.sleep(0.05)
            lateness = time.monotonic() - due
            self.stalls += lateness > STALL_SECONDS
            if lateness > BUSY_SECONDS:
                self._busy_at = time.monotonic()

    async def _wait_for_calm(self) -> None:
        """Not for long, since the load may be another program's."""
        for _ in range(30):
            if time.monotonic() - self._busy_at > 0.5:
                return
            await asyncio.sleep(0.1)

    async def play_all(self, seeds: list[int], at_once: int) -> dict[int, Result]:
        slots = asyncio.Semaphore(at_once)

        async def in_turn(seed: int) -> Result:
            async with slots:
                return await self._play_both(Schedule(seed))

        return dict(zip(seeds, await asyncio.gather(*map(in_turn, seeds)), strict=True))

    async def _play_both(self, schedule: Schedule) -> Result:
        async with AsyncExitStack() as servers:
            # One at a time: it spreads the load, and no mock takes the port that was picked for a gateway.
            async with self._launching:
                await asyncio.sleep(len(schedule.calls) * SECONDS_PER_CALL)
                await self._wait_for_calm()
                alone, behind = [await servers.enter_async_context(mock_upstream()) for _ in range(2)]
                gateway = await servers.enter_async_context(outrigger(behind.port))
            stalls = self.stalls
            direct, through = await asyncio.gather(
                play(schedule, alone, alone.port), play(schedule, behind, gateway.client.port)
            )
            gateway.process.ensure_running()
            panics = [line for line in gateway.process.log.read_text().splitlines() if "panicked" in line]
        return Result(schedule, direct, through, list(compare(schedule, direct, through)), panics, self.stalls > stalls)


async def warm_up() -> None:
    """The SDKs import and build their types at first use, which would stall the first seeds."""
    schedule = Schedule(0)
    kinds = [(api, is_streamed) for api in Api for is_streamed in (False, True)]
    schedule.downtime, schedule.calls = None, []
    for content in (Content.TEXT, Content.TEXT_AT_LIMIT, Content.TOOL_CALLS):
        for api, is_streamed in kinds:
            schedule.calls.append(Call(len(schedule.calls), "warm-up", 0, 0, api, is_streamed, content, has_key=False))
    async with mock_upstream() as mock:
        await play(schedule, mock, mock.port)
    gc.collect()
    gc.freeze()


def seeds(trial: Trial) -> list[int]:
    return trial.seeds or list(range(trial.size(200, len(TROUBLES))))


async def run(trial: Trial) -> None:
    await warm_up()
    runner = Runner()
    watch = asyncio.create_task(runner.watch_load())
    try:
        results = await runner.play_all(seeds(trial), SEEDS_AT_ONCE)
        for at_once in SEEDS_AT_ONCE_AFTER_STALLS:
            if doubtful := [seed for seed, result in results.items() if result.is_in_doubt()]:
                report.progress(f"this machine stalled, so these seeds are played again: {doubtful}")
                results |= await runner.play_all(doubtful, at_once)
    finally:
        watch.cancel()
    print_totals(list(results.values()))
    for seed, result in results.items():
        if trial.seeds or result.findings:
            print_seed(result, in_full=len(trial.seeds) == 1)
        kinds = Counter(finding.kind.value for finding in result.findings)
        summary = "; ".join([*(f"{kind}: {count}" for kind, count in kinds.items()), *result.panics[:1]])
        trial.check(not summary, f"seed {seed}: {summary}; replay with `{replay_command(trial, seed)}`")


def replay_command(trial: Trial, seed: int) -> str:
    return f"benches/stress{' --short' * trial.short} --seed {seed} differential"


def print_totals(results: list[Result]) -> None:
    def column(plays: list[Play]) -> list[int]:
        pairs = [(result.schedule, one) for result, one in zip(results, plays, strict=True)]
        calls = [(call, one) for schedule, one in pairs for call in schedule.calls]
        outages = [one for schedule, one in pairs if schedule.downtime and schedule.downtime.is_outage]
        return [
            len(calls),
            sum(one.answered(call) for call, one in calls),
            sum(one.misled(call) for call, one in calls),
            sum(one.attempts[call.number] for call, one in calls),
            sum(one.attempts_in_downtime for one in outages),
        ]

    names = ["Calls", "Answered", "Wrong or short, with no error", "Upstream calls", "Upstream calls during outages"]
    columns = column([result.direct for result in results]), column([result.gateway for result in results])
    rows = ([name, f"{direct:,}", f"{gateway:,}"] for name, direct, gateway in zip(names, *columns, strict=True))
    report.table([f"Seeds: {len(results)}", "Direct", "Through the gateway"], rows)


def print_seed(result: Result, in_full: bool) -> None:
    schedule = result.schedule
    print(f"Seed {schedule.seed}: {schedule}.\n")
    if in_full:
        for call in sorted(schedule.calls, key=lambda call: call.at):
            print(f"- {call}")
        print()
    shown = result.findings if in_full else result.findings[:FINDINGS_SHOWN]
    for finding in shown:
        print(f"- {finding.kind.name}: {finding.detail}")
    if len(shown) < len(result.findings):
        print(f"- and {len(result.findings) - len(shown)} more")
    print()
