"""Sample traffic for `doubtline up --demo`: scripted chats, streamed a few words at a time with invented logprobs."""

import json
import math
import random
import re
import threading
import time
import uuid
from collections.abc import Iterator
from importlib.resources import files
from typing import Any

from msgspec.structs import replace

from doubtline.connectors.kafka.cluster import Cluster
from doubtline.connectors.kafka.publisher import Publisher
from doubtline.connectors.kafka.reader import Reader
from doubtline.connectors.llm.chat import read_conversation
from doubtline.schemas.events import Token, TokenChunk, Transcript, subject_of

_CONCURRENT_CHATS = 4
_WORDS_PER_CHUNK = 4
_PAUSE = 0.25  # seconds between events


def play(cluster: Cluster, stop: threading.Event) -> None:
    lines = (files("doubtline.ops") / "data" / "traffic.jsonl").read_text(encoding="utf-8").splitlines()
    scripts, rng, publisher = list(map(json.loads, lines)), random.Random(), Publisher(cluster, spools=False)
    with Reader(cluster, "verdicts") as reader:  # wait for a worker, or its start-up would show as latency
        verdicts = reader.follow(reader.ends())
        first = next(each for each in _events(scripts[0]["messages"], rng) if isinstance(each, Transcript))
        publisher.publish("messages", first)
        next(verdicts)
    opening = sorted(scripts, key=lambda each: -each["weight"])  # rare ones play first, to fill the queue early
    playing: list[Iterator[TokenChunk | Transcript]] = []
    while not stop.wait(_PAUSE / 10 if opening else _PAUSE):
        if len(playing) < _CONCURRENT_CHATS:
            script = opening.pop() if opening else rng.choices(scripts, [each["weight"] for each in scripts])[0]
            playing.append(_events(script["messages"], rng))
        chat = playing.pop(0)
        if event := next(chat, None):
            publisher.publish("tokens" if isinstance(event, TokenChunk) else "messages", event)
            playing.append(chat)


def _events(entries: list[dict[str, Any]], rng: random.Random) -> Iterator[TokenChunk | Transcript]:
    row = {
        "messages": entries,
        "model": rng.choice(["demo-small", "demo-large"]),
        "labels": {"demo": "true", "tenant": rng.choice(["shop", "travel", "helpdesk"])},
    }
    said = [replace(each, origin="live") for each in read_conversation(row, f"demo-{uuid.uuid4().hex[:8]}")]
    for answer in (each for each in said if each.role == "assistant"):
        unsure = entries[answer.turn].get("unsure", ())
        words = re.findall(r"\s*\S+", answer.content)
        probabilities = [
            rng.uniform(0.1, 0.3) if each.strip() in unsure else rng.triangular(0.88, 1, 1) for each in words
        ]
        tokens = tuple(Token(word, math.log(chance)) for word, chance in zip(words, probabilities, strict=True))
        for index in range(0, len(tokens), _WORDS_PER_CHUNK):
            yield TokenChunk(
                **subject_of(replace(answer, time=time.time())),
                index=index,
                offset=len("".join(words[:index])),
                tokens=tokens[index : index + _WORDS_PER_CHUNK],
                final=index + _WORDS_PER_CHUNK >= len(tokens),
            )
        history = [replace(each, judged=False, context=None) for each in said[: answer.turn]]
        messages = (*history, replace(answer, logprobs=tokens))
        yield Transcript(answer.conversation_id, tuple(replace(each, time=time.time()) for each in messages))
