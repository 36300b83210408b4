"""The MCP conformance suite, against a server directly and then through the gateway."""

import json
import subprocess
from collections import Counter

import pytest

from processes import NODE, TOOLS, bare_environment, mcp_over_http

SUITE = TOOLS / "npm-conformance/node_modules/.bin/conformance"


def verdicts(url, directory):
    """The status of each check, and its complaint."""
    command = [SUITE, "server", "--url", url, "--suite", "all", "--output-dir", directory]
    subprocess.run(command, env=bare_environment(), stdout=subprocess.DEVNULL)
    checks = [check for file in directory.glob("*/checks.json") for check in json.loads(file.read_text())]
    return {check["id"]: (check["status"], check.get("errorMessage")) for check in checks if check["status"] != "INFO"}


def having(status, checks):
    return {name for name, verdict in checks.items() if verdict[0] == status}


@pytest.mark.timeout(600)
@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_the_gateway_passes_all_that_the_server_passes(start_gateway, tmp_path, transport):
    with mcp_over_http("conformance") as url:
        command = ["node", str(NODE / "mcp-host.mjs"), "conformance"]
        gateway = start_gateway(mcp={"subject": {"url": url} if transport == "http" else {"command": command}})
        direct = verdicts(url, tmp_path / "direct")
        proxied = verdicts(f"{gateway.url}/mcp/subject", tmp_path / "proxied")
    for label, checks in [("direct", direct), ("through the gateway", proxied)]:
        print(label, dict(Counter(status for status, _ in checks.values())))
        print({name: verdict for name, verdict in checks.items() if verdict[0] != "SUCCESS"})
    assert having("SUCCESS", direct)
    assert having("FAILURE", direct) == having("FAILURE", proxied) == set()
    assert having("SUCCESS", direct) - having("SUCCESS", proxied) == set()
