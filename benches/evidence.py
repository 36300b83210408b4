#!/usr/bin/env python3
"""Measures how much of the evidence for an answer survives `outrigger fit`, and how much of the prefix repeats.

Needs no model. benches/corpus.md describes the corpus folder.
"""

import argparse
import json
import random
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from itertools import islice, pairwise
from pathlib import Path
from statistics import mean

from harness.corpus import HISTORIES, SUITES, Case, read, text_of
from harness.install import build_outrigger, outrigger
from harness.wire import Json

NO_LIMIT = 2**31


def run_fit(messages: list[Json], budget: int) -> subprocess.CompletedProcess[str]:
    """Runs in an empty folder and environment, so that no configuration applies."""
    request = json.dumps({"model": "any", "messages": messages}, ensure_ascii=False)
    command = [str(outrigger()), "fit", "-", "--dialect", "chat", "--max-input-tokens", str(budget)]
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(command, input=request, capture_output=True, encoding="utf-8", cwd=folder, env={})
    if done.returncode not in (0, 1):
        sys.exit(f"`outrigger fit` failed:\n{done.stderr}")
    return done


def fit(messages: list[Json], budget: int) -> list[Json]:
    """Empty if the gateway would refuse: what must survive does not fit, or the question is no lookup."""
    done = run_fit(messages, budget)
    is_sent = done.returncode == 0 and "X-Outrigger-Context: fit" not in done.stderr
    return list(json.loads(done.stdout)["messages"]) if is_sent else []


def tokens(messages: list[Json]) -> int:
    return int(re.findall(r"(\d+) tokens", run_fit(messages, NO_LIMIT).stderr)[-1]) if messages else 0


def kept(case: Case, text: str) -> float:
    return mean(piece in text for piece in case.evidence)


def evidence_rows(name: str, cases: list[Case], factors: tuple[int, ...]) -> Iterator[str]:
    instructions = [turn for turn in cases[0].messages if turn["role"] == "system"]
    fixed = tokens(instructions)
    sizes = [tokens(case.messages) - fixed for case in cases]
    for factor in factors:
        fitted, tail = [], []
        for case, size in zip(cases, sizes, strict=True):
            fitted.append(kept(case, text_of(fit(case.messages, fixed + size // factor))))
            text = text_of(case.messages[len(instructions) :])
            tail.append(kept(case, text[-(len(text) // factor) :]))
        yield f"| {name} | 1/{factor} | {len(cases)} | {mean(tail):.2f} | {mean(fitted):.2f} |"


def shared_length(old: str, new: str) -> int:
    return next(
        (at for at, (was, now) in enumerate(zip(old, new, strict=False)) if was != now), min(len(old), len(new))
    )


def prefix_row(name: str, history: list[Json], budget: int, requests: int) -> str:
    """Sends the history as it grows, once for each time that the model would be called."""
    ends = [at for at, turn in enumerate(history) if at and turn["role"] == "assistant"][-requests - 1 :]
    sent = [text_of(fit(history[:end], budget)) for end in ends]
    repeated = sum(shared_length(old, new) for old, new in pairwise(sent))
    return f"| {name} | {budget} | {len(sent) - 1} | {repeated / sum(map(len, sent[1:])):.2f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="a folder of NAME.jsonl.gz files")
    parser.add_argument("--only", action="append", choices=SUITES, help="measure this file alone; may be repeated")
    parser.add_argument("--cases", type=int, default=100, help="the most cases or requests a row (default: 100)")
    parser.add_argument("--seed", type=int, default=1, help="chooses the cases (default: 1)")
    arguments = parser.parse_args()
    if arguments.cases < 1:
        parser.error("--cases must be at least 1")
    paths = {name: arguments.corpus / f"{name}.jsonl.gz" for name in arguments.only or SUITES}
    corpus = {name: read(path) for name, path in paths.items() if path.is_file()}
    if absent := [path.name for name, path in paths.items() if name not in corpus]:
        print(f"not in {arguments.corpus}: {', '.join(absent)}", file=sys.stderr)
    if not corpus:
        sys.exit("error: there is nothing to measure\nhint: benches/corpus.md describes the files")
    build_outrigger(release=True)

    print("| Data | Size | Cases | Keep the tail | Outrigger |\n|---|---|---|---|---|")
    for name, records in corpus.items():
        make, factors = SUITES[name]
        cases = list(islice(make(records, random.Random(arguments.seed)), arguments.cases))
        if not cases:
            sys.exit(f"error: {paths[name]} has no questions")
        for row in evidence_rows(name, cases, factors):
            print(row, flush=True)
    print("\n| History | Budget | Requests | Repeats the last prefix |\n|---|---|---|---|")
    for name in filter(corpus.__contains__, HISTORIES):
        history, budgets = HISTORIES[name]
        for budget in budgets:
            print(prefix_row(name, history(corpus[name]), budget, arguments.cases), flush=True)


if __name__ == "__main__":
    main()
