"""Two turns with the OpenAI Agents SDK at its defaults, which call Responses. Prints each answer on a line."""

import asyncio

from agents import Agent, Runner, function_tool


@function_tool
def population(city: str) -> str:
    """The number of people who live in a city."""
    return f"{city} has two million people."


async def main():
    agent = Agent(name="Guide", instructions="You are a helpful assistant. Answer in one sentence.", tools=[population])
    first = await Runner.run(agent, "What is the capital of France?")
    history = [*first.to_input_list(), {"role": "user", "content": "And what is the capital of Italy?"}]
    second = Runner.run_streamed(agent, history)
    async for _ in second.stream_events():
        pass
    for result in (first, second):
        print(" ".join(result.final_output.split()))


asyncio.run(main())
