"""Asks a chat completions endpoint, within limits on time, concurrency and spending."""

import hashlib
import json
import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import httpx
from prometheus_client import Counter

from doubtline.connectors.judge.records import Records
from doubtline.connectors.phrases import CAUSE_CHARACTERS
from doubtline.connectors.retries import backoff, retry_after
from doubtline.schemas.errors import DoubtlineError

log = logging.getLogger("doubtline")

_TOKENS = Counter("doubtline_judge_tokens", "Tokens that the judge's endpoint was paid for.")
_REPLY_BYTES = 2**20
_TRIES = 3
_TOKEN_LIMIT_OPTIONS = {"max_tokens", "max_completion_tokens"}
_THINKING_TOKENS = 8000  # for a second try, after a reply that was cut before its answer
_PAUSE_SECONDS = 60.0  # the longest wait between tries, and how long a dead endpoint gets no requests
_GIVES_UP_AFTER = 3  # failed questions in a row
# Servers accept different parameters. If a refusal names one of these, the request is sent again without it.
_OPTIONAL = "response_format", "max_tokens", "temperature", "seed"
_MOST_REPORTED_TOKENS = 10**9  # a reported usage this large is ignored


class JudgeError(DoubtlineError):
    """Its text goes into verdicts, so it holds nothing that the endpoint said."""


class _TemporaryError(JudgeError):
    def __init__(self, cause: str, wait: float = 0.0) -> None:
        super().__init__(cause)
        self.wait = wait


class _Completion(NamedTuple):
    text: str
    is_cut: bool  # by the limit on tokens
    used: int  # tokens, or 0 if the endpoint did not say


def answer_in(reply: str) -> str:
    """The reply's text without a reasoning model's thinking."""
    return reply.rpartition("</think>")[2].partition("<think>")[0]


def has_answer(reply: str) -> bool:
    return bool(answer_in(reply).strip())


@dataclass(frozen=True)
class Limits:
    concurrency: int = 4
    timeout: float = 60.0
    daily_tokens: int = 1_000_000


@dataclass
class Endpoint:
    url: str
    model: str
    key: str | None = field(repr=False)
    limits: Limits
    records: Records

    def __post_init__(self) -> None:
        self._client = httpx.Client(headers={"Authorization": f"Bearer {self.key}"} if self.key else {})
        self._request_slots = threading.BoundedSemaphore(self.limits.concurrency)
        self._refused: set[str] = set()
        self._failures, self._paused_until, self._trouble = 0, 0.0, ""

    def ask(
        self,
        conversation_id: str | None,
        messages: list[dict[str, str]],
        is_usable: Callable[[str], bool] = has_answer,
        **options: Any,
    ) -> str:
        """A usable reply is kept under the conversation, if there is one, so that `forget` can find it."""
        body = {"model": self.model, "messages": messages, **options}
        key = hashlib.sha256(json.dumps([conversation_id, body], sort_keys=True).encode()).digest()
        if conversation_id and (known := self.records.reply_to(key, is_usable)) is not None:
            return known
        with self._request_slots:
            reply = self._with_retries(body)
            if reply.is_cut and not is_usable(reply.text):  # a reasoning model has spent its tokens on thinking
                body["max_tokens"] = max(_THINKING_TOKENS, body["max_tokens"])
                reply = self._with_retries(body, has_higher_limit=True)
        if is_usable(reply.text):
            return self.records.keep(key, conversation_id, reply.text, is_usable) if conversation_id else reply.text
        if reply.is_cut:
            raise self._logged(JudgeError("it ran out of tokens before it answered"))
        return reply.text

    def _with_retries(self, body: dict[str, Any], has_higher_limit: bool = False) -> _Completion:
        if time.monotonic() < self._paused_until:
            raise JudgeError(self._trouble)
        for attempt in range(1, _TRIES + 1):
            try:
                reply = self._post_within_budget(body, has_higher_limit)
            except _TemporaryError as error:
                if attempt < _TRIES and error.wait <= _PAUSE_SECONDS:
                    time.sleep(max(error.wait, backoff(attempt, _PAUSE_SECONDS)))
                    continue
                self._failures += 1
                pause = max(error.wait, _PAUSE_SECONDS if self._failures >= _GIVES_UP_AFTER else 0)
                self._paused_until = time.monotonic() + pause
                raise self._logged(error) from error
            self._failures, self._trouble = 0, ""
            return reply
        raise AssertionError("the last try returns or raises")

    def _logged(self, error: JudgeError, detail: str = "") -> JudgeError:
        if str(error) != self._trouble:
            log.warning("The judge failed, so its answers are unchecked: %s %s", error, ascii(detail) if detail else "")
        self._trouble = str(error)
        return JudgeError(str(error))

    def _post_within_budget(self, body: dict[str, Any], has_higher_limit: bool) -> _Completion:
        """Reserves the highest possible cost first, so that concurrent requests cannot exceed the daily limit."""
        reserved = cost = len(json.dumps(body, ensure_ascii=False).encode()) // 2 + body["max_tokens"]
        if not self.records.spend(reserved, self.limits.daily_tokens):
            raise self._logged(JudgeError(f"it has reached its limit of {self.limits.daily_tokens:,} tokens a day"))
        try:
            sent = self._with_accepted_options(body)
            status, headers, data = self._post(sent)
            if has_higher_limit and status in (400, 422):
                # The same request passed with a lower limit, so ours is over the model's maximum. Send no limit.
                status, headers, data = self._post({name: sent[name] for name in sent.keys() - _TOKEN_LIMIT_OPTIONS})
            cost = reserved if status == 200 else 0
            # Look in `sent`, not `_refused`, since another thread may have got the same refusal meanwhile.
            named = next((each for each in _OPTIONAL if each in sent and each.encode() in data), None)
            if status in (400, 422) and named and not has_higher_limit:
                self._refused.add(named)
                return self._post_within_budget(body, has_higher_limit)
            if status in (408, 409, 429) or status >= 500:
                raise _TemporaryError(f"it answered HTTP {status}", retry_after(headers.get("retry-after")))
            if status != 200:
                detail = data[:CAUSE_CHARACTERS].decode(errors="replace").replace(self.key or "\0", "…")
                raise self._logged(JudgeError(f"it answered HTTP {status}"), detail)
            reply = _read(data)
            cost = reply.used or reserved
            return reply
        except httpx.HTTPError as error:
            cost = 0 if isinstance(error, httpx.ConnectError) else reserved  # the server may have used tokens even so
            is_late = isinstance(error, httpx.TimeoutException)
            raise _TemporaryError(
                f"it took over {self.limits.timeout:g} s" if is_late else "it cannot be reached"
            ) from error
        finally:
            self.records.spend(cost - reserved)
            _TOKENS.inc(cost)

    def _with_accepted_options(self, body: dict[str, Any]) -> dict[str, Any]:
        sent = {name: value for name, value in body.items() if name not in self._refused}
        return sent if "max_tokens" in sent else sent | {"max_completion_tokens": body["max_tokens"]}

    def _post(self, sent: dict[str, Any]) -> tuple[int, httpx.Headers, bytes]:
        url = f"{self.url.rstrip('/').removesuffix('/chat/completions')}/chat/completions"
        deadline, data = time.monotonic() + self.limits.timeout, b""
        with self._client.stream("POST", url, json=sent, timeout=self.limits.timeout) as response:
            for piece in response.iter_bytes():
                data += piece
                if len(data) > _REPLY_BYTES:
                    raise JudgeError("its reply is over 1 MB")
                if time.monotonic() > deadline:
                    raise httpx.ReadTimeout("it is still trickling in")
            return response.status_code, response.headers, data


def _read(data: bytes) -> _Completion:
    try:
        completion = json.loads(data)
        choice, used = completion["choices"][0], (completion.get("usage") or {}).get("total_tokens")
        text = (choice["message"].get("content") or "").encode(errors="replace").decode()
        is_cut = choice.get("finish_reason") == "length"
        return _Completion(text, is_cut, used if type(used) is int and 0 < used < _MOST_REPORTED_TOKENS else 0)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise JudgeError("its reply is not a chat completion") from error
