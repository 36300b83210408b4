"""The upstream that acts out a schedule. It cannot tell the gateway from an SDK."""

import asyncio
import gzip
import json
import time
import zlib
from collections import Counter
from dataclasses import replace

from harness import wire
from harness.mock import LAST_CHUNK, Exchange, chunk
from stresses.differential import answers, dialects
from stresses.differential.answers import Answer
from stresses.differential.calls import Api, Breakage, Call, Delivery, Fault, Refusal
from stresses.differential.schedule import Downtime

JSON, EVENTS, GZIP = "application/json", "text/event-stream", "content-encoding: gzip"
KEEP_ALIVE_SECONDS = 0.5
# Lets the first half of a reply be read before its connection goes.
PAUSE_SECONDS = 0.05


def head(status: int, content_type: str, *headers: str) -> bytes:
    lines = [f"HTTP/1.1 {status} ", f"content-type: {content_type}", "transfer-encoding: chunked", *headers]
    return "\r\n".join([*lines, "", ""]).encode()


class Provider:
    def __init__(self, calls: list[Call], tasks: asyncio.TaskGroup) -> None:
        self.calls, self.tasks = {call.number: call for call in calls}, tasks
        self.attempts, self.attempts_in_downtime = Counter[int](), 0
        self._downtime: Downtime | None = None
        self._started_at = 0.0
        self._replies: list[asyncio.Task[None]] = []

    def start_clock(self, downtime: Downtime | None) -> None:
        self._downtime, self._started_at = downtime, time.monotonic()

    def stop(self) -> None:
        for reply in self._replies:
            reply.cancel()

    def __call__(self, exchange: Exchange) -> None:
        call = self.calls[int(exchange.body.partition(b"question-")[2][:4])]
        fault = call.fault(self.attempts[call.number])
        self.attempts[call.number] += 1
        if self._downtime and time.monotonic() < self._started_at + self._downtime.until:
            fault = self._downtime.fault
            self.attempts_in_downtime += 1
        self._replies.append(self.tasks.create_task(Attempt(exchange, call).reply(fault)))


class Attempt:
    def __init__(self, exchange: Exchange, call: Call) -> None:
        self.exchange, self.call, request = exchange, call, json.loads(exchange.body)
        self.model, self.is_streamed = request["model"], bool(request.get("stream"))
        self.wants_usage = bool(request.get("stream_options", {}).get("include_usage"))
        self.content_type = EVENTS if self.is_streamed else JSON
        asked, *later = request["input" if call.api is Api.RESPONSES else "messages"]
        self.answer = answers.second_answer(call) if later else answers.answer_to(call, str(asked["content"]))

    async def reply(self, fault: Fault | None) -> None:
        if isinstance(fault, Refusal):
            status, code, message, wait = fault.value
            error = dialects.encode(dialects.error(self.call.api, code, message))
            self._send(error, head(status, JSON, *[f"retry-after: {wait}"] * bool(wait)))
        elif fault:
            await self._break(fault)
        else:
            await self._deliver()

    def _written(self, answer: Answer) -> bytes:
        if self.is_streamed:
            return b"".join(dialects.events(self.call.api, self.model, answer, self.wants_usage))
        return dialects.encode(dialects.body(self.call.api, self.model, answer))

    def _first_half(self) -> bytes:
        if self.is_streamed:
            events = dialects.events(self.call.api, self.model, self.answer, wants_usage=False)
            return b"".join(events[: len(events) // 2])
        whole = self._written(self.answer)
        return whole[: len(whole) // 2]

    def _send(self, body: bytes, opening: bytes | None = None) -> None:
        self.exchange.write((opening or head(200, self.content_type)) + (chunk(body) if body else b"") + LAST_CHUNK)

    async def _deliver(self) -> None:
        call, write, whole = self.call, self.exchange.write, self._written(self.answer)
        if call.delivery is not Delivery.KEPT_ALIVE:
            await asyncio.sleep(call.delay)
        match call.delivery:
            case Delivery.KEPT_ALIVE:
                ping = dialects.event({"type": "ping"}) if call.api is Api.MESSAGES else b": keep-alive\n\n"
                write(head(200, self.content_type))
                for _ in range(round(call.delay / KEEP_ALIVE_SECONDS)):
                    write(chunk(ping if self.is_streamed else b"\n"))
                    await asyncio.sleep(KEEP_ALIVE_SECONDS)
                write(chunk(whole) + LAST_CHUNK)
            case Delivery.IN_FRAGMENTS:
                write(head(200, self.content_type))
                for at in range(0, len(whole), 61):
                    write(chunk(whole[at : at + 61]))
                    await asyncio.sleep(0.002)
                write(LAST_CHUNK)
            case Delivery.GZIP:
                self._send(gzip.compress(whole), head(200, self.content_type, GZIP))
            case Delivery.CRLF:
                self._send(whole.replace(b"\n", b"\r\n"))
            case Delivery.NO_DONE:
                self._send(whole.removesuffix(wire.DONE))
            case Delivery.PLAIN | Delivery.NO_FINISH_REASON:
                self._send(whole)

    async def _break(self, breakage: Breakage) -> None:
        api, exchange = self.call.api, self.exchange
        match breakage:
            case Breakage.HANG:
                pass
            case Breakage.RESET:
                exchange.transport.abort()
            case Breakage.DROPPED:
                exchange.write(head(200, self.content_type) + chunk(self._first_half()))
                await asyncio.sleep(PAUSE_SECONDS)
                exchange.transport.abort()
            case Breakage.CLOSED:
                self._send(self._first_half())
            case Breakage.GZIP_CLOSED:
                packer = zlib.compressobj(wbits=31)
                packed = packer.compress(self._first_half()) + packer.flush(zlib.Z_SYNC_FLUSH)
                self._send(packed, head(200, self.content_type, GZIP))
            case Breakage.ERROR_EVENT:
                self._send(self._first_half() + dialects.error_event(api))
            case Breakage.NO_FINISH_REASON:
                self._send(self._first_half() + wire.DONE)
            case Breakage.ABORT | Breakage.NETWORK_ERROR:
                short = replace(self.answer, text=self.answer.text[:30], tool_calls=self.answer.tool_calls[:1])
                self._send(self._written(replace(short, ending=breakage.name.lower())))
            case Breakage.EMPTY:
                self._send(b"")
            case Breakage.WEB_PAGE:
                self._send(b"<!doctype html><title>Just a moment</title>", head(200, "text/html"))
            case Breakage.ERROR_IN_200:
                error = dialects.encode(dialects.error(api, "server_error", "The server had an error."))
                self._send(dialects.error_event(api) if self.is_streamed else error)
            case Breakage.NO_CHOICES | Breakage.BASE_RESP:
                fields: wire.Json = {**wire.ENVELOPE, "choices": []}
                if breakage is Breakage.BASE_RESP:
                    fields |= {"choices": None, "base_resp": {"status_code": 1013, "status_msg": "internal error"}}
                self._send(dialects.event(fields) + wire.DONE if self.is_streamed else dialects.encode(fields))
