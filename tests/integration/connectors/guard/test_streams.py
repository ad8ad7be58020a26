"""Reasoning inside a stream, and what a long stream costs."""

import time

import pytest

from doubtline.connectors.guard import enforce
from doubtline.connectors.guard.call import ProxyCall
from doubtline.streams.detect import assess
from helpers.guarding import FALLBACK, PAUSE, READING, RIGHT, WEATHER, WRONG, ask, ask_claude, text_in
from helpers.live import eventually
from helpers.talk import user

GUESS = f"The temperature is 45°F. Wait,{PAUSE} the data says otherwise."
THOUGHTS = [
    f"{GUESS}\n</think>\n\n",
    f"{GUESS}</think>",
    f"<think>{GUESS}</think>",
    f"<|channel|>analysis<|message|>{GUESS}<|end|><|start|>assistant<|channel|>final<|message|>",
    f"analysis{GUESS}assistantfinal",
]


@pytest.fixture
def checked(monkeypatch):
    """Each text that has been checked."""
    texts, check = [], ProxyCall.check

    async def noting(self, answers, beginning=None):
        trials = await check(self, answers, beginning)
        texts.append(trials[0].answers[0].content)
        return trials

    monkeypatch.setattr(ProxyCall, "check", noting)
    return texts


def answer_from(served, api):
    if api == "messages":
        attached = {"doubtline": {"context": READING}}
        return text_in(ask_claude(served.anthropic, [user(WEATHER)], stream=True, extra_body=attached)[0])
    return ask(served.openai, WEATHER, READING, api, stream=True)[0]


@pytest.mark.parametrize("thought", THOUGHTS)
def test_a_guess_that_is_dropped_in_reasoning_costs_no_right_answer(guard, upstream, thought, monkeypatch):
    monkeypatch.setattr(enforce, "_STALL", 3600)
    served, attempt = guard(), enforce._StreamAttempt._try

    async def then_go_on(self, cuts):
        """The closing mark comes only after the guard has dealt with the guess."""
        trials = await attempt(self, cuts)
        upstream.go_on.set()
        return trials

    monkeypatch.setattr(enforce._StreamAttempt, "_try", then_go_on)
    shown = thought.replace(PAUSE, "")
    for api in ("chat", "responses", "messages"):
        upstream.says(thought + RIGHT, thought + WRONG[26:])
        upstream.go_on.clear()
        assert answer_from(served, api) == shown + RIGHT
        upstream.go_on.clear()
        held = answer_from(served, api)
        assert (held.startswith(shown.rstrip()), held[len(shown.rstrip()) :].strip()) == (True, FALLBACK)


def test_a_generation_is_cancelled_at_once_where_no_closing_mark_can_come(guard, upstream, monkeypatch):
    monkeypatch.setattr(enforce, "_STALL", 3600)
    served, wrong = guard(), f"The temperature is 45°F. And{PAUSE} so on."
    upstream.says({"reasoning": "Hm.", "content": wrong}, *[RIGHT] * 20, wrong)
    assert answer_from(served, "chat") == FALLBACK
    assert {ask(served.openai, WEATHER, READING)[0] for _ in range(20)} == {RIGHT}
    assert answer_from(served, "chat") == FALLBACK


def test_a_sentence_that_failed_stays_held_if_the_last_check_is_down(guard, upstream, monkeypatch):
    attempt = enforce._StreamAttempt._try

    async def then_break_the_checks(self, cuts):
        trials = await attempt(self, cuts)
        monkeypatch.setitem(assess.CHECKS, "grounding", lambda case: 1 / 0)
        upstream.go_on.set()
        return trials

    monkeypatch.setattr(enforce._StreamAttempt, "_try", then_break_the_checks)
    upstream.says(GUESS)
    assert answer_from(guard(), "chat") == FALLBACK


_STARTS, _ENDS = "Al Bel Cor Dun Est Far Glen Hart Ives Kings", "ton field mouth wick bury ford ham port dale wood"
CITIES = [start + end for start in _STARTS.split() for end in _ENDS.split()]
FACTS = [f"The {city} branch has {20 + number} desks." for number, city in enumerate(CITIES)]


def trickled(upstream, monkeypatch):
    """Each sentence comes alone, so that a guard that checks at every chance would check a hundred times."""
    monkeypatch.setattr(upstream.RequestHandlerClass, "_wait", lambda _: time.sleep(0.01))


def test_a_long_stream_checks_every_sentence_and_little_text_twice(guard, upstream, checked, monkeypatch):
    trickled(upstream, monkeypatch)
    monkeypatch.setattr(enforce, "_PAUSE", 3600)
    upstream.says(f" {PAUSE}".join(FACTS))
    options = {"model": "m", "messages": [user("How many desks?")], "extra_body": {"doubtline": {"context": FACTS}}}
    shown = ""
    for chunk in guard().openai.chat.completions.create(**options, stream=True):
        shown += "".join(each.delta.content or "" for each in chunk.choices)
        last = shown.rpartition("The ")[2].strip()
        assert not last or any(last in each for each in checked)
    assert shown == " ".join(FACTS)
    assert (len(checked) <= 22, sum(map(len, checked)) <= 2.5 * len(shown)) == (True, True)


@pytest.mark.parametrize("position", [5, 61, 99])
def test_a_wrong_sentence_late_in_a_stream_is_held(guard, upstream, position, monkeypatch, impatient):
    monkeypatch.setattr(upstream.RequestHandlerClass, "_wait", lambda _: time.sleep(0.002))
    said = [*FACTS[:position], "The temperature is 15°F.", *FACTS[position:-1]]
    upstream.says({"reasoning": "Hm.", "content": f" {PAUSE}".join(said)})
    text, _ = ask(guard().openai, "How are the branches, and the weather?", [*FACTS, *READING], stream=True)
    assert [each.strip() for each in text.split("\n\n")] == [" ".join(FACTS[:position]), FALLBACK]


def test_sentences_that_wait_for_a_check_go_out_when_the_upstream_pauses(guard, upstream, impatient):
    upstream.says(f"{' '.join(FACTS[:30])} That{PAUSE} is all.")
    options = {"model": "m", "messages": [user("How many desks?")], "extra_body": {"doubtline": {"context": FACTS}}}
    with guard().openai.chat.completions.create(**options, stream=True) as chunks:
        assert " 49" in (each.delta.content for chunk in chunks for each in chunk.choices)
    eventually(upstream.was_cut_off.is_set, "the upstream's call cancelled")
