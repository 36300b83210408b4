"""A real model with a small window, behind llama.cpp's server. The gateway is not told the window."""

import subprocess
from pathlib import Path

import openai
import pytest

from processes import TOOLS, bare_environment, fetch, free_port, running, serving, serving_config, wait_until_up

WINDOW = 1024
pytestmark = pytest.mark.timeout(600)


@pytest.fixture(scope="module")
def server():
    port = free_port()
    options = f"--host 127.0.0.1 --port {port} --ctx-size {WINDOW} --parallel 1 --threads 1 --log-disable".split()
    options += ["--temp", "0", "--predict", "64"]
    with running(["llama-server", "--model", TOOLS / "model/model.gguf", *options]) as process:
        wait_until_up(process, lambda: fetch(f"http://127.0.0.1:{port}/health"), seconds=120)
        yield f"http://127.0.0.1:{port}"


@pytest.fixture
def gateway(server, tmp_path):
    with serving(["--upstream", f"{server}/v1"], tmp_path) as gateway:
        yield gateway


def conversation():
    messages = [{"role": "system", "content": "You are a helpful assistant. Answer in one sentence."}]
    for miles in range(2, 62):
        messages.append({"role": "user", "content": f"How many metres are there in {miles} nautical miles?"})
        messages.append({"role": "assistant", "content": f"There are {miles * 1852} metres in {miles} nautical miles."})
    return [*messages, {"role": "user", "content": "What is the capital of France?"}]


def ask(url, stream):
    """The answer, and the reply's headers."""
    with openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0) as client:
        reply = client.chat.completions.with_raw_response.create(
            model="smollm2", messages=conversation(), max_tokens=32, temperature=0, stream=stream
        )
        if stream:
            return "".join(chunk.choices[0].delta.content or "" for chunk in reply.parse()), reply.headers
        return reply.parse().choices[0].message.content, reply.headers


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "stream"])
def test_a_conversation_that_the_server_refuses_is_answered(server, gateway, stream):
    with pytest.raises(openai.BadRequestError, match="exceeds the available context size") as refusal:
        ask(server, stream)
    print("alone:", refusal.value.body["message"])
    attempts = []
    for _ in range(2):
        answer, headers = ask(gateway.url, stream)
        before, after = (int(headers[f"x-outrigger-tokens-{when}"]) for when in ["before", "after"])
        attempts.append(int(headers["x-outrigger-attempts"]))
        print(f"through the gateway: {before} to {after} tokens, attempts {attempts[-1]}: {answer!r}")
        assert "Paris" in answer
        assert after < WINDOW < before
    assert attempts[0] > attempts[1] == 1, "the window was not remembered"


def test_the_agents_sdk_works_on_the_chat_api_alone(server, tmp_path):
    with serving_config({"upstreams": {"llama": {"url": f"{server}/v1", "api": "chat"}}}, tmp_path) as gateway:
        # Its traces would go to OpenAI.
        variables = bare_environment(
            OPENAI_BASE_URL=f"{gateway.url}/v1", OPENAI_API_KEY="none", OPENAI_AGENTS_DISABLE_TRACING=1
        )
        command = [TOOLS / "python-agents-sdk/bin/python", Path(__file__).with_name("agents_sdk.py")]
        first, second = subprocess.check_output(command, env=variables, text=True).splitlines()
        print(first, second)
        assert "Paris" in first
        assert "Rome" in second
        assert gateway.metric("outrigger_requests_total", route="/v1/responses", status=200) == 2
