"""Makes a corpus into conversations, each with the evidence that its answer needs. docs/context.md has the format."""

import gzip
import json
import random
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from harness.wire import Json

MANUAL_CHARACTERS = 680_000
# A shorter run leaves nothing worth compressing.
MIN_RUN_CHARACTERS = 4000
# Their arguments are composed rather than copied from the history.
COMPOSING_TOOLS = {"think", "calculate", "transfer_to_human_agents"}


@dataclass
class Case:
    messages: list[Json]
    evidence: set[str]


def read(path: Path) -> list[Json]:
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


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
