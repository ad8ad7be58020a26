import sqlite3
import time
from contextlib import closing

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec.structs import astuple, replace

from doubtline.connectors.alerts.store import open_alerts
from doubtline.connectors.feed.tables import open_feed
from doubtline.connectors.kafka.follower import Arrival
from doubtline.schemas.errors import DoubtlineError
from doubtline.schemas.events import Forget, Transcript
from doubtline.schemas.state import Mood
from doubtline.streams.detector import Detector
from doubtline.streams.steps import review
from helpers.live import embedded, requests
from helpers.moderation import TERMS, exchange, good, warning_for
from helpers.talk import bot, review_of, user

DAY = 86400


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.uuids(), st.permutations(range(5)), st.lists(st.integers(0, 4), max_size=4))
def test_an_answer_is_one_item_in_any_order_and_with_any_repeats(feed, name, order, repeats):
    transcript, verdict = exchange(f"{name}{time.time()}")
    dismissal = review_of(verdict, "dismissed")
    events = transcript, verdict, warning_for(verdict), dismissal, *review.step(Mood(), dismissal, Detector())[1]
    feed.take(*(events[each] for each in [*order, *repeats]))
    [item] = feed.items(conversation_id=verdict.conversation_id)
    assert (item["id"], item["feed"]["status"], item["feed"]["reason"]) == (events[-1].id, "dismissed", "flagged")
    assert (item["feed"]["excerpt"], len(item["feed"]["reviews"])) == ("The late fee is $75.", 1)


def test_a_warning_keeps_its_number_and_leaves_the_queue_if_its_verdict_allows_or_never_comes(feed):
    answers = [exchange("bad"), good("fine"), exchange("abandoned")]
    feed.take(*(warning_for(verdict) for _, verdict in answers))
    numbers = [each["feed"]["number"] for each in feed.items(status="open", reason="warning")]
    assert feed.review(warning_for(answers[0][1]), "dismissed").status_code == 409
    feed.take(*answers[0], *answers[1])
    assert feed.names(status="open") == ["abandoned", "bad"]
    feed.intake.sweep(time.time() + 700)
    assert feed.names(status="open") == ["bad"]
    assert [each["feed"]["number"] for each in feed.items()] == numbers


def test_a_response_id_that_is_used_twice_gives_two_items_with_their_own_text(feed):
    for began, fee in enumerate((75, 90), int(time.time()) - 10):
        feed.take(*exchange("c", f"The late fee is ${fee}.", began, message_id="same:0"))
    assert [each["feed"]["excerpt"][-4:] for each in feed.items(conversation_id="c")] == ["$75.", "$90."]


def test_a_share_of_allowed_answers_is_sampled(feed):
    feed.intake.sample = 0.1
    _, verdict = good("c")
    feed.take(*(replace(verdict, conversation_id=f"c{each}", id=str(each)) for each in range(1000)))
    assert 70 < len(feed.items(status="open", reason="sampled", limit=1000)) < 130


def disputed(first_id, second_id, is_named):
    turns = user("Capital of Australia?"), bot("It is Sydney."), user("That's wrong."), bot("Sorry about that.")
    transcripts = [requests(first_id, *turns)[0], requests(second_id, *turns)[1]]
    if not is_named:
        for index, (name, (*history, answer)) in enumerate(map(astuple, transcripts)):
            transcripts[index] = Transcript(name, (*history, replace(answer, message_id=f"{name}:0")))
    return *transcripts, *embedded(transcripts[:1]).values()


@pytest.mark.parametrize(("second_id", "is_named", "order"), [("c", True, 1), ("d", False, 1), ("d", False, -1)])
def test_an_allowed_answer_is_queued_once_its_user_disputes_it(feed, second_id, is_named, order):
    first, second, verdict = disputed("c", second_id, is_named)
    feed.take(verdict)
    assert feed.names(status="open") == []
    for transcript, age in [(first, 9), (second, 0)][::order]:
        feed.take(transcript, age=age)
    [item] = feed.items(status="open")
    assert (item["id"], item["feed"]["reason"]) == (verdict.id, "disputed")
    assert feed.get(f"verdicts/{verdict.id}")["reply"]["text"] == "That's wrong."


def test_an_objection_in_one_named_conversation_never_reaches_another(feed):
    feed.take(*disputed("ana's", "ben's", is_named=True))
    assert feed.names(status="open") == []


def test_each_branch_shows_its_own_history_with_the_context_that_clients_do_not_resend(feed):
    opening = user("Terms?"), bot("Here they are.", context=TERMS)
    transcripts = [*requests("c", *opening, user("Fee?"), bot("The late fee is $75."))]
    transcripts += requests("c", *opening, user("Delivery?"), bot("Delivery takes 14 days."))[1:]
    _, first, second = verdicts = embedded(transcripts).values()
    feed.take(*transcripts, *verdicts)
    for verdict, question in ((first, "Fee?"), (second, "Delivery?")):
        detail = feed.get(f"verdicts/{verdict.id}")
        assert [each["text"] for each in detail["history"]] == ["Terms?", "Here they are.", question]
        assert "".join(detail["passages"][0][0][each] for each in ("before", "quote", "after")) == TERMS[0]
        assert [each["id"] for each in detail["trail"]][1:] == [verdict.id]


def test_forget_erases_the_text_from_the_files_and_what_comes_late(feed):
    transcript, verdict = exchange("gone", "The late fee is $75, Zebulon.")
    feed.take(transcript, verdict, *exchange("kept"))
    feed.review(verdict, "dismissed", note="Zebulon rang")
    feed.take(Forget("gone", time.time()), transcript, verdict, review_of(verdict, "confirmed", 5))
    feed.database.scrub()
    assert feed.names() == ["kept"]
    assert not [each for each in feed.database.path.parent.iterdir() if b"zebulon" in each.read_bytes().lower()]
    feed.take(*exchange("gone", began=time.time()))
    assert feed.names() == ["gone", "kept"]


def test_an_order_with_offsets_and_the_latency_rest_on_no_publishers_clock(feed):
    feed.take(*exchange("c", began=time.time() + 7200), Forget("c", time.time() - 300, {"messages": 1}))
    assert feed.names() == []
    with feed.database.write() as db:
        for event in exchange("c", began=time.time() - 600):
            feed.intake.store(db, Arrival(event, now := time.time(), accepted=now - 2))
    assert (feed.names(), feed.get("overview")["latency"]["p50"]) == (["c"], pytest.approx(2, rel=0.01))


def test_retention_drops_old_answers_but_not_a_history_in_use_or_an_unsent_review(feed):
    turns = user("Terms?"), bot("Here they are.", context=TERMS), user("Fee?"), bot("The late fee is $75.")
    transcripts = requests("long", *turns)
    early, late = embedded(transcripts).values()
    feed.take(*exchange("too old"), age=31 * DAY)
    feed.take(transcripts[0], early, *exchange("old"), *(reviewed := exchange("reviewed")), age=29 * DAY)
    feed.take(transcripts[1], late)
    feed.review(reviewed[1], "confirmed")
    assert len(feed.items()) == 4
    feed.intake.sweep(time.time() + 2 * DAY)
    assert feed.names() == ["long", "reviewed"]
    assert len(feed.get(f"verdicts/{late.id}")["history"]) == 3
    with feed.database.read() as db:
        assert {each for (each,) in db.execute("SELECT conversation_id FROM messages")} == {"long"}


def test_an_answer_that_continues_a_response_finds_its_history(feed):
    first, second = requests("c", user("Hi"), bot("Hello."), user("Fee?"), bot("It is $75.", context=TERMS))
    *_, verdict = embedded([first, second]).values()
    feed.take(first, Transcript("c", second.messages[2:]), verdict)
    assert [each["text"] for each in feed.get(f"verdicts/{verdict.id}")["history"]] == ["Hi", "Hello.", "Fee?"]


def test_a_foreign_damaged_or_later_database_is_refused_and_left_alone(tmp_path):
    open_alerts(tmp_path / "alerts.db")
    (tmp_path / "text.db").write_text("Not a database. " * 100)
    with closing(sqlite3.connect(open_feed(tmp_path / "later.db").path)) as db:
        db.execute("PRAGMA user_version = 99")
    for name, cause in {"alerts": "not a database of", "text": "not a database", "later": "has format 99"}.items():
        with pytest.raises(DoubtlineError, match=f"{name}.db.*{cause}"):
            open_feed(tmp_path / f"{name}.db")
    assert (tmp_path / "text.db").read_text().startswith("Not a database.")
