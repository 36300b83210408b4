"""`context.embedding_model` with a real model: Chinese questions, which share no word with an English manual."""

import json
from pathlib import Path
from urllib.request import Request

import openai
import pytest

from processes import NO_PROXY, TOOLS, bare_environment, fetch, free_port, running, serving_config, wait_until_up

HERE = Path(__file__).parent
MANUAL = (HERE / "manual.md").read_text(encoding="utf-8")
# Filler, so that only a small part of the manual fits.
MANUAL += "".join(
    f"\n## Part {n}\n\nScrew {n} of the frame is {n + 8} mm long, and has a hex head.\n" for n in range(150)
)
PASSAGES = {
    "怎样防止小孩打开机器？": "hold both cup buttons for five seconds",
    "免费维修的期限是多久？": "free for three years",
    "旧机器报废后应该扔到哪里？": "Take it to a recycling point",
}
KEY, TOKENS = "sk-test", 500


@pytest.fixture(scope="module")
def server():
    port = free_port()
    command = [TOOLS / "python-embeddings/bin/python", HERE / "server.py", TOOLS / "embedding-model", str(port)]
    with running(command, bare_environment(OPENBLAS_NUM_THREADS=1)) as process:
        wait_until_up(process, lambda: fetch(f"http://127.0.0.1:{port}/seen"))
        yield f"http://127.0.0.1:{port}"


@pytest.fixture(params=["named", "system message"])
def sent_for(request, server, provider, tmp_path):
    """Asks a question of the manual, and returns the text that the chat model got."""
    fetch(f"{server}/status", 200, "PUT")
    is_named = request.param == "named"
    config = {
        "upstreams": {"chat": {"url": f"{provider.url}/v1", "default": True}, "local": {"url": f"{server}/v1"}},
        "models": {"minilm": {"upstream": "local"}},
        "context": {"embedding_model": "minilm", **({} if is_named else {"max_input_tokens": TOKENS})},
    }
    with (
        serving_config(config, tmp_path) as gateway,
        openai.OpenAI(base_url=f"{gateway.url}/v1", api_key=KEY) as client,
    ):
        if is_named:
            url = f"{gateway.url}/documents/manual?max_tokens={TOKENS}"
            NO_PROXY.open(Request(url, MANUAL.encode(), {"authorization": f"Bearer {KEY}"}, method="PUT")).close()

        def sent_for(question):
            provider.play({"text": "Hi"})
            system = {"role": "system", "content": "Answer from the manual." if is_named else MANUAL}
            client.chat.completions.create(
                model="gpt-4.1",
                messages=[system, {"role": "user", "content": question}],
                extra_headers={"X-Outrigger-Documents": "manual"} if is_named else {},
            )
            [call] = provider.seen()
            sent = json.dumps(call["body"]["messages"], ensure_ascii=False)
            assert len(sent) < len(MANUAL) / 4
            return sent

        yield sent_for


def embedded(server):
    return json.loads(fetch(f"{server}/seen"))


def test_a_chinese_question_finds_its_english_passage(sent_for):
    for question, passage in PASSAGES.items():
        assert passage in sent_for(question)


def test_the_manual_is_embedded_once(server, sent_for):
    first, *later = PASSAGES
    sent_for(first)
    before = embedded(server)
    assert any(PASSAGES[first] in text for text in before)
    for question in [*later, first]:
        sent_for(question)
    assert embedded(server)[len(before) :] == later


def test_words_rank_when_the_server_fails(request, server, sent_for):
    fetch(f"{server}/status", 500, "PUT")
    assert "thirty grams of citric acid" in sent_for("How do I remove limescale?")
    assert embedded(server), "the server was never asked"
    # Words cannot find these, so it is the model that does in the first test.
    for question, passage in PASSAGES.items():
        if request.node.callspec.params["sent_for"] == "named":
            assert passage not in sent_for(question)
        else:
            with pytest.raises(openai.BadRequestError, match="not answered from excerpts"):
                sent_for(question)
