"""Generated text, the same on every run."""

import json
from itertools import accumulate, product
from random import Random

from harness import wire

COMMON = ["the", "of", "to", "and", "a", "in", "is", "that", "for", "it", "with", "as", "on", "be", "by", "when"]
STEMS = ["load", "press", "pump", "seal", "cool", "drain", "mount", "align", "bolt", "gear", "belt", "coil", "lock"]
PREFIXES = ["", "re", "pre", "un", "over", "under", "inter", "sub", "out", "counter", "micro", "auto"]
SUFFIXES = ["", "s", "ed", "ing", "er", "able", "age", "way", "line", "work", "ment", "head"]
WORDS = COMMON + [prefix + stem + suffix for prefix, suffix, stem in product(PREFIXES, SUFFIXES, STEMS)]
# Zipf's law, as in real prose.
WEIGHTS = list(accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))


def prose(characters: int, seed: int = 0) -> str:
    random, sentences, length = Random(seed), list[str](), 0
    while length < characters:
        words = random.choices(WORDS, cum_weights=WEIGHTS, k=random.randint(8, 24))
        sentences.append(" ".join(words).capitalize() + (".\n\n" if len(sentences) % 5 == 4 else ". "))
        length += len(sentences[-1])
    return "".join(sentences)[:characters]


def log(characters: int) -> str:
    lines = (
        f"2025-03-01T{n // 3600 % 24:02}:{n // 60 % 60:02}:{n % 60:02}Z INFO order {n * 7919 % 1_000_003} "
        f"{STEMS[n % 7]}ed by worker-{n % 13} in {n * 31 % 997} ms\n"
        for n in range(characters // 50)
    )
    return "".join(lines)[:characters]


def agent_history(rounds: int, result_characters: int, seed: int = 0) -> list[wire.Json]:
    """Two messages a round, a tool call and its JSON result, between a task and a question."""
    messages = [{"role": "system", "content": prose(600)}, wire.user(f"Review the parts in catalogue {seed}.")]
    for number in range(rounds):
        notes = prose(result_characters, seed * rounds + number).split("\n\n")
        result = json.dumps({"page": number, "parts": [{"id": at, "note": note} for at, note in enumerate(notes)]})
        messages.append(wire.calling("list_parts", json.dumps({"page": number}), f"call_{number}"))
        messages.append({"role": "tool", "tool_call_id": f"call_{number}", "content": result})
    return [*messages, wire.user("Which part should be replaced first?")]


def tool(name: str, description: str = "Refunds an order.") -> wire.Json:
    properties = {"order": {"type": "string", "description": description}, "amount": {"type": "number"}}
    parameters = {"type": "object", "properties": properties, "required": ["order", "amount"]}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}
