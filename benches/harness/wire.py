"""Requests and replies of the Chat Completions API."""

import json
from typing import Any

Json = dict[str, Any]

MODEL = "gpt-4o-mini"
ENVELOPE = {"id": "chatcmpl-bench", "created": 1_700_000_000, "model": MODEL}
USAGE = {"prompt_tokens": 200, "completion_tokens": 100, "total_tokens": 300}


def encode(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def user(text: str) -> Json:
    return {"role": "user", "content": text}


def request(*messages: Json, **fields: object) -> bytes:
    return encode({"model": MODEL, "messages": messages, **fields})


def calling(tool: str, arguments: str, call_id: str = "call_1") -> Json:
    call = {"id": call_id, "type": "function", "function": {"name": tool, "arguments": arguments}}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def completion(message: Json | str) -> bytes:
    if isinstance(message, str):
        message = {"role": "assistant", "content": message}
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
    return encode({**ENVELOPE, "object": "chat.completion", "choices": [choice], "usage": USAGE})


def error(code: str, message: str) -> bytes:
    return encode({"error": {"message": message, "type": code, "param": None, "code": code}})


def event(**fields: object) -> bytes:
    return b"data: %b\n\n" % encode({**ENVELOPE, "object": "chat.completion.chunk", **fields})


def text_event(text: str) -> bytes:
    return event(choices=[{"index": 0, "delta": {"content": text}, "finish_reason": None}])


def has_error_event(stream: bytes | bytearray) -> bool:
    """Whether OpenAI's SDK would raise an error on reading it."""
    events = [line[5:] for line in stream.splitlines() if line.startswith(b"data: {") and line.endswith(b"}")]
    return any(json.loads(data).get("error") for data in events)


ANSWER = completion("Your order left the warehouse this morning and should be with you on Thursday. " * 4)
STOP_EVENT = event(choices=[{"index": 0, "delta": {}, "finish_reason": "stop"}])
DONE = b"data: [DONE]\n\n"
STREAM_END = STOP_EVENT + event(choices=[], usage=USAGE) + DONE
SMALL_REQUEST = request(user("Where is my order?"))
STREAM_REQUEST = request(user("Where is my order?"), stream=True, stream_options={"include_usage": True})
