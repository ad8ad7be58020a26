import base64
import json
import re
import threading
import time
from email.utils import formatdate
from urllib.parse import parse_qsl, urlsplit

import pytest
import standardwebhooks
from hypothesis import given, settings
from hypothesis import strategies as st

from doubtline.connectors.alerts.rules import parse_rules
from doubtline.connectors.alerts.sender import NoticeSender
from doubtline.connectors.alerts.sinks import Alertmanager, Slack, Webhook
from doubtline.connectors.alerts.store import AlertStore, Batch, NoticeOutbox, open_alerts
from doubtline.connectors.alerts.watch import Alert, AlertExample
from doubtline.connectors.feed.queue import Search
from doubtline.connectors.kafka.lag import Lag
from doubtline.connectors.retries import retry_after
from helpers.live import eventually

FEED, KEY = "https://feed.example", bytes(range(32))
HOSTILE = st.sampled_from(["<!channel> *x* <http://a|b> & @here\n", "🎉&", "\u202e\0"]).flatmap(
    lambda text: st.integers(1, 256 // len(text)).map(text.__mul__)
)


def alert(text, quote=None):
    examples = (AlertExample("0" * 32, text, 0.9, ("contradiction",), quote),) * 3
    group = ("model", text), ("a-b", text)
    return Alert(
        rule="R", kind="severe", group=group, severity="critical", summary="S", started=1.8e9, examples=examples
    )


def body_of(sink, alerts):
    return json.loads(sink.request(Batch("msg_1", alerts))[2])


@settings(max_examples=40)
@given(HOSTILE | st.text(min_size=1, max_size=256))
def test_any_text_stays_text_and_within_each_sinks_limits(text):
    message = body_of(Slack("s", "", FEED), [alert(text, text)] * Slack.most)
    assert len(message["blocks"]) <= 50
    for block in message["blocks"]:
        part = block.get("text") or block["elements"][0]
        assert 0 < len(part["text"].encode("utf-16-le")) // 2 <= (150 if block["type"] == "header" else 3000)
        if part["type"] == "plain_text":
            assert not re.search(r"[<>]|&(?!amp;|lt;|gt;)", part["text"])
        else:
            assert re.fullmatch(rf"<{FEED}/[^<>|\s]+\|Open the feed> · Since <!date[^<>]+>", part["text"])
    [sent] = body_of(Alertmanager("a", "", FEED), [alert(text)])
    assert set(sent["labels"]) == {"alertname", "severity", "service", "model", "label_a_b"}
    assert len(Webhook("w", "", FEED, KEY).request(Batch("msg_1", [alert(text, text)]))[2]) < 20_000


def test_a_link_opens_the_feed_on_the_alerts_own_answers():
    query = dict(parse_qsl(urlsplit(Slack("s", "", FEED).link(alert("a&b c"))).query))
    assert query.pop("item") == "0" * 32
    search = Search(**query | {"label": [query["label"]]})
    assert (search.model, search.label, search.origin) == ("a&b c", ["a-b=a&b c"], "live")


def test_retry_after_in_both_forms():
    assert retry_after(formatdate(time.time() + 100, usegmt=True)) == pytest.approx(100, abs=5)
    assert list(map(retry_after, ["7", None, "soon", "-1", "²", "9" * 400])) == [7, 0, 0, 0, 0, 3600]


@pytest.fixture
def deliver(tmp_path):
    """Starts a courier for each sink. Gives a function that makes a lag alert fire or resolve."""
    stop, database = threading.Event(), open_alerts(tmp_path / "alerts.db")

    def start(*sinks):
        rules = parse_rules("[[rules]]\nname = 'r'\nkind = 'lag'\nabove = '1s'\nhold = '0s'")
        ledger = AlertStore(database, rules, {each.name: each.kind for each in sinks}, time.time())
        for sink in sinks:
            threading.Thread(
                target=NoticeSender(sink, NoticeOutbox(database, sink.name)).run, args=[stop], daemon=True
            ).start()
        return lambda seconds: ledger.check_consumers(time.time(), {"claims": Lag(1, seconds)}, 0)

    yield start
    stop.set()


def test_a_dead_sink_holds_up_no_other_and_later_gets_everything_in_order(deliver, receiver):
    receiver.otherwise["/dead"] = 503
    receiver.scripts["/dead"] = [(302, {"Location": "/elsewhere"})]
    receiver.scripts["/slack"] = [(429, {"Retry-After": "3"})]
    lag = deliver(Webhook("webhook", f"{receiver.url}/dead", FEED, KEY), Slack("slack", f"{receiver.url}/slack", FEED))
    lag(9)
    lag(0)
    eventually(lambda: len(receiver.taken("/slack")) == 2, "Slack get both")
    refused, fired, resolved = [each for each in receiver.requests if each.path == "/slack"]
    assert (fired.at - refused.at >= 3, resolved.at - fired.at >= 1) == (True, True)
    assert ("Firing" in fired.json["text"], "Resolved" in resolved.json["text"]) == (True, True)

    del receiver.otherwise["/dead"]
    eventually(lambda: len(receiver.taken("/dead")) == 2, "the webhook get both")
    *tries, last = [each for each in receiver.requests if each.path != "/slack"]
    verifier = standardwebhooks.Webhook(f"whsec_{base64.b64encode(KEY).decode()}")
    assert {verifier.verify(each.body, each.headers)["type"] for each in tries} == {"alert.firing"}
    assert len({(each.path, each.headers["webhook-id"]) for each in tries}) == 1 < len(tries)
    assert last.json["type"] == "alert.resolved"
    assert last.json["data"]["alerts"][0]["id"] == tries[0].json["data"]["alerts"][0]["id"]


def test_alertmanager_is_reminded_of_what_fires_and_of_what_resolved(deliver, receiver, monkeypatch):
    monkeypatch.setattr(Alertmanager, "resends", 0.3)
    lag = deliver(Alertmanager("alertmanager", f"{receiver.url}/", FEED))
    for seconds in (9, 0):
        lag(seconds)
        count = len(receiver.requests) + 4
        eventually(lambda count=count: len(receiver.taken("/api/v2/alerts")) >= count, "reminders")
        ends = {each.json[0]["endsAt"] for each in receiver.requests[-2:]}
        assert len(ends) == (2 if seconds else 1), "a firing alert's end moves on, and a resolved one's stays"
    assert len({each.json[0]["startsAt"] for each in receiver.requests}) == 1


def test_a_message_that_is_refused_for_good_holds_up_no_later_one(deliver, receiver, monkeypatch):
    monkeypatch.setattr(Webhook, "gathers", 0)
    receiver.scripts["/hook"] = [(400, {})] * 3
    lag = deliver(Webhook("webhook", f"{receiver.url}/hook", FEED, KEY))
    lag(9)
    lag(0)
    assert eventually(lambda: receiver.taken("/hook"), "the second")[0].json["type"] == "alert.resolved"


def test_an_outage_does_not_count_as_refusing_the_message(deliver, receiver, monkeypatch):
    monkeypatch.setattr(Webhook, "gathers", 0)
    receiver.scripts["/hook"] = [(503, {}), (503, {}), (400, {})]
    deliver(Webhook("webhook", f"{receiver.url}/hook", FEED, KEY))(9)
    assert eventually(lambda: receiver.taken("/hook"), "the alert")[0].json["type"] == "alert.firing"


def test_notices_stay_with_their_url_or_pass_to_the_one_that_replaces_it(tmp_path):
    database, rules = open_alerts(tmp_path / "alerts.db"), parse_rules("[[rules]]\nname='r'\nkind='lag'\nabove='1s'")
    for urls, waiting in (("ab", {"a": 1, "b": 1}), ("b", {"a": 1, "b": 1}), ("cb", {"a": 0, "b": 1, "c": 1})):
        ledger = AlertStore(database, rules, {f"webhook:{each}": "webhook" for each in urls}, time.time())
        ledger.check_consumers(time.time(), {"claims": Lag(1, 9)}, 0)
        assert {each: len(NoticeOutbox(database, f"webhook:{each}")) for each in waiting} == waiting
