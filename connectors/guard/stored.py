"""Keeps an answer that was held from coming back out of the upstream's store."""

import hashlib
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from cachetools import LRUCache

from doubtline.connectors.guard.shapes import Fallback, message_item
from doubtline.connectors.guard.wire import HttpError
from doubtline.connectors.llm.answers import Answers
from doubtline.connectors.llm.entries import Json
from doubtline.connectors.llm.request import ApiRequest
from doubtline.connectors.llm.responses import is_response, text_parts

_ROUTES = {
    "GET": re.compile(
        r"/(?:responses/[^/]+(?:/input_items)?|conversations/[^/]+/items(?:/[^/]+)?|chat/completions(?:/[^/]+)?)$"
    ),
    # These change a stored object and return it. The id prefixes exclude other servers' routes that generate text.
    "POST": re.compile(
        r"/(?:responses/(?:[^/]+/cancel|compact)|conversations/conv_[^/]+(?:/items)?|chat/completions/chatcmpl-[^/]+)$"
    ),
}
_MOST_PASSED, _MOST_HELD = 300_000, 50_000  # ids and texts; about 40 MB. An evicted answer is refused.


class _HeldAnswer(NamedTuple):
    fallback: str
    choices: tuple[int, ...]
    note: Json


def is_stored(method: str, path: str) -> bool:
    """Whether the reply to this request may repeat an earlier answer."""
    return method in _ROUTES and bool(_ROUTES[method].search(path))


class StoredAnswers:
    """What became of each answer. It is not kept by caller, since other keys of one account can fetch it too."""

    def __init__(self) -> None:
        self._passed: LRUCache[bytes, None] = LRUCache(_MOST_PASSED)
        self._held: LRUCache[bytes, _HeldAnswer] = LRUCache(_MOST_HELD)

    def add_passed(self, answers: Answers) -> None:
        """Remembers the texts as well as the ids, since a client may store a copy of an answer under its own id."""
        texts = ("".join(each.text) for each in answers.by_index.values())
        for name in (answers.id, *answers.item_ids, *texts):
            self._passed[_digest(name)] = None

    def add_held(self, answers: Answers, fallback: str, notes: Mapping[int, Json]) -> None:
        held = _HeldAnswer(fallback, tuple(notes), next(iter(notes.values())))
        self._passed[_digest(fallback)] = None
        for name in filter(None, (answers.id, *answers.item_ids)):
            self._held[_digest(name)] = held

    def was_held(self, name: Any) -> bool:
        return _digest(name) in self._held

    def has_passed(self, name: Any) -> bool:
        return name is not None and _digest(name) in self._passed and not self.was_held(name)

    def filtered(self, body: Json, refusal: HttpError | None) -> Json:
        """Replaces each held answer with its fallback. Raises `refusal` for an answer that the guard does not know."""
        for key in ("data", "output"):
            if isinstance(body.get(key), list) and not is_response(body):
                return body | {key: [self.filtered(each, refusal) for each in body[key]]}
        held = self._held.get(_digest(body.get("id")))
        if is_response(body) or "choices" in body:
            if held:
                request = ApiRequest("responses" if is_response(body) else "chat", {}, {}, None)
                return Fallback(request, held.fallback).in_body(body, held.choices) | {"doubtline": held.note}
            is_known = self.has_passed(body.get("id")) or not (body.get("output") or body.get("choices"))
        elif held and (body.get("type") == "message" or body.get("call_id")):
            return message_item(body["id"], held.fallback)
        else:
            text = "".join(each.get("text") or "" for each in text_parts({"item": body}))
            is_known = not text or self.has_passed(body.get("id")) or self.has_passed(text)
        if refusal and not is_known:
            raise refusal
        return body


def _digest(name: Any) -> bytes:
    return hashlib.blake2b(str(name).encode(errors="replace"), digest_size=12).digest()
