"""More callers than file descriptors: each must get its answer, and the gateway must recover."""

import asyncio
import resource
import time
from collections import Counter
from pathlib import Path

from harness import report, wire
from harness.client import eventually
from stresses.trial import Trial

DESCRIPTORS = 128


async def run(trial: Trial) -> None:
    callers = trial.size(10 * DESCRIPTORS, short=2 * DESCRIPTORS)
    async with trial.serving() as (gateway, mock):
        client, process = gateway.client, gateway.process
        resource.prlimit(process.child.pid, resource.RLIMIT_NOFILE, (DESCRIPTORS, DESCRIPTORS))
        held, started, cpu = mock.hold(), time.monotonic(), process.cpu_seconds()
        waiters = [client.post(wire.SMALL_REQUEST, {"connection": "close"}) for _ in range(callers)]
        open_files = Path(f"/proc/{process.child.pid}/fd")
        ran_out = await eventually(lambda: len(list(open_files.iterdir())) >= DESCRIPTORS, 20)
        trial.check(ran_out, "descriptors never ran out, so nothing was tested")
        await asyncio.sleep(1)
        busy = (process.cpu_seconds() - cpu) / (time.monotonic() - started)
        mock.release(held)
        outcomes = Counter(reply.label() for reply in await asyncio.gather(*waiters))
        drained = time.monotonic()

        # A key brings in the store, which needs its files too.
        while not (reply := await client.post(wire.SMALL_REQUEST, {"idempotency-key": "afterwards"})).ok:
            if time.monotonic() - drained > 30:
                break
            await asyncio.sleep(0.1)
        recovery = time.monotonic() - drained
    trial.check(set(outcomes) == {"200"}, f"not every caller was answered: {dict(outcomes)}")
    trial.check_answered([reply], "after descriptors ran out")
    trial.check_speed(busy < 0.5, f"the gateway spun, using {busy:.0%} of a core while it had no descriptors")
    rows = [
        *((f"Outcome: `{outcome}`", f"{times:,}") for outcome, times in outcomes.most_common()),
        ("Until all had an outcome, s", f"{drained - started:.1f}"),
        ("From then to the next answer, s", f"{recovery:.1f}"),
    ]
    report.table([f"{callers:,} callers at once, {DESCRIPTORS} descriptors", "Result"], rows)
