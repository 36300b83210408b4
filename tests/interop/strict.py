"""A provider with one API, which holds requests to that API's rules and plays a model that has a task to do."""

import json
import re
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler

SUMMARY = "So far: the note is written."
ANSWER = "The note is in place."
NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
MOST_OUTPUT = 8192
TOO_LONG = "This model's maximum context length is 65536 tokens. However, your messages resulted in 70000 tokens."
SHARED_MEMBERS = {"model", "messages", "tools", "tool_choice", "stream", "max_tokens", "temperature"}
MEMBERS = {
    "/v1/chat/completions": SHARED_MEMBERS | {"stream_options", "parallel_tool_calls", "response_format"},
    "/v1/messages": SHARED_MEMBERS | {"system", "thinking", "output_config"},
}


def chat_fault(request):
    waiting = []
    for at, message in enumerate(request["messages"]):
        role = message["role"]
        if role == "tool" and waiting[:1] == [message["tool_call_id"]]:
            waiting.pop(0)
        elif waiting or role not in (("system", "user") if at == 0 else ("user", "assistant")):
            return f"messages[{at}] is out of order"
        elif message.get("tool_calls") and not message.get("reasoning_content"):
            return "the reasoning_content of a turn with calls must be passed back"
        else:
            waiting = [call["id"] for call in message.get("tool_calls", [])]
    if "cache_control" in json.dumps(request["messages"]):
        return "cache_control is not permitted"
    return not all(NAME.fullmatch(tool["function"]["name"]) for tool in request.get("tools", [])) and "bad tool name"


def messages_fault(request):
    waiting = []
    for at, message in enumerate(request["messages"]):
        blocks = message["content"]
        if message["role"] != ("user", "assistant")[at % 2] or not blocks:
            return f"messages.{at} is empty or out of turn"
        if [block.get("tool_use_id") for block in blocks[: len(waiting)]] != waiting:
            return f"messages.{at} does not start with the results of the calls before it"
        waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]
        if waiting and blocks[0].get("signature") != "signed":
            return f"messages.{at} has lost its first block"
    return not all(NAME.fullmatch(tool["name"]) for tool in request.get("tools", [])) and "bad tool name"


def chat_events(text, call, used):
    deltas = [{"reasoning_content": "Let me see."}, {"content": text}]
    if call:
        function = {"name": call["name"], "arguments": json.dumps(call["input"])}
        deltas.append({"tool_calls": [{"index": 0, "id": call["id"], "type": "function", "function": function}]})
    choices = [{"delta": delta} for delta in deltas] + [{"delta": {}, "finish_reason": "stop"}]
    usage = {"choices": [], "usage": {"prompt_tokens": used, "completion_tokens": 7}}
    return [*({"choices": [{"index": 0, **choice}]} for choice in choices), usage]


def messages_events(text, call, used):
    blocks = [{"type": "thinking", "thinking": "Let me see.", "signature": "signed"}, {"type": "text", "text": text}]
    events = [{"type": "message_start", "message": {"content": [], "usage": {"input_tokens": used}}}]
    for index, block in enumerate(blocks + ([{"type": "tool_use", **call}] if call else [])):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events.append({"type": "content_block_stop", "index": index})
    delta = {"stop_reason": "tool_use" if call else "end_turn"}
    return [*events, {"type": "message_delta", "delta": delta, "usage": {"output_tokens": 7}}, {"type": "message_stop"}]


@dataclass
class Task:
    """Makes `calls` in turn, and then refuses the conversation as too long until it has been summarised or fitted."""

    path: str
    calls: list
    # Words of the agent's request for a summary.
    asks_for_summary: str
    steps: list = field(default_factory=list)
    requests: list = field(default_factory=list)

    def respond(self, path, request):
        """The step's name, and an error's message or a stream's events."""
        is_chat = self.path != "/v1/messages"
        if path != self.path:
            return "no route", "404 page not found"
        if unknown := request.keys() - MEMBERS[path]:
            return "adapt", f"Unrecognized request argument supplied: {min(unknown)}"
        if request.get("max_tokens", 0) > MOST_OUTPUT:
            return "adapt", f"the valid range of max_tokens is [1, {MOST_OUTPUT}]"
        if fault := (chat_fault if is_chat else messages_fault)(request):
            return f"invalid: {fault}", fault
        self.requests.append(request)
        events, said = chat_events if is_chat else messages_events, json.dumps(request["messages"])
        if self.asks_for_summary in json.dumps(request["messages"][-1]):
            return "summary", events(SUMMARY, None, 900)
        if SUMMARY in said:
            return "answer", events(ANSWER, None, 900)
        if "omitted]" in said:
            # Usage this high makes Codex compact.
            name, arguments = self.calls[-1]
            return "fitted", events("Once more.", {"id": "call_last", "name": name, "input": arguments}, 260_000)
        if (made := self.steps.count("call")) < len(self.calls):
            name, arguments = self.calls[made]
            return "call", events(
                "On it.",
                {"id": f"functions.{name}:{made}" if is_chat else f"toolu_{made}", "name": name, "input": arguments},
                900,
            )
        return "overflow", TOO_LONG


def handler(task):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            step, reply = task.respond(self.path.partition("?")[0], request)
            task.steps.append(step)
            is_error = isinstance(reply, str)
            self.send_response(404 if step == "no route" else 400 if is_error else 200)
            self.send_header("content-type", "application/json" if is_error else "text/event-stream")
            self.end_headers()
            body = (
                json.dumps({"error": {"message": reply}})
                if is_error
                else "".join(f"data: {json.dumps(event)}\n\n" for event in reply)
            )
            self.wfile.write(body.encode())

    return Handler
