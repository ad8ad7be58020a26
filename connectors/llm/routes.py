"""Which routes of a model server give answers that we read, and which generate no text at all."""

import logging
import re
from typing import Literal

from prometheus_client import Counter

from doubtline.connectors.llm.entries import Json

log = logging.getLogger("doubtline")

Api = Literal["chat", "completions", "responses", "messages"]

# Servers answer under many prefixes, so these match the path's end. An Assistants thread's /messages is excluded.
_API_ROUTES: dict[Api, re.Pattern[str]] = {
    "chat": re.compile(r".*/chat/completions", re.S),
    "completions": re.compile(r".*/completions", re.S),
    "responses": re.compile(r".*/responses", re.S),
    "messages": re.compile(r"(?!.*/(?:threads|sessions)/).*/messages", re.S),
}
_ROUTE_CHARACTERS = 100  # a route becomes a metric's label, and clients choose it
_NO_ANSWER = re.compile(
    r"""
    # vectors, scores and token counts, as OpenAI, Anthropic, Gemini, Cohere, vLLM, Ollama and llama.cpp name them
    .*[/:](?:embed|embeddings?|embedcontent|batchembedcontents|rerank|reranking|score|generative_scoring|classify
        |pooling|moderations|tokenize|detokenize|count_tokens|counttokens|input_tokens|render|apply-template)
    # sound and pictures
    |.*/(?:audio/(?:speech|transcriptions|translations)|images/(?:generations|edits|variations))
    # what OpenAI and Anthropic store, and the end of a batch
    |(?:/openai)?(?:/v1)?/(?:files|uploads|vector_stores|containers|fine_tuning|videos|skills|assistants)(?:/.*)?
    |.*/batches/[^/]+/cancel
    # running vLLM and Ollama
    |(?:/v1)?/(?:ping|sleep|wake_up|pause|resume|(?:un)?load_lora_adapter|reset_\w+_cache|(?:start|stop)_profile)
    |/api/(?:show|pull|push|create|copy|blobs/.*)
    """,
    re.X | re.S,
)
_ID = re.compile(r"(?<=/)(?!v\d\w{0,6}(?:/|$))[^/:]*\d[^/:]*")
_MAX_NAMED_ROUTES = 100  # callers choose the path, and must not be able to fill the log or the metrics


def normal_path(path: str) -> str:
    """Normalises case and slashes, since a server may ignore those differences."""
    return "/" + "/".join(each for each in path.lower().split("/") if each)


def api_of(path: str) -> Api | None:
    return next((api for api, route in _API_ROUTES.items() if route.fullmatch(path)), None)


def is_invocation(path: str) -> bool:
    """Whether this is SageMaker's single route, on which vLLM chooses the API from the request's body."""
    return path.endswith("/invocations")


def api_of_invocation(fields: Json) -> Api | None:
    return "chat" if "messages" in fields else "completions" if "prompt" in fields else None


def is_pooling_invocation(fields: Json) -> bool:
    """Whether it is one of vLLM's embedding, classifying, scoring or reranking requests."""
    return (
        api_of_invocation(fields) is None and "model" in fields and bool(fields.keys() & {"input", "text_1", "query"})
    )


def may_generate(method: str, path: str) -> bool:
    """A route that we do not know counts as one that generates text."""
    return method not in ("GET", "HEAD", "OPTIONS", "DELETE") and not _NO_ANSWER.fullmatch(path)


class UnreadRoutes:
    """Counts the requests that pass unread, and logs each route once."""

    def __init__(self, name: str, counter: Counter) -> None:
        self._name, self._counter = name, counter
        self._seen: set[tuple[str, bool]] = set()

    def add(self, method: str, path: str, generates: bool) -> None:
        route = f"{method} {_ID.sub('*', path[:_ROUTE_CHARACTERS])}"
        if (route, generates) not in self._seen and len(self._seen) >= _MAX_NAMED_ROUTES:
            route = "other"
        self._counter.labels(route, str(generates).lower()).inc()
        if (route, generates) not in self._seen:
            self._seen.add((route, generates))
            level, what = (logging.WARNING, "may generate text") if generates else (logging.INFO, "gives no answer")
            log.log(level, "Doubtline's %s lets %a by unchecked. It %s. This is said once.", self._name, route, what)
