import math

from hypothesis import given
from hypothesis import strategies as st

from doubtline.schemas.events import Token, TokenChunk
from doubtline.schemas.state import Windows
from doubtline.streams import limits
from doubtline.streams.detector import Detector
from doubtline.streams.policy import parse_policy
from doubtline.streams.steps import token_risk

SINKING = [0.99] * 60 + [0.05] * 40


def stream(probabilities, size=16, times=1, policy="", state=None, name="m"):
    detector, state, warnings = Detector(policy=parse_policy(policy)), state or Windows(), []
    for index in range(0, len(probabilities), size):
        tokens = tuple(Token("ab", math.log(each)) for each in probabilities[index : index + size])
        chunk = TokenChunk(conversation_id="c", message_id=name, turn=1, index=index, offset=2 * index, tokens=tokens)
        for _ in range(times):
            state, issued = token_risk.step(state, chunk, detector)
            warnings += issued
    return state, warnings


def test_one_warning_when_the_window_first_turns_risky():
    state, [warning] = stream(SINKING)
    assert (warning.stage, warning.revision, warning.decision) == ("token", 0, "HUMAN_IN_THE_LOOP")
    # Twelve tokens at 0.05 are the fewest that pull a window of fifty under 0.5.
    assert (warning.findings[0].start, warning.findings[0].end) == (2 * 22, 2 * 72)
    assert len(state.answers[0].logprobs) == 50


def test_min_warns_on_the_one_token_that_the_mean_forgives():
    dip = [0.99] * 20 + [0.1] + [0.99] * 20
    assert not stream(dip)[1]
    assert stream(dip, policy='tokens.method = "min"')[1][0].risk == 0.9


def test_a_policy_can_turn_it_off():
    assert not stream(SINKING, policy="checks.tokens = false")[1]


@given(st.lists(st.floats(0.01, 1), max_size=90), st.integers(1, 32), st.integers(1, 2))
def test_chunk_size_and_repeats_change_nothing(probabilities, size, times):
    assert stream(probabilities, size, times) == stream(probabilities, 1)


def test_answers_in_flight_are_kept_apart_and_bounded():
    state = None
    for name in range(50):
        state, warnings = stream(SINKING, state=state, name=str(name))
        assert len(warnings) == 1
    assert len(state.answers) == limits.ANSWERS_IN_FLIGHT
