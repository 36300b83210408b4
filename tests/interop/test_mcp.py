"""The official MCP client, in both eras of the protocol, against the reference server through the gateway."""

import json

import pytest
from mcp import Client, MCPError, types

from processes import EVERYTHING, mcp_over_http, serving_config

UPSTREAM_KEY = "sk-for-the-upstream-alone"
pytestmark = pytest.mark.anyio


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
def remote():
    with mcp_over_http("everything") as url:
        yield url


@pytest.fixture(scope="module")
def gateway(provider, remote, tmp_path_factory):
    limit = {"max_result_tokens": 4000}
    config = {
        "upstreams": {"scripted": {"url": provider.url, "api_keys": ["${UPSTREAM_KEY}"]}},
        "mcp": {"child": {"command": EVERYTHING, "env": {"GIVEN": "yes"}, **limit}, "remote": {"url": remote, **limit}},
    }
    with serving_config(config, tmp_path_factory.mktemp("gateway"), {"UPSTREAM_KEY": UPSTREAM_KEY}) as gateway:
        yield gateway


@pytest.fixture(params=["legacy", "auto"], ids=["session", "stateless"])
def mode(request):
    return request.param


@pytest.fixture(params=["child", "remote"])
def url(request, gateway):
    return f"{gateway.url}/mcp/{request.param}"


def text(result):
    return "".join(part.text for part in result.content if part.type == "text")


async def test_it_offers_and_answers_what_the_server_does(url, mode, remote):
    async def survey(client):
        resources = (await client.list_resources()).resources
        calls = [
            ("echo", {"message": "héllo 世界"}),
            ("get-tiny-image", {}),
            ("get-structured-content", {"location": "Chicago"}),
            ("get-annotated-message", {"messageType": "error", "includeImage": True}),
        ]
        results = [await client.call_tool(*call) for call in calls]
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        return {
            # `execution` is about tasks, which the gateway does not offer.
            "tools": [tools[name].model_dump(exclude={"execution"}) for name, _ in calls],
            "results": [(result.content, result.structured_content) for result in results],
            "prompts": (await client.list_prompts()).prompts,
            "prompt": (await client.get_prompt("args-prompt", {"city": "Oslo"})).messages,
            "resources": resources,
            "resource": (await client.read_resource(resources[0].uri)).contents,
            "templates": (await client.list_resource_templates()).resource_templates,
        }

    async with Client(url, mode=mode) as proxied, Client(remote) as direct:
        assert (proxied.protocol_version >= "2026-07-28") == (mode == "auto")
        assert await survey(proxied) == await survey(direct)


async def test_all_servers_are_offered_together(gateway, mode):
    async with Client(f"{gateway.url}/mcp", mode=mode) as client:
        assert {"child__echo", "remote__echo"} <= {tool.name for tool in (await client.list_tools()).tools}
        assert "is 5" in text(await client.call_tool("remote__get-sum", {"a": 2, "b": 3}))
        with pytest.raises(MCPError, match="no-such-tool"):
            await client.call_tool("child__no-such-tool")


async def test_bad_arguments_are_explained(url, mode):
    async with Client(url, mode=mode) as client:
        result = await client.call_tool("get-sum", {"a": 2})
    assert result.is_error
    assert "`b` is missing" in text(result)


async def test_progress_is_passed_on(url, mode):
    steps = []

    async def record(progress, total, message):
        steps.append((progress, total))

    async with Client(url, mode=mode) as client:
        await client.call_tool("trigger-long-running-operation", {"duration": 1, "steps": 4}, progress_callback=record)
    # The last report races the result.
    assert steps[:3] == [(1, 4), (2, 4), (3, 4)]


async def test_the_server_can_ask_the_clients_model_and_its_user(url, mode):
    async def sample(context, params):
        content = types.TextContent(type="text", text="sampled by the client")
        return types.CreateMessageResult(role="assistant", content=content, model="scripted")

    async def elicit(context, params):
        return types.ElicitResult(action="accept", content={"name": "typed by the user"})

    async with Client(url, mode=mode, sampling_callback=sample, elicitation_callback=elicit) as client:
        assert "sampled by the client" in text(await client.call_tool("trigger-sampling-request", {"prompt": "Hi"}))
        assert "typed by the user" in text(await client.call_tool("trigger-elicitation-request", {}))


async def test_a_keyed_call_runs_once(url, mode):
    async with Client(url, mode=mode) as client:

        async def toggle(key):
            return text(await client.call_tool("toggle-subscriber-updates", {}, meta={"idempotencyKey": mode + key}))

        said = [await toggle(key) for key in ["on", "on", "off"]]
    assert [line.split()[0] for line in said] == ["Started", "Started", "Stopped"]


async def test_an_integer_beyond_64_bits_is_still_a_number_to_the_server(url, mode):
    async with Client(url, mode=mode) as client:
        assert "is 1e+21" in text(await client.call_tool("get-sum", {"a": 10**21, "b": 0}))


async def test_a_long_result_is_shrunk_and_says_so(url, mode):
    log = "\n".join(f"INFO request {number} served in {number % 90} ms" for number in range(5000))
    async with Client(url, mode=mode) as client:
        shrunk = text(await client.call_tool("echo", {"message": log}))
    assert len(shrunk) < len(log) / 5
    assert "omitted" in shrunk


async def test_a_child_gets_its_own_variables_and_no_key(gateway):
    async with Client(f"{gateway.url}/mcp/child") as client:
        variables = json.loads(text(await client.call_tool("get-env", {})))
    assert variables["GIVEN"] == "yes"
    assert UPSTREAM_KEY not in str(variables)


async def test_a_call_is_recorded_under_its_trace(gateway):
    trace = "0af7651916cd43dd8448eb211c80319c"
    async with Client(f"{gateway.url}/mcp/child") as client:
        await client.call_tool("echo", {"message": "hi"}, meta={"traceparent": f"00-{trace}-b7ad6b7169203331-01"})
    [call] = [call for call in gateway.admin("tools")["executions"] if call["trace_id"] == trace]
    assert (call["server"], call["tool"], call["outcome"]) == ("child", "echo", "ok")
    assert gateway.metric("outrigger_mcp_calls_total", server="child", outcome="ok") >= 1
