"""Puts Outrigger under load on loopback, prints Markdown tables, and exits 1 if an invariant breaks."""

import argparse
import asyncio
import sys
import traceback

import uvloop

from harness import install, report
from harness.process import MIB
from stresses import descriptors, differential, growth, held, manual, neighbours, peak, refusals
from stresses.trial import Trial

PARTS = {
    module.__name__.rpartition(".")[2]: module
    for module in (peak, held, manual, growth, refusals, descriptors, neighbours, differential)
}


def arguments() -> argparse.Namespace:
    parts = "\n".join(f"  {name:12} {module.__doc__}" for name, module in PARTS.items())
    parser = argparse.ArgumentParser(
        prog="benches/stress",
        description=__doc__,
        epilog=f"parts:\n{parts}\n\nOUTRIGGER_BIN names the binary; without it, one is built.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--short", action="store_true", help="small sizes, the debug binary, and no checks on speed")
    parser.add_argument("--seconds", type=int, help="the length of the peak; default: 300, or 5 with --short")
    parser.add_argument(
        "--memory-cap", type=int, default=512, metavar="MIB", help="kill a gateway that holds more; default: 512"
    )
    parser.add_argument(
        "--seed", type=int, action="append", default=[], help="play only this differential schedule; may be repeated"
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help="default: all")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part named {min(unknown)}; choose from {', '.join(PARTS)}")
    if options.seconds is not None and options.seconds < 5:
        parser.error("--seconds must be at least 5")
    if options.memory_cap < 1:
        parser.error("--memory-cap must be at least 1")
    return options


async def run(trial: Trial, parts: list[str]) -> None:
    for trial.part in parts:
        report.progress(trial.part)
        try:
            async with asyncio.timeout(1800 if PARTS[trial.part] is differential else trial.peak_seconds + 240):
                await PARTS[trial.part].run(trial)
        except (OSError, LookupError) as error:
            traceback.print_exc()
            trial.check(False, f"did not finish: {error!r}")


def main() -> int:
    options = arguments()
    install.build_outrigger(release=not options.short)
    print(f"{report.machine()}.\n")
    trial = Trial(
        options.short, options.seconds or (5 if options.short else 300), options.memory_cap * MIB, options.seed
    )
    uvloop.run(run(trial, options.parts or list(PARTS)))
    print(f"{trial.checked - len(trial.broken)} of {trial.checked} checks held.")
    for failure in trial.broken:
        print(f"- BROKEN: {failure}")
    return 1 if trial.broken else 0


if __name__ == "__main__":
    sys.exit(main())
