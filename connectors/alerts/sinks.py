"""Builds the HTTP request for each kind of sink: a webhook, Slack or Alertmanager. `sender.py` sends it."""

import base64
import binascii
import hashlib
import hmac
import html
import json
import re
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, ClassVar
from urllib.parse import urlencode

from doubtline.connectors.alerts.rules import SinkKind
from doubtline.connectors.alerts.store import Batch
from doubtline.connectors.alerts.watch import Alert, AlertExample
from doubtline.connectors.phrases import truncated
from doubtline.schemas.errors import DoubtlineError

_KEY_DIGITS = 16  # of the digest that stands for a URL in the database
_VALUE_CHARACTERS = 256  # kept of a label's value
_TYPE_CHARACTERS, _QUOTE_CHARACTERS = 40, 400  # of an example
_QUERY_CHARACTERS = 1000  # of a link to the feed; a filter that does not fit is left out
_SLACK_HEADER_LENGTH, _SLACK_TEXT_LENGTH = 150, 3000  # Slack's limits
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


@dataclass(frozen=True)
class AlertSink:
    name: str
    url: str
    feed_url: str

    kind: ClassVar[SinkKind]
    most: ClassVar[int]  # the most alerts in one request
    gathers: ClassVar[float] = 3.0  # seconds for which a notice waits for others of its rule
    spacing: ClassVar[float] = 0.0  # seconds between requests
    resends: ClassVar[float | None] = None  # seconds between resends of the alerts that are firing or lately resolved

    @property
    def key(self) -> str:
        """The sink's name in the database. Its URL is a secret, so it is not stored."""
        return f"{self.kind}:{hashlib.sha256(self.url.encode()).hexdigest()[:_KEY_DIGITS]}"

    def request(self, batch: Batch) -> tuple[str, dict[str, str], bytes]:
        raise NotImplementedError

    def link(self, alert: Alert) -> str:
        if alert.kind in ("lag", "no_traffic", "unchecked_share"):
            query = [("view", "overview"), ("hours", "1")]
        else:
            query = [("origin", "live"), ("sort", "newest"), *(("item", each.id) for each in alert.examples[:1])]
        filters = {"model": "model", "conversation": "conversation_id"}
        for name, value in {**alert.when, **dict(alert.group if alert.kind != "lag" else ())}.items():
            pair = (filters[name], value) if name in filters else ("label", f"{name}={value}")
            if value and len(urlencode([*query, pair])) < _QUERY_CHARACTERS:
                query.append(pair)
        return f"{self.feed_url}/?{urlencode(query)}"


def _line(text: str, most: int = _VALUE_CHARACTERS) -> str:
    return _UNPRINTABLE.sub(" ", truncated(text, most))


def _group_text(alert: Alert) -> str:
    return ", ".join(f"{name} {_line(value) or '(none)'}" for name, value in alert.group)


def _example(example: AlertExample) -> str:
    about = f"risk {example.risk:.2f}" + "".join(f", {_line(each, _TYPE_CHARACTERS)}" for each in example.types)
    quote = f": {_line(example.quote, _QUOTE_CHARACTERS)}" if example.quote else ""
    return f"{about} in {_line(example.conversation_id)}{quote}"


def _stamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _encoded(body: Any) -> bytes:
    return json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode()


def signing_key(secret: str) -> bytes:
    try:
        key = base64.b64decode(secret.strip().removeprefix("whsec_"), validate=True)
    except (binascii.Error, ValueError):
        key = b""
    if not 24 <= len(key) <= 64:
        raise DoubtlineError(
            "the webhook's secret must be whsec_ and 24 to 64 bytes in base64, as from `openssl rand -base64 32`"
        )
    return key


@dataclass(frozen=True)
class Webhook(AlertSink):
    """A webhook that is signed by the Standard Webhooks specification, whose libraries can verify it."""

    secret: bytes
    kind = "webhook"
    most = 5  # keeps a body under the 20 KB that the specification advises

    def request(self, batch: Batch) -> tuple[str, dict[str, str], bytes]:
        first = batch.alerts[0]
        body = _encoded(
            {
                "type": f"alert.{first.status}",
                "timestamp": _stamp(first.ended or first.started),
                "data": {"rule": first.rule, "alerts": list(map(self._alert, batch.alerts))},
            }
        )
        now = str(int(time.time()))
        signature = base64.b64encode(hmac.digest(self.secret, f"{batch.id}.{now}.".encode() + body, "sha256")).decode()
        return (
            self.url,
            {"webhook-id": batch.id, "webhook-timestamp": now, "webhook-signature": f"v1,{signature}"},
            body,
        )

    def _alert(self, alert: Alert) -> dict[str, Any]:
        return {
            **{name: getattr(alert, name) for name in ("id", "status", "rule", "kind", "severity", "summary")},
            "group": {name: value[:_VALUE_CHARACTERS] for name, value in alert.group},
            "started": _stamp(alert.started),
            "ended": alert.ended and _stamp(alert.ended),
            "url": self.link(alert),
            "examples": [
                {"id": each.id, "conversation_id": each.conversation_id, "risk": each.risk, "types": each.types}
                | ({"quote": each.quote} if each.quote else {})
                for each in alert.examples
            ],
        }


@dataclass(frozen=True)
class Slack(AlertSink):
    kind = "slack"
    most = 10  # An alert takes two blocks, and Slack allows 50 in a message.
    spacing = 1.0

    def request(self, batch: Batch) -> tuple[str, dict[str, str], bytes]:
        first, count = batch.alerts[0], len(batch.alerts)
        mark = "✅ Resolved" if first.ended else f"{'🔴' if first.severity == 'critical' else '🟠'} Firing"
        title = f"{mark}: {_line(first.rule)}" + (f" ({count} alerts)" if count > 1 else "")
        blocks: list[Any] = [{"type": "header", "text": _plain(title, _SLACK_HEADER_LENGTH)}]
        for alert in batch.alerts:
            lines = [_group_text(alert), f"It had fired on: {alert.summary}" if alert.ended else alert.summary]
            lines += [f"• {_example(each)}" for each in alert.examples if not alert.ended]
            when = f"{'Resolved' if alert.ended else 'Since'} {_slack_time(alert.ended or alert.started)}"
            footer = f"<{html.escape(self.link(alert), quote=False)}|Open the feed> · {when}"
            blocks += [
                {"type": "section", "text": _plain("\n".join(filter(None, lines)), _SLACK_TEXT_LENGTH)},
                {"type": "context", "elements": [{"type": "mrkdwn", "text": footer, "verbatim": True}]},
            ]
        preview = _plain(f"{title}. {first.summary}", _SLACK_TEXT_LENGTH)["text"]
        quiet = dict.fromkeys(("mrkdwn", "unfurl_links", "unfurl_media"), False)
        return self.url, {}, _encoded({"text": preview, "blocks": blocks, **quiet})


def _plain(text: str, most: int) -> dict[str, Any]:
    """Text that Slack shows with no markup, mention or link. `most` is in UTF-16 units. No entity is split."""
    escaped = html.escape(text, quote=False)
    if len(units := escaped.encode("utf-16-le")) > 2 * most:
        escaped = re.sub(r"&\w*$", "", units[: 2 * most - 2].decode("utf-16-le", "ignore")) + "…"
    return {"type": "plain_text", "text": escaped, "emoji": False}


def _slack_time(seconds: float) -> str:
    return f"<!date^{int(seconds)}^{{date_short_pretty}} {{time}}|{_stamp(seconds)}>"


@dataclass(frozen=True)
class Alertmanager(AlertSink):
    """Alertmanager expires alerts, so each is sent again while it fires, and for five minutes after."""

    kind = "alertmanager"
    most = 64
    gathers = 0.0  # it does its own grouping
    resends = 60.0
    _VALID_FOR: ClassVar[float] = 600.0  # so that alerts stay firing while this service restarts

    def request(self, batch: Batch) -> tuple[str, dict[str, str], bytes]:
        url = self.url.rstrip("/").removesuffix("/api/v2/alerts")
        return f"{url}/api/v2/alerts", {}, _encoded(list(map(self._alert, batch.alerts)))

    def _alert(self, alert: Alert) -> dict[str, Any]:
        labels = {"alertname": alert.rule, "severity": alert.severity, "service": "doubtline"}
        for name, value in alert.group:
            is_built_in = name in ("model", "conversation", "group")
            labels[name if is_built_in else f"label_{re.sub(r'[^A-Za-z0-9_]', '_', name)}"] = value[:_VALUE_CHARACTERS]
        notes = {"summary": alert.summary, "description": "\n".join(map(_example, alert.examples))}
        return {
            "labels": {name: value for name, value in labels.items() if value},
            "annotations": {name: value for name, value in notes.items() if value},
            "startsAt": _stamp(alert.started),
            "endsAt": _stamp(alert.ended or time.time() + self._VALID_FOR),
            "generatorURL": self.link(alert),
        }
