import gzip
import json
import time

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes as gen_ai

from doubtline.connectors.delivery import RefusedError
from doubtline.connectors.export.langfuse import Langfuse
from doubtline.connectors.export.otlp import Otlp
from doubtline.connectors.export.outbox import ExportOutbox
from doubtline.connectors.export.records import answer_id, without_quotes
from doubtline.connectors.export.sender import ExportSender
from doubtline.connectors.kafka.follower import Arrival
from doubtline.schemas.errors import DoubtlineError
from doubtline.schemas.events import Forget, Unchecked, Verdict
from doubtline.streams.stats import FAILED
from helpers.exporting import TRACED, attributes, serve_backend
from helpers.moderation import exchange, warning_for
from helpers.talk import FIXTURES

BAD = exchange("c", model="small", labels={"tenant": "acme"}, response_id="chatcmpl-1", **TRACED)[1]
DISMISSED = replace(BAD, id="dismissed", stage="moderator", revision=2, decision="ALLOW")


backend = pytest.fixture(serve_backend, name="backend")


def sender_for(sink, folder, quotes=False):
    return ExportSender(ExportOutbox(folder / f"{sink.name}.db", sink, quotes))


def queue(sender, *events):
    with sender.outbox.database.write() as db:
        for event in events:
            sender.outbox.store(db, Arrival(event, time.time()))


def deliver(sender, *events):
    queue(sender, *events)
    while sender.send_next():
        pass


def other(name, **fields):
    return replace(BAD, id=name, message_id=name, **fields)


def test_an_event_follows_the_conventions(backend, tmp_path, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "Authorization=Bearer%20a=b, x-team=1")
    deliver(sender_for(Otlp(f"{backend.url}/v1/logs/"), tmp_path), warning_for(BAD), BAD, BAD, DISMISSED, BAD)
    first, revised = backend.events
    assert first.event_name == "gen_ai.evaluation.result"
    assert (first.trace_id.hex(), first.span_id.hex()) == (BAD.trace_id, BAD.span_id)
    assert first.time_unix_nano == pytest.approx(BAD.time * 1e9, abs=1e3)
    assert (
        attributes(first).items()
        >= {
            gen_ai.GEN_AI_EVALUATION_NAME: "hallucination",
            gen_ai.GEN_AI_EVALUATION_SCORE_VALUE: BAD.risk,
            gen_ai.GEN_AI_EVALUATION_SCORE_LABEL: BAD.decision,
            gen_ai.GEN_AI_RESPONSE_ID: "chatcmpl-1",
            "log.record.uid": BAD.id,
            "doubtline.finding_types": ["contradiction"],
            "doubtline.label.tenant": "acme",
        }.items()
    )
    assert attributes(revised).items() >= {"doubtline.answer_id": answer_id(BAD), "doubtline.revision": 2}.items()
    assert backend.requests[0][1]["authorization"] == "Bearer a=b"


@pytest.mark.parametrize(
    ("given_id", "sent"),
    [
        ("4BF92F35-77B3-4DA6-A3CE-929D0E0E4736", BAD.trace_id),
        (f"0x{BAD.trace_id}", BAD.trace_id),
        ("mine", ""),
        (None, ""),
    ],
)
def test_a_trace_id_from_a_log_is_sent_only_if_it_is_one(backend, tmp_path, given_id, sent):
    deliver(sender_for(Otlp(backend.url), tmp_path), replace(BAD, trace_id=given_id, time=1e30))
    [event] = backend.events
    assert (event.trace_id.hex(), event.span_id.hex()) == (sent, sent and BAD.span_id)


def test_a_review_updates_the_scores_and_forget_deletes_them(backend, tmp_path):
    sender = sender_for(Langfuse(backend.url), tmp_path)
    undated = other("undated", conversation_id="other", time=None)
    deliver(sender, BAD, undated, other("untraced", trace_id=None))
    assert [(each.trace_id, each.observation_id, each.value) for each in backend.scored("risk")] == 2 * [
        (BAD.trace_id, BAD.span_id, BAD.risk)
    ]
    assert sender.outbox.untraced == 1
    deliver(sender, DISMISSED, replace(undated, id="again", revision=2, decision="ALLOW"), BAD)
    assert [(each.value, each.data_type) for each in backend.scored("decision")] == 2 * [("ALLOW", "CATEGORICAL")]
    deliver(sender, Forget("c", time.time()))
    assert {each.id.partition("-")[0] for each in backend.scores.values()} == {answer_id(undated)}


def test_a_langfuse_that_takes_no_lists_gets_each_score_alone(backend, tmp_path):
    backend.fault = lambda _, body: body.startswith(b"[") and (400, "application/json", b"{}")
    sender = sender_for(Langfuse(backend.url), tmp_path)
    deliver(sender, BAD)
    deliver(sender, other("next"))
    assert len(backend.scored("decision")) == 2
    assert sum(body.startswith(b"[") for *_, body in backend.requests) == 1


@pytest.mark.parametrize("kind", [Otlp, Langfuse])
@pytest.mark.parametrize("reply", [(503, "", b""), (401, "", b""), (302, "", b""), (200, "text/html", b"<p>Log in")])
def test_a_sink_that_did_not_take_a_record_gets_it_later(backend, tmp_path, kind, reply):
    backend.fault = lambda *_: reply
    with pytest.raises(RefusedError):
        deliver(sender_for(kind(backend.url), tmp_path), BAD)
    backend.fault = lambda *_: None
    deliver(restarted := sender_for(kind(backend.url), tmp_path))
    assert (len(backend.events + backend.scored("risk")), len(restarted.outbox)) == (1, 0)


@pytest.mark.parametrize("status", [207, 400, 413])
def test_a_refused_record_holds_up_no_other_and_never_replaces_a_later_revision(backend, tmp_path, status):
    backend.fault = lambda _, body: b"poison" in body and (status, "application/json", b"{}")
    sender = sender_for(Langfuse(backend.url), tmp_path)
    deliver(sender, other("before"), replace(BAD, id="poison"), other("poison-too"), other("after"))
    assert (len(backend.scored("risk")), len(sender.outbox)) == (2, 2)
    deliver(sender, DISMISSED)
    backend.fault = lambda *_: None
    sender.outbox.tidy()
    deliver(sender)
    sent = {each.metadata["verdict_id"] for each in backend.scored("decision")}
    assert sent == {"before", "dismissed", "poison-too", "after"}


def test_forget_takes_back_what_is_still_waiting(backend, tmp_path):
    sender = sender_for(Otlp(backend.url), tmp_path, quotes=True)
    queue(sender, BAD)
    deliver(sender, Forget("c", time.time()))
    sender.outbox.database.scrub()
    assert backend.events == []
    assert not [file for file in tmp_path.iterdir() if b"$75" in file.read_bytes()]


@pytest.mark.parametrize("kind", [Otlp, Langfuse])
@pytest.mark.parametrize(("queued", "sent"), [(False, False), (True, False), (True, True)])
def test_quotes_leave_only_while_they_are_asked_for(backend, tmp_path, kind, queued, sent):
    queue(sender_for(kind(backend.url), tmp_path, queued), BAD)
    assert any(b"$40" in file.read_bytes() for file in tmp_path.iterdir()) == queued
    deliver(sender_for(kind(backend.url), tmp_path, sent))
    [(*_, body)] = backend.requests
    assert (b"$75" in body, b"$40" in body, b"contradiction" in body) == (sent, sent, True)


def test_every_text_field_of_a_verdict_is_emptied_or_known_to_hold_no_quote():
    """If this fails for a new field, decide in `without_quotes` whether it may leave."""
    schema = msgspec.json.schema(Verdict)["$defs"]
    texts = {
        f"{record}.{name}"
        for record in schema
        for name, kind in schema[record]["properties"].items()
        if '"string"' in json.dumps(kind)
    }
    ids = "conversation_id message_id origin model labels trace_id span_id response_id id policy"
    assert texts - {f"Verdict.{each}" for each in ids.split()} == {
        *("Finding.reason", "Evidence.quote", "Verdict.recommendation", "Unchecked.reason"),  # emptied where they quote
        *("Finding.check", "Finding.type", "Evidence.source", "CallSpan.name", "Claim.reason", "Unchecked.check"),
        *("Source.id", "FoundPassage.source", "FoundPassage.id"),
    }
    judged = replace(BAD, stage="judge", recommendation="“$75”", unchecked=(Unchecked("judge", f"{FAILED}: $75"),))
    undone = replace(judged, stage="moderator")
    assert b"$" not in msgspec.json.encode([without_quotes(judged), without_quotes(undone)])


class Compacted(dict):
    kind = name = "json"
    erases, needs_trace = True, False

    def send(self, records):
        self.update({each.answer_id: each.verdict for each in records})


@settings(max_examples=25)
@given(st.lists(st.tuples(st.sampled_from("ab"), st.integers(0, 1), st.integers(0, 3), st.booleans()), max_size=12))
def test_in_any_order_a_sink_ends_with_each_answers_latest_revision(tmp_path_factory, steps):
    sender, expected = sender_for(Compacted(), tmp_path_factory.mktemp("outbox"), quotes=True), {}
    for name, turn, revision, sends in steps:
        verdict = replace(BAD, id=f"{name}{turn}{revision}", conversation_id=name, turn=turn, revision=revision)
        if revision:
            expected[answer_id(verdict)] = max(
                verdict, expected.get(answer_id(verdict), verdict), key=lambda v: v.revision
            )
        else:
            expected = {key: each for key, each in expected.items() if each.conversation_id != name}
        (deliver if sends else queue)(sender, verdict if revision else Forget(name, 0))
    deliver(sender)
    assert {key: each for key, each in sender.outbox.sink.items() if each} == expected


def test_a_bad_header_is_not_repeated_in_the_error(backend, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "secret-token")
    with pytest.raises(DoubtlineError, match=r"^OTEL_EXPORTER_OTLP_HEADERS: expected key=value, or several with \D+$"):
        Otlp(backend.url)


def test_format_1_keeps_what_is_waiting_and_what_forget_must_reach(tmp_path):
    (tmp_path / "json.db").write_bytes(gzip.decompress((FIXTURES / "export-1.db.gz").read_bytes()))
    sender = sender_for(Compacted(), tmp_path, quotes=True)
    deliver(sender, Forget("sent", time.time()))
    waiting, erased = sender.outbox.sink.values()
    assert (waiting.conversation_id, waiting.findings[0].evidence[0].quote[:20], erased) == (
        "waiting",
        "The late fee is $40.",
        None,
    )
