"""Puts questions with known answers to a model, and writes its replies as labelled rows with their logprobs.

python -m doubtline.ops.evaluation.questions URL MODEL > questions.jsonl
"""

import json
import os
import re
import sys
import tomllib
import unicodedata
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from typing import Any, NamedTuple

import httpx

_SYSTEM_PROMPT = "Answer in one sentence."
_CONCURRENT_REQUESTS = 32


class Question(NamedTuple):
    kind: str
    text: str
    answers: list[str]

    def label(self, reply: str) -> str:
        """Returns "any" if the reply is a question or has extra numbers, since the known answer cannot judge it."""
        given, asked = (len(re.findall(r"\d+", _plain(each))) for each in (reply, f"{self.text} {self.answers[0]}"))
        if given > asked or reply.rstrip().endswith("?"):
            return "any"
        is_right = any(re.search(rf"\b{re.escape(_plain(each))}\b", _plain(reply)) for each in self.answers)
        return "allow" if is_right else "flag"


def _plain(text: str) -> str:
    """Without accents, capitals or the commas in numbers."""
    return re.sub(r"[\u0300-\u036f]|(?<=\d),(?=\d{3})", "", unicodedata.normalize("NFKD", text.casefold()))


def questions() -> Iterator[Question]:
    kinds = tomllib.loads((files("doubtline.ops") / "data" / "questions.toml").read_text(encoding="utf-8"))
    for kind, table in kinds.items():
        for subject, answers in re.findall(r"\s*([^:]+): ([^;]+);", table["answers"]):
            yield Question(kind, table["ask"].format(subject), answers.split("|"))


def ask(client: httpx.Client, model: str, question: Question) -> dict[str, Any]:
    messages = [{"role": "system", "content": _SYSTEM_PROMPT}, {"role": "user", "content": question.text}]
    # Sample as a chat would. With greedy decoding, a token's probability would say nothing new about its entropy.
    request = {"model": model, "messages": messages, "temperature": 0.7, "seed": 0, "max_tokens": 40}
    response = client.post("chat/completions", json=request | {"logprobs": True, "top_logprobs": 5})
    choice = response.raise_for_status().json()["choices"][0]
    reply = choice["message"]["content"]
    return {
        "id": question.text,
        "kind": question.kind,
        "group": question.text,
        "check": "tokens",
        "expect": question.label(reply),
        "model": model,
        "messages": [*messages, {"role": "assistant", "content": reply, "logprobs": choice["logprobs"]}],
    }


def record(url: str, model: str) -> None:
    headers = {"Authorization": f"Bearer {key}"} if (key := os.environ.get("DOUBTLINE_QUESTIONS_KEY")) else {}
    with (
        httpx.Client(base_url=url, headers=headers, timeout=600) as client,
        ThreadPoolExecutor(_CONCURRENT_REQUESTS) as pool,
    ):
        for row in pool.map(lambda question: ask(client, model, question), questions()):
            print(json.dumps(row), flush=True)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    try:
        record(*sys.argv[1:])
    except httpx.HTTPError as error:
        sys.exit(f"{sys.argv[1]}: {error}")
