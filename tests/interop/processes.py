"""Starts and stops the programs under test, all on loopback."""

import json
import os
import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest
import tomli_w

ROOT = Path(__file__).resolve().parents[2]
TOOLS = ROOT / "target/interop"
NODE = TOOLS / "npm-node"
EVERYTHING = ["node", str(NODE / "node_modules/@modelcontextprotocol/server-everything/dist/index.js"), "stdio"]
QUICK_RETRIES = {"base_delay": "20ms", "max_delay": "200ms"}
NO_PROXY = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def bare_environment(**extra):
    """None of the developer's keys, proxies or settings."""
    return {"PATH": os.environ["PATH"], **{name: str(value) for name, value in extra.items()}}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def fetch(url, body=None, method=None):
    request = urllib.request.Request(url, None if body is None else json.dumps(body).encode(), method=method)
    with NO_PROXY.open(request, timeout=30) as reply:
        return reply.read().decode()


def eventually(condition, seconds=30):
    """The first true value of `condition`, which may meanwhile fail to connect."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        try:
            if value := condition():
                return value
        except OSError:
            pass
        time.sleep(0.05)
    raise TimeoutError(f"still not so after {seconds} s")


@contextmanager
def running(command, env=None, **options):
    """Unless redirected, a program's output goes to pytest, which shows it when a test fails."""
    with subprocess.Popen(command, env=env or bare_environment(), text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()
            try:
                process.wait(10)
            except subprocess.TimeoutExpired:
                process.kill()


def wait_until_up(process, is_up, seconds=30):
    eventually(lambda: process.poll() is not None or is_up(), seconds)
    assert process.poll() is None, f"{process.args[0]} exited with {process.returncode}"


def listens(port):
    socket.create_connection(("127.0.0.1", port)).close()
    return True


@contextmanager
def mcp_over_http(name):
    """The URL of one of the servers of node/mcp-host.mjs."""
    port = free_port()
    with running(["node", NODE / "mcp-host.mjs", name, str(port)]) as process:
        wait_until_up(process, lambda: listens(port))
        yield f"http://127.0.0.1:{port}/mcp"


@dataclass
class Gateway:
    url: str
    process: subprocess.Popen

    def admin(self, path):
        return json.loads(fetch(f"{self.url}/admin/{path}"))

    def metric(self, name, **labels):
        """The sum of the series that have these labels."""
        series = (line.rsplit(" ", 1) for line in fetch(f"{self.url}/metrics").splitlines() if line.startswith(name))
        wanted = [f'{label}="{value}"' for label, value in labels.items()]
        return sum(float(value) for key, value in series if all(label in key for label in wanted))


@contextmanager
def serving(arguments, directory, env=None, cwd=None):
    address = f"127.0.0.1:{free_port()}"
    command = [os.environ["OUTRIGGER_BIN"], *arguments, "--listen", address, "--data-dir", directory / "data"]
    with running(command, bare_environment(**env or {}), cwd=cwd or directory) as process:
        wait_until_up(process, lambda: fetch(f"http://{address}/readyz"))
        yield Gateway(f"http://{address}", process)


def serving_config(config, directory, env=None):
    file = directory / "gateway.toml"
    file.write_text(tomli_w.dumps({"retry": QUICK_RETRIES, **config}))
    return serving(["--config", file], directory, env)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    with serving(["demo"], tmp_path_factory.mktemp("demo")) as gateway:
        yield gateway


@dataclass
class Provider:
    """The remote control of node/provider.mjs."""

    ports: dict
    authority: Path

    @property
    def url(self):
        return f"http://127.0.0.1:{self.ports['plain']}"

    def play(self, *steps):
        fetch(f"{self.url}/script", steps, "PUT")

    def seen(self):
        return json.loads(fetch(f"{self.url}/seen"))
