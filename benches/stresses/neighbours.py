"""One caller's 50 MB request must not hold up the others' small ones."""

import asyncio
from collections.abc import Awaitable

from harness import report, samples, wire
from harness.client import Client, Reply, with_body
from stresses.trial import FITTING, Trial, was_fitted

# One I/O thread is filled before the next is used, so they all share the large request's.
NEIGHBOURS = 8
SLOWEST_SECONDS = 0.1


async def small_requests_during(client: Client, work: Awaitable[object]) -> list[Reply]:
    task, replies = asyncio.ensure_future(work), list[Reply]()

    async def neighbour() -> None:
        while not task.done():
            replies.append(await client.post(wire.SMALL_REQUEST))
            await asyncio.sleep(0.005)

    await asyncio.gather(*(neighbour() for _ in range(NEIGHBOURS)))
    return replies


def row(name: str, seconds: float, replies: list[Reply]) -> list[str]:
    times = [report.percentile((reply.seconds * 1000 for reply in replies), share) for share in (0.5, 1)]
    return [name, report.figure(seconds), f"{len(replies):,}", *map(report.figure, times)]


async def run(trial: Trial) -> None:
    megabytes = trial.size(50, short=2)
    result = {"role": "tool", "tool_call_id": "call_1", "content": samples.log(megabytes * 1_000_000)}
    body = wire.request(wire.user("Read the log."), wire.calling("read_log", "{}"), result, wire.user("What failed?"))
    cases = {
        "forwarded": {"x-outrigger-context": "off"},
        "with a key": {"x-outrigger-context": "off", "idempotency-key": "large"},
        "fitted": {"x-outrigger-context": "fit"},
    }
    async with trial.serving(FITTING) as (gateway, _):
        client = gateway.client
        rows = [row("Nothing", 1, await small_requests_during(client, asyncio.sleep(1)))]
        for name, headers in cases.items():
            large = client.send(with_body(client.head(headers), body))
            replies = await small_requests_during(client, large)
            slowest = max(reply.seconds for reply in replies)
            trial.check_answered([large.result(), *replies], name)
            trial.check(was_fitted(large.result()) == (name == "fitted"), f"{name}: the context mode was not obeyed")
            trial.check_speed(slowest <= SLOWEST_SECONDS, f"{name}: a small request took {slowest * 1000:.0f} ms")
            rows.append(row(f"{megabytes} MB, {name}", large.result().seconds, replies))
    report.table(["Small requests beside", "Lasting, s", "Answered meanwhile", "Median, ms", "Slowest, ms"], rows)
