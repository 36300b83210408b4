#!/usr/bin/env python3
"""Measures how much of the evidence for an answer survives `outrigger fit`, and how much of the prefix repeats.

Needs no model. docs/context.md gives the method and the format of the corpus folder.
"""

import argparse
import gzip
import json
import random
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice, pairwise
from pathlib import Path
from statistics import mean
from typing import Any

from harness.install import build_outrigger, outrigger

Json = dict[str, Any]

MANUAL_CHARACTERS = 680_000
NO_LIMIT = 2**31
# A shorter run leaves nothing worth compressing.
MIN_RUN_CHARACTERS = 4000
# Their arguments are composed rather than copied from the history.
COMPOSING_TOOLS = {"think", "calculate", "transfer_to_human_agents"}


@dataclass
class Case:
    messages: list[Json]
    evidence: set[str]


def message(role: str, content: str) -> Json:
    return {"role": role, "content": content}


def text_of(messages: list[Json]) -> str:
    texts = []
    for turn in messages:
        texts += [turn.get("content") or "", *(call["function"]["arguments"] for call in turn.get("tool_calls") or [])]
    return "\n".join(texts)


def shuffled_questions(records: list[Json], rng: random.Random) -> list[tuple[Json, Json]]:
    asked = [(record, question) for record in records for question in record["questions"]]
    return rng.sample(asked, len(asked))


def manual_cases(articles: list[Json], rng: random.Random) -> Iterator[Case]:
    """One message: articles in random order, then a question about one of them."""
    for wanted, question in shuffled_questions(articles, rng):
        others = [article for article in articles if article is not wanted]
        sections: list[str] = []
        length = 0
        for article in [wanted, *rng.sample(others, len(others))]:
            section = "\n\n".join([f"## {article['title']}", *article["paragraphs"]])
            if length + len(section) <= MANUAL_CHARACTERS:
                sections.append(section)
                length += len(section) + 2
        rng.shuffle(sections)
        sentence = wanted["paragraphs"][question["paragraph"]][slice(*question["span"])]
        yield Case([message("user", "\n\n".join([*sections, question["text"]]))], {sentence})


def log_cases(logs: list[Json], rng: random.Random) -> Iterator[Case]:
    """A question, and a whole log as the result of a call."""
    call = {"id": "call_1", "type": "function", "function": {"name": "read_log", "arguments": "{}"}}
    for log, question in shuffled_questions(logs, rng):
        result = {**message("tool", "\n".join(log["lines"])), "tool_call_id": "call_1"}
        turns = [message("user", question["text"]), {"role": "assistant", "tool_calls": [call]}, result]
        yield Case(turns, set(question["evidence"]))


def identifiers(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from identifiers(item)
    elif isinstance(value, str) and len(value) >= 5 and re.search(r"\d|^[A-Z]+$", value):
        yield value


def agent_cases(records: list[Json], rng: random.Random) -> Iterator[Case]:
    """A run up to one of its calls. The evidence is what that call copies from before the last message."""
    setup, *runs = records
    stops = [(run["messages"], at) for run in runs for at, turn in enumerate(run["messages"]) if turn.get("tool_calls")]
    for turns, at in rng.sample(stops, len(stops)):
        history = turns[:at]
        calls = [call["function"] for call in turns[at]["tool_calls"]]
        needed = identifiers([json.loads(call["arguments"]) for call in calls if call["name"] not in COMPOSING_TOOLS])
        asked = [turn for turn in history if turn["role"] == "user"]
        earlier, given = text_of(history), setup["system"] + text_of(history[-1:] + asked[-1:])
        evidence = {value for value in needed if value in earlier and value not in given}
        if evidence and len(earlier) >= MIN_RUN_CHARACTERS:
            yield Case([message("system", setup["system"]), *history], evidence)


def chat_turns(chat: Json) -> list[Json]:
    return [message(turn["role"], turn["lead"] + turn["text"]) for turn in chat["turns"]]


def chat_cases(chats: list[Json], rng: random.Random) -> Iterator[Case]:
    """Months of conversation, then a question about some of its turns."""
    for chat, question in shuffled_questions(chats, rng):
        if evidence := {chat["turns"][at]["text"] for at in question["turns"]}:
            yield Case([*chat_turns(chat), message("user", question["text"])], evidence)


# By file: how its cases are made, and by how much they are shrunk.
SUITES: dict[str, tuple[Callable[[list[Json], random.Random], Iterator[Case]], tuple[int, ...]]] = {
    "manual-zh": (manual_cases, (100,)),
    "manual-en": (manual_cases, (100,)),
    "manual-th": (manual_cases, (20,)),
    "logs": (log_cases, (20, 100)),
    "agent": (agent_cases, (2, 4)),
    "chat": (chat_cases, (5, 20)),
}
# By file: one long history, and the budgets at which it is replayed.
HISTORIES: dict[str, tuple[Callable[[list[Json]], list[Json]], tuple[int, ...]]] = {
    "agent": (lambda records: [turn for run in records[1:21] for turn in run["messages"]], (4000, 8000, 20_000)),
    "chat": (lambda chats: [turn for chat in chats[:2] for turn in chat_turns(chat)], (4000, 8000, 20_000)),
}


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
    """Empty if what must survive does not fit."""
    done = run_fit(messages, budget)
    return list(json.loads(done.stdout)["messages"]) if done.returncode == 0 else []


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


def read(path: Path) -> list[Json]:
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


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
        sys.exit("error: there is nothing to measure\nhint: docs/context.md describes the files")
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
