import pytest

from doubtline.streams.detect.text.negation import split_by_negation


@pytest.mark.parametrize(
    "text",
    [
        "It has a pool, and no gym.",
        "While they don't have a gym or a spa, they do have a pool.",
        "There is no gym but there is a pool.",
        "A gym and a spa are not available, though a pool is.",
        "It has a pool, and a gym isn't available.",
        "It lacks a gym and offers a pool.",
        "Gym: none; pool: yes",
        "The pool is not part of any larger gym.",
    ],
)
def test_a_negation_reaches_the_gym_and_not_the_pool(text):
    affirmed, denied = split_by_negation(text.lower())
    assert ("pool" in affirmed, "pool" in denied, "gym" in affirmed, "gym" in denied) == (True, False, False, True)
