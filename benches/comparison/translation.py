"""A Messages caller on a Chat upstream, against LiteLLM doing the same and nginx only forwarding."""

import json
from statistics import median

from comparison.floor import EVENTS, ROUNDS, SECONDS, STREAM
from comparison.peers import GATEWAY_CORE, LiteLLM, Nginx, Outrigger, Peer
from comparison.wrk import Wrk
from harness import report, samples, wire
from harness.gateway import outrigger

ROUTE = "/v1/messages"
# LiteLLM serves a few streams a second, and those still under way at the end would blur a short run.
SLOW_SECONDS = 15


def in_messages(message: wire.Json) -> wire.Json:
    if message["role"] == "tool":
        result = {"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": message["content"]}
        return {"role": "user", "content": [result]}
    calls = [
        {
            "type": "tool_use",
            "id": call["id"],
            "name": call["function"]["name"],
            "input": json.loads(call["function"]["arguments"]),
        }
        for call in message.get("tool_calls", [])
    ]
    return {"role": message["role"], "content": calls or message["content"]}


async def cpu(peer: Peer, request: bytes, reply: bytes) -> float:
    async with Nginx().as_mock(reply) as mock:
        is_ours = isinstance(peer, Outrigger)
        started = outrigger(mock.port, 'api = "chat"', core=GATEWAY_CORE) if is_ours else peer.start(mock.port)
        async with started as gateway:
            gateway.client.path = ROUTE
            body = (await gateway.client.post(request)).body
            is_translated = body.count(b"text_delta") >= EVENTS if reply == STREAM else b"end_turn" in body
            if not (body == reply if isinstance(peer, Nginx) else is_translated):
                raise ChildProcessError(f"{peer.name} did not pass on the mock's reply: {bytes(body[:300])!r}")
            seconds = SLOW_SECONDS if isinstance(peer, LiteLLM) else SECONDS
            return (await Wrk().saturate(gateway, request, seconds)).cpu_seconds_each * 1e6


async def run(_: list[Peer]) -> None:
    history = wire.request(*map(in_messages, samples.agent_history(75, 4800)), max_tokens=100)
    stream = wire.request(wire.user("Where is my order?"), stream=True, max_tokens=100)
    ours, rows = Outrigger(), []
    for name, peer, request, reply in [
        ("400 KB agent history", Nginx(), history, wire.ANSWER),
        ("Stream of 100 events", LiteLLM(), stream, STREAM),
    ]:
        report.progress(name)
        pairs = [(await cpu(ours, request, reply), await cpu(peer, request, reply)) for _ in range(ROUNDS)]
        own, theirs = (median(side) for side in zip(*pairs, strict=True))
        rows.append((name, report.figure(own), f"{peer.name}: {report.figure(theirs)}", f"{own / theirs:.3g}"))
    report.table(["Translated", "Outrigger's CPU, µs", "The peer's", "Times"], rows)
