"""Installs and starts each gateway, on a core of its own and pointed only at the mock."""

import json
import os
import re
import subprocess
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path
from urllib.parse import urlsplit

from harness import install, wire
from harness.client import API_KEY, Client
from harness.gateway import Gateway, listening, outrigger
from harness.process import free_port, running, scratch_folder

FILES = install.BENCHES / "peers"
GATEWAY_CORE = max(os.sched_getaffinity(0))


def fill(template: str, target: Path, **values: object) -> None:
    target.write_text(re.sub(r"@([A-Z]+)@", lambda name: str(values[name[1].lower()]), (FILES / template).read_text()))


def version_of(*command: str | Path) -> str:
    printed = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False).stdout
    return str(re.findall(r"\d+\.\d+\.\d+", printed)[0])


def pinned_version(package: str) -> str:
    return str(re.findall(rf"^{package}==(.*)", (FILES / package / "requirements.txt").read_text(), re.MULTILINE)[0])


class Peer(ABC):
    """Creating one installs it."""

    name: str
    version: str
    model = wire.MODEL

    @abstractmethod
    def start(self, upstream: int, *, cache: bool = False) -> AbstractAsyncContextManager[Gateway]:
        """`cache` turns on its cache of responses, which would otherwise answer a speed run by itself."""

    def address(self, request: bytes) -> bytes:
        """The request, with the model as this gateway names it."""
        return request.replace(wire.MODEL.encode(), self.model.encode(), 1)


class Outrigger(Peer):
    name = "Outrigger"

    def __init__(self) -> None:
        install.build_outrigger(release=True)
        self.version = version_of(install.outrigger(), "--version")

    def start(self, upstream: int, *, cache: bool = False) -> AbstractAsyncContextManager[Gateway]:
        return outrigger(upstream, core=GATEWAY_CORE)


class Nginx(Peer):
    name = "nginx"

    def __init__(self) -> None:
        self.program = install.conda_program("nginx", "1.31.1")
        self.version = version_of(self.program, "-v")

    @asynccontextmanager
    async def start(self, upstream: int, *, cache: bool = False) -> AsyncIterator[Gateway]:
        with scratch_folder() as home:
            async with self._serve(home, "nginx/proxy.conf", GATEWAY_CORE, upstream=upstream) as gateway:
                yield gateway

    @asynccontextmanager
    async def as_mock(self, reply: bytes) -> AsyncIterator[Client]:
        """An upstream that is fast enough to keep nginx itself busy."""
        with scratch_folder() as home:
            file = home / ("reply.sse" if reply.startswith(b"data:") else "reply.json")
            file.write_bytes(reply)
            async with self._serve(home, "nginx/mock.conf", None, reply=file.name) as mock:
                yield mock.client

    @asynccontextmanager
    async def _serve(self, home: Path, site: str, core: int | None, **values: object) -> AsyncIterator[Gateway]:
        port = free_port()
        fill("nginx/common.conf", home / "nginx.conf")
        fill(site, home / "site.conf", port=port, **values)
        with running([self.program, "-e", "stderr", "-p", home, "-c", "nginx.conf"], home, core=core) as process:
            async with listening(process, Client(port)) as gateway:
                yield gateway


class LiteLLM(Peer):
    name = "LiteLLM"

    def __init__(self) -> None:
        self.programs = install.python_packages("litellm", FILES / "litellm/requirements.txt")
        self.version = pinned_version("litellm")

    @asynccontextmanager
    async def start(self, upstream: int, *, cache: bool = False) -> AsyncIterator[Gateway]:
        look_ups = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES")
        variables = {
            **{f"LITELLM_LOCAL_{name}": "True" for name in look_ups},
            "LITELLM_TELEMETRY_DISABLED": "true",
            "HF_HUB_OFFLINE": "1",
            "LITELLM_MODE": "PRODUCTION",
            "LITELLM_LOG": "ERROR",
        }
        with scratch_folder() as home:
            port = free_port()
            fill("litellm/config.yaml", home / "config.yaml", upstream=upstream, key=API_KEY, cache=json.dumps(cache))
            command = [str(self.programs / "litellm"), "--config=config.yaml", "--host=127.0.0.1", f"--port={port}"]
            with running(command, home, variables, GATEWAY_CORE) as process:
                async with listening(process, Client(port)) as gateway:
                    yield gateway


class Portkey(Peer):
    name = "Portkey"

    def __init__(self) -> None:
        self.package = install.node_packages("portkey", FILES / "portkey") / "@portkey-ai/gateway"
        self.node = install.program("node")
        version = json.loads((self.package / "package.json").read_text())["version"]
        self.version = f"{version} on Node {version_of(self.node, '--version')}"

    @asynccontextmanager
    async def start(self, upstream: int, *, cache: bool = False) -> AsyncIterator[Gateway]:
        mock, port = f"http://127.0.0.1:{upstream}/v1", free_port()
        # Five is the most that it allows.
        config = {"provider": "openai", "custom_host": mock, "retry": {"attempts": 5, "use_retry_after_header": True}}
        if cache:
            config["cache"] = {"mode": "simple"}
        headers = {
            "x-portkey-provider": "openai",
            "x-portkey-custom-host": mock,
            "x-portkey-config": wire.encode({**config, "api_key": "mock"}).decode(),
        }
        node: list[str | Path] = [self.node, "--import", FILES / "portkey/loopback.mjs"]
        command = [*node, self.package / "build/start-server.js", f"--port={port}", "--headless"]
        with scratch_folder() as home, running(command, home, {"NODE_ENV": "production"}, GATEWAY_CORE) as process:
            async with listening(process, Client(port, headers=headers)) as gateway:
                yield gateway


class TensorZero(Peer):
    name = "TensorZero"
    model = "tensorzero::function_name::chat"

    def __init__(self) -> None:
        self.programs = install.python_packages("tensorzero", FILES / "tensorzero/requirements.txt")
        self.version = pinned_version("tensorzero")

    @asynccontextmanager
    async def start(self, upstream: int, *, cache: bool = False) -> AsyncIterator[Gateway]:
        variables = {"TENSORZERO_DISABLE_PSEUDONYMOUS_USAGE_ANALYTICS": "1"}
        command = [self.programs / "python", FILES / "tensorzero/serve.py"]
        with scratch_folder() as home:
            fill("tensorzero/tensorzero.toml", home / "tensorzero.toml", upstream=upstream)
            with running(command, home, variables, GATEWAY_CORE) as process:
                await process.wait_until((home / "url").exists)
                url = urlsplit((home / "url").read_text())
                client = Client(url.port or 80, f"{url.path.rstrip('/')}/chat/completions")
                async with listening(process, client) as gateway:
                    yield gateway


PEERS: dict[str, type[Peer]] = {peer.name.lower(): peer for peer in (Outrigger, Nginx, TensorZero, Portkey, LiteLLM)}
