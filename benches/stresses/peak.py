"""A sale day: 3,800 requests a second for five minutes, with 5 % of upstream calls going wrong."""

import asyncio
import gc
import time
from array import array
from collections import Counter
from functools import partial
from random import Random
from statistics import median

from harness import report, wire
from harness.client import Reply, eventually, with_body
from harness.gateway import Gateway
from harness.process import MIB
from stresses import faulty
from stresses.faulty import Fate, FaultyUpstream
from stresses.trial import Trial, scrape

# A stall must end within the run, and the cache of replies must be full early on for memory to be flat.
CONFIG = 'first_byte_timeout = "3s"\n[idempotency]\nmax_memory = "8MiB"'
RATE = 3800
# If the gateway falls this far behind, the load waits and misses its rate, rather than run out of descriptors.
MOST_UNANSWERED = 8000
# The mock runs on the same thread, and must get its turn while the load catches up.
MOST_AT_ONCE = 64
LEAST_SUCCESS = 0.9999
KEEP_ALIVE = b": keep-alive\n"
SUCCEEDED, CUT = "succeeded", "cut stream, ending in an error event"


class Audit:
    """Holds each reply against what the upstream did."""

    def __init__(self, upstream: FaultyUpstream) -> None:
        self.upstream = upstream
        self.outcomes = Counter[str]()
        self.untruthful = Counter[str]()
        self.seconds = array("f")
        # For each call, the attempt whose answer a caller got first, and how many there had been by then.
        self.delivered = [0] * len(upstream.attempts)
        self.attempts_by_then = [0] * len(upstream.attempts)
        self.differing = self.replayed = 0
        # Of the load and the mock. One near the timeout means that the machine was too busy for the run.
        self.longest_pause = 0.0

    def hear(self, call: int, waiter: asyncio.Future[Reply]) -> None:
        reply = waiter.result()
        self.seconds.append(reply.seconds)
        self.outcomes[self._judge(call, reply)] += 1

    def _judge(self, call: int, reply: Reply) -> str:
        if not reply.ok:
            if not reply.is_whole or not reply.body.startswith(b'{"error":'):
                self.untruthful["neither an answer nor an error"] += 1
            return reply.label()
        body = reply.body.replace(KEEP_ALIVE, b"")
        digits = body.partition(b"answer-")[2][9:12]
        attempt = int(digits) if digits.isdigit() else 0
        fate = faulty.fate(call, attempt) if 0 < attempt <= self.upstream.attempts[call] else None
        if fate is Fate.ANSWERED and body == faulty.expected(call, attempt):
            if not self.delivered[call]:
                self.delivered[call], self.attempts_by_then[call] = attempt, self.upstream.attempts[call]
            self.differing += self.delivered[call] != attempt
            self.replayed += b"idempotent-replayed" in reply.headers
            return SUCCEEDED
        rest = body.removeprefix(faulty.OPENING % (call, attempt))
        if (
            fate is Fate.CUT
            and rest.startswith(b"data: {")
            and rest.count(b"data:") == 1
            and wire.has_error_event(rest)
        ):
            return CUT
        self.untruthful["a 200 that is not what the upstream sent"] += 1
        return "wrong answer"

    def resent_after_success(self) -> int:
        return sum(0 < then < now for then, now in zip(self.attempts_by_then, self.upstream.attempts, strict=True))


def schedule(count: int) -> list[tuple[int, bool]]:
    """Each request's call, and whether it has a key. Of every 40, two bring a new key, one repeats the key just sent
    and one repeats any earlier key."""
    random, keyed, requests = Random(0), list[int](), list[tuple[int, bool]]()
    for number in range(count):
        match number % 40:
            case 0 | 20:
                keyed.append(number)
                requests.append((number, True))
            case 1:
                requests.append((keyed[-1], True))
            case 30:
                requests.append((random.choice(keyed), True))
            case _:
                requests.append((number, False))
    return requests


async def offer(
    gateway: Gateway, audit: Audit, rate: int, seconds: int, headers: dict[str, str]
) -> tuple[int, list[int]]:
    """Sends by the clock, whatever comes back. Gives the number sent, and the gateway's memory at each second."""
    client, requests, memory = gateway.client, schedule(rate * seconds), list[int]()
    heads = {False: client.head(headers), True: client.head({**headers, "idempotency-key": "order-%d"})}
    # Otherwise each full collection walks the schedule, and stops the load while it does.
    gc.freeze()
    started, elapsed, sent = time.monotonic(), 0.0, 0
    while elapsed < seconds:
        await asyncio.sleep(0.001)
        previous, elapsed = elapsed, time.monotonic() - started
        audit.longest_pause = max(audit.longest_pause, elapsed - previous)
        due = requests[sent : min(int(elapsed * rate), sent + MOST_AT_ONCE, len(audit.seconds) + MOST_UNANSWERED)]
        for call, is_keyed in due:
            head = heads[True] % call if is_keyed else heads[False]
            request = with_body(head, faulty.REQUESTS[faulty.is_streamed(call)] % call)
            client.send(request).add_done_callback(partial(audit.hear, call))
        sent += len(due)
        while len(memory) < min(int(elapsed), seconds):
            memory.append(gateway.process.resident())
    return sent, memory


async def run(trial: Trial, holds_streams: bool = False) -> None:
    rate, seconds = trial.size(RATE, short=200), trial.peak_seconds
    async with trial.serving(CONFIG) as (gateway, mock):
        mock.handler = upstream = FaultyUpstream(rate * seconds)
        audit = Audit(upstream)
        headers = {"x-outrigger-stream": "whole"} if holds_streams else {}
        count, memory = await offer(gateway, audit, rate, seconds, headers)
        await eventually(lambda: audit.outcomes.total() >= count, 100)
        cpu = gateway.process.cpu_seconds()
        # The first request is the trial's own.
        counted = sum((await scrape(gateway, "outrigger_requests_total")).values()) - 1

    reached, fifth = count / seconds, seconds // 5
    early, late = median(memory[fifth : 2 * fifth]), median(memory[-fifth:])
    success, resent = audit.outcomes[SUCCEEDED] / (count - audit.outcomes[CUT]), audit.resent_after_success()
    p50, p99 = (report.percentile(audit.seconds, share) * 1000 for share in (0.5, 0.99))
    trial.check(audit.outcomes.total() == count, f"{audit.outcomes.total()} outcomes for {count} requests")
    trial.check(counted == count, f"the metrics count {counted:.0f} of {count} requests")
    trial.check(not audit.untruthful, f"untruthful outcomes: {dict(audit.untruthful)}")
    trial.check(not (holds_streams and audit.outcomes[CUT]), f"{audit.outcomes[CUT]} held streams were cut")
    trial.check(not audit.differing, f"{audit.differing} answers differed from the first under their key")
    trial.check(not resent, f"{resent} calls were resent after a success")
    trial.check(success >= LEAST_SUCCESS, f"{success:.4%} succeeded: {dict(audit.outcomes)}")
    # A short run is over before its pools and caches have filled.
    slack = trial.size(16, short=64) * MIB
    trial.check(late <= early + slack, f"memory grew from {early / MIB:.0f} to {late / MIB:.0f} MiB")
    trial.check(len(upstream.fates) == len(Fate) and audit.replayed > 0, "some fault, or a replay, never happened")
    trial.check_speed(reached >= 0.99 * rate, f"the load reached only {reached:.0f} requests a second")
    trial.check_speed(p50 < 1000, f"the gateway fell behind: the median request took {p50:.0f} ms")
    rows = [
        ("Requests", f"{count:,}, at {reached:,.0f} a second"),
        ("Upstream calls", ", ".join(f"{upstream.fates[fate]:,} {fate.value}" for fate in Fate)),
        *((f"Outcome: {outcome}", f"{times:,}") for outcome, times in audit.outcomes.most_common()),
        ("Success, cut streams aside", f"{success * 100:.4f} %"),
        ("Untruthful or missing outcomes", f"{audit.untruthful.total() + count - audit.outcomes.total():,}"),
        ("Duplicates joined or replayed", f"{audit.replayed:,}"),
        ("Second answers under one key; resends after a success", f"{audit.differing}; {resent}"),
        ("Latency p50; p99, ms", f"{p50:,.0f}; {p99:,.0f}"),
        ("Longest pause of the load itself, ms", f"{audit.longest_pause * 1000:,.0f}"),
        ("CPU per request, µs", report.figure(cpu / count * 1e6)),
        ("Memory in the second fifth of the run; in the last, MiB", f"{early / MIB:.0f}; {late / MIB:.0f}"),
    ]
    report.table([f"Peak of {seconds} s", "Result"], rows)
