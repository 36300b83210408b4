"""A LangGraph agent that looks up an order with MCP tools, and what each of its nodes cost."""

import asyncio
import sys
from pathlib import Path

import httpx
from langchain_core.messages import BaseMessage, HumanMessage
from langchain_mcp_adapters.sessions import Connection
from langchain_mcp_adapters.tools import load_mcp_tools
from langchain_openai import ChatOpenAI
from langgraph.config import get_config
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from openai import DefaultAsyncHttpxClient
from pydantic import SecretStr

import gateway

QUESTION = "Order 1042 has not arrived. Where is it?"
NODES = ["investigate", "reply"]


def orders_server() -> Connection:
    if gateway.MCP_URL:
        return {"transport": "streamable_http", "url": gateway.MCP_URL, "headers": {"X-Outrigger-Agent": "tools"}}
    return {"transport": "stdio", "command": sys.executable, "args": [str(Path(__file__).parent / "servers/orders.py")]}


async def name_the_node(request: httpx.Request) -> None:
    """Charges a call to the node that makes it."""
    request.headers["X-Outrigger-Agent"] = get_config()["metadata"]["langgraph_node"]


def print_costs() -> None:
    usage = httpx.get(f"{gateway.URL}/admin/usage?by=agent,model").raise_for_status().json()
    print("\nCost of each node, over all runs:")
    for row in usage["rows"]:
        if row["agent"] in NODES:
            cost = "no price" if row["cost_usd"] is None else f"${row['cost_usd']:.6f}"
            print(f"{row['agent']:12} {row['model']}  calls: {row['requests']}  {cost}")


async def main() -> None:
    tools = await load_mcp_tools(None, connection=orders_server())
    model = ChatOpenAI(
        model=gateway.MODEL,
        base_url=f"{gateway.URL}/v1",
        api_key=SecretStr(gateway.KEY),
        http_async_client=DefaultAsyncHttpxClient(event_hooks={"request": [name_the_node]}),
    )

    async def investigate(state: MessagesState) -> dict[str, list[BaseMessage]]:
        return {"messages": [await model.bind_tools(tools).ainvoke(state["messages"])]}

    async def reply(state: MessagesState) -> dict[str, list[BaseMessage]]:
        return {"messages": [await model.ainvoke(f"Tell the customer, kindly: {state['messages'][-1].text}")]}

    graph = StateGraph(MessagesState)
    graph.add_node("investigate", investigate)
    graph.add_node("tools", ToolNode(tools))
    graph.add_node("reply", reply)
    graph.add_edge(START, "investigate")
    graph.add_conditional_edges("investigate", tools_condition, {"tools": "tools", END: "reply"})
    graph.add_edge("tools", "investigate")

    result = await graph.compile().ainvoke({"messages": [HumanMessage(QUESTION)]})
    for message in result["messages"]:
        print(f"{message.name or message.type}: {message.text}")
    print_costs()


if __name__ == "__main__":
    asyncio.run(main())
