"""One caller's 50 MB request must not hold up the others' small ones."""

import asyncio
from collections.abc import Awaitable

from harness import report, samples, wire
from harness.client import Client, Reply, with_body
from harness.mock import LAST_CHUNK, STREAM_HEAD, Exchange, chunk
from stresses.trial import FITTING, Trial, was_fitted

# One I/O thread is filled before the next is used, so they all share the large request's.
NEIGHBOURS = 8
SLOWEST_SECONDS = 0.1
# Each of these settings makes another pass over a body.
REWRITING = f"""api_keys = ["sk-first", "sk-second"]
tpm = 1_000_000_000_000
[models."{wire.MODEL}"]
aliases = ["fast"]"""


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


async def beside(trial: Trial, client: Client, name: str, request: bytes) -> tuple[Reply, list[str]]:
    """The large request's reply, and the row that tells how the small ones fared."""
    large = client.send(request)
    replies = await small_requests_during(client, large)
    slowest = max(reply.seconds for reply in replies)
    trial.check_answered(replies, name)
    trial.check_speed(slowest <= SLOWEST_SECONDS, f"{name}: a small request took {slowest * 1000:.0f} ms")
    return large.result(), row(name, large.result().seconds, replies)


def stream_if_large(exchange: Exchange) -> None:
    if sum(map(len, exchange.parts)) < 1_000_000:
        exchange.answer()
    else:
        exchange.write(STREAM_HEAD + chunk(wire.text_event("Done.") + wire.STREAM_END) + LAST_CHUNK)


async def rewritten(trial: Trial, megabytes: int) -> list[str]:
    """Quotes and escapes are the slowest bytes to scan."""
    records = wire.user('{"id":"A1093","state":"packed"},' * (megabytes * 25_000))
    body = wire.request(records, model="fast", stream=True)
    async with trial.serving(REWRITING) as (gateway, mock):
        client, mock.handler = gateway.client, stream_if_large
        request = with_body(client.head({"x-outrigger-context": "off"}), body)
        reply, figures = await beside(trial, client, f"{megabytes} MB, streamed, by an alias, from a key pool", request)
    trial.check(reply.ok and reply.body.endswith(wire.DONE), f"the large stream ended in {reply.label()}")
    return figures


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
            request = with_body(client.head(headers), body)
            reply, figures = await beside(trial, client, f"{megabytes} MB, {name}", request)
            trial.check_answered([reply], name)
            trial.check(was_fitted(reply) == (name == "fitted"), f"{name}: the context mode was not obeyed")
            rows.append(figures)
    rows.append(await rewritten(trial, megabytes))
    report.table(["Small requests beside", "Lasting, s", "Answered meanwhile", "Median, ms", "Slowest, ms"], rows)
