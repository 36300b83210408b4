"""Writes an answer in each API's form: as one body, and as events."""

from collections.abc import Iterator
from json import dumps, loads

from harness.wire import DONE, USAGE, Json
from stresses.differential.answers import Answer
from stresses.differential.calls import Api

TOKENS = {"input_tokens": 200, "output_tokens": 100}


def encode(value: object) -> bytes:
    """Not escaped, so that a fragment can end inside a character."""
    return dumps(value, ensure_ascii=False).encode()


def event(fields: Json) -> bytes:
    name = b"event: %b\n" % fields["type"].encode() if "type" in fields else b""
    return name + b"data: %b\n\n" % encode(fields)


def error(api: Api, code: str, message: str) -> Json:
    if api is Api.MESSAGES:
        return {"type": "error", "error": {"type": code, "message": message}}
    return {"error": {"message": message, "type": code, "param": None, "code": code}}


def error_event(api: Api) -> bytes:
    code, message = "api_error" if api is Api.MESSAGES else "server_error", "The server had an error."
    if api is Api.RESPONSES:
        return event({"type": "error", "code": code, "message": message, "param": None})
    return event(error(api, code, message))


def body(api: Api, model: str, answer: Answer) -> Json:
    return {Api.CHAT: completion, Api.RESPONSES: response, Api.MESSAGES: message}[api](model, answer)


def events(api: Api, model: str, answer: Answer, wants_usage: bool) -> list[bytes]:
    if api is Api.CHAT:
        return [*map(event, completion_chunks(model, answer, wants_usage)), DONE]
    if api is Api.RESPONSES:
        return [event({**fields, "sequence_number": at}) for at, fields in enumerate(response_events(model, answer))]
    return list(map(event, message_events(model, answer)))


def pieces(text: str) -> list[str]:
    size = len(text) // 4 + 1
    return [text[at : at + size] for at in range(0, len(text), size)]


def completion(model: str, answer: Answer) -> Json:
    said: Json = {"role": "assistant", "content": answer.text or None}
    if answer.tool_calls:
        said["tool_calls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call in answer.tool_calls
        ]
    choices = [{"index": 0, "message": said, "finish_reason": answer.ending}]
    envelope = {"id": "chatcmpl-1", "object": "chat.completion", "created": 1_700_000_000, "model": model}
    return {**envelope, "choices": choices, "usage": USAGE}


def completion_chunks(model: str, answer: Answer, wants_usage: bool) -> Iterator[Json]:
    envelope = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1_700_000_000, "model": model}
    deltas: list[Json] = [{"role": "assistant", "content": ""}, *({"content": piece} for piece in pieces(answer.text))]
    for index, call in enumerate(answer.tool_calls):
        opening = {"index": index, "id": call.id, "type": "function", "function": {"name": call.name, "arguments": ""}}
        rest = [{"index": index, "function": {"arguments": piece}} for piece in pieces(call.arguments)]
        deltas += [{"tool_calls": [part]} for part in [opening, *rest]]
    for delta in deltas:
        yield {**envelope, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    if answer.ending:
        yield {**envelope, "choices": [{"index": 0, "delta": {}, "finish_reason": answer.ending}]}
    if wants_usage:
        yield {**envelope, "choices": [], "usage": USAGE}


def response(model: str, answer: Answer) -> Json:
    output: list[Json] = [
        {"type": "function_call", "id": f"fc_{call.id}", "call_id": call.id, "name": call.name}
        | {"arguments": call.arguments, "status": "completed"}
        for call in answer.tool_calls
    ]
    if answer.text:
        content = [{"type": "output_text", "text": answer.text, "annotations": []}]
        output.append({"type": "message", "id": "msg_1", "role": "assistant", "status": answer.ending})
        output[-1]["content"] = content
    return {
        "id": "resp_1",
        "object": "response",
        "created_at": 1_700_000_000,
        "model": model,
        "status": answer.ending,
        "error": None,
        "incomplete_details": {"reason": "max_output_tokens"} if answer.ending == "incomplete" else None,
        "output": output,
        "usage": {**TOKENS, "total_tokens": 300},
    }


def response_events(model: str, answer: Answer) -> Iterator[Json]:
    whole = response(model, answer)
    opening: Json = {**whole, "status": "in_progress", "incomplete_details": None, "output": [], "usage": None}
    yield {"type": "response.created", "response": opening}
    for index, item in enumerate(whole["output"]):
        place: Json = {"item_id": item["id"], "output_index": index}
        blank: Json = {"content": []} if item["type"] == "message" else {"arguments": ""}
        added = {**item, **blank, "status": "in_progress"}
        yield {"type": "response.output_item.added", "output_index": index, "item": added}
        if item["type"] == "message":
            place, part = {**place, "content_index": 0}, item["content"][0]
            yield {"type": "response.content_part.added", **place, "part": {**part, "text": ""}}
            for piece in pieces(part["text"]):
                yield {"type": "response.output_text.delta", **place, "delta": piece}
            yield {"type": "response.output_text.done", **place, "text": part["text"]}
            yield {"type": "response.content_part.done", **place, "part": part}
        else:
            for piece in pieces(item["arguments"]):
                yield {"type": "response.function_call_arguments.delta", **place, "delta": piece}
            yield {"type": "response.function_call_arguments.done", **place, "arguments": item["arguments"]}
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    yield {"type": f"response.{answer.ending}", "response": whole}


def message(model: str, answer: Answer) -> Json:
    content: list[Json] = [{"type": "text", "text": answer.text}] if answer.text else []
    for call in answer.tool_calls:
        content.append({"type": "tool_use", "id": call.id, "name": call.name, "input": loads(call.arguments)})
    envelope = {"id": "msg_1", "type": "message", "role": "assistant", "model": model}
    return {**envelope, "content": content, "stop_reason": answer.ending, "stop_sequence": None, "usage": TOKENS}


def message_events(model: str, answer: Answer) -> Iterator[Json]:
    whole = message(model, answer)
    yield {"type": "message_start", "message": {**whole, "content": [], "stop_reason": None}}
    for index, block in enumerate(whole["content"]):
        if block["type"] == "text":
            opening = {**block, "text": ""}
            deltas = [{"type": "text_delta", "text": piece} for piece in pieces(block["text"])]
        else:
            opening, arguments = {**block, "input": {}}, encode(block["input"]).decode()
            deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces(arguments)]
        yield {"type": "content_block_start", "index": index, "content_block": opening}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": {"stop_reason": answer.ending, "stop_sequence": None}, "usage": TOKENS}
    yield {"type": "message_stop"}
