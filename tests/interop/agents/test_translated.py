"""The real Claude Code and Codex, started by the README's one line, on an upstream that lacks their API."""

import os
import subprocess
import threading
from http.server import ThreadingHTTPServer

import pytest
import tomli_w

from processes import TOOLS, bare_environment
from strict import ANSWER, Task, handler

PACKAGES = TOOLS / "npm-agents/node_modules"
NOTE = "潮水在中午转向。"
PATCH = f"*** Begin Patch\n*** Add File: note.txt\n+{NOTE}\n*** End Patch"


@pytest.fixture
def finish(provider, tmp_path):
    """Has an agent do a task in an empty home. Whatever it sends beyond loopback meets a proxy that refuses it."""
    proxy = f"http://127.0.0.1:{provider.ports['proxy']}"
    claude = tmp_path / "bin/claude"
    claude.parent.mkdir()
    claude.write_text(f'#!/bin/sh\nexec node "{PACKAGES}/@anthropic-ai/claude-code/cli-wrapper.cjs" "$@"\n')
    claude.chmod(0o755)
    environment = bare_environment(
        PATH=f"{claude.parent}:{PACKAGES}/.bin:{os.environ['PATH']}",
        HOME=tmp_path,
        HTTP_PROXY=proxy,
        HTTPS_PROXY=proxy,
        OUTRIGGER_UPSTREAM_KEY="sk-upstream",
        CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1,
    )

    def finish(task, *command):
        with ThreadingHTTPServer(("127.0.0.1", 0), handler(task)) as server:
            threading.Thread(target=server.serve_forever).start()
            upstream = f"http://127.0.0.1:{server.server_port}"
            line = [
                os.environ["OUTRIGGER_BIN"],
                "run",
                "--upstream",
                upstream,
                "--model",
                "deepseek-chat",
                "--",
                *command,
            ]
            try:
                said = subprocess.check_output(line, cwd=tmp_path, env=environment, stdin=subprocess.DEVNULL, text=True)
            finally:
                server.shutdown()
                print(task.steps)
        assert said.strip() == ANSWER
        assert (tmp_path / "note.txt").read_text().strip() == NOTE
        assert (
            {"call", "overflow", "summary", "answer"}
            <= set(task.steps)
            <= {"no route", "adapt", "call", "overflow", "fitted", "summary", "answer"}
        )
        assert {request["model"] for request in task.requests} == {"deepseek-chat"}

    return finish


def test_claude_code_edits_a_file_and_compacts(finish, tmp_path):
    settings = tmp_path / ".claude/settings.json"
    settings.parent.mkdir()
    settings.write_text('{"env": {"ANTHROPIC_BASE_URL": "http://127.0.0.1:9", "ANTHROPIC_AUTH_TOKEN": "old"}}')
    path = {"file_path": str(tmp_path / "note.txt")}
    calls = [("Write", {**path, "content": NOTE}), ("Read", path), ("Bash", {"command": "ls"})]
    task = Task("/v1/chat/completions", calls, "create a detailed summary")
    finish(task, "claude", "--print", "Write the note.", "--permission-mode", "acceptEdits")


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/messages"])
def test_codex_edits_a_file_and_compacts(finish, tmp_path, path):
    offline = {
        "check_for_update_on_startup": False,
        "analytics": {"enabled": False},
        "features": {"plugins": False, "apps": False},
    }
    settings = tmp_path / ".codex/config.toml"
    settings.parent.mkdir()
    settings.write_text(tomli_w.dumps(offline))
    calls = [
        ("exec_command", {"cmd": f"apply_patch <<'END'\n{PATCH}\nEND"}),
        ("exec_command", {"cmd": "seq 100000 105000"}),
    ]
    task = Task(path, calls, "CONTEXT CHECKPOINT COMPACTION")
    finish(task, "codex", "exec", "--skip-git-repo-check", "--sandbox", "danger-full-access", "Write the note.")
    assert "outrigger" not in settings.read_text()
