"""Writes the price table to standard output, from the one inside a litellm wheel.

pip download --no-deps litellm
python src/cost/update_prices.py litellm-*.whl > src/cost/prices.toml
"""

import datetime
import json
import re
import sys
import zipfile
from pathlib import Path
from typing import Any

SOURCE = "litellm/model_prices_and_context_window_backup.json"
PROVIDERS = {"openai", "anthropic", "gemini", "deepseek"}
MODES = {"chat", "responses", "embedding"}
RATES = {
    "input": "input_cost_per_token",
    "cached_input": "cache_read_input_token_cost",
    "cache_write": "cache_creation_input_token_cost",
    "cache_write_1h": "cache_creation_input_token_cost_above_1hr",
    "output": "output_cost_per_token",
}
# Audio and video tokens have rates of their own, which the gateway does not tell apart.
NOT_TEXT = re.compile("audio|tts|omni|genie|robotics")
# Relays still serve these, but the source lists them only under a cloud that resells them.
RESOLD = {
    "claude-3-5-haiku": "anthropic.claude-3-5-haiku-20241022-v1:0",
    "claude-3-5-sonnet": "anthropic.claude-3-5-sonnet-20241022-v2:0",
    "claude-3-7-sonnet": "anthropic.claude-3-7-sonnet-20250219-v1:0",
    "claude-3-haiku": "vertex_ai/claude-3-haiku",
    "claude-3-opus": "anthropic.claude-3-opus-20240229-v1:0",
    "claude-opus-4": "anthropic.claude-opus-4-20250514-v1:0",
    "claude-opus-4-1": "anthropic.claude-opus-4-1-20250805-v1:0",
    "claude-sonnet-4": "anthropic.claude-sonnet-4-20250514-v1:0",
    "gemini-2.0-flash": "vertex_ai/gemini-2.0-flash",
    "gemini-2.0-flash-lite": "vertex_ai/gemini-2.0-flash-lite",
    "gemini-3-pro-preview": "vertex_ai/gemini-3-pro-preview",
}


def rates(entry: dict[str, Any], suffix: str = "") -> list[str]:
    """A zero in the source means that there is no such rate, so it is left out."""
    found = {ours: entry.get(theirs + suffix) or entry.get(theirs) for ours, theirs in RATES.items()}
    # Anthropic charges twice the input rate for an hour's cache; the resellers' entries do not say so.
    if "bedrock" in entry["litellm_provider"] and not found["cache_write_1h"]:
        found["cache_write_1h"] = 2 * entry[RATES["input"] + suffix]
    return [f"{name} = {round(rate * 1e6, 6)}" for name, rate in found.items() if rate]


def price(entry: dict[str, Any]) -> str:
    fields = rates(entry)
    for key in entry:
        if tier := re.fullmatch(r"input_cost_per_token(_above_(\d+)k_tokens)", key):
            fields.append(f"long_context = {{ above = {tier[2]}000, {', '.join(rates(entry, tier[1]))} }}")
    return f"{{ {', '.join(fields)} }}"


def output(entry: dict[str, Any]) -> str:
    fields = [f"max_tokens = {int(most)}"] if (most := entry.get("max_output_tokens")) else []
    fields += ["reasons = true"] if entry.get("supports_reasoning") else []
    return f"{{ {', '.join(fields)} }}" if fields else ""


def print_table(title: str, rows: dict[str, str]) -> None:
    print(f"\n[{title}]")
    for name, text in sorted(rows.items()):
        undated = re.sub(r"-(\d{8}|\d{4}-\d\d-\d\d)$", "", name)
        if text and (undated == name or rows.get(undated) != text):
            print(f'"{name}" = {text}')


def main(wheel: Path) -> None:
    with zipfile.ZipFile(wheel) as archive:
        source = json.loads(archive.read(SOURCE))
    models = {name: source[listed] for name, listed in RESOLD.items() if listed in source}
    for name, entry in source.items():
        is_wanted = entry.get("litellm_provider") in PROVIDERS and entry.get("mode") in MODES
        if is_wanted and entry.get("input_cost_per_token") and not NOT_TEXT.search(name):
            models[name.rpartition("/")[2]] = entry
    print("# List prices in US dollars per million tokens. Written by update_prices.py; do not edit.")
    print(f'date = "{datetime.datetime.now(datetime.UTC).date()}"')
    print(f'source = "litellm {wheel.name.split("-")[1]} (MIT licence), {SOURCE}"')
    print_table("models", {name: price(entry) for name, entry in models.items()})
    print_table("output", {name: output(entry) for name, entry in models.items()})


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
