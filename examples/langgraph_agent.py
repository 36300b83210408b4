"""A LangGraph agent that looks up an order with MCP tools."""

import asyncio
import sys
from pathlib import Path

from langchain_core.messages import BaseMessage, HumanMessage
from langchain_mcp_adapters.sessions import Connection
from langchain_mcp_adapters.tools import load_mcp_tools
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from pydantic import SecretStr

import gateway

QUESTION = "Order 1042 has not arrived. Where is it?"
AGENT = {"X-Outrigger-Agent": "order-desk"}


def orders_server() -> Connection:
    if gateway.MCP_URL:
        return {"transport": "streamable_http", "url": gateway.MCP_URL, "headers": AGENT}
    return {"transport": "stdio", "command": sys.executable, "args": [str(Path(__file__).parent / "servers/orders.py")]}


async def main() -> None:
    tools = await load_mcp_tools(None, connection=orders_server())
    model = ChatOpenAI(
        model=gateway.MODEL, base_url=f"{gateway.URL}/v1", api_key=SecretStr(gateway.KEY), default_headers=AGENT
    ).bind_tools(tools)

    async def think(state: MessagesState) -> dict[str, list[BaseMessage]]:
        return {"messages": [await model.ainvoke(state["messages"])]}

    graph = StateGraph(MessagesState)
    graph.add_node("think", think)
    graph.add_node("tools", ToolNode(tools))
    graph.add_edge(START, "think")
    graph.add_conditional_edges("think", tools_condition)
    graph.add_edge("tools", "think")

    result = await graph.compile().ainvoke({"messages": [HumanMessage(QUESTION)]})
    for message in result["messages"]:
        print(f"{message.name or message.type}: {message.text}")


if __name__ == "__main__":
    asyncio.run(main())
