import random
import time
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from doubtline.connectors.alerts.rules import default_rules, fact_of, parse_rules
from doubtline.connectors.alerts.store import AlertStore, NoticeOutbox, open_alerts
from doubtline.connectors.alerts.watch import RuleEvaluator
from doubtline.connectors.kafka.follower import Arrival
from doubtline.connectors.kafka.lag import Lag
from doubtline.schemas.errors import DoubtlineError
from doubtline.schemas.events import Forget, Unchecked
from doubtline.streams.engines.faust.origins import origin_header, origin_of, publisher_headers
from doubtline.streams.stats import BEHIND
from helpers.moderation import exchange, good, warning_for
from helpers.talk import bot

START = time.time()
BAD, GOOD = exchange("c")[1], good("c")[1]
SEVERE = replace(BAD, risk=0.95)


def rule(**keys):
    return "[[rules]]\n" + "".join(f"{key} = {value!r}\n" for key, value in ({"name": "r"} | keys).items())


class Service:
    """The store on a real database, with the time in the test's hands."""

    def __init__(self, folder, rules):
        self.database, self.now, self.sent = open_alerts(folder / "alerts.db"), START, 0
        self.outbox = NoticeOutbox(self.database, "webhook")
        self.restart(rules)

    def restart(self, rules=None):
        self.rules = rules or self.rules
        self.alerts = AlertStore(self.database, parse_rules(self.rules), {"webhook": "webhook"}, self.now)

    def store(self, *events):
        with self.database.write() as db:
            for event in events:
                self.alerts.store(db, Arrival(event, self.now + 0.1))

    def send(self, verdict, count=1, **fields):
        self.sent += count
        names = map(str, range(self.sent - count, self.sent))
        made = [replace(verdict, **{"id": each, "message_id": each, "time": self.now, **fields}) for each in names]
        self.store(*made)
        return made

    def wait(self, seconds=1):
        self.now += seconds
        while self.alerts.advance(self.now):
            pass
        self.batches = []
        while batch := self.outbox.next_batch(10, 0):
            self.batches.append(batch.alerts)
            self.outbox.strike(batch)
        return [(alert.status, *dict(alert.group).values()) for batch in self.batches for alert in batch]


def test_a_surge_fires_once_for_its_model_survives_a_restart_and_resolves(tmp_path):
    service = Service(tmp_path, default_rules())
    service.send(GOOD, 200, model="large")
    service.send(BAD, 19, model="small")
    assert service.wait() == [], "below the minimum"
    service.send(BAD, 1, model="small")
    assert service.wait() == [("firing", "small")]
    assert service.batches[0][0].summary == "20 of 20 answers (100%) in 10m were flagged; the limit is 25%"
    service.restart()
    service.send(BAD, 30, model="small")
    assert service.wait(300) == []
    service.send(GOOD, 200, model="small")
    assert (service.wait(50), service.wait(20)) == ([], [("resolved", "small")])


def test_the_default_rules_stay_quiet_through_a_week_of_ordinary_traffic():
    draw, watch = random.Random(1), RuleEvaluator(parse_rules(default_rules()), [], {}, 0)
    facts = fact_of(SEVERE), fact_of(GOOD)
    for now in range(0, 7 * 86400, 20):  # thin traffic, in which a rate is at its noisiest
        watch.count(facts[draw.random() > 0.115], now)
        assert list(watch.tick(now)) == []


def test_history_warnings_and_repeats_never_count(tmp_path):
    service = Service(tmp_path, rule(kind="flag_rate", above=0.5, minimum=2))
    service.send(SEVERE, 50, origin="replay")
    service.send(SEVERE, 50, time=START - 2 * 86400)
    service.send(warning_for(SEVERE), 50)
    [once] = service.send(SEVERE)
    assert service.wait() == []
    service.store(once, replace(once, id="made again under another policy"))
    assert service.wait() == []


@pytest.mark.parametrize(("clock_error", "age", "fires"), [(3, 0, True), (3, 2, False), (-3, 0, True), (-3, 2, False)])
def test_an_answers_age_is_by_its_publishers_own_clock(tmp_path, clock_error, age, fires):
    service, clock = Service(tmp_path, rule(kind="severe")), START - clock_error * 86400
    message = SimpleNamespace(headers=publisher_headers(0, clock), offset=0, timestamp_type=1)
    output = SimpleNamespace(headers=origin_header(origin_of(message, "messages", START)))  # as a worker passes it on
    origin, verdict = origin_of(output, "verdicts", START), replace(SEVERE, time=clock - age * 86400)
    with service.database.write() as db:
        service.alerts.store(db, Arrival(verdict, START + 0.1, origin.time, origin.clock_error))
    assert bool(service.wait()) == fires


def test_what_happened_while_it_was_down_is_told_in_order(tmp_path):
    service = Service(tmp_path, rule(kind="severe", window="1m"))
    for _ in range(2):
        service.now += 3600
        service.send(SEVERE)
    service.now += 3600
    service.restart()
    assert service.wait() == [("firing",), ("resolved",)] * 2
    assert service.batches[0][0].started == pytest.approx(START + 3600, abs=2)


def test_alerts_of_one_rule_go_out_together_and_a_dismissal_resolves_its_own(tmp_path):
    service = Service(tmp_path, rule(kind="severe", by=["tenant"], hold="0s") + "when = { tier = 'paid' }\n")
    first, _ = (service.send(SEVERE, labels={"tenant": name, "tier": "paid"})[0] for name in "ab")
    service.send(SEVERE, labels={"tenant": "c"})
    service.send(BAD, risk=0.8, labels={"tenant": "d", "tier": "paid"})
    assert (service.wait(), len(service.batches)) == ([("firing", "a"), ("firing", "b")], 1)
    service.store(replace(first, id="revised", revision=2, stage="moderator", decision="ALLOW"))
    assert service.wait() == [("resolved", "a")]
    service.restart(rule(name="another", kind="lag", above="1m"))
    assert service.wait() == [("resolved", "b")], "its rule is gone"


def test_embarrassment_is_by_conversation(tmp_path):
    service = Service(tmp_path, rule(kind="embarrassment", above=0.5))
    for name, bad, fine in (("sorry", 3, 1), ("even", 2, 2), ("short", 3, 0)):
        service.send(BAD, bad, conversation_id=name)
        service.send(GOOD, fine, conversation_id=name)
    assert service.wait() == [("firing", "sorry")]


@pytest.mark.parametrize(
    ("of", "models"), [("answers", ["general"]), ("faults", ["shed"]), ("tokens", ["general", "ok"])]
)
def test_unchecked_share(tmp_path, of, models):
    service = Service(tmp_path, rule(kind="unchecked_share", of=of, above=0.5, by=["model"]))
    service.send(exchange("c", bot("Air scatters blue light."))[1], 20, model="general")
    service.send(GOOD, 20, model="ok")
    service.send(GOOD, 20, model="shed", unchecked=(Unchecked("meaning", BEHIND),))
    assert service.wait() == [("firing", each) for each in models]


def test_silence_is_ended_by_live_traffic_alone_and_a_lost_broker_gives_one_alert(tmp_path):
    service = Service(tmp_path, rule(kind="no_traffic", window="15m"))
    assert service.wait(600) == []
    service.restart()
    service.send(GOOD, origin="replay")
    assert service.wait(301) == [("firing",)]
    service.send(GOOD)
    assert service.wait() == [("resolved",)]
    service.alerts.check_consumers(service.now + 1000, None, 1000)
    assert service.wait(2000) == [("firing",)]
    assert "Kafka is not answering" in service.batches[0][0].summary


def test_lag_is_kept_while_it_cannot_be_measured(tmp_path):
    service = Service(tmp_path, rule(kind="lag", above="5m", hold="0s"))
    for lags, unreachable, expected in (
        ({"claims": Lag(10**6, 299), "emotion": Lag(1, 301)}, 0, [("firing", "emotion")]),
        (None, 301, [("firing", "kafka")]),
        ({"emotion": Lag(0, 0)}, 0, [("resolved", "kafka"), ("resolved", "emotion")]),
    ):
        service.alerts.check_consumers(service.now, lags, unreachable)
        assert service.wait() == expected


def test_quotes_go_only_where_asked_and_not_after_forget(tmp_path):
    rules = rule(kind="severe") + rule(name="quoting", kind="severe") + "quotes = true\n"
    service = Service(tmp_path, rules)
    service.send(SEVERE, conversation_id="kept")
    service.send(SEVERE, conversation_id="gone")
    service.alerts.advance(service.now + 1)
    service.store(Forget("gone", service.now))
    service.wait()
    quoted = [(a.rule, each.conversation_id) for [a] in service.batches for each in a.examples if "$75" in str(each)]
    assert quoted == [("quoting", "kept")]


@given(st.lists(st.tuples(st.integers(0, 40), st.booleans()), max_size=40))
def test_a_rule_fires_exactly_while_its_window_holds_a_hit(traffic):
    watch, now, hits, is_firing = (
        RuleEvaluator(parse_rules(rule(kind="severe", window="1m", hold="0s")), [], {}, 0),
        0,
        [],
        False,
    )
    for gap, is_severe in traffic:
        now += gap
        watch.count(fact_of(SEVERE if is_severe else GOOD), now)
        hits += [now] * is_severe
        for alert in watch.tick(now):
            assert (alert.ended is None) != is_firing
            is_firing = not is_firing
        assert is_firing == any(now - each <= 60 for each in hits)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", r"\[\[rules\]\]"),
        ("[[rules]\n", "line 1"),
        (rule(kind="surge"), r"rule 1 \('r'\): `kind` is none of severe"),
        (rule(kind="flag_rate"), "missing required field `above`"),
        (rule(kind="flag_rate", above=30), "< 1.* at `above`"),
        (rule(kind="severe", windw="1m"), "unknown field `windw`"),
        (rule(kind="severe", window=10), 'duration such as "30s".* at `window`'),
        (rule(kind="severe", window="9d"), "from 2s to 7d"),
        (rule(kind="severe", by=["conversation_id"]), "not `conversation_id`"),
        (rule(kind="severe", sinks=["email"]), "sinks"),
        (rule(kind="unchecked_share", above=0.5, of="spelling"), "`of` is none of answers"),
        (rule(kind="lag", above="1m", groups=["cliams"]), "`groups` takes some of"),
        (rule(kind="severe") * 2, "rule 2 .*another rule has that name"),
    ],
)
def test_a_bad_rule_is_named(text, cause):
    with pytest.raises(DoubtlineError, match=cause):
        parse_rules(text)
