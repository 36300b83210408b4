"""The peak's upstream. Each answer names its call and attempt, so a caller's reply can be traced to its source."""

import asyncio
from collections import Counter
from enum import Enum

from harness import samples, wire
from harness.mock import LAST_CHUNK, STREAM_HEAD, Exchange, chunk, response

ANSWER_SECONDS = 0.02
# Where an answer's name goes: the call in eight digits and the attempt in three.
NAME = b"answer-%08d-%03d"
QUESTION = wire.user(f"question-%08d {samples.prose(900)}")
REQUESTS = {False: wire.request(QUESTION), True: wire.request(QUESTION, stream=True)}
WHOLE = wire.completion(f"{NAME.decode()} {samples.prose(300)}")
OPENING = wire.text_event(NAME.decode()) + wire.text_event(" word") * 4
MIDDLE = wire.text_event(" word") * 5
CLOSING = chunk(MIDDLE + wire.STREAM_END) + LAST_CHUNK
THROTTLED = response(wire.error("rate_limit_exceeded", "Too many requests."), 429)
FAILED = response(wire.error("server_error", "The server had an error."), 500)


class Fate(Enum):
    THROTTLED = "throttled"
    FAILED = "failed"
    STALLED = "stalled"
    CUT = "cut"
    ANSWERED = "answered"


# Five attempts in a hundred go wrong.
FATES = [Fate.THROTTLED, Fate.FAILED, Fate.STALLED, Fate.CUT] + [Fate.ANSWERED] * 76


def fate(call: int, attempt: int) -> Fate:
    """As good as random, and the same on every run."""
    return FATES[(hash((call, attempt)) >> 32) % len(FATES)]


def is_streamed(call: int) -> bool:
    return call % 3 == 0


def expected(call: int, attempt: int) -> bytes:
    """What the caller should get. It did not ask for usage, so the gateway hides that event."""
    if is_streamed(call):
        return OPENING % (call, attempt) + MIDDLE + wire.STOP_EVENT + wire.DONE
    return WHOLE % (call, attempt)


class FaultyUpstream:
    def __init__(self, calls: int) -> None:
        self.attempts = [0] * calls
        self.fates = Counter[Fate]()
        self._later = asyncio.get_running_loop().call_later

    def __call__(self, exchange: Exchange) -> None:
        call = int(exchange.body.partition(b"question-")[2][:8])
        self.attempts[call] = attempt = self.attempts[call] + 1
        outcome = fate(call, attempt)
        self.fates[outcome] += 1
        match outcome:
            case Fate.ANSWERED | Fate.CUT if is_streamed(call):
                exchange.write(STREAM_HEAD + chunk(OPENING % (call, attempt)))
                if outcome is Fate.CUT:
                    self._later(ANSWER_SECONDS, cut, exchange, chunk(MIDDLE[:50]))
                else:
                    self._later(ANSWER_SECONDS, exchange.write, CLOSING)
            case Fate.ANSWERED:
                self._later(ANSWER_SECONDS, exchange.answer, WHOLE % (call, attempt))
            case Fate.CUT:
                self._later(ANSWER_SECONDS, cut, exchange, response(WHOLE % (call, attempt))[:-100])
            case Fate.THROTTLED:
                exchange.write(THROTTLED)
            case Fate.FAILED:
                exchange.write(FAILED)
            case Fate.STALLED:
                pass


def cut(exchange: Exchange, last_bytes: bytes) -> None:
    exchange.write(last_bytes)
    exchange.transport.close()
