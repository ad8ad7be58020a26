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
_LIMITS = {"max_tokens", "max_completion_tokens"}
_THINKING_TOKENS = 8000  # for a second try, after a reply that was cut before its answer
_REST = 60.0  # seconds: the longest wait between tries, and for how long a dead endpoint is left alone
_GIVES_UP_AFTER = 3  # questions in a row
# Servers differ in what they take. One that names a parameter in its refusal is asked again without it.
_OPTIONAL = "response_format", "max_tokens", "temperature", "seed"


class JudgeError(DoubtlineError):
    """Its text goes into verdicts, so it holds nothing that the endpoint said."""


class _PassingError(JudgeError):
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
        self._turns = threading.BoundedSemaphore(self.limits.concurrency)
        self._refused: set[str] = set()
        self._failures, self._resting_until, self._trouble = 0, 0.0, ""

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
        with self._turns:
            reply = self._with_retries(body)
            if reply.is_cut and not is_usable(reply.text):  # a reasoning model has spent its tokens on thinking
                body["max_tokens"] = max(_THINKING_TOKENS, body["max_tokens"])
                reply = self._with_retries(body, is_raised=True)
        if is_usable(reply.text):
            return self.records.keep(key, conversation_id, reply.text, is_usable) if conversation_id else reply.text
        if reply.is_cut:
            raise self._noted(JudgeError("it ran out of tokens before it answered"))
        return reply.text

    def _with_retries(self, body: dict[str, Any], is_raised: bool = False) -> _Completion:
        if time.monotonic() < self._resting_until:
            raise JudgeError(self._trouble)
        for attempt in range(1, _TRIES + 1):
            try:
                reply = self._paid_for(body, is_raised)
            except _PassingError as error:
                if attempt < _TRIES and error.wait <= _REST:
                    time.sleep(max(error.wait, backoff(attempt, _REST)))
                    continue
                self._failures += 1
                rest = max(error.wait, _REST if self._failures >= _GIVES_UP_AFTER else 0)
                self._resting_until = time.monotonic() + rest
                raise self._noted(error) from error
            self._failures, self._trouble = 0, ""
            return reply
        raise AssertionError("the last try returns or raises")

    def _noted(self, error: JudgeError, detail: str = "") -> JudgeError:
        if str(error) != self._trouble:
            log.warning("The judge failed, so its answers are unchecked: %s %s", error, ascii(detail) if detail else "")
        self._trouble = str(error)
        return JudgeError(str(error))

    def _paid_for(self, body: dict[str, Any], is_raised: bool) -> _Completion:
        """The most that it could cost is set aside first, so that requests side by side cannot pass the limit."""
        most = cost = len(json.dumps(body, ensure_ascii=False).encode()) // 2 + body["max_tokens"]
        if not self.records.spend(most, self.limits.daily_tokens):
            raise self._noted(JudgeError(f"it has reached its limit of {self.limits.daily_tokens:,} tokens a day"))
        try:
            sent = self._as_taken(body)
            status, headers, data = self._post(sent)
            if is_raised and status in (400, 422):
                # The same request passed with a lower limit. So the model's own limit is lower than ours, and will do.
                status, headers, data = self._post({name: sent[name] for name in sent.keys() - _LIMITS})
            cost = most if status == 200 else 0
            # By what this request held, since another thread may have met the same refusal meanwhile.
            named = next((each for each in _OPTIONAL if each in sent and each.encode() in data), None)
            if status in (400, 422) and named and not is_raised:
                self._refused.add(named)
                return self._paid_for(body, is_raised)
            if status in (408, 409, 429) or status >= 500:
                raise _PassingError(f"it answered HTTP {status}", retry_after(headers.get("retry-after")))
            if status != 200:
                detail = data[:CAUSE_CHARACTERS].decode(errors="replace").replace(self.key or "\0", "…")
                raise self._noted(JudgeError(f"it answered HTTP {status}"), detail)
            reply = _read(data)
            cost = reply.used or most
            return reply
        except httpx.HTTPError as error:
            cost = 0 if isinstance(error, httpx.ConnectError) else most  # the server may have used tokens even so
            is_late = isinstance(error, httpx.TimeoutException)
            raise _PassingError(
                f"it took over {self.limits.timeout:g} s" if is_late else "it cannot be reached"
            ) from error
        finally:
            self.records.spend(cost - most)
            _TOKENS.inc(cost)

    def _as_taken(self, body: dict[str, Any]) -> dict[str, Any]:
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
        whole = json.loads(data)
        choice, used = whole["choices"][0], (whole.get("usage") or {}).get("total_tokens")
        text = (choice["message"].get("content") or "").encode(errors="replace").decode()
        is_cut = choice.get("finish_reason") == "length"
        return _Completion(text, is_cut, used if type(used) is int and 0 < used < 10**9 else 0)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise JudgeError("its reply is not a chat completion") from error
