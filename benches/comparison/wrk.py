"""Saturates a gateway with one request, through wrk."""

import asyncio
import json
import re
from dataclasses import dataclass

from harness import install
from harness.gateway import Gateway
from harness.process import scratch_folder

CONNECTIONS = 32


@dataclass
class Round:
    per_second: float
    cpu_seconds_each: float


class Wrk:
    def __init__(self) -> None:
        self.program = install.conda_program("wrk", "4.2.0")

    async def saturate(self, gateway: Gateway, request: bytes, seconds: int) -> Round:
        client = gateway.client
        headers = [f"--header={name}: {value}" for name, value in client.headers.items() if name != "host"]
        with scratch_folder() as home:
            (home / "body").write_bytes(request)
            body = f'io.open({json.dumps(str(home / "body"))}, "rb"):read("*a")'
            (home / "post.lua").write_text(f'wrk.method, wrk.body = "POST", {body}')
            options = ["--threads=1", f"--connections={CONNECTIONS}", f"--duration={seconds}", "--timeout=60"]
            url = f"http://127.0.0.1:{client.port}{client.path}"
            cpu = gateway.process.cpu_seconds()
            wrk = await asyncio.create_subprocess_exec(
                self.program, *options, *headers, f"--script={home}/post.lua", url, stdout=asyncio.subprocess.PIPE
            )
            printed = (await wrk.communicate())[0].decode()
            cpu = gateway.process.cpu_seconds() - cpu
        totals = re.search(r"(\d+) requests in.*Requests/sec:\s*([\d.]+)", printed, re.DOTALL)
        if not totals or "Non-2xx" in printed or "Socket errors" in printed:
            raise ChildProcessError(f"not every request succeeded:\n{printed}")
        # The requests still under way at the end have cost CPU too, which matters for a slow gateway.
        return Round(float(totals[2]), cpu / (int(totals[1]) + CONNECTIONS))
