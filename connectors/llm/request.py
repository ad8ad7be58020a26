"""What the tap and the guard read from a request, and what the tap changes in it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

from doubtline.connectors.llm.entries import Json
from doubtline.connectors.llm.metadata import caller_in
from doubtline.connectors.llm.prompt import conversation_of
from doubtline.connectors.llm.responses import text_parts
from doubtline.connectors.llm.routes import Api

_TOP_LOGPROBS = 5
_INCLUDE_LOGPROBS = "message.output_text.logprobs"


@dataclass(frozen=True)
class ApiRequest:
    api: Api
    fields: Json  # without `doubtline`
    extras: Json
    conversation_id: object
    traceparent: str | None = None
    caller: str | None = None

    @property
    def can_be_tapped(self) -> bool:
        """A background response that is not streamed gives its answer only later."""
        is_later = self.fields.get("background") and not self.fields.get("stream")
        return not (is_later or self.fields.get("echo"))

    @property
    def may_add_logprobs(self) -> bool:
        """Anthropic's API has no logprobs, and with beam search they would change the answer."""
        return not (self.api == "messages" or self.fields.get("use_beam_search") or self.asks_for_logprobs)

    @property
    def asks_for_logprobs(self) -> bool:
        if self.api == "responses":
            include = self.fields.get("include") or []
            return not isinstance(include, list) or _INCLUDE_LOGPROBS in include
        if self.api == "chat":  # top_logprobs alone is an error, which the client should still get
            return bool(self.fields.get("logprobs") or self.fields.get("top_logprobs"))
        return self.fields.get("logprobs") is not None

    @property
    def choices(self) -> int:
        count = self.fields.get("n")
        return count if isinstance(count, int) and count > 0 else 1

    def body(self, with_logprobs: bool) -> bytes:
        added: Json = {}
        if with_logprobs and self.api == "completions":
            added = {"logprobs": _TOP_LOGPROBS}
        elif with_logprobs and self.api == "chat":
            added = {"logprobs": True, "top_logprobs": _TOP_LOGPROBS}
        elif with_logprobs:
            added = {"include": [*(self.fields.get("include") or ()), _INCLUDE_LOGPROBS], "top_logprobs": _TOP_LOGPROBS}
        return json.dumps(self.fields | added).encode()

    def hide_logprobs(self, event: Json) -> None:
        """Removes from a response the logprobs that `body` asked for and the client did not."""
        if self.api != "responses":
            for choice in event.get("choices") or ():
                choice["logprobs"] = None
            return
        if event.get("logprobs"):
            event["logprobs"] = []
        for part in text_parts(event):
            if part.get("logprobs"):
                part["logprobs"] = None
        if "top_logprobs" in (response := event.get("response") or event):
            response["top_logprobs"] = self.fields.get("top_logprobs")


def request_of(api: Api, fields: Json, headers: Mapping[bytes, bytes], secret: bytes = b"") -> ApiRequest:
    """Takes `doubtline` out of `fields`. `secret` goes into the digest of the caller's key."""
    extras = fields.pop("doubtline", None)
    extras = extras if isinstance(extras, dict) else {}
    header = headers.get(b"x-conversation-id") or headers.get(b"x-session-id") or b""
    given = extras.get("conversation_id"), header.decode(errors="replace"), fields.get("session_id")
    conversation_id = next((each for each in given if each not in (None, "")), conversation_of(fields))
    traceparent = headers.get(b"traceparent", b"").decode(errors="replace")
    return ApiRequest(api, fields, extras, conversation_id, traceparent, caller_in(headers, secret))
