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
# The last five also resell other makers' models, at other prices; only names with these beginnings are their own.
PROVIDERS = {
    "openai": "",
    "anthropic": "",
    "gemini": "",
    "deepseek": "",
    "moonshot": "",
    "minimax": "",
    "zai": "glm",
    "xai": "grok",
    "dashscope": "qw",
    "volcengine": "doubao",
    "mistral": "(code|dev|magi|mini|mi|pix|open-mi)(s|x)?tral",
}
MODES = {"chat", "responses", "embedding"}
RATES = {
    "input": "input_cost_per_token",
    "cached_input": "cache_read_input_token_cost",
    "cache_write": "cache_creation_input_token_cost",
    "cache_write_1h": "cache_creation_input_token_cost_above_1hr",
    "output": "output_cost_per_token",
}
TIERS = ("flex", "priority", "ultrafast")
# OpenAI's list price for a thousand file searches, which the source lacks.
FILE_SEARCH = 2.5
# Audio and video tokens have rates of their own, which the gateway does not tell apart.
NOT_TEXT = re.compile("audio|voxtral|tts|omni|genie|robotics")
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
    "grok-3": "vercel_ai_gateway/xai/grok-3",
    "grok-3-mini": "vercel_ai_gateway/xai/grok-3-mini",
    "grok-4": "vercel_ai_gateway/xai/grok-4",
    "grok-4-fast-non-reasoning": "azure_ai/grok-4-fast-non-reasoning",
    "grok-4-fast-reasoning": "azure_ai/grok-4-fast-reasoning",
    "grok-4-1-fast-non-reasoning": "azure_ai/grok-4-1-fast-non-reasoning",
    "grok-4-1-fast-reasoning": "azure_ai/grok-4-1-fast-reasoning",
    "kimi-k2-0905-preview": "novita/moonshotai/kimi-k2-0905",
    "kimi-k2-thinking": "novita/moonshotai/kimi-k2-thinking",
}


def rates(entry: dict[str, Any], suffix: str = "") -> list[str]:
    """A zero in the source means that there is no such rate, so it is left out."""
    found = {ours: entry.get(theirs + suffix) or entry.get(theirs) for ours, theirs in RATES.items()}
    found["cache_write_1h"] = entry.get(f"{RATES['cache_write']}_above_12hr{suffix}") or found["cache_write_1h"]
    # Anthropic charges twice the input rate for an hour's cache; the resellers' entries do not say so.
    if "bedrock" in entry.get("litellm_provider", "") and not found["cache_write_1h"]:
        found["cache_write_1h"] = 2 * entry[RATES["input"] + suffix]
    return [f"{name} = {round(rate * 1e6, 6)}" for name, rate in found.items() if rate]


def table(fields: list[str]) -> str:
    return f"{{ {', '.join(fields)} }}"


def multipliers(entry: dict[str, Any]) -> list[str]:
    base, anthropics = entry.get(RATES["input"]), entry.get("provider_specific_entry") or {}
    found = {tier: entry[key] / base for tier in TIERS if base and (key := f"{RATES['input']}_{tier}") in entry}
    names = (("priority", "fast"), ("regional", "us"))
    found |= {ours: anthropics[theirs] for ours, theirs in names if theirs in anthropics}
    return [f"{name} = {round(float(factor), 6)}" for name, factor in found.items()]


def price(entry: dict[str, Any]) -> str:
    first, *higher = entry.get("tiered_pricing") or [entry]
    fields = rates(first)
    steps = [table([f"above = {int(step['range'][0])}", *rates(step)]) for step in higher]
    for key in first:
        if step := re.fullmatch(r"input_cost_per_token(_above_(\d+)k_tokens)", key):
            steps.append(table([f"above = {step[2]}000", *rates(entry, step[1])]))
    if steps:
        fields.append(f"long_context = [{', '.join(steps)}]")
    if factors := multipliers(entry):
        fields.append(f"tiers = {table(factors)}")
    if search := (entry.get("search_context_cost_per_query") or {}).get("search_context_size_medium"):
        fields.append(f"web_search = {round(search * 1000, 6)}")
    if entry["litellm_provider"] == "openai" and entry["mode"] != "embedding":
        fields.append(f"file_search = {FILE_SEARCH}")
    return table(fields)


def output(entry: dict[str, Any]) -> str:
    fields = [f"max_tokens = {int(most)}"] if (most := entry.get("max_output_tokens")) else []
    fields += ["reasons = true"] if entry.get("supports_reasoning") else []
    return table(fields) if fields else ""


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
        bare, own_names = name.rpartition("/")[2], PROVIDERS.get(entry.get("litellm_provider"))
        is_wanted = own_names is not None and re.match(own_names, bare) and entry.get("mode") in MODES
        if is_wanted and (entry.get(RATES["input"]) or entry.get("tiered_pricing")) and not NOT_TEXT.search(name):
            models[bare] = entry
    # Relays drop the date from these names, or the `-latest`. The newest entry stands for them.
    for name in sorted(models, reverse=True):
        if short := re.fullmatch(r"(doubao.*)-\d{6}|(.*stral.*)-latest", name):
            models.setdefault(short[1] or short[2], models[name])
    print("# List prices in US dollars per million tokens. Written by update_prices.py; do not edit.")
    print(f'date = "{datetime.datetime.now(datetime.UTC).date()}"')
    print(f'source = "litellm {wheel.name.split("-")[1]} (MIT licence), {SOURCE}"')
    print_table("models", {name: price(entry) for name, entry in models.items()})
    print_table("output", {name: output(entry) for name, entry in models.items()})


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
