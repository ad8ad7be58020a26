import pytest
from hypothesis import given
from hypothesis import strategies as st

from doubtline.schemas.events import Assessment, Claim, Finding, Scores
from doubtline.schemas.state import Mood
from doubtline.streams.detector import Detector
from doubtline.streams.steps import emotion

FINDING = Finding("history", "contradiction", "high", 0, 1, "")


def play(*answers):
    mood, verdicts = Mood(), []
    for turn, answer in enumerate(answers):
        fields = {"turn": turn, "findings": (FINDING,) * (answer["risk"] >= 0.5), **answer}
        mood, issued = emotion.step(
            mood, Assessment(conversation_id="c", message_id=str(turn), chain="", basis="", **fields), Detector()
        )
        verdicts += issued
    return mood, verdicts


def test_embarrassment_and_pride():
    mood, _ = play({"risk": 0.8}, {"risk": 0.0, "corrects": True})
    assert [(each.emotion, each.reinforcement) for each in mood.events] == [("EMBARRASSED", -0.24), ("PROUD", 0.3)]


def test_bias_makes_the_next_answer_defer_but_leaves_its_risk():
    _, (first, second) = play({"risk": 0.9}, {"risk": 0.35})
    assert first.emotion.bias == -0.18
    assert (second.emotion.defer, second.risk, second.decision) == (True, 0.35, "ALLOW")
    assert not play({"risk": 0.35})[1][0].emotion.defer


@pytest.mark.parametrize(
    ("confidence", "bias", "expected"),
    [
        (0.45, 0, True),
        (0.5, 0, False),
        (0.65, -0.18, True),
        (0.69, -0.11, True),
        (0.69, -0.1, False),
        (0.7, -0.15, False),
    ],
)
def test_defer(confidence, bias, expected):
    assert emotion.should_defer(confidence, bias) is expected


@pytest.mark.parametrize(("later", "bias"), [(0, -0.2), (1800, -0.1), (3600, 0), (9000, 0), (-50, -0.2), (None, -0.2)])
def test_bias_fades_over_an_hour_of_event_time(later, bias):
    assert play({"risk": 1.0, "time": 0.0}, {"risk": 0.0, "time": later})[1][1].emotion.bias == bias


def test_all_six_emotions():
    verified = {"risk": 0.1, "scores": Scores(support=0.9), "claims": (Claim(0, 1, 0.1, "supported"),)}
    hedged = {"risk": 0.1, "scores": Scores(uncertainty=0.5)}
    answers = verified, hedged, {"risk": 0, "inquires": True}, {"risk": 0}, {"risk": 0.9}, {"risk": 0, "corrects": True}
    felt = [verdict.emotion.current for verdict in play(*answers)[1]]
    assert felt == ["CONFIDENT", "UNCERTAIN", "CURIOUS", "NEUTRAL", "EMBARRASSED", "PROUD"]


def test_statistics_cover_the_last_hundred_events_and_count_all_embarrassments():
    mood, _ = play(*[{"risk": 0.9}] * 5, *[{"risk": 0.0}] * 110, *[{"risk": 0.9}] * 3)
    now = emotion.statistics(mood)
    assert now.distribution == {"NEUTRAL": 97, "EMBARRASSED": 3}
    assert (now.embarrassments, now.recent_embarrassment_rate, now.last_embarrassed_turn) == (8, 0.3, 117)


def test_a_regenerated_answer_does_not_inherit_from_the_one_it_replaces():
    assert play({"risk": 0.9}, {"risk": 0.0, "turn": 0})[1][1].emotion.bias == 0


@given(st.lists(st.floats(0, 1), max_size=12))
def test_bias_is_the_capped_sum(risks):
    _, verdicts = play(*({"risk": risk} for risk in risks))
    for count, verdict in enumerate(verdicts, 1):
        expected = max(-0.3, sum(-0.2 * risk for risk in risks[:count] if risk >= 0.5))
        assert verdict.emotion.bias == pytest.approx(expected, abs=1e-4)
