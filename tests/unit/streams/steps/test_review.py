from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from doubtline.schemas.events import Assessment, Claim, Finding
from doubtline.schemas.state import Mood
from doubtline.streams.detector import Detector
from doubtline.streams.engines.embedded.engine import Engine
from doubtline.streams.engines.embedded.store import StateStore
from doubtline.streams.policy import parse_policy
from doubtline.streams.steps import emotion, review
from helpers.talk import bot, messages, review_of, user

FINDING = Finding("history", "contradiction", "high", 0, 1, "")


class Chat:
    def __init__(self, policy=""):
        self.mood, self.detector = Mood(), Detector(policy=parse_policy(policy))

    def answer(self, turn, risk, name=None):
        found = {"findings": (FINDING,) * (risk >= 0.5), "claims": (Claim(0, 9, risk, "unchecked"),)}
        said = Assessment(
            conversation_id="c", message_id=name or str(turn), turn=turn, chain="", basis="", risk=risk, **found
        )
        self.mood, [verdict] = emotion.step(self.mood, said, self.detector)
        return verdict

    def review(self, *arguments):
        self.mood, verdicts = review.step(self.mood, review_of(*arguments), self.detector)
        return verdicts[0] if verdicts else None


def test_a_dismissal_allows_the_answer_keeps_its_risk_and_takes_back_the_embarrassment():
    chat = Chat()
    flagged, _ = chat.answer(1, 0.8), chat.answer(3, 0.6)
    revised = chat.review(flagged, "dismissed")
    assert (revised.stage, revised.revision, revised.decision, revised.risk) == ("moderator", 2, "ALLOW", 0.8)
    assert (revised.emotion.current, revised.emotion.bias, revised.id != flagged.id) == ("NEUTRAL", -0.12, True)
    assert emotion.statistics(chat.mood).embarrassments == 1
    assert chat.answer(5, 0.0).emotion.bias == -0.12


@pytest.mark.parametrize(("policy", "decision"), [("", "BLOCK"), ("block = false", "HUMAN_IN_THE_LOOP")])
def test_a_confirmed_miss_gets_a_finding_and_the_full_bias(policy, decision):
    chat = Chat(policy)
    revised = chat.review(chat.answer(1, 0.1), "confirmed")
    assert (revised.decision, revised.risk, revised.emotion.bias) == (decision, 0.1, -0.2)
    assert [(each.check, each.start, each.end) for each in revised.findings] == [("moderator", 0, 9)]


@given(st.lists(st.floats(0, 1), min_size=1, max_size=5), st.lists(st.sampled_from(["confirmed", "dismissed", "open"])))
def test_an_undo_restores_the_verdict_and_the_mood_whatever_came_between(risks, outcomes):
    chat = Chat()
    first, *_, last = [chat.answer(turn, risk) for turn, risk in enumerate([0.7, *risks])]
    before = chat.mood.events
    revised = [chat.review(first, outcome, number) for number, outcome in enumerate([*outcomes, "open"], 2)]
    assert [each.revision for each in revised] == list(range(2, len(outcomes) + 3))
    assert chat.mood.events == before
    expected = replace(first, emotion=replace(first.emotion, bias=last.emotion.bias))
    assert replace(revised[-1], id=first.id, stage="message", revision=1) == expected


def test_reviews_that_come_again_change_nothing():
    chat = Chat()
    flagged = chat.answer(1, 0.8)
    for _ in range(2):
        issued = [chat.review(flagged, "dismissed", 2), chat.review(flagged, "confirmed", 3)]
    assert issued == [None, None]
    assert chat.answer(3, 0.0).emotion.bias == -0.2


def test_a_review_of_a_replaced_or_swept_answer_revises_only_its_verdict():
    chat = Chat()
    replaced, _ = chat.answer(1, 0.8, "first"), chat.answer(1, 0.9, "second")
    assert (chat.review(replaced, "dismissed").decision, chat.answer(3, 0.0).emotion.bias) == ("ALLOW", -0.18)
    assert Chat().review(replaced, "confirmed", 7).revision == 7


def test_the_embedded_engine_takes_reviews(tmp_path, fast):
    turns = user("Fee?"), bot("The fee is $75.", context=["The fee is $40."])
    with closing(StateStore(tmp_path)) as store:
        engine = Engine(store, fast)
        [flagged] = engine.replay(messages(*turns))
        assert [each.decision for each in engine.process(review_of(flagged, "dismissed"))] == ["ALLOW"]
        assert [each.emotion.bias for each in engine.replay(messages(*turns, user("Thanks"), bot("Any time.")))] == [0]
