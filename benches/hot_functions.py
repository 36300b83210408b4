"""Lists the functions that a plain call runs, as a linker script.

Scattered through some 20 MB of code, they cost each call many cache and TLB misses. A list that is out of date only
loses some of the gain.
"""

import re
import subprocess
from collections import Counter

import uvloop

from harness import install, wire
from harness.client import Client, in_lanes
from harness.gateway import listening
from harness.mock import LAST_CHUNK, STREAM_HEAD, Exchange, chunk, mock_upstream
from harness.process import free_port, running, scratch_folder

CALLS, LANES = 500, 8
SCRIPT = install.BENCHES.parent / "hot-functions.ld"
# The hash at the end of a name changes with the compiler.
HASH = re.compile(r"17h[0-9a-f]{16}E.*")


def stream(exchange: Exchange) -> None:
    exchange.write(STREAM_HEAD + chunk(wire.text_event(" word") * 10 + wire.STREAM_END) + LAST_CHUNK)


async def profile() -> str:
    with scratch_folder() as home:
        async with mock_upstream() as mock:
            port, upstream = free_port(), f"http://127.0.0.1:{mock.port}/v1"
            valgrind = [
                str(install.program("valgrind")),
                "--tool=callgrind",
                "--demangle=no",
                "--callgrind-out-file=out",
            ]
            gateway_line = [
                str(install.outrigger()),
                "--listen",
                str(port),
                "--upstream",
                upstream,
                "--data-dir",
                "data",
            ]
            with running([*valgrind, "--compress-strings=no", "--dump-line=no", *gateway_line], home) as process:
                async with listening(process, Client(port)) as gateway:
                    client = gateway.client
                    await client.post(wire.SMALL_REQUEST)
                    subprocess.run(["callgrind_control", "--zero", str(process.child.pid)], check=True)
                    await in_lanes(LANES, CALLS, lambda _: client.post(wire.SMALL_REQUEST))
                    mock.handler = stream
                    await in_lanes(LANES, CALLS, lambda _: client.post(wire.STREAM_REQUEST))
                    subprocess.run(["callgrind_control", "--dump", str(process.child.pid)], check=True)
                    return (home / "out.1").read_text()


def main() -> None:
    install.build_outrigger(release=True)
    calls = Counter[str]()
    for name, count in re.findall(r"^cfn=([\w.$]+)(?:'\d+)?\ncalls=(\d+)", uvloop.run(profile()), re.MULTILINE):
        calls[HASH.sub("17h", name)] += int(count)
    names = sorted(
        name for name, count in calls.items() if count >= CALLS // 2 and name.startswith(("_ZN", "mi_", "_mi_"))
    )
    # A name matches every copy of a generic function, so those with many go last, where they part no others.
    symbols = subprocess.check_output([install.program("nm"), "--format=just-symbols", install.outrigger()], text=True)
    copies = Counter(HASH.sub("17h", symbol) for symbol in symbols.split())
    names.sort(key=lambda name: copies[name].bit_length())
    sections = "".join(f"    *(.text.{name}*)\n" for name in names)
    SCRIPT.write_text(
        f"/* Written by benches/order. */\nSECTIONS {{\n  .text.hot : {{\n{sections}  }}\n}} INSERT BEFORE .text;\n"
    )


if __name__ == "__main__":
    main()
