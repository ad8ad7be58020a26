import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from doubtline.schemas.events import Candidate, Token
from doubtline.streams.detect import confidence
from helpers.talk import FIXTURES, bot, last, sampled, unchecked, user

ASK = user("When did it open?")


@given(st.lists(st.floats(1e-6, 1), min_size=1, max_size=40), st.integers(1, 12))
def test_windows_are_the_minimum_and_the_geometric_mean(probabilities, size):
    tails = [probabilities[max(0, end - size) : end] for end in range(1, len(probabilities) + 1)]
    logprobs = np.log(probabilities)
    assert confidence.windows(logprobs, "min", size) == pytest.approx([min(tail) for tail in tails])
    means = [math.prod(tail) ** (1 / len(tail)) for tail in tails]
    assert confidence.windows(logprobs, "normalized", size) == pytest.approx(means)


def test_bands():
    levels = [confidence.band(each) for each in (0.95, 0.94, 0.85, 0.7, 0.5, 0.49)]
    assert levels == ["minimal", "mild", "mild", "moderate", "high", "severe"]


def test_entropy_and_margin_ignore_order_and_masked_candidates():
    top = Candidate("b", math.log(0.2)), Candidate("a", math.log(0.6)), Candidate("c", -9999.0)
    token = Token("b", math.log(0.2), top)
    assert confidence.margin(token) == pytest.approx(0.4)
    assert confidence.entropy(token) == pytest.approx(-(0.75 * math.log2(0.75) + 0.25 * math.log2(0.25)))


def test_doubt_on_a_number_is_marked_and_never_blocks(fast):
    answer = sampled("🙂", " The", " bridge", " opened", " in", (" 1931", 0.08, {" 1928": 0.1, " 1934": 0.09}), ".")
    verdict = last(fast, ASK, answer)
    [finding] = verdict.findings
    assert (verdict.decision, answer["content"][finding.start : finding.end]) == ("HUMAN_IN_THE_LOOP", "1931")
    assert "1928" in finding.reason


@pytest.mark.parametrize(
    "pieces",
    [
        ("The", " bridge", (" opened", 0.08, {" began": 0.1}), " in", " 1931", "."),
        ("It", " took", (" 20", 0.1, {" twenty": 0.85}), " years", "."),
    ],
)
def test_doubt_between_phrasings_is_not(fast, pieces):
    assert last(fast, ASK, sampled(*pieces)).decision == "ALLOW"


def test_doubt_on_a_value_that_the_context_gives_is_not(fast):
    answer = sampled("The", " bridge", " opened", " in", (" 1931", 0.08, {}), ".")
    assert last(fast, ASK, answer | {"context": ["The bridge opened in 1931."]}).decision == "ALLOW"


@pytest.mark.parametrize(
    ("change", "reason"),
    [({"logprob": math.nan}, "no usable"), ({"logprob": 14.2}, "logits"), ({"token": "Something else"}, "line up")],
)
def test_unusable_logprobs_are_unchecked(fast, change, reason):
    answer = sampled("The bridge opened", " late.")
    answer["logprobs"]["content"][0] |= change
    assert reason in unchecked(last(fast, ASK, answer))


@pytest.mark.parametrize("name", ["chat_nonstream.json", "completions_nonstream.json"])
def test_recorded_vllm_responses_line_up(fast, name):
    choice = json.loads((FIXTURES / "vllm" / name).read_text())["choices"][0]
    verdict = last(fast, ASK, bot(choice.get("text") or choice["message"]["content"], logprobs=choice["logprobs"]))
    assert 0 < verdict.scores.token_confidence < 1
    assert "tokens:" not in unchecked(verdict)
