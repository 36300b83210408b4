"""What each call asks, and the one right answer to it."""

import json
import zlib
from dataclasses import dataclass

from harness import samples, wire
from stresses.differential.calls import Api, Call, Content, Delivery

TOOL = "pay"
TOOL_SCHEMA: wire.Json = {
    "type": "object",
    "properties": {"payee": {"type": "string"}, "cents": {"type": "integer"}, "memo": {"type": "string"}},
    "required": ["payee", "cents"],
}
# At the end of a text, at the limit on output, and after tool calls.
ENDINGS = {
    Api.CHAT: ("stop", "length", "tool_calls"),
    Api.RESPONSES: ("completed", "incomplete", "completed"),
    Api.MESSAGES: ("end_turn", "max_tokens", "tool_use"),
}


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: str


@dataclass(frozen=True)
class Answer:
    text: str
    tool_calls: tuple[ToolCall, ...]
    ending: str | None


def model(call: Call) -> str:
    if call.delivery is Delivery.NO_FINISH_REASON:
        return "terse-model"
    return "claude-haiku-4-5" if call.api is Api.MESSAGES else wire.MODEL


def question(call: Call) -> str:
    return f"question-{call.number:04} Translate this, and pay for it. {samples.prose(80 + call.padding, call.number)}"


def has_tools(call: Call) -> bool:
    return call.content in (Content.TOOL_CALLS, Content.INVALID_TOOL_CALL)


def arguments_text(arguments: object) -> str:
    return json.dumps(arguments, ensure_ascii=False)


def payment(call_id: str, **arguments: object) -> ToolCall:
    return ToolCall(call_id, TOOL, arguments_text(arguments))


def answer_to(call: Call, asked: str) -> Answer:
    """It depends on the question as it arrived, so a changed request shows as a changed answer."""
    name = f"answer-{call.number}-{zlib.crc32(asked.encode()):08x}"
    stop, limit, tools = (None,) * 3 if call.delivery is Delivery.NO_FINISH_REASON else ENDINGS[call.api]
    if not has_tools(call):
        text = f'{name}: 合同 "第一条" 🙂\n{samples.prose(60, call.number)}'
        return Answer(text, (), limit if call.content is Content.TEXT_AT_LIMIT else stop)
    first = payment("call_a", payee="Ana", cents=2**53 + 1, memo=f"{name} 房租")
    second = payment("call_b", payee="Bo", cents=700)
    if call.content is Content.INVALID_TOOL_CALL:
        second = payment("call_b", payee="Bo")
    return Answer("", (first, second), tools)


def second_answer(call: Call) -> Answer:
    """Mends nothing, so no part of it may reach the caller."""
    return Answer("", (payment("call_c", payee="Ana", cents=2**53 + 1, memo="the rent"),), ENDINGS[call.api][2])
