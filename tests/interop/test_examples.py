"""Everything in examples/, and the code in docs/clients.md, against `outrigger demo`."""

import os
import re
import subprocess
import sys

import pytest

from processes import NODE, ROOT, TOOLS, bare_environment, serving

EXAMPLES = ROOT / "examples"
PYTHON = {"PATH": f"{TOOLS}/python-examples/bin:{os.environ['PATH']}"}
SNIPPETS = re.findall(r"```(python|js)\n(.*?)```", (ROOT / "docs/clients.md").read_text(encoding="utf-8"), re.DOTALL)


@pytest.fixture(scope="module")
def tool_host(demo, tmp_path_factory):
    arguments = ["--config", "tools.toml", "--upstream", f"{demo.url}/v1"]
    with serving(arguments, tmp_path_factory.mktemp("tools"), PYTHON, cwd=EXAMPLES) as gateway:
        yield gateway


def output(demo, *arguments, **variables):
    environment = bare_environment(**PYTHON, OUTRIGGER_URL=demo.url, **variables)
    return subprocess.check_output(["python", *arguments], cwd=EXAMPLES, env=environment, text=True)


def tools_run(gateway, server):
    calls = [call for call in gateway.admin("tools")["executions"] if call["server"] == server]
    return {call["tool"]: call["outcome"] for call in calls}


def test_the_langgraph_agent_finds_the_parcel_and_prices_each_node(demo, tool_host):
    for variables in [{}, {"MCP_URL": f"{tool_host.url}/mcp/orders"}]:
        conversation, _, costs = output(demo, "langgraph_agent.py", **variables).partition("\nCost of each node")
        assert "Bergen depot" in conversation.rpartition("\nai: ")[2]
        charged = dict(re.findall(r"^(\w+) +gpt-4.1-mini +calls: \d+ +\$([\d.]+)$", costs, re.MULTILINE))
        assert charged.keys() == {"investigate", "reply"}
        assert all(float(cost) > 0 for cost in charged.values())
    assert tools_run(tool_host, "orders") == {"find_order": "ok", "track_parcel": "ok"}


def test_the_code_review_chains_three_tools(demo, tool_host):
    steps = ["fetch_diff", "analyse_diff", "write_review"]
    for variables in [{}, {"MCP_URL": f"{tool_host.url}/mcp/review"}]:
        said = output(demo, "code_review.py", **variables)
        assert re.findall(r"^(\w+) \((?:valid|repaired|reasked)\)$", said, re.MULTILINE) == steps
        assert "- shop/orders.py:13: SQL" in said
        assert "- shop/orders.py:14: a bare `except`" in said
    assert tools_run(tool_host, "review") == dict.fromkeys(steps, "ok")


def test_the_long_manual_is_asked_by_name(demo):
    said = output(demo, "long_manual.py")
    assert '"-O"' in said
    assert int(re.search(r"Uploaded (\d+) characters", said)[1]) > 400_000
    assert int(re.search(r"read (\d+) tokens", said)[1]) < 6000


def test_the_long_manual_can_be_any_file(demo, tmp_path):
    sections = [f"Valve {number} opens at {number % 97} bar and is checked yearly." for number in range(8000)]
    sections[5000] = "The spare fuse is taped behind the display."
    (tmp_path / "manual.txt").write_text("\n\n".join(sections))
    assert sections[5000] in output(demo, "long_manual.py", tmp_path / "manual.txt", "Where is the spare fuse?")


@pytest.mark.parametrize(("language", "code"), SNIPPETS, ids=[code.split("\n")[0] for _, code in SNIPPETS])
def test_a_documented_set_up_gets_an_answer(demo, language, code):
    assert "http://127.0.0.1:8484" in code
    if language == "js":
        command = ["node", "--input-type=module", "--eval"]
    else:
        command = ["python" if "langchain" in code else sys.executable, "-c"]
    environment = bare_environment(**PYTHON, OPENAI_API_KEY="demo", ANTHROPIC_API_KEY="demo")
    code = code.replace("http://127.0.0.1:8484", demo.url)
    assert 'You wrote: "Hello"' in subprocess.check_output([*command, code], cwd=NODE, env=environment, text=True)
