import pytest
from hypothesis import given
from hypothesis import strategies as st

from doubtline.connectors.model import loading
from doubtline.connectors.settings import Detection
from doubtline.schemas.errors import DoubtlineError
from doubtline.streams.detect.risk import parse_weights, shipped_weights, sigmoid
from doubtline.streams.detector import Detector
from doubtline.streams.ports.verifier import Prediction, Probabilities
from helpers.talk import FIXTURES, bot, last, user

STORED = (FIXTURES / "weights-1.toml").read_text()


def test_weights_of_format_1_apply_and_the_families_that_they_lack_still_work():
    detector = Detector(weights=parse_weights(STORED))
    novel = last(detector, user("Well?"), bot("Otters juggle pebbles.", context=["The pool is heated."]))
    assert novel.risk == pytest.approx(sigmoid(1 - 3 + 4), abs=1e-4)
    assert last(detector, user("When?"), bot("It opens at 8:15 pm on 3 May for $20.", context=[])).decision == "BLOCK"


def test_format_1_keeps_only_what_never_read_the_model_and_one_line_says_so(tmp_path, capsys, monkeypatch):
    (tmp_path / "old.toml").write_text(
        f"{STORED}\n[heads.context.probe]\nbias = 9.0\n[heads.context.early]\nbias = 9.0\n"
    )
    monkeypatch.setattr(loading, "load_model", lambda *_: None)
    weights = Detection(weights=tmp_path / "old.toml").detector().weights
    assert weights.heads["context"] == shipped_weights().heads["context"] | {"words": {"bias": -3, "novel_share": 4}}
    [line] = capsys.readouterr().err.splitlines()
    assert "old.toml" in line
    assert "doubtline fit" in line


def test_weights_of_format_2_join_the_model_to_the_words():
    weights = parse_weights((FIXTURES / "weights-2.toml").read_text())
    prediction = Prediction(Probabilities(0.25, 0.25, 0.5), "verifier")
    assert weights.score("context", {"novel_share": 0.5}, prediction) == pytest.approx(sigmoid(-1 - 1 + 1 + 0.5))
    assert weights.exits == {"context": 0.05}


@given(st.lists(st.floats(0, 0.24), max_size=400), st.floats(0.24, 1))
def test_claims_that_are_fine_add_nothing_to_the_risk_however_many(fine, worst):
    assert shipped_weights().combine([*fine, worst]) == pytest.approx(worst)


@pytest.mark.parametrize(
    ("old", "new", "cause"), [("version = 1", "version = 3", "later release"), (".words", ".nli", "context.words")]
)
def test_weights_that_cannot_be_used_are_refused(old, new, cause):
    with pytest.raises(DoubtlineError, match=cause):
        parse_weights(STORED.replace(old, new))
