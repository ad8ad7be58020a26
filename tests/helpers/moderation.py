"""A feed with no broker behind it, and a scripted sink."""

import json
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import httpx
import uvicorn
from msgspec.structs import replace

from doubtline.connectors.feed.accounts import Accounts
from doubtline.connectors.feed.api import FeedContext, make_app
from doubtline.connectors.feed.intake import Intake
from doubtline.connectors.feed.tables import open_feed
from doubtline.connectors.kafka.follower import Arrival
from doubtline.ops.services.feed import listen
from doubtline.schemas.events import Token, TokenChunk, subject_of
from doubtline.schemas.state import Windows
from doubtline.streams.detector import Detector
from doubtline.streams.engines.embedded.engine import verdicts_of
from doubtline.streams.steps import token_risk
from helpers.live import eventually, requests
from helpers.talk import bot, user

TERMS = ["The late fee is $40. Delivery takes 3 days."]


def exchange(name, answer="The late fee is $75.", began=None, **fields):
    """A live question with its answer, and the answer's verdict. By default it is flagged."""
    said = answer if isinstance(answer, dict) else bot(answer, context=TERMS)
    [transcript] = requests(name, user("What is the late fee?"), said, began=began or time.time() - 2)
    transcript = replace(transcript, messages=tuple(replace(each, **fields) for each in transcript.messages))
    [verdict] = verdicts_of(transcript.messages, Detector())
    return transcript, verdict


def good(name, **fields):
    return exchange(name, "The late fee is $40.", **fields)


def warning_for(verdict):
    chunk = TokenChunk(**subject_of(verdict), index=0, offset=0, tokens=(Token("ab", -3.0),) * 16)
    return token_risk.step(Windows(), replace(chunk, time=chunk.time - 1), Detector())[1][0]


class Feed:
    """The real database, intake and HTTP server. Events are handed to it, in place of Kafka."""

    def __init__(self, path, host="127.0.0.1", url=None):
        self.database, self.lag = open_feed(path), None
        self.intake = Intake(self.database, retention_days=30, sample=0)
        self.accounts, self._stop = Accounts(self.database), threading.Event()
        self._listener = listen("127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        app = make_app(
            FeedContext(self.database, host, url or self.url, lambda: self.lag, lambda: (True, {}), self._stop)
        )
        self._server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
        self._thread = threading.Thread(target=self._server.run, args=[[self._listener]], daemon=True)
        self._thread.start()
        eventually(lambda: self._server.started, "the server start")
        self.http = httpx.Client(base_url=self.url, timeout=30)

    def close(self):
        self.http.close()
        self._stop.set()
        self._server.should_exit = True
        self._thread.join()

    def take(self, *events, age=0):
        with self.database.write() as db:
            for event in events:
                self.intake.store(db, Arrival(event, time.time() - age))

    def get(self, path, **query):
        response = self.http.get(f"/api/{path}", params=query)
        assert response.status_code == 200, response.text
        return response.json()

    def items(self, **query):
        return self.get("verdicts", **query)["items"]

    def names(self, **query):
        return [each["conversation_id"] for each in self.items(**query)]

    def review(self, verdict, outcome, **body):
        return self.http.post(f"/api/verdicts/{verdict.id}/review", json={"outcome": outcome, **body})


class Request(NamedTuple):
    path: str
    headers: dict
    body: bytes
    status: int
    at: float

    @property
    def json(self):
        return json.loads(self.body)


class Receiver(ThreadingHTTPServer):
    """Answers each path from its script of (status, headers), and with `otherwise` or 200 once that runs out."""

    def __init__(self):
        self.requests, self.scripts, self.otherwise = [], {}, {}
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def reply_to(self, body, status):
        return b""

    def taken(self, path):
        return [each for each in self.requests if each.path == path and each.status == 200]

    def close(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body, script = self.rfile.read(int(self.headers["content-length"])), self.server.scripts.get(self.path)
        status, headers = script.pop(0) if script else (self.server.otherwise.get(self.path, 200), {})
        self.server.requests.append(Request(self.path, dict(self.headers), body, status, time.monotonic()))
        reply = self.server.reply_to(json.loads(body), status)
        with suppress(ConnectionError):  # the client may have given up
            self.send_response(status)
            for name, value in {**headers, "Content-Length": str(len(reply))}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(reply)

    def log_message(self, *_):
        pass
