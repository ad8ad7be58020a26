from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from doubtline.ops.bench.shapes import SHAPES
from doubtline.schemas import codec
from doubtline.schemas.state import Memory
from doubtline.streams import limits
from doubtline.streams.detect.checks import CHECKS
from doubtline.streams.detect.signals import CheckResult, Signal
from doubtline.streams.detector import Detector
from doubtline.streams.engines.embedded.engine import verdicts_of
from doubtline.streams.steps import claims
from helpers.talk import bot, last, messages, system, tool, types, unchecked, user, verdicts

ASK, SAID, DRIFTED = user("How much is the deposit?"), bot("The deposit is $500."), bot("The deposit is $750.")


def test_a_check_that_raises_is_unchecked_and_the_others_still_run(fast, monkeypatch):
    monkeypatch.setitem(CHECKS, "history", lambda case: 1 / 0)
    [verdict] = verdicts_of(messages(ASK, SAID | {"context": []}), fast)
    assert "history: the check failed: ZeroDivisionError" in unchecked(verdict)
    assert verdict.decision == "BLOCK"


def test_a_check_whose_signal_has_no_weights_is_unchecked_and_names_them(fast, monkeypatch):
    monkeypatch.setitem(CHECKS, "history", lambda case: CheckResult([Signal("promise", None, {}, (), "unsupported")]))
    [verdict] = verdicts_of(messages(ASK, SAID), fast)
    assert "the weights have no [heads.promise.words]" in unchecked(verdict)


def test_a_tool_call_gets_a_verdict_that_does_not_call_it_clean(fast):
    [verdict] = verdicts(fast, ASK, *tool("lookup", {}))
    assert (verdict.turn, verdict.emotion.current) == (1, "CURIOUS")
    assert (verdict.claims, verdict.recommendation) == ((), "No claims were checked.")


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        (bot("The sky is blue. " * 500), "claims past the first 400"),
        (bot("a" * 100_001), "text past 100,000 characters"),
        (bot("The sky is blue.", context=["Grass grows. " * 80_000]), "context past 1,000,000 characters"),
        (bot("The sky is blue.", alternatives=["The sky is blue."] * 21), "alternatives past 20"),
    ],
)
def test_text_past_a_limit_is_unchecked(fast, answer, reason):
    assert reason in unchecked(last(fast, ASK, answer))


@pytest.mark.parametrize(("count", "length"), [(2000, 1), (60, 3000), (3, 200_000)])
def test_state_is_bounded_keeps_the_system_prompt_and_admits_what_it_lost(fast, count, length):
    *first, asked, answer = messages(system("Be brief."), *[user("é" * length)] * count, SAID, ASK, SAID)
    [(_, _, memory)] = claims.step(Memory(), first, fast)
    assert len(codec.encode(memory)) <= limits.STATE_BYTES
    assert len(memory.turns) <= limits.TURNS
    assert memory.turns[0].text == "Be brief."
    [continued] = claims.step(memory, [asked, answer], fast)
    assert "no longer remembered" in unchecked(continued.outputs[0])
    assert continued.memory.turns[0].text == "Be brief."


def test_old_context_is_dropped_before_old_claims(fast):
    filler = [turn for n in range(6) for turn in (user("More?"), bot("Noted.", context=[f"{n} words " * 9000]))]
    verdict = last(fast, ASK, SAID, *filler, user("So you said?"), bot("I said the deposit is $750."))
    assert "misquote" in types(verdict)


def test_a_long_gap_in_event_time_starts_afresh(fast):
    def after(days):
        return last(fast, ASK | {"time": 1e9}, SAID | {"time": 1e9}, ASK | {"time": 1e9 + days * 86400}, DRIFTED)

    assert "numeric_drift" in types(after(29))
    assert after(31).decision == "ALLOW"
    assert "no longer remembered" in unchecked(after(31))


WORDS = (
    "I said|you said|I never said|I can't see|the fee|is|not|$5|7%|3 May|9:41 pm|0|1e999|Ann|[3]|example.com/a|\n- |\n"
    '|. |? |, but |maybe|exactly 2.75|born 1900|died 1850|"|{"a": false}|[]|桥。|🙂|der und|```|My mistake'
)
TEXT = st.lists(st.sampled_from(WORDS.split("|")), max_size=14).map(" ".join)
EXTRAS = {"context": st.lists(TEXT, max_size=2), "alternatives": st.lists(TEXT, max_size=2)}
TURN = st.fixed_dictionaries(
    {"role": st.sampled_from(["user", "assistant", "assistant", "tool"]), "content": TEXT}, optional=EXTRAS
)


@given(st.lists(TURN, min_size=1, max_size=6))
def test_any_conversation_gets_valid_verdicts_that_repeated_events_do_not_change(turns):
    once = verdicts(Detector(), *turns)
    assert len(once) == sum(turn["role"] == "assistant" for turn in turns)
    twice = list(verdicts_of([message for message in messages(*turns) for _ in range(2)], Detector()))
    assert twice[::2] == twice[1::2] == once


@pytest.mark.parametrize("shape", SHAPES)
def test_a_degenerate_answer_or_evidence_gets_a_verdict(fast, shape):
    assert not any("failed" in each.reason for each in last(fast, *SHAPES[shape](1500, 6000)).unchecked)


def test_the_work_on_a_looping_answer_is_bounded_by_a_count(fast):
    def claims_weighed(size):
        calls = []
        last(replace(fast, interrupt=lambda: calls.append(1)), *SHAPES["answer: distinct numbers"](size, 0))
        return len(calls)

    assert claims_weighed(10_000) == claims_weighed(30_000)
    assert "claims past the first" in unchecked(last(fast, *SHAPES["answer: distinct numbers"](10_000, 0)))


def test_an_interrupt_stops_the_checks(fast):
    def stop():
        raise TimeoutError

    with pytest.raises(TimeoutError):
        last(replace(fast, interrupt=stop), ASK, SAID)
