"""Markdown goes to standard output, and progress to standard error."""

import os
import platform
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path


def progress(text: str) -> None:
    print(f"... {text}", file=sys.stderr)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    for row in [header, ["---"] * len(header), *rows]:
        print(f"| {' | '.join(row)} |")
    print()


def figure(value: float) -> str:
    """Two or three significant digits, which is all that a timing has."""
    return f"{value:,.{0 if abs(value) >= 100 else 1 if abs(value) >= 10 else 2}f}"


def percentile(values: Iterable[float], share: float) -> float:
    ordered = sorted(values)
    return ordered[min(int(len(ordered) * share), len(ordered) - 1)]


def machine() -> str:
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or [platform.machine()]
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    kernel = ".".join(platform.release().split(".")[:2])
    return (
        f"{os.cpu_count()} cores of {names[0]}, {memory:.0f} GiB, Linux {kernel}; load {os.getloadavg()[0]:.1f} before"
    )
