"""A code review that chains three MCP tools, with the OpenAI SDK and no framework."""

import asyncio
import json
import sys
from pathlib import Path

from mcp import ClientSession, StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from openai import AsyncOpenAI
from openai.types.chat import ChatCompletionFunctionToolParam, ChatCompletionMessageParam

import gateway

TASK = "Review pull request 42: fetch its diff, analyse it, and write the review."
MAX_TURNS = 8
OWN_SERVER = StdioServerParameters(command=sys.executable, args=[str(Path(__file__).parent / "servers/review.py")])


async def review(model: AsyncOpenAI, server: ClientSession) -> str:
    tools: list[ChatCompletionFunctionToolParam] = [
        {
            "type": "function",
            "function": {"name": tool.name, "description": tool.description or "", "parameters": tool.inputSchema},
        }
        for tool in (await server.list_tools()).tools
    ]
    messages: list[ChatCompletionMessageParam] = [{"role": "user", "content": TASK}]
    for _ in range(MAX_TURNS):
        reply = await model.chat.completions.with_raw_response.create(
            model=gateway.MODEL, messages=messages, tools=tools
        )
        message = reply.parse().choices[0].message
        calls = [call for call in message.tool_calls or [] if call.type == "function"]
        if not calls:
            return message.content or ""
        messages.append(message.model_dump(exclude_none=True))  # type: ignore[arg-type]
        # The gateway has checked each call against its tool's schema, and says if it had to step in.
        verdict = reply.headers.get("x-outrigger-tool-guard", "valid")
        for call in calls:
            print(f"{call.function.name} ({verdict})")
            result = await server.call_tool(call.function.name, json.loads(call.function.arguments))
            text = "\n".join(part.text for part in result.content if part.type == "text")
            messages.append({"role": "tool", "tool_call_id": call.id, "content": text})
    raise RuntimeError(f"the model had not finished after {MAX_TURNS} turns")


async def main() -> None:
    agent = {"X-Outrigger-Agent": "code-review"}
    model = AsyncOpenAI(base_url=f"{gateway.URL}/v1", api_key=gateway.KEY, default_headers=agent)
    transport = streamable_http_client(gateway.MCP_URL) if gateway.MCP_URL else stdio_client(OWN_SERVER)
    async with model, transport as streams, ClientSession(streams[0], streams[1]) as server:
        await server.initialize()
        print(await review(model, server))


if __name__ == "__main__":
    asyncio.run(main())
