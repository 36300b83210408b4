"""One 680,000-character manual with a new question each time, fitted to 8,000 tokens or named as a document."""

import time

from harness import report, samples, wire
from harness.client import Reply, in_lanes, with_body
from harness.gateway import Gateway
from harness.mock import Exchange
from stresses.trial import FITTING, Trial, was_fitted

CHARACTERS, SECTIONS = 680_000, 680
LANES = 4
# In multiples of the CPU that forwarding it untouched takes. It is hashed and searched, but not read or counted again.
MOST_COST = 10
NAMED_LANES = 32
QUESTION = wire.user("Ticket %d: how far do I tighten unit KX%04d?")


def fact(section: int) -> str:
    return f"Tighten unit KX{section:04} to {section * 37 % 900 + 100} newton metres."


def manual() -> str:
    sections = (f"## Section {at}\n\n{fact(at)} {samples.prose(1000, at)}" for at in range(SECTIONS))
    return "".join(section[: CHARACTERS // SECTIONS - 2] + "\n\n" for section in sections)


class Reader:
    """Asks questions that are all different, and as the upstream sees whether each came with its passage."""

    def __init__(self, trial: Trial, gateway: Gateway) -> None:
        self.trial, self.gateway = trial, gateway
        self.template = wire.request({"role": "system", "content": manual()}, QUESTION)
        self.asked = self.questions_kept = self.passages_kept = 0

    def answer(self, exchange: Exchange) -> None:
        body = exchange.body
        if section := body.partition(b"how far do I tighten unit KX")[2][:4]:
            self.questions_kept += 1
            self.passages_kept += fact(int(section)).encode() in body
        exchange.answer()

    async def ask(self, count: int, mode: str) -> tuple[float, float]:
        """Sends the manual with each question."""
        replies, figures = await self._send(self.template, {"x-outrigger-context": mode}, LANES, count)
        self.trial.check_answered(replies, f"context {mode}")
        self.trial.check(all(was_fitted(reply) == (mode == "fit") for reply in replies), f"`{mode}` was not obeyed")
        return figures

    async def ask_by_name(self, count: int) -> tuple[float, float]:
        """Uploads the manual, and sends only the questions. One more goes first, unmeasured, to have it indexed."""
        client = self.gateway.client
        head = client.head({"content-type": "text/markdown"}, start="PUT /documents/manual")
        upload = await client.send(with_body(head, manual().encode()))
        self.trial.check(upload.ok, f"the upload was answered {upload.label()}")
        template, headers = wire.request(QUESTION), {"x-outrigger-documents": "manual"}
        first, _ = await self._send(template, headers, 1, 1)
        replies, figures = await self._send(template, headers, NAMED_LANES, count)
        self.trial.check_answered(first + replies, "the named document")
        return figures

    async def _send(
        self, template: bytes, headers: dict[str, str], lanes: int, count: int
    ) -> tuple[list[Reply], tuple[float, float]]:
        """The replies, with requests a second and milliseconds of CPU for each."""
        client, process, first = self.gateway.client, self.gateway.process, self.asked
        head = client.head(headers)
        opening, mark, question = template.rpartition(b"Ticket")
        self.asked += count
        started, cpu = time.perf_counter(), process.cpu_seconds()
        replies = await in_lanes(
            lanes,
            count,
            lambda at: client.send(
                with_body(head, opening + mark + question % (first + at, (first + at) * 7 % SECTIONS))
            ),
        )
        seconds, cpu = time.perf_counter() - started, process.cpu_seconds() - cpu
        return replies, (count / seconds, cpu / count * 1000)


async def run(trial: Trial) -> None:
    count = trial.size(2000, short=8)
    async with trial.serving(FITTING) as (gateway, mock):
        reader = Reader(trial, gateway)
        untouched = await reader.ask(count, "off")
        mock.handler = reader.answer
        first = await reader.ask(1, "fit")
        later = await reader.ask(count, "fit")
        named = await reader.ask_by_name(trial.size(20_000, short=8))
    asked = reader.asked - count
    trial.check(reader.questions_kept == asked, f"{reader.questions_kept} of {asked} questions survived")
    trial.check(reader.passages_kept == asked, f"{reader.passages_kept} of {asked} questions had their passage")
    trial.check_speed(named[1] <= untouched[1], "a question to the named manual costs more than forwarding it whole")
    cost = later[1] / untouched[1]
    trial.check_speed(cost <= MOST_COST, f"fitting it again costs {cost:.1f} times as much as forwarding it")
    rows = {
        "Forwarded untouched": untouched,
        "Fitted, the first time": first,
        "Fitted, each later time": later,
        "Named, and only the question sent": named,
    }
    report.table(
        ["The same manual", "Requests a second", "CPU per request, ms"],
        [(name, *map(report.figure, figures)) for name, figures in rows.items()],
    )
