"""A gateway in front of a mock, with a client for it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from harness import install
from harness.client import Client
from harness.process import Process, free_port, is_listening, running, scratch_folder


@dataclass
class Gateway:
    process: Process
    client: Client


@asynccontextmanager
async def listening(process: Process, client: Client) -> AsyncIterator[Gateway]:
    with client:
        await process.wait_until(lambda: is_listening(client.port))
        yield Gateway(process, client)


@asynccontextmanager
async def outrigger(upstream_port: int, config: str = "", core: int | None = None) -> AsyncIterator[Gateway]:
    """`config` continues the upstream's table, and may open others."""
    with scratch_folder() as home:
        port = free_port()
        (home / "outrigger.toml").write_text(f'[upstreams.mock]\nurl = "http://127.0.0.1:{upstream_port}/v1"\n{config}')
        command = [str(install.outrigger()), "--listen", f"127.0.0.1:{port}", "--data-dir", str(home / "data")]
        with running(command, home, core=core) as process:
            async with listening(process, Client(port)) as gateway:
                yield gateway
