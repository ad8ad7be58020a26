import pytest
from msgspec.structs import replace

from doubtline.schemas.errors import DoubtlineError
from doubtline.streams.detect.risk import parse_weights, sigmoid
from doubtline.streams.detector import Detector
from helpers.talk import FIXTURES, bot, last, user

STORED = (FIXTURES / "weights-1.toml").read_text()


def test_weights_of_format_1_apply_and_the_families_that_they_lack_still_work():
    detector = Detector(weights=parse_weights(STORED))
    novel = last(detector, user("Well?"), bot("Otters juggle pebbles.", context=["The pool is heated."]))
    assert novel.risk == pytest.approx(sigmoid(1 - 3 + 4), abs=1e-4)
    assert last(detector, user("When?"), bot("It opens at 8:15 pm on 3 May for $20.", context=[])).decision == "BLOCK"


def test_a_head_is_passed_over_when_one_of_its_probes_is_absent():
    heads = {"words": {"bias": -1}, "nli": {"bias": 1}, "probe": {"bias": 2, "own_probe": 1}}
    weights = replace(parse_weights(STORED), heads={"history": heads})
    supplied = [{}, {"contradiction": 0.5, "other_probe": 1}, {"contradiction": 0.5, "own_probe": 1}]
    assert [weights.score("history", each) for each in supplied] == [sigmoid(-1), sigmoid(1), sigmoid(3)]


@pytest.mark.parametrize(
    ("old", "new", "cause"), [("version = 1", "version = 2", "later release"), (".words", ".nli", "context.words")]
)
def test_weights_that_cannot_be_used_are_refused(old, new, cause):
    with pytest.raises(DoubtlineError, match=cause):
        parse_weights(STORED.replace(old, new))
