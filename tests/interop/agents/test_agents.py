"""The real Claude Code and Codex command lines, set up as docs/clients.md says, against the scripted provider."""

import json
import subprocess

import pytest
import tomli_w

from processes import EVERYTHING, TOOLS, bare_environment
from sdks import KEY

PACKAGES = TOOLS / "npm-agents/node_modules"
ANSWER = "The tide turns at noon."
TRAILING_COMMA = '{"a": 2, "b": 3,}'


@pytest.fixture
def gateway(start_gateway):
    return start_gateway(mcp={"everything": {"command": EVERYTHING}})


@pytest.fixture
def run(provider, tmp_path):
    """Runs an agent in an empty home. Whatever it sends beyond loopback meets a proxy that refuses it."""
    proxy = f"http://127.0.0.1:{provider.ports['proxy']}"
    closed_in = {"HOME": tmp_path, "HTTP_PROXY": proxy, "HTTPS_PROXY": proxy, "NO_PROXY": "127.0.0.1"}

    def run(*command, **variables):
        environment = bare_environment(**closed_in, **variables)
        said = subprocess.check_output(command, cwd=tmp_path, env=environment, stdin=subprocess.DEVNULL, text=True)
        return said.strip()

    return run


@pytest.fixture
def claude(run, gateway):
    def claude(*arguments):
        return run(
            *["node", PACKAGES / "@anthropic-ai/claude-code/cli-wrapper.cjs", *arguments],
            ANTHROPIC_BASE_URL=gateway.url,
            ANTHROPIC_API_KEY=KEY,
            CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1,
            # So that only the gateway can get past a 429. Codex never retries one.
            CLAUDE_CODE_MAX_RETRIES=0,
        )

    return claude


@pytest.fixture
def codex(run, tmp_path):
    offline = {
        "check_for_update_on_startup": False,
        "analytics": {"enabled": False},
        "feedback": {"enabled": False},
        "features": {"plugins": False, "apps": False},
    }

    def codex(settings, prompt, **variables):
        (tmp_path / ".codex").mkdir()
        (tmp_path / ".codex/config.toml").write_text(tomli_w.dumps(settings | offline))
        return run(PACKAGES / ".bin/codex", "exec", "--skip-git-repo-check", prompt, OPENAI_API_KEY=KEY, **variables)

    return codex


def as_provider(gateway):
    outrigger = {
        "name": "Outrigger",
        "base_url": f"{gateway.url}/v1",
        "env_key": "OPENAI_API_KEY",
        "http_headers": {"X-Outrigger-Agent": "codex"},
    }
    return {"model_provider": "outrigger", "model_providers": {"outrigger": outrigger}}


def check_turn(provider, gateway, agent):
    refused, answered = provider.seen()
    print(answered["headers"]["user-agent"], "sent", answered["path"])
    assert refused["body"] == answered["body"]
    assert gateway.metric("outrigger_retries_total") == 1
    assert gateway.metric("outrigger_tokens_total", agent=agent, kind="output") == 7


def test_claude_code_completes_a_turn_despite_a_429(claude, provider, gateway):
    provider.play({"status": 429}, {"text": ANSWER})
    assert claude("--print", "When does the tide turn?") == ANSWER
    check_turn(provider, gateway, "claude-code")


def test_codex_completes_a_turn_despite_a_429(codex, provider, gateway):
    provider.play({"status": 429}, {"text": ANSWER})
    assert codex(as_provider(gateway), "When does the tide turn?") == ANSWER
    check_turn(provider, gateway, "codex")


def test_codexs_built_in_provider_falls_back_from_its_websocket(codex, provider, gateway):
    provider.play({"text": ANSWER})
    settings = {"openai_base_url": f"{gateway.url}/v1"}
    assert codex(settings, "When does the tide turn?", CODEX_API_KEY=KEY) == ANSWER
    assert gateway.metric("outrigger_requests_total", status=426) >= 1


def check_mended_call(provider, gateway):
    assert "The sum of 2 and 3 is 5" in json.dumps(provider.seen()[-1]["body"])
    assert gateway.metric("outrigger_tool_calls_total", result="repaired") == 1


def test_claude_code_runs_a_mended_call_on_a_tool_of_the_gateway(claude, provider, gateway):
    tool = "mcp__outrigger__everything__get-sum"
    # It defers its MCP tools, so the request does not list this one, and the guard must not take it for unknown.
    provider.play({"call": {"name": tool, "arguments": TRAILING_COMMA}}, {"text": ANSWER})
    claude("mcp", "add", "--transport", "http", "outrigger", f"{gateway.url}/mcp")
    assert claude("--print", "Add 2 and 3.", "--allowedTools", tool) == ANSWER
    check_mended_call(provider, gateway)


def test_codex_runs_a_mended_call_on_a_tool_of_the_gateway(codex, provider, gateway):
    call = {"namespace": "mcp__outrigger", "name": "everything__get_sum", "arguments": TRAILING_COMMA}
    provider.play({"call": call}, {"text": ANSWER})
    # Its default model calls MCP tools from a script; others call them as functions.
    settings = {"model": "scripted", "mcp_servers": {"outrigger": {"url": f"{gateway.url}/mcp"}}}
    assert codex(as_provider(gateway) | settings, "Add 2 and 3.") == ANSWER
    check_mended_call(provider, gateway)


def test_codexs_own_tools_are_checked_against_their_schemas(codex, provider, gateway):
    # Its default model gets them in an input item rather than in `tools`.
    call = {"namespace": "clock", "name": "sleep", "arguments": '{"duration_ms": "1"}'}
    provider.play({"call": call}, {"text": ANSWER})
    assert codex(as_provider(gateway), "Wait a moment.") == ANSWER
    [sent] = [item for item in provider.seen()[-1]["body"]["input"] if item["type"] == "function_call"]
    assert json.loads(sent["arguments"]) == {"duration_ms": 1}
