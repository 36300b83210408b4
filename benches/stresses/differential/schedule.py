"""Draws a seed's calls and trouble.

Jitter and load must not decide an outcome. So a fault belongs to an attempt at one call, or to the one stretch of
downtime that opens a schedule. The SDKs' third attempt comes at least 1.125 s after the first, so a call that starts
within `BLIP` of that stretch's end outlasts it, and being late only helps. Calls with faults of their own start
after it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random

from stresses.differential.calls import Api, Breakage, Call, Content, Delivery, Fault, Refusal

BLIP = 0.6
SHORT_TIMEOUT = 3.0
# Longer than the gateway's retries take, and shorter than the waits that the SDKs would sleep through.
HOPELESS_PATIENCE = 9.0

FAILURES: list[Fault] = [
    Refusal.SERVER_ERROR,
    Refusal.BAD_GATEWAY,
    Refusal.UNAVAILABLE,
    Refusal.OVERLOADED,
    Breakage.RESET,
]
ODD_FAILURES: list[Fault] = [Refusal.CONFLICT, Refusal.NO_CHANNEL, Refusal.TIMEOUT, Refusal.EDGE_ERROR]
THROTTLES: list[Fault] = [refusal for refusal in Refusal if refusal.name.startswith("THROTTLE")]
PASSING = FAILURES + ODD_FAILURES + THROTTLES


@dataclass(frozen=True)
class Downtime:
    """From the start, every attempt fails."""

    until: float
    fault: Fault

    @property
    def is_outage(self) -> bool:
        return self.until > BLIP


class Schedule:
    def __init__(self, seed: int) -> None:
        self.seed, self.random = seed, Random(seed)
        self.calls: list[Call] = []
        self.downtime: Downtime | None = None
        self.tenants = self.random.randint(1, 4)
        # Most calls share an API, and so a model, since that is where one call's trouble can reach another.
        self.main_api = self.random.choice(list(Api))
        # Consecutive seeds take each trouble in turn, so a short run has them all.
        first = TROUBLES[seed % len(TROUBLES)]
        others = [trouble for trouble in TROUBLES if trouble is not first and trouble not in DOWNTIMES]
        self.troubles = [first, *self.random.sample(others, self.random.randint(0, 2))]
        for trouble in self.troubles:
            self._trouble = trouble.__name__
            trouble(self)
        self._trouble = "bystander"
        for call in self.add(6, 0, 4):
            call.timeout = self.random.choice([None, SHORT_TIMEOUT])

    def add(self, count: int, earliest: float, latest: float) -> list[Call]:
        """Sound calls, at times that count from the end of any downtime."""
        random, origin = self.random, self.downtime.until if self.downtime else 0
        added = [
            Call(
                number=len(self.calls) + offset,
                trouble=self._trouble,
                at=origin + random.uniform(earliest, latest),
                tenant=random.randrange(self.tenants),
                api=self.main_api if random.random() < 0.7 else random.choice(list(Api)),
                is_streamed=random.random() < 0.5,
                content=random.choices([Content.TEXT, Content.TOOL_CALLS, Content.TEXT_AT_LIMIT], [7, 2, 1])[0],
                has_key=random.random() < 0.15,
            )
            for offset in range(count)
        ]
        self.calls += added
        return added

    def draw(self, faults: Sequence[Fault], most: int) -> tuple[Fault, ...]:
        return tuple(self.random.choices(faults, k=self.random.randint(1, most)))

    def __str__(self) -> str:
        downtime = f"; {self.downtime.fault.name.lower()} until {self.downtime.until:.2f} s" if self.downtime else ""
        troubles = ", ".join(trouble.__name__ for trouble in self.troubles)
        return f"{troubles}{downtime}; calls: {len(self.calls)}, tenants: {self.tenants}"


def blip(schedule: Schedule) -> None:
    schedule.downtime = Downtime(schedule.random.uniform(0.3, BLIP), schedule.random.choice(PASSING))
    schedule.add(schedule.random.choice([10, 40]), -schedule.downtime.until, 0)


def outage(schedule: Schedule) -> None:
    schedule.downtime = Downtime(schedule.random.uniform(5, 8), schedule.random.choice(FAILURES))
    start = -schedule.downtime.until
    for call in schedule.add(schedule.random.choice([10, 40]), start, start + 2):
        call.is_chancy, call.patience = True, HOPELESS_PATIENCE
    for call in schedule.add(8, -BLIP, 1):
        call.timeout = schedule.random.choice([None, SHORT_TIMEOUT])


def crowd(schedule: Schedule) -> None:
    """More first attempts fail at once than a retry budget covers."""
    fault = schedule.random.choice(FAILURES)
    for call in schedule.add(160 if schedule.troubles[0] is crowd else 15, 0, 3):
        call.faults = (fault,)


def failed_attempts(schedule: Schedule) -> None:
    for call in schedule.add(10, 0, 3):
        call.faults = schedule.draw([*FAILURES, Breakage.DROPPED], 3)


def odd_failures(schedule: Schedule) -> None:
    for call in schedule.add(8, 0, 3):
        call.faults = schedule.draw(ODD_FAILURES, 2)


def throttles(schedule: Schedule) -> None:
    for call in schedule.add(5, 0, 3):
        call.faults = schedule.draw(THROTTLES, 2)


def mixed_failures(schedule: Schedule) -> None:
    for call in schedule.add(8, 0, 3):
        call.faults = schedule.draw(PASSING, 2)
        call.timeout = schedule.random.choice([None, SHORT_TIMEOUT])


def hangs(schedule: Schedule) -> None:
    """A hang looks like a slow reply, which is paid for once: so no call has a key, and only a stream hangs twice."""
    for call in schedule.add(6, 0, 2):
        other = schedule.random.choice(FAILURES + [Breakage.HANG] * 2 * call.is_streamed)
        scripts: list[tuple[Fault, ...]] = [(Breakage.HANG,), (other, Breakage.HANG), (Breakage.HANG, other)]
        call.faults = schedule.random.choices(scripts, [2, 1, 1])[0]
        call.timeout, call.has_key = SHORT_TIMEOUT, False


def slow_replies(schedule: Schedule) -> None:
    for call in schedule.add(6, 0, 2):
        call.delay, call.timeout = schedule.random.choice([(6, None), (1, SHORT_TIMEOUT), (5, SHORT_TIMEOUT)])


def keep_alives(schedule: Schedule) -> None:
    """The longer wait outlasts all three of the SDK's attempts."""
    for call in schedule.add(6, 0, 1):
        call.delivery, call.timeout = Delivery.KEPT_ALIVE, SHORT_TIMEOUT
        call.delay = schedule.random.choice([5, 12])


def poisoned_requests(schedule: Schedule) -> None:
    senders = schedule.random.choice([1, schedule.tenants])
    for call in schedule.add(24 if schedule.troubles[0] is poisoned_requests else 8, 0, 3):
        call.faults = tuple(
            schedule.random.choices([Refusal.BAD_INPUT, Refusal.BAD_URL, Refusal.BAD_REQUEST], [3, 2, 1])
        )
        call.is_hopeless, call.patience = True, HOPELESS_PATIENCE
        call.tenant, call.api = call.tenant % senders, schedule.main_api
    # Slow, so that no success comes between the failures.
    for call in schedule.add(10, 0.5, 5):
        call.delay, call.api = 6, schedule.main_api


def too_large(schedule: Schedule) -> None:
    [large] = schedule.add(1, 0, 0.5)
    large.faults, large.is_hopeless, large.patience = (Refusal.TOO_LARGE,), True, HOPELESS_PATIENCE
    large.padding = 80_000
    for call in schedule.add(8, 1, 4):
        call.tenant, call.api = large.tenant, large.api
        call.timeout = schedule.random.choice([None, SHORT_TIMEOUT])


def cut_answers(schedule: Schedule) -> None:
    for fault in (Breakage.DROPPED, Breakage.CLOSED, Breakage.GZIP_CLOSED, Breakage.ERROR_EVENT):
        for call in schedule.add(2, 0, 3):
            call.faults, call.is_streamed = (fault,), call.is_streamed or fault is Breakage.ERROR_EVENT
    for fault in (Breakage.ABORT, Breakage.NETWORK_ERROR, Breakage.NO_FINISH_REASON):
        [call] = schedule.add(1, 0, 3)
        call.faults, call.api = (fault,), Api.CHAT
        call.is_streamed |= fault is Breakage.NO_FINISH_REASON


def empty_answers(schedule: Schedule) -> None:
    for call in schedule.add(5, 0, 3):
        call.faults = schedule.draw([Breakage.EMPTY, Breakage.WEB_PAGE, Breakage.ERROR_IN_200], 2)
    for call in schedule.add(4, 0, 3):
        call.faults, call.api = schedule.draw([Breakage.NO_CHOICES, Breakage.BASE_RESP], 2), Api.CHAT


def odd_deliveries(schedule: Schedule) -> None:
    """Whole answers that a wary gateway could take for broken ones."""
    for call in schedule.add(6, 0, 3):
        call.delivery = schedule.random.choice([Delivery.GZIP, Delivery.IN_FRAGMENTS, Delivery.CRLF])
    for call in schedule.add(4, 0, 3):
        call.delivery = schedule.random.choice([Delivery.NO_DONE, Delivery.NO_FINISH_REASON])
        call.api, call.is_streamed = Api.CHAT, True


def invalid_tool_calls(schedule: Schedule) -> None:
    for call in schedule.add(4, 0, 3):
        call.content = Content.INVALID_TOOL_CALL


DOWNTIMES: list[Callable[[Schedule], None]] = [blip, outage]
TROUBLES = [
    *DOWNTIMES,
    crowd,
    failed_attempts,
    odd_failures,
    throttles,
    mixed_failures,
    hangs,
    slow_replies,
    keep_alives,
    poisoned_requests,
    too_large,
    cut_answers,
    empty_answers,
    odd_deliveries,
    invalid_tool_calls,
]
