"""Makes one call through an official SDK, in Python or Node, with only its base URL changed."""

import json
from dataclasses import asdict, dataclass, field

import anthropic
import openai

KEY = "sk-dummy"
DIALECTS = ["chat", "responses", "messages"]
# One reply; a stream read event by event; a stream put together by the SDK's own accumulator.
MODES = ["whole", "stream", "accumulated"]
FORECAST = {
    "type": "object",
    "properties": {"city": {"type": "string"}, "days": {"type": "integer"}},
    "required": ["city", "days"],
}


@dataclass
class Call:
    url: str
    dialect: str
    mode: str
    headers: dict = field(default_factory=dict)
    question: str = "What is the weather in Oslo?"
    retries: int = 2

    @property
    def request(self):
        turns = [{"role": "user", "content": self.question}]
        function = {"name": "forecast", "parameters": FORECAST}
        if self.dialect == "chat":
            return {"model": "scripted", "messages": turns, "tools": [{"type": "function", "function": function}]}
        if self.dialect == "responses":
            return {"model": "scripted", "input": turns, "tools": [{"type": "function", **function}]}
        tool = {"name": "forecast", "input_schema": FORECAST}
        return {"model": "scripted", "messages": turns, "tools": [tool], "max_tokens": 100}


@dataclass
class Outcome:
    """What the SDK gave its caller, and what it raised. A plain stream is read for its text alone."""

    text: str = ""
    calls: list = field(default_factory=list)
    tokens: list | None = None
    error: str | None = None
    status: int | None = None


def in_node(process, call):
    print(json.dumps({**asdict(call), "key": KEY, "request": call.request}), file=process.stdin, flush=True)
    return Outcome(**json.loads(process.stdout.readline()))


def in_python(call):
    outcome = Outcome()
    request = {**call.request, "extra_headers": call.headers}
    if call.dialect == "messages":
        client = anthropic.Anthropic(base_url=call.url, api_key=KEY, max_retries=call.retries)
    else:
        client = openai.OpenAI(base_url=f"{call.url}/v1", api_key=KEY, max_retries=call.retries)
    try:
        with client:
            {"chat": chat, "responses": responses, "messages": messages}[call.dialect](
                client, call.mode, request, outcome
            )
    except (openai.APIError, anthropic.APIError) as error:
        outcome.error, outcome.status = str(error), getattr(error, "status_code", None)
    return outcome


def chat(client, mode, request, outcome):
    if mode == "stream":
        for chunk in client.chat.completions.create(**request, stream=True):
            outcome.text += chunk.choices[0].delta.content or ""
        return
    if mode == "whole":
        reply = client.chat.completions.create(**request)
    else:
        with client.chat.completions.stream(**request, stream_options={"include_usage": True}) as stream:
            reply = stream.get_final_completion()
    message = reply.choices[0].message
    outcome.text = message.content or ""
    outcome.calls = [[call.function.name, json.loads(call.function.arguments)] for call in message.tool_calls or []]
    outcome.tokens = [reply.usage.prompt_tokens, reply.usage.completion_tokens]


def responses(client, mode, request, outcome):
    if mode == "stream":
        for event in client.responses.create(**request, stream=True):
            if event.type == "response.output_text.delta":
                outcome.text += event.delta
        return
    if mode == "whole":
        reply = client.responses.create(**request)
    else:
        with client.responses.stream(**request) as stream:
            snapshots = [event.snapshot for event in stream if event.type == "response.function_call_arguments.delta"]
            reply = stream.get_final_response()
        # The final response repeats the call whole, so it alone would not show that the deltas were mended too.
        assert snapshots[-1:] == [item.arguments for item in reply.output if item.type == "function_call"]
    outcome.text = reply.output_text
    outcome.calls = [[item.name, json.loads(item.arguments)] for item in reply.output if item.type == "function_call"]
    outcome.tokens = [reply.usage.input_tokens, reply.usage.output_tokens]


def messages(client, mode, request, outcome):
    if mode == "stream":
        for event in client.messages.create(**request, stream=True):
            if event.type == "content_block_delta" and event.delta.type == "text_delta":
                outcome.text += event.delta.text
        return
    if mode == "whole":
        reply = client.messages.create(**request)
    else:
        with client.messages.stream(**request) as stream:
            reply = stream.get_final_message()
    outcome.text = "".join(block.text for block in reply.content if block.type == "text")
    outcome.calls = [[block.name, block.input] for block in reply.content if block.type == "tool_use"]
    outcome.tokens = [reply.usage.input_tokens, reply.usage.output_tokens]
