"""An MCP server with the three steps of a code review, over a made-up pull request."""

import re
from pathlib import Path

from mcp.server.fastmcp import FastMCP
from mcp.types import ToolAnnotations

RULES = {
    r"execute\(f[\"']": "SQL is built from a string; pass the values as parameters",
    r"except:": "a bare `except` hides every failure; name the exception",
    r"verify=False": "certificate checks are turned off",
}
# The gateway retries only the tools that say it is safe.
READ_ONLY = ToolAnnotations(readOnlyHint=True)

server = FastMCP("review", log_level="WARNING")


@server.tool(annotations=READ_ONLY)
def fetch_diff(pull_request: int) -> str:
    """Fetches a pull request as a unified diff."""
    file = Path(__file__).with_name(f"pull-{pull_request}.diff")
    if not file.exists():
        raise ValueError(f"there is no pull request {pull_request}")
    return file.read_text()


@server.tool(annotations=READ_ONLY)
def analyse_diff(diff: str) -> str:
    """Lists the faults that a unified diff adds, one to a line."""
    findings: list[str] = []
    path, number = "", 0
    for line in diff.splitlines():
        if line.startswith("+++ b/"):
            path = line.removeprefix("+++ b/")
        elif hunk := re.match(r"@@ \S+ \+(\d+)", line):
            number = int(hunk[1])
        elif line.startswith("+"):
            findings += [f"{path}:{number}: {fault}" for rule, fault in RULES.items() if re.search(rule, line)]
            number += 1
        elif line.startswith(" "):
            number += 1
    return "\n".join(findings)


@server.tool(annotations=READ_ONLY)
def write_review(findings: str) -> str:
    """Writes a review in Markdown from findings, one to a line."""
    points = [f"- {finding}" for finding in findings.splitlines()]
    return "\n".join(["**Changes requested**", "", *points]) if points else "**Approved**"


if __name__ == "__main__":
    server.run()
