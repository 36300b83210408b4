"""The official OpenAI (chat, responses) and Anthropic (messages) SDKs, in Python and Node."""

from concurrent.futures import ThreadPoolExecutor

import anthropic
import pytest

from sdks import DIALECTS, KEY, MODES, Call, Outcome, in_python

TEXT = "Fine, 12 °C. 明天有雨 ☔ so take a coat, and leave the bicycle at home."
GOOD_CALL = ["forecast", {"city": "Oslo", "days": 3}]
every_dialect = pytest.mark.parametrize("dialect", DIALECTS)
every_mode = pytest.mark.parametrize("mode", MODES)


def answer(mode):
    return Outcome(TEXT, tokens=None if mode == "stream" else [11, 7])


def calling(arguments):
    return {"text": "Checking.", "call": {"name": "forecast", "arguments": arguments}}


def over_tls(provider, protocol):
    return {"url": f"https://localhost:{provider.ports[protocol]}/v1"}


def proxy_url(provider, password="proxy-secret"):
    return f"http://user:{password}@127.0.0.1:{provider.ports['proxy']}"


@every_dialect
@every_mode
def test_an_answer_arrives_despite_a_429_and_a_503(ask, provider, gateway, dialect, mode):
    provider.play({"status": 429}, {"status": 503}, {"text": TEXT})
    assert ask(Call(gateway.url, dialect, mode)) == answer(mode)
    sent = [request["headers"] for request in provider.seen()]
    assert [headers["x-stainless-retry-count"] for headers in sent] == ["0"] * 3, "the SDK saw a failure"
    assert KEY in sent[-1].get("authorization", "") + sent[-1].get("x-api-key", "")


@every_dialect
def test_the_sdks_retries_do_not_multiply_the_gateways(ask, provider, gateway, dialect):
    provider.play({"status": 500})
    outcome = ask(Call(gateway.url, dialect, "whole"))
    assert outcome.status == 500
    assert "refused by the script" in outcome.error
    assert len(provider.seen()) == 4


@every_dialect
@pytest.mark.parametrize(("protocol", "version"), [("http1", "1.1"), ("http2", "2.0")])
@pytest.mark.parametrize("proxied", [False, True], ids=["direct", "proxied"])
def test_tls_with_a_private_authority(ask, provider, start_gateway, dialect, protocol, version, proxied):
    upstream = {**over_tls(provider, protocol), "proxy": proxy_url(provider) if proxied else "none"}
    gateway = start_gateway(upstream, env={"SSL_CERT_FILE": provider.authority})
    provider.play({"text": TEXT})
    for mode in MODES:
        assert ask(Call(gateway.url, dialect, mode)) == answer(mode)
    assert [(seen["tls"], seen["version"], seen["proxied"]) for seen in provider.seen()] == [
        (True, version, proxied)
    ] * len(MODES)


@pytest.mark.parametrize(("protocol", "connections"), [("http1", 20), ("http2", 1)])
def test_a_cold_burst_shares_a_connection_where_it_can(provider, start_gateway, protocol, connections):
    gateway = start_gateway(over_tls(provider, protocol), env={"SSL_CERT_FILE": provider.authority})
    provider.play({"text": TEXT, "delay_ms": 3000})
    with ThreadPoolExecutor(20) as pool:
        outcomes = list(pool.map(in_python, [Call(gateway.url, "chat", "whole")] * 20))
    assert outcomes == [answer("whole")] * 20
    assert len({seen["port"] for seen in provider.seen()}) == connections


@every_dialect
def test_an_untrusted_certificate_is_named_with_its_fix(ask, provider, start_gateway, dialect):
    gateway = start_gateway(over_tls(provider, "http2"))
    provider.play({"text": TEXT})
    outcome = ask(Call(gateway.url, dialect, "whole"))
    assert outcome.status == 502
    assert provider.seen() == []
    assert "certificate" in outcome.error
    assert "SSL_CERT_FILE" in outcome.error


def test_a_proxy_that_refuses_is_named_without_its_password(ask, provider, start_gateway):
    upstream = {**over_tls(provider, "http1"), "proxy": proxy_url(provider, "mistyped")}
    gateway = start_gateway(upstream, env={"SSL_CERT_FILE": provider.authority})
    outcome = ask(Call(gateway.url, "chat", "whole"))
    assert outcome.status == 502
    assert "proxy authorization required" in outcome.error
    assert "mistyped" not in outcome.error


@every_dialect
@pytest.mark.parametrize("protocol", ["http1", "http2"])
@pytest.mark.parametrize("cut", ["abruptly", "politely"])
def test_a_cut_stream_raises(ask, provider, start_gateway, dialect, protocol, cut):
    gateway = start_gateway(over_tls(provider, protocol), env={"SSL_CERT_FILE": provider.authority})
    provider.play({"text": TEXT, "cut": cut})
    outcome = ask(Call(gateway.url, dialect, "stream"))
    assert outcome.text
    assert TEXT.startswith(outcome.text)
    assert "upstream" in outcome.error
    assert "upstream" in ask(Call(gateway.url, dialect, "accumulated")).error
    assert len(provider.seen()) == 2, "a stream was resent after it had begun"


@every_dialect
@pytest.mark.parametrize(
    ("mode", "arguments", "result"),
    [
        ("accumulated", '{"city": "Oslo", "days": 3}', "valid"),
        ("accumulated", "```json\n{'city': 'Oslo', 'days': 3,}\n```", "repaired"),
        ("whole", '{"city": "Oslo", "days": "3"}', "repaired"),
    ],
    ids=["valid", "fenced", "quoted-number"],
)
def test_a_tool_call_is_mended_without_a_second_call(ask, provider, gateway, dialect, mode, arguments, result):
    provider.play(calling(arguments))
    assert ask(Call(gateway.url, dialect, mode)) == Outcome("Checking.", [GOOD_CALL], [11, 7])
    assert len(provider.seen()) == 1
    assert gateway.metric("outrigger_tool_calls_total", result=result) == 1


@every_dialect
@pytest.mark.parametrize("mode", ["whole", "accumulated"])
def test_a_tool_call_beyond_repair_is_asked_for_again(ask, provider, gateway, dialect, mode):
    provider.play(calling('{"city": "Oslo"}'), calling('{"city": "Oslo", "days": 3}'))
    assert ask(Call(gateway.url, dialect, mode)) == Outcome("Checking.", [GOOD_CALL], [22, 14])
    _, second = provider.seen()
    assert "`days`" in str(second["body"])


@every_dialect
@every_mode
def test_a_keyed_call_is_made_once_for_its_agent(ask, provider, gateway, dialect, mode):
    provider.play({"text": TEXT}, {"text": "paid for twice"})
    headers = {"Idempotency-Key": "order-17", "X-Outrigger-Agent": "planner"}
    assert [ask(Call(gateway.url, dialect, mode, headers)) for _ in range(2)] == [answer(mode)] * 2
    assert ask(Call(gateway.url, dialect, mode, headers, question="And in Bergen?")).status == 422
    assert len(provider.seen()) == 1
    assert gateway.metric("outrigger_tokens_total", agent="planner", kind="output") == 7


def test_anthropic_counts_tokens(provider, gateway):
    provider.play({})
    with anthropic.Anthropic(base_url=gateway.url, api_key=KEY) as client:
        counted = client.messages.count_tokens(model="scripted", messages=[{"role": "user", "content": "Hello"}])
    assert counted.input_tokens == 11
