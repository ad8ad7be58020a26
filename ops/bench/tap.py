"""The tap's CPU time for a streamed event, publishing included, against parsing and re-serialising it with `json`."""

import asyncio
import json
import os
import random
import time
from collections import defaultdict
from contextlib import chdir
from statistics import median

from doubtline.connectors.kafka.reader import Reader
from doubtline.connectors.vllm import Tap
from doubtline.connectors.vllm.relay import Event, Send
from doubtline.connectors.vllm.tap import App, Receive
from doubtline.ops.bench.rig import open_rig

_ROUNDS, _ANSWERS, _TOKENS = 5, 60, 320
_JSON, _BARE = "json", "no tap"
_REQUESTS = {"the client wants no logprobs": {}, "the client wants them": {"logprobs": True, "top_logprobs": 5}}


def _events() -> list[bytes]:
    """As vLLM streams a chat answer: a token an event, with five candidates."""
    rng, events = random.Random(0), []
    for index in range(_TOKENS):
        words = rng.sample([" the", " capital", " of", " France", " is", " Paris", ".", " and"], 5)
        top = [{"token": each, "logprob": -rng.expovariate(4), "bytes": list(each.encode())} for each in words]
        choice = {
            "index": 0,
            "delta": {"content": words[0]},
            "logprobs": {"content": [top[0] | {"top_logprobs": top}]},
            "finish_reason": "length" if index == _TOKENS - 1 else None,
            "token_ids": None,
        }
        head = {"id": "chatcmpl-0123456789abcdef", "object": "chat.completion.chunk", "created": 1, "model": "model"}
        events.append(json.dumps(head | {"choices": [choice]}, separators=(",", ":")).encode())
    return events


async def _ask(app: App, fields: object) -> None:
    body = json.dumps(fields).encode()

    async def receive() -> Event:
        return {"type": "http.request", "body": body}

    async def send(event: Event) -> None:
        """The client's side is not measured."""

    for _ in range(_ANSWERS):
        await app({"type": "http", "method": "POST", "path": "/v1/chat/completions", "headers": []}, receive, send)


def compare() -> None:
    events = _events()
    lines = [b"data: %b\n\n" % each for each in events]

    async def server(scope: Event, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": [(b"content-type", b"text/event-stream")]})
        for line in lines:
            await send({"type": "http.response.body", "body": line, "more_body": True})
        await send({"type": "http.response.body", "body": b"data: [DONE]\n\n"})

    seconds: dict[str, list[float]] = defaultdict(list)
    request = {"model": "model", "stream": True, "messages": [{"role": "user", "content": "Tell me about France."}]}
    with open_rig() as rig, chdir(rig.folder):
        for name in [each for each in os.environ if each.startswith("DOUBTLINE_")]:
            del os.environ[name]
        os.environ.update(rig.variables(cluster := rig.topics()), VLLM_ENABLE_HALLUCINATION_DETECTION="1")
        tap = Tap(server)
        for _ in range(_ROUNDS):
            for name in (_JSON, _BARE, *_REQUESTS):
                began = time.process_time()  # counts every thread
                if name == _JSON:
                    for event in events * _ANSWERS:
                        json.dumps(json.loads(event))
                elif name == _BARE:
                    asyncio.run(_ask(server, request))
                else:
                    asyncio.run(_ask(tap, request | _REQUESTS[name]))
                    tap.flush()
                seconds[name].append(time.process_time() - began)
        with Reader(cluster, "messages") as reader:
            published = sum(reader.ends().values())
    microseconds = {name: 1e6 * median(taken) / (_ANSWERS * _TOKENS) for name, taken in seconds.items()}
    print(f"json: {microseconds[_JSON]:.1f} µs an event. The tap published {published:,} answers.")
    for name in _REQUESTS:
        cost = microseconds[name] - microseconds[_BARE]
        print(f"When {name}: {cost:.1f} µs, {cost / microseconds[_JSON]:.2f} times json")
