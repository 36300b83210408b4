"""Reads the files that ship, and runs the gateway as they would, but on loopback."""

import json
import os
import re
import subprocess
import tomllib
import urllib.request
from contextlib import contextmanager
from dataclasses import dataclass

from processes import NO_PROXY, ROOT, bare_environment, fetch, free_port, running, wait_until_up

DEPLOY = ROOT / "deploy"
# What the gateway may take after shutdown_grace, and a margin.
SECONDS_AFTER_GRACE = 15


def run(*command, env=None, **options):
    return subprocess.run(command, env=bare_environment(**env or {}), capture_output=True, text=True, **options)


def succeeds(*command, **options):
    result = run(*command, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def instructions(name):
    """The arguments of each of the Dockerfile's instructions of this name."""
    text = (ROOT / "Dockerfile").read_text().replace("\\\n", " ")
    return re.findall(rf"^{name} (.*)", text, re.MULTILINE)


def image_environment():
    return dict(pair.split("=") for line in instructions("ENV") for pair in line.split())


def with_binary(command):
    assert command[0] == "outrigger"
    return [os.environ["OUTRIGGER_BIN"], *command[1:]]


def shutdown_grace(config):
    return int(tomllib.loads(config)["server"]["shutdown_grace"].removesuffix("s"))


def check_offline(directory, env, config=None):
    """With the addresses as they ship, since the rules for a listener depend on its address."""
    env = image_environment() | env
    if config is not None:
        env["OUTRIGGER_CONFIG"] = directory / "checked.toml"
        env["OUTRIGGER_CONFIG"].write_text(config)
    return run(os.environ["OUTRIGGER_BIN"], "check", "--offline", env=env, cwd=directory)


@dataclass
class Container:
    process: subprocess.Popen
    env: dict
    # From the ports that ship to the URLs that stand in for them.
    urls: dict

    def chat(self, key, stream=False, **headers):
        body = {"model": "gpt-4.1", "stream": stream, "messages": [{"role": "user", "content": "Hello"}]}
        headers |= {"authorization": f"Bearer {key}", "content-type": "application/json"}
        request = urllib.request.Request(f"{self.urls[8484]}/v1/chat/completions", json.dumps(body).encode(), headers)
        return NO_PROXY.open(request, timeout=30)


@contextmanager
def container(directory, env, config=None):
    """The image's entry point, with its environment under `env`."""
    directory.mkdir(exist_ok=True)
    urls = {}

    def on_loopback(text):
        def replace(match):
            address = f"127.0.0.1:{free_port()}"
            urls[int(match[1])] = f"http://{address}"
            return address

        return re.sub(r"(?:0\.0\.0\.0|127\.0\.0\.1):(\d+)", replace, text)

    env = image_environment() | env
    assert env["OUTRIGGER_UPSTREAM"].startswith("http://127.0.0.1:")
    env["OUTRIGGER_LISTEN"] = on_loopback(env["OUTRIGGER_LISTEN"])
    env["OUTRIGGER_DATA_DIR"] = directory / env["OUTRIGGER_DATA_DIR"].lstrip("/")
    if config is not None:
        env["OUTRIGGER_CONFIG"] = directory / "gateway.toml"
        env["OUTRIGGER_CONFIG"].write_text(on_loopback(config))
    [entry_point] = instructions("ENTRYPOINT")
    with running(with_binary(json.loads(entry_point)), bare_environment(**env), cwd=directory) as process:
        wait_until_up(process, lambda: fetch(f"{urls[8484]}/readyz"))
        yield Container(process, env, urls)
