"""Makes a call with an official SDK, and reads the reply as an application would."""

import asyncio
import json
from dataclasses import dataclass, field
from typing import Any

import anthropic
import httpx2
import openai

from harness import wire
from stresses.differential import answers
from stresses.differential.answers import TOOL, TOOL_SCHEMA, Answer, ToolCall
from stresses.differential.calls import Api, Call


@dataclass(frozen=True)
class Failure:
    """An error that the caller was told of."""

    reason: str


Outcome = Answer | Failure


class FailedResponseError(Exception):
    """The Responses API reports a failure as data, for which the SDK raises nothing."""


@dataclass
class Reading:
    text: str = ""
    tool_calls: dict[int, ToolCall] = field(default_factory=dict)
    ending: str | None = None

    def add_arguments(self, index: int, more: str) -> None:
        call = self.tool_calls[index]
        self.tool_calls[index] = ToolCall(call.id, call.name, call.arguments + more)

    def completion(self, reply: wire.Json) -> None:
        for choice in reply.get("choices") or []:
            said = choice.get("message") or choice.get("delta") or {}
            self.text += said.get("content") or ""
            self.ending = choice.get("finish_reason") or self.ending
            for position, call in enumerate(said.get("tool_calls") or []):
                index, function = call.get("index", position), call["function"]
                self.tool_calls.setdefault(index, ToolCall(call.get("id"), function.get("name"), ""))
                self.add_arguments(index, function.get("arguments") or "")

    def response(self, reply: wire.Json) -> None:
        match reply:
            case {"type": "error" | "response.failed"} | {"status": "failed"}:
                raise FailedResponseError(reply)
            case {"type": "response.output_text.delta", "delta": text}:
                self.text += text
            case {"type": "response.output_item.added", "output_index": index, "item": {"call_id": call_id} as item}:
                self.tool_calls[index] = ToolCall(call_id, item["name"], item["arguments"])
            case {"type": "response.function_call_arguments.delta", "output_index": index, "delta": more}:
                self.add_arguments(index, more)
            case {"type": "response.completed" | "response.incomplete", "response": whole}:
                # Applications read either the deltas or this, so the two must agree.
                final = Reading()
                final.response(whole)
                self.ending = final.ending
                if final.answer() != self.answer():
                    self.ending = f"a last event that says {final.answer()}"
            case {"output": list(output), "status": status}:
                self.ending = status
                for index, item in enumerate(output):
                    self.text += "".join(part["text"] for part in item.get("content", []))
                    if item["type"] == "function_call":
                        self.tool_calls[index] = ToolCall(item["call_id"], item["name"], item["arguments"])

    def message(self, reply: wire.Json) -> None:
        match reply:
            case {"delta": {"text": text}}:
                self.text += text
            case {"index": index, "content_block": {"type": "tool_use"} as block}:
                self.tool_calls[index] = ToolCall(block["id"], block["name"], "")
            case {"index": index, "delta": {"partial_json": more}}:
                self.add_arguments(index, more)
            case {"delta": {"stop_reason": reason}}:
                self.ending = reason
            case {"content": list(blocks), "stop_reason": reason}:
                self.ending = reason
                for index, block in enumerate(blocks):
                    self.text += block.get("text", "")
                    if block["type"] == "tool_use":
                        arguments = answers.arguments_text(block["input"])
                        self.tool_calls[index] = ToolCall(block["id"], block["name"], arguments)

    def answer(self) -> Answer:
        return Answer(self.text, tuple(self.tool_calls.values()), self.ending)


class Tenant:
    """Both SDKs with one key, and their default retries."""

    def __init__(self, number: int, port: int) -> None:
        url, key = f"http://127.0.0.1:{port}", f"sk-tenant-{number}"
        # The user's proxies stay out, and plain HTTP needs no roots loaded.
        self.http = httpx2.AsyncClient(trust_env=False, verify=False, limits=openai.DEFAULT_CONNECTION_LIMITS)
        self.openai = openai.AsyncOpenAI(base_url=f"{url}/v1", api_key=key, http_client=self.http)
        self.anthropic = anthropic.AsyncAnthropic(base_url=url, api_key=key, http_client=self.http)

    async def ask(self, call: Call) -> Outcome:
        reading = Reading()
        read = {Api.CHAT: reading.completion, Api.RESPONSES: reading.response, Api.MESSAGES: reading.message}[call.api]
        try:
            async with asyncio.timeout(call.patience):
                reply = await self._create(call)
                if call.is_streamed:
                    async with reply:
                        async for event in reply:
                            read(event.to_dict(warnings=False))
                # The SDKs return a web page as a string.
                elif not isinstance(reply, str):
                    read(reply.to_dict(warnings=False))
        except TimeoutError:
            return Failure(f"no outcome in {call.patience:.0f} s")
        except (
            openai.APIError,
            anthropic.APIError,
            httpx2.HTTPError,
            json.JSONDecodeError,
            UnicodeDecodeError,
            FailedResponseError,
        ) as error:
            return Failure(f"{type(error).__name__}: {error}"[:240])
        return reading.answer()

    async def _create(self, call: Call) -> Any:
        conversation: Any = [wire.user(answers.question(call))]
        fields: wire.Json = {"model": answers.model(call), "stream": call.is_streamed}
        # No trouble is in connecting, so only a busy machine could run that timeout out.
        fields["timeout"] = httpx2.Timeout(call.timeout or openai.DEFAULT_TIMEOUT.read, connect=call.patience)
        if call.has_key:
            fields["extra_headers"] = {"Idempotency-Key": f"key-{call.number}"}
        if answers.has_tools(call):
            function = {"name": TOOL, "parameters": TOOL_SCHEMA}
            tools = {
                Api.CHAT: {"type": "function", "function": function},
                Api.RESPONSES: {"type": "function", **function, "strict": False},
                Api.MESSAGES: {"name": TOOL, "input_schema": TOOL_SCHEMA},
            }
            fields["tools"] = [tools[call.api]]
        match call.api:
            case Api.CHAT:
                return await self.openai.chat.completions.create(messages=conversation, **fields)
            case Api.RESPONSES:
                return await self.openai.responses.create(input=conversation, **fields)
            case Api.MESSAGES:
                return await self.anthropic.messages.create(messages=conversation, max_tokens=256, **fields)
