"""Asks a question of a manual that is longer than the model's window. Usage: long_manual.py [FILE QUESTION]"""

import re
import sys
from pathlib import Path
from pydoc_data.topics import topics

from openai import OpenAI

import gateway

QUESTION = "Which command line option makes __debug__ false?"


def python_reference() -> str:
    """The language reference that ships with Python, with its paragraphs unwrapped."""
    return re.sub(r"(?<=\S)\n(?=[\w\"(])", " ", "\n\n".join(topics.values()))


def ask(manual: str, question: str) -> None:
    agent = {"X-Outrigger-Agent": "manual-reader"}
    client = OpenAI(base_url=f"{gateway.URL}/v1", api_key=gateway.KEY, default_headers=agent)
    # No chunking and no index: the gateway learns the window, and keeps the passages that the question needs.
    reply = client.chat.completions.with_raw_response.create(
        model=gateway.MODEL,
        messages=[
            {"role": "system", "content": "Answer from the manual, and quote it."},
            {"role": "user", "content": manual},
            {"role": "user", "content": question},
        ],
    )
    print(question)
    print(reply.parse().choices[0].message.content)
    if before := reply.headers.get("x-outrigger-tokens-before"):
        print(f"The gateway fitted {before} tokens into {reply.headers['x-outrigger-tokens-after']}.")


if __name__ == "__main__":
    match sys.argv[1:]:
        case []:
            ask(python_reference(), QUESTION)
        case [file, question] if Path(file).is_file():
            ask(Path(file).read_text(encoding="utf-8"), question)
        case _:
            sys.exit("usage: long_manual.py [FILE QUESTION], where FILE is a text file")
