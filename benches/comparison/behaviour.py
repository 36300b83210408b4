"""What a caller gets when the upstream throttles, overflows, or breaks a tool call or a stream."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from comparison.peers import Peer
from harness import report, samples, wire
from harness.client import Client, Reply
from harness.mock import LAST_CHUNK, STREAM_HEAD, Exchange, Mock, chunk, mock_upstream

BURST, HIDDEN_RATE = 200, 20
DUPLICATES = 10
WINDOW_TOKENS = 8000
REFUND = {"order": "A1", "amount": 5}
PATIENCE = 60


@dataclass
class Scene:
    peer: Peer
    client: Client
    mock: Mock

    async def ask(self, *messages: wire.Json, key: str = "", **fields: object) -> Reply:
        headers = {"idempotency-key": key, "x-idempotency-key": key} if key else {}
        waiter = self.client.post(self.peer.address(wire.request(*messages, **fields)), headers)
        await asyncio.wait([waiter], timeout=PATIENCE)
        return waiter.result() if waiter.done() else Reply(0, seconds=PATIENCE)


async def ensure_set_up(scene: Scene) -> None:
    """A gateway that fails with a healthy upstream is set up wrongly, and must not be judged."""
    whole = await scene.ask(wire.user("Hello."))
    stream = STREAM_HEAD + chunk(wire.text_event("At the warehouse.") + wire.STREAM_END) + LAST_CHUNK
    scene.mock.handler = lambda exchange: exchange.write(stream)
    for reply in (whole, await scene.ask(wire.user("Hello again."), stream=True)):
        if not reply.ok or b"warehouse" not in reply.body or wire.has_error_event(reply.body):
            raise ChildProcessError(f"{scene.peer.name} fails a plain request: {reply.label()} {reply.body[:500]!r}")


async def burst(scene: Scene) -> str:
    allowance, updated = float(HIDDEN_RATE), time.monotonic()

    def throttle(exchange: Exchange) -> None:
        nonlocal allowance, updated
        now = time.monotonic()
        allowance, updated = min(HIDDEN_RATE, allowance + (now - updated) * HIDDEN_RATE), now
        if allowance >= 1:
            allowance -= 1
            exchange.answer()
        else:
            exchange.answer(wire.error("rate_limit_exceeded", "Rate limit reached for requests."), 429)

    scene.mock.handler = throttle
    replies = await asyncio.gather(*(scene.ask(wire.user(f"Where is order {number}?")) for number in range(BURST)))
    return f"{sum(reply.ok for reply in replies)} answered in {max(reply.seconds for reply in replies):.1f} s"


async def duplicates(scene: Scene) -> str:
    def slowly(exchange: Exchange) -> None:
        asyncio.get_running_loop().call_later(0.5, exchange.answer, wire.completion(f"Refund {scene.mock.calls} made."))

    scene.mock.handler = slowly
    replies = await asyncio.gather(*(scene.ask(wire.user("Refund me."), key="refund-1") for _ in range(DUPLICATES)))
    await asyncio.sleep(0.2)
    replies.append(await scene.ask(wire.user("Refund me."), key="refund-1"))
    answers = {reply.json()["choices"][0]["message"]["content"] for reply in replies if reply.ok}
    failures = sum(not reply.ok for reply in replies)
    return ("one answer" if len(answers) == 1 else f"{len(answers)} answers") + f", {failures} failed" * bool(failures)


async def overflow(scene: Scene) -> str:
    history = samples.agent_history(30, 4000)

    def with_small_window(exchange: Exchange) -> None:
        tokens = len(exchange.body) // 4
        if tokens <= WINDOW_TOKENS:
            has_question = history[-1]["content"].encode() in exchange.body
            exchange.answer(wire.completion("answered" if has_question else "question lost"))
        else:
            message = f"This model's maximum context length is {WINDOW_TOKENS} tokens. "
            message += f"However, your messages resulted in {tokens} tokens."
            exchange.answer(wire.error("context_length_exceeded", message), 400)

    scene.mock.handler = with_small_window
    reply = await scene.ask(*history)
    return str(reply.json()["choices"][0]["message"]["content"]) if reply.ok else failure(reply)


async def tool_call(scene: Scene, first_arguments: str) -> str:
    """The model gets it right if it is asked a second time."""
    scene.mock.handler = lambda exchange: exchange.answer(
        wire.completion(wire.calling("refund", first_arguments if scene.mock.calls == 1 else json.dumps(REFUND)))
    )
    reply = await scene.ask(wire.user(f"Refund order A1, not {first_arguments}."), tools=[samples.tool("refund")])
    if not reply.ok:
        return failure(reply)
    try:
        is_valid = json.loads(reply.json()["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"]) == REFUND
    except ValueError:
        is_valid = False
    return "valid" if is_valid else "passed on broken"


async def cut_stream(scene: Scene, last_bytes: bytes) -> str:
    def begin(exchange: Exchange) -> None:
        exchange.write(STREAM_HEAD + chunk(wire.text_event("Half of the")))
        asyncio.get_running_loop().call_later(0.3, exchange.write, last_bytes)
        asyncio.get_running_loop().call_later(0.4, exchange.transport.close)

    scene.mock.handler = begin
    reply = await scene.ask(wire.user(f"Tell me story {len(last_bytes)}."), stream=True)
    if wire.has_error_event(reply.body):
        return "error event"
    if not reply.ok:
        return failure(reply)
    return "ends as if complete" if b"[DONE]" in reply.body else "ends with no error"


def failure(reply: Reply) -> str:
    if reply.seconds >= PATIENCE:
        return f"no end in {PATIENCE} s"
    return f"status {reply.status}" if reply.is_whole else "broken connection"


SCENES: dict[str, Callable[[Scene], Awaitable[str]]] = {
    f"{BURST} at once, against a hidden limit of {HIDDEN_RATE} a second": burst,
    f"One key, {DUPLICATES} times at once and once more": duplicates,
    f"A history four times the window of {WINDOW_TOKENS:,} tokens": overflow,
    "A tool call with a trailing comma": lambda scene: tool_call(scene, '{"order": "A1", "amount": 5,}'),
    "A tool call without a required field": lambda scene: tool_call(scene, '{"order": "A1"}'),
    "A stream whose connection drops": lambda scene: cut_stream(scene, b""),
    "A stream that is closed politely, mid-answer": lambda scene: cut_stream(scene, LAST_CHUNK),
}


async def run(peers: list[Peer]) -> None:
    rows = {name: [name] for name in SCENES}
    for peer in peers:
        report.progress(f"behaviour: {peer.name}")
        async with mock_upstream() as mock, peer.start(mock.port, cache=True) as gateway:
            scene = Scene(peer, gateway.client, mock)
            await ensure_set_up(scene)
            # The burst goes last, since a gateway may go on pacing or retrying after it.
            for name, play in reversed(SCENES.items()):
                mock.calls = 0
                rows[name].append(f"{await play(scene)} ({mock.calls:,})")
    report.table(["The caller gets (upstream calls)", *(peer.name for peer in peers)], rows.values())
