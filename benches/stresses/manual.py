"""One 680,000-character manual with a new question each time, fitted to 8,000 tokens."""

import time

from harness import report, samples, wire
from harness.client import in_lanes, with_body
from harness.gateway import Gateway
from harness.mock import Exchange
from stresses.trial import FITTING, Trial, was_fitted

CHARACTERS, SECTIONS = 680_000, 680
LANES = 4
# In multiples of the CPU that forwarding it untouched takes. It is hashed and searched, but not read or counted again.
MOST_COST = 10


def fact(section: int) -> str:
    return f"Tighten unit KX{section:04} to {section * 37 % 900 + 100} newton metres."


def manual() -> str:
    sections = (f"## Section {at}\n\n{fact(at)} {samples.prose(1000, at)}" for at in range(SECTIONS))
    return "".join(section[: CHARACTERS // SECTIONS - 2] + "\n\n" for section in sections)


class Reader:
    """Asks questions that are all different, and as the upstream sees whether each came with its passage."""

    def __init__(self, trial: Trial, gateway: Gateway) -> None:
        self.trial, self.gateway = trial, gateway
        question = wire.user("Ticket %d: how far do I tighten unit KX%04d?")
        self.template = wire.request({"role": "system", "content": manual()}, question)
        self.asked = self.questions_kept = self.passages_kept = 0

    def answer(self, exchange: Exchange) -> None:
        body = exchange.body
        if section := body.partition(b"how far do I tighten unit KX")[2][:4]:
            self.questions_kept += 1
            self.passages_kept += fact(int(section)).encode() in body
        exchange.answer()

    async def ask(self, count: int, mode: str) -> tuple[float, float]:
        """Requests a second, and milliseconds of CPU for each."""
        client, process, first = self.gateway.client, self.gateway.process, self.asked
        head = client.head({"x-outrigger-context": mode})
        opening, mark, question = self.template.rpartition(b"Ticket")
        self.asked += count
        started, cpu = time.perf_counter(), process.cpu_seconds()
        replies = await in_lanes(
            LANES,
            count,
            lambda at: client.send(
                with_body(head, opening + mark + question % (first + at, (first + at) * 7 % SECTIONS))
            ),
        )
        seconds, cpu = time.perf_counter() - started, process.cpu_seconds() - cpu
        self.trial.check_answered(replies, f"context {mode}")
        self.trial.check(all(was_fitted(reply) == (mode == "fit") for reply in replies), f"`{mode}` was not obeyed")
        return count / seconds, cpu / count * 1000


async def run(trial: Trial) -> None:
    count = trial.size(2000, short=8)
    async with trial.serving(FITTING) as (gateway, mock):
        reader = Reader(trial, gateway)
        untouched = await reader.ask(count, "off")
        mock.handler = reader.answer
        first = await reader.ask(1, "fit")
        later = await reader.ask(count, "fit")
    trial.check(reader.questions_kept == count + 1, f"{reader.questions_kept} of {count + 1} questions survived")
    trial.check(reader.passages_kept == count + 1, f"{reader.passages_kept} of {count + 1} questions had their passage")
    cost = later[1] / untouched[1]
    trial.check_speed(cost <= MOST_COST, f"fitting it again costs {cost:.1f} times as much as forwarding it")
    rows = {"Forwarded untouched": untouched, "Fitted, the first time": first, "Fitted, each later time": later}
    report.table(
        ["The same manual", "Requests a second", "CPU per request, ms"],
        [(name, *map(report.figure, figures)) for name, figures in rows.items()],
    )
