"""A stand-in for vLLM that replays its recorded responses, and a plain ASGI client."""

import asyncio
import json
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise

import uvicorn

from doubtline.schemas import codec
from doubtline.streams.engines.faust.records import read_record
from helpers.guarding import sse
from helpers.live import eventually
from helpers.ports import free_port
from helpers.talk import FIXTURES

RECORDINGS = FIXTURES / "vllm"
CASES = sorted(path.name.removesuffix(".request.json") for path in RECORDINGS.glob("*.request.json"))


def request_of(case):
    return json.loads((RECORDINGS / f"{case}.request.json").read_text(encoding="utf-8"))


def unasked(case):
    """The request of a client that wants no logprobs."""
    return {key: each for key, each in request_of(case).items() if key not in ("logprobs", "top_logprobs", "include")}


def path_of(case):
    return {"completions": "/v1/completions", "responses": "/v1/responses"}.get(
        case.split("_")[0], "/v1/chat/completions"
    )


@dataclass
class Response:
    status: int
    headers: dict
    body: bytes

    @property
    def events(self):
        if self.headers[b"content-type"].startswith(b"application/json"):
            return [json.loads(self.body)]
        return [json.loads(line[6:]) for line in self.body.split(b"\n") if line.startswith(b"data: {")]


def recorded(case):
    stream = RECORDINGS / f"{case}.sse"
    if stream.exists():
        return Response(200, {b"content-type": b"text/event-stream; charset=utf-8"}, stream.read_bytes())
    body = (RECORDINGS / f"{case}.json").read_bytes()
    headers = {b"content-type": b"application/json", b"content-length": b"%d" % len(body)}
    return Response(400 if case == "error_400" else 200, headers, body)


def scripted(events):
    """A stream from a list of events, or else a whole body."""
    if isinstance(events, list):
        return Response(200, {b"content-type": b"text/event-stream"}, b"".join(map(sse, events)))
    return Response(200, {b"content-type": b"application/json"}, json.dumps(events).encode())


class Published(dict):
    """Stands for a publisher, and holds each event to what a worker accepts."""

    @classmethod
    def from_tap(cls, monkeypatch):
        """Turns the tap on, and gathers what it publishes."""
        events = cls()
        monkeypatch.setenv("VLLM_ENABLE_HALLUCINATION_DETECTION", "1")
        monkeypatch.setattr("doubtline.connectors.vllm.tap.Publisher", lambda cluster: events)
        return events

    def publish(self, topic, event):
        assert read_record(event.conversation_id.encode(), codec.encode(event), type(event)) == event
        self.setdefault(topic, []).append(event)
        return True

    def flush(self, seconds):
        return True

    def close(self, seconds):
        pass

    def __bool__(self):
        return True

    @property
    def answers(self):
        return [each for transcript in self.get("messages", ()) for each in transcript.messages if each.judged]


class Server:
    """Gives the responses in turn, and the last ever after, each cut at the given bytes."""

    def __init__(self, *responses, cuts=()):
        self.responses = [recorded(each) if isinstance(each, str) else each for each in responses]
        self.cuts, self.bodies = cuts, []

    async def __call__(self, scope, receive, send):
        pieces = [await receive()]
        while pieces[-1].get("more_body"):
            pieces.append(await receive())
        self.bodies.append(b"".join(each["body"] for each in pieces))
        assert int(dict(scope["headers"])[b"content-length"]) == len(self.bodies[-1])
        response = self.responses[min(len(self.bodies), len(self.responses)) - 1]
        await send(
            {"type": "http.response.start", "status": response.status, "headers": list(response.headers.items())}
        )
        for start, end in pairwise([0, *sorted(self.cuts), len(response.body)]):
            await send({"type": "http.response.body", "body": response.body[start:end], "more_body": True})
        await send({"type": "http.response.body", "body": b"", "more_body": False})


@contextmanager
def listening(app):
    """Serves an ASGI application, and gives its URL."""
    port = free_port()
    server = uvicorn.Server(uvicorn.Config(app, port=port, lifespan="off"))
    thread = threading.Thread(target=server.run)
    thread.start()
    try:
        eventually(lambda: server.started, "the server start")
        yield f"http://127.0.0.1:{port}"
    finally:
        server.should_exit = True
        thread.join()


def post(app, path, body, headers=None):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    waiting = [
        {"type": "http.request", "body": body[:9], "more_body": True},
        {"type": "http.request", "body": body[9:]},
    ]
    fields = [(name.encode(), each.encode()) for name, each in (headers or {}).items()]
    scope = {
        "type": "http",
        "method": "POST",
        "path": path,
        "headers": [*fields, (b"content-length", b"%d" % len(body))],
    }
    sent = []

    async def receive():
        return waiting.pop(0)

    async def send(event):
        sent.append(event)

    asyncio.run(app(scope, receive, send))
    start, *pieces = sent
    assert [each["more_body"] for each in pieces] == [True] * (len(pieces) - 1) + [False]
    response = Response(start["status"], dict(start["headers"]), b"".join(each["body"] for each in pieces))
    assert int(response.headers.get(b"content-length", len(response.body))) == len(response.body)
    return response
