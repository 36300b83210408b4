"""Installs nginx and other gateways under target/bench, and measures Outrigger beside them against one mock."""

import argparse
import os
import sys

import uvloop

from comparison import behaviour, floor, speed, translation
from comparison.peers import GATEWAY_CORE, PEERS
from harness import report

PARTS = {"speed": speed, "floor": floor, "translation": translation, "behaviour": behaviour}


def arguments() -> argparse.Namespace:
    listing = "\n".join(f"  {name:10} {module.__doc__}" for name, module in PARTS.items())
    parser = argparse.ArgumentParser(
        prog="benches/compare",
        description=__doc__,
        epilog=f"parts:\n{listing}\n\npeers: {', '.join(PEERS)}\n\n"
        "OUTRIGGER_BIN names the binary; without it, the release binary is built.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="PART|PEER", help="default: every part, and every peer")
    names = parser.parse_args().names
    if unknown := set(names) - {*PARTS, *PEERS}:
        parser.error(f"there is no part or peer named {min(unknown)}; choose from {', '.join([*PARTS, *PEERS])}")
    parts = [name for name in PARTS if name in names] or list(PARTS)
    peers = [name for name in PEERS if name in names] or list(PEERS)
    return argparse.Namespace(
        parts=parts, peers=["outrigger", "nginx"] if set(parts) <= {"floor", "translation"} else peers
    )


def main() -> None:
    options, machine = arguments(), report.machine()
    peers = [PEERS[name]() for name in options.peers]
    print(f"{machine}. {', '.join(f'{peer.name} {peer.version}' for peer in peers)}.\n")
    # wrk and the mocks inherit this, and leave the gateway its core.
    os.sched_setaffinity(0, os.sched_getaffinity(0) - {GATEWAY_CORE} or {GATEWAY_CORE})
    try:
        for part in options.parts:
            uvloop.run(PARTS[part].run(peers))
    except ChildProcessError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
