"""Uploads a long manual once, and then sends only questions. Usage: long_manual.py [FILE QUESTION...]"""

import re
import sys
from pathlib import Path
from pydoc_data.topics import topics

import httpx
from openai import OpenAI

import gateway

DOCUMENT = "manual"
QUESTION = "Which command line option makes __debug__ false?"


def python_reference() -> str:
    """The language reference that ships with Python, with its paragraphs unwrapped."""
    return re.sub(r"(?<=\S)\n(?=[\w\"(])", " ", "\n\n".join(topics.values()))


def upload(manual: str) -> None:
    """Needed once, and again when the text changes. The document belongs to the key that sent it."""
    key = {"Authorization": f"Bearer {gateway.KEY}"}
    httpx.put(f"{gateway.URL}/documents/{DOCUMENT}", content=manual, headers=key, timeout=60).raise_for_status()
    print(f"Uploaded {len(manual)} characters as `{DOCUMENT}`.")


def ask(questions: list[str]) -> None:
    # The gateway adds the passages that each question needs.
    headers = {"X-Outrigger-Agent": "manual-reader", "X-Outrigger-Documents": DOCUMENT}
    client = OpenAI(base_url=f"{gateway.URL}/v1", api_key=gateway.KEY, default_headers=headers)
    for question in questions:
        reply = client.chat.completions.create(
            model=gateway.MODEL,
            messages=[
                {"role": "system", "content": "Answer from the manual, and quote it."},
                {"role": "user", "content": question},
            ],
        )
        print(f"\n{question}\n{reply.choices[0].message.content}")
        if reply.usage:
            print(f"The model read {reply.usage.prompt_tokens} tokens.")


if __name__ == "__main__":
    match sys.argv[1:]:
        case []:
            upload(python_reference())
            ask([QUESTION])
        case [file, *questions] if questions and Path(file).is_file():
            upload(Path(file).read_text(encoding="utf-8"))
            ask(questions)
        case _:
            sys.exit("usage: long_manual.py [FILE QUESTION...], where FILE is a text file")
