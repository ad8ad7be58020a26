"""A scripted model server, and the guard's real server in front of it."""

import json
import re
import select
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anthropic
import httpx
import openai
import uvicorn

from doubtline.connectors.guard.app import App
from doubtline.connectors.guard.checker import Checker
from doubtline.connectors.guard.settings import GuardSettings
from doubtline.connectors.guard.upstream import Upstream
from doubtline.ops.services.feed import listen
from helpers.live import eventually
from helpers.talk import user

FALLBACK = GuardSettings.model_fields["guard_fallback"].default
CONCERTS = "What concerts are on in Baltimore this week?"
INVENTED = (
    "Here are three concerts:\n\n1. The Harbor Lights play Pier Six on March 15 at 7:30 PM, for $45.\n"
    "2. Nina Vale is at the Lyric on March 16.\n3. Red Kite plays the Ottobar on March 18 at 9 PM."
)
WEATHER = "What's the weather in Baltimore?"
READING = ['{"city": "Baltimore", "temperature_f": 72, "conditions": "sunny", "humidity_percent": 40}']
RIGHT = "It is sunny in Baltimore. The temperature is 72°F, and the humidity is 40%."
WRONG = "It is sunny in Baltimore. The temperature is 45°F. The humidity is 40%."
USAGE = {"prompt_tokens": 9, "completion_tokens": 9, "total_tokens": 18}
PAUSE = "\0"  # in an answer: the stream waits here for `go_on`


def tokens(text):
    return re.findall(r"\0| ?\w+|\s+|[^\w\0]", text)


def chat_events(texts, key="delta", split=tokens):
    envelope = {"id": "r1", "object": "chat.completion.chunk", "model": "m", "created": 1}

    def chunk(index, said, finish=None):
        part = {"text": said.get("content", "")} if key == "text" else {"delta": said}
        return envelope | {"choices": [{"index": index, **part, "finish_reason": finish}]}

    for index, text in enumerate(texts):
        said = text if isinstance(text, dict) else {"content": text}
        yield chunk(index, {"role": "assistant", "content": ""} | {key: said[key] for key in said.keys() & {"context"}})
        yield from (chunk(index, {"reasoning": each}) for each in split(said.get("reasoning", "")) if each)
        yield from (each if each == PAUSE else chunk(index, {"content": each}) for each in split(said["content"]))
        yield from (chunk(index, {"tool_calls": [{"index": 0, **each}]}) for each in said.get("tool_calls", ()))
        yield chunk(index, {}, "stop")
    yield envelope | {"choices": [], "usage": USAGE}


def said_item(text, name="msg_1", status="completed"):
    part = {"type": "output_text", "text": text.replace(PAUSE, ""), "annotations": []}
    return {"id": name, "type": "message", "role": "assistant", "status": status, "content": [part]}


def response_of(answer, status="completed", name="r1"):
    """`answer` is a text, or a list of texts and items."""
    parts = answer if isinstance(answer, list) else [answer] * bool(answer)
    items = [said_item(each, f"msg_{name}_{i}") if isinstance(each, str) else each for i, each in enumerate(parts)]
    settings = {"created_at": 1, "parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    return {"id": name, "object": "response", "model": "m", "status": status, "output": items, **settings}


def response_events(answer, split=tokens, name="r1"):
    whole = response_of(answer, name=name)
    yield {"type": "response.created", "response": response_of("", "in_progress", name)}
    for index, (given, item) in enumerate(
        zip(answer if isinstance(answer, list) else [answer], whole["output"], strict=True)
    ):
        is_text, place = isinstance(given, str), {"item_id": item["id"], "output_index": index, "content_index": 0}
        yield {"type": "response.output_item.added", "output_index": index, "item": item | {"content": []}}
        if is_text:
            [part] = item["content"]
            yield {"type": "response.content_part.added", **place, "part": part | {"text": ""}}
            for each in split(given):
                yield (
                    each
                    if each == PAUSE
                    else {"type": "response.output_text.delta", **place, "delta": each, "logprobs": []}
                )
            yield {"type": "response.output_text.done", **place, "text": part["text"], "logprobs": []}
            yield {"type": "response.content_part.done", **place, "part": part}
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    yield {"type": "response.completed", "response": whole}


def blocks_of(answer):
    parts = answer if isinstance(answer, list) else [answer]
    return [{"type": "text", "text": each} if isinstance(each, str) else each for each in parts]


def message_of(answer, name="r1"):
    """An Anthropic message. `answer` is a text, or a list of texts and blocks."""
    content = [
        each | {"text": each["text"].replace(PAUSE, "")} if "text" in each else each for each in blocks_of(answer)
    ]
    ending = {"stop_reason": "end_turn", "stop_sequence": None, "usage": {"input_tokens": 9, "output_tokens": 9}}
    return {"id": name, "type": "message", "role": "assistant", "model": "m", "content": content, **ending}


def message_events(answer, split=tokens, name="r1"):
    yield {"type": "message_start", "message": message_of([], name) | {"stop_reason": None}}
    for index, block in enumerate(blocks_of(answer)):
        deltas = [{"type": "citations_delta", "citation": each} for each in block.get("citations", ())]
        deltas += [
            each if each == PAUSE else {"type": "text_delta", "text": each} for each in split(block.get("text", ""))
        ]
        deltas += [{"type": "thinking_delta", "thinking": each} for each in split(block.get("thinking", ""))]
        arguments = json.dumps(block["input"]) if "input" in block else ""
        deltas += [{"type": "input_json_delta", "partial_json": each} for each in split(arguments)]
        blank = {key: type(block[key])() for key in ("text", "thinking", "input", "citations") if key in block}
        yield {"type": "content_block_start", "index": index, "content_block": block | blank}
        yield {"type": "ping"}
        for each in deltas:
            yield each if each == PAUSE else {"type": "content_block_delta", "index": index, "delta": each}
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 9}}
    yield {"type": "message_stop"}


def sse(event):
    return (
        b"event: %b\n" % event.get("type", "").encode() * ("type" in event)
        + b"data: %b\n\n" % json.dumps(event).encode()
    )


class Model(ThreadingHTTPServer):
    """Gives `answers` in turn, and the last ever after: a text, a message, choices, or (status, headers, bytes)."""

    request_queue_size = 128

    def __init__(self):
        self.answers, self.requests = [RIGHT], []
        self.go_on, self.was_cut_off = threading.Event(), threading.Event()
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def says(self, *answers):
        self.answers = list(answers)

    def close(self):
        self.go_on.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.body = self.rfile.read(int(self.headers["content-length"] or 0))
        self.server.requests.append(self)
        answer = self.server.answers.pop(0) if self.server.answers[1:] else self.server.answers[0]
        with suppress(ConnectionError):
            self._reply(*answer) if isinstance(answer, tuple) else self._generate(answer)

    do_GET = do_POST  # noqa: N815

    @property
    def json(self):
        return json.loads(self.body)

    def _generate(self, answer):
        texts, is_chat = answer if isinstance(answer, list) else [answer], "messages" in self.json
        name, route = f"r{len(self.server.requests)}", self.path.partition("?")[0].rpartition("/")[2]
        streamed, whole_of = {
            "responses": (response_events, response_of),
            "messages": (message_events, message_of),
        }.get(route, (None, None))
        if self.json.get("stream"):
            self._reply(200, {"content-type": "text/event-stream"}, b"")
            for event in (
                streamed(answer, name=name) if streamed else chat_events(texts, "delta" if is_chat else "text")
            ):
                self._wait() if event == PAUSE else self.wfile.write(sse(event))
            self.wfile.write(b"data: [DONE]\n\n" * (not streamed))
            return
        if PAUSE in answer:
            self._wait()
        if whole_of:
            self._reply(200, {"content-type": "application/json"}, json.dumps(whole_of(answer, name=name)).encode())
            return
        said = [each if isinstance(each, dict) else {"content": each.replace(PAUSE, "")} for each in texts]
        parts = [{"message": {"role": "assistant", **each}} if is_chat else {"text": each["content"]} for each in said]
        choices = [{"index": index, **each, "finish_reason": "stop"} for index, each in enumerate(parts)]
        whole = {"id": "r1", "model": "m", "created": 1, "choices": choices, "usage": USAGE}
        self._reply(200, {"content-type": "application/json"}, json.dumps(whole).encode())

    def _wait(self):
        while not self.server.go_on.is_set():
            if select.select([self.connection], [], [], 0.02)[0]:
                self.server.was_cut_off.set()
                raise ConnectionError

    def _reply(self, status, headers, body):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Served:
    def __init__(self, upstream, **settings):
        self.checker = Checker(GuardSettings.load(**{"fast": True} | settings))
        listener = listen("127.0.0.1", 0)
        self.port = listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        app = App(self.checker, upstream and Upstream(upstream))
        self._server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none", timeout_graceful_shutdown=1))
        self._thread = threading.Thread(target=self._server.run, args=[[listener]], daemon=True)
        self._thread.start()
        eventually(lambda: self._server.started or time.sleep(0.01), "the guard start")
        self.http = httpx.Client(base_url=self.url, timeout=60)
        self.openai = client_of(self.url)
        self.anthropic = anthropic.Anthropic(base_url=self.url, api_key="sk-caller", max_retries=0, timeout=60)

    def close(self):
        self.http.close()
        self._server.should_exit = True
        self._thread.join()


def client_of(url, key="sk-caller"):
    return openai.OpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0, timeout=60)


def as_json(body, status=200):
    return status, {"content-type": "application/json"}, json.dumps(body).encode()


def ask_claude(client, messages, stream=False, **options):
    """The message that Anthropic's client puts together, and the guard's note on it."""
    options = {"model": "m", "max_tokens": 99, "messages": messages} | options
    if not stream:
        return (whole := client.messages.create(**options)), whole.doubtline
    with client.messages.stream(**options) as events:
        [note] = [each.doubtline for each in events if each.type == "message_delta"]
        return events.get_final_message(), note


def text_in(message):
    return "".join(each.text for each in message.content if each.type == "text")


def ask(client, question, context, api="chat", stream=False, model="m", **extras):
    """What the official client makes of the answer, and the guard's note on it."""
    options = {"model": model, "temperature": 0, "extra_body": {"doubtline": {"context": context, **extras}}}
    if api == "responses" and stream:
        with client.responses.stream(input=question, **options) as events:
            text = "".join(each.delta for each in events if each.type == "response.output_text.delta")
            whole = events.get_final_response()
        assert whole.output_text == text
        return text, getattr(whole, "doubtline", None)
    if api == "responses":
        whole = client.responses.create(input=question, **options)
        return whole.output_text, getattr(whole, "doubtline", None)
    if api == "chat":
        got = client.chat.completions.create(messages=[user(question)], stream=stream, **options)
    else:
        got = client.completions.create(prompt=question, stream=stream, **options)
    parts = list(got) if stream else [got]
    choices = [choice for each in parts for choice in each.choices]
    said = [each.text if api != "chat" else (each.delta if stream else each.message).content for each in choices]
    assert [each.finish_reason is not None for each in choices] == [False] * (len(choices) - 1) + [True]
    return "".join(filter(None, said)), next((each.doubtline for each in parts if hasattr(each, "doubtline")), None)
