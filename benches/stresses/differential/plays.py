"""Plays a schedule once, and compares two such plays."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from enum import Enum

from harness.mock import Mock
from stresses.differential import answers
from stresses.differential.answers import Answer
from stresses.differential.callers import Outcome, Tenant
from stresses.differential.calls import Api, Call, Content
from stresses.differential.provider import Provider
from stresses.differential.schedule import Schedule

FIRST_STREAMS = 3
SDK_ATTEMPTS = 3
# The gateway's four attempts stand against the SDK's three. Multiplied, they would be twelve.
MOST_AMPLIFICATION = 1.5
SPARE_ATTEMPTS = 10


@dataclass
class Play:
    outcomes: dict[int, Outcome]
    attempts: Counter[int]
    attempts_in_downtime: int

    def answered(self, call: Call) -> bool:
        return self.outcomes[call.number] == answers.answer_to(call, answers.question(call))

    def misled(self, call: Call) -> bool:
        return isinstance(self.outcomes[call.number], Answer) and not self.answered(call)


class Kind(Enum):
    LOST = "answered only direct"
    CHANGED = "a wrong or short answer passed as whole"
    AMPLIFIED = "an outage was amplified"
    UNSOUND = "not answered direct, against the schedule"


@dataclass
class Finding:
    kind: Kind
    detail: str


def first_calls(schedule: Schedule) -> list[Call]:
    """Sound streams from each tenant, which show that the model sends a finish reason as a rule."""
    number = len(schedule.calls)
    sound = Call(number, "first", 0, 0, Api.CHAT, is_streamed=True, content=Content.TEXT, has_key=False)
    tenants = list(range(schedule.tenants)) * FIRST_STREAMS
    return [replace(sound, number=number + offset, tenant=tenant) for offset, tenant in enumerate(tenants)]


async def play(schedule: Schedule, mock: Mock, port: int) -> Play:
    """`port` is the mock's own, or that of a gateway in front of it."""
    tenants, first = [Tenant(number, port) for number in range(schedule.tenants)], first_calls(schedule)

    async def ask(call: Call) -> tuple[int, Outcome]:
        await asyncio.sleep(call.at)
        return call.number, await tenants[call.tenant].ask(call)

    async with asyncio.TaskGroup() as tasks, AsyncExitStack() as clients:
        for tenant in tenants:
            await clients.enter_async_context(tenant.http)
        mock.handler = provider = Provider(first + schedule.calls, tasks)
        outcomes = dict(await asyncio.gather(*map(ask, first)))
        provider.start_clock(schedule.downtime)
        outcomes.update(await asyncio.gather(*map(ask, schedule.calls)))
        mock.hold()
        provider.stop()
    return Play(outcomes, provider.attempts, provider.attempts_in_downtime)


def compare(schedule: Schedule, direct: Play, gateway: Play) -> Iterator[Finding]:
    """Call by call, so that an answer gained does not hide one lost."""
    for call in first_calls(schedule) + schedule.calls:
        outcome = gateway.outcomes[call.number]
        attempts = f"upstream calls: {direct.attempts[call.number]} direct, {gateway.attempts[call.number]} through"
        if call.is_sure_direct() and not direct.answered(call):
            yield Finding(Kind.UNSOUND, f"{call} -> {direct.outcomes[call.number]}")
        if gateway.answered(call):
            continue
        if isinstance(outcome, Answer):
            yield Finding(Kind.CHANGED, f"{call} -> {outcome} ({attempts})")
        elif direct.answered(call) and not call.is_chancy:
            yield Finding(Kind.LOST, f"{call} -> {outcome.reason} ({attempts})")
    # A busy machine can push direct attempts past the outage's end, which must not lower the bound.
    due = SDK_ATTEMPTS * sum(call.is_chancy for call in schedule.calls)
    most = max(direct.attempts_in_downtime, due) * MOST_AMPLIFICATION + SPARE_ATTEMPTS
    if schedule.downtime and schedule.downtime.is_outage and gateway.attempts_in_downtime > most:
        detail = f"{gateway.attempts_in_downtime} upstream calls, against {direct.attempts_in_downtime} direct"
        yield Finding(Kind.AMPLIFIED, detail)
