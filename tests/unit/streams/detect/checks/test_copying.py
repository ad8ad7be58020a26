"""Long answers that copy their source, rightly or with a slip."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from doubtline.streams.detect.checks.grounding.copying import is_altered, is_quotation
from doubtline.streams.detector import Detector
from doubtline.streams.ports.verifier import Prediction
from helpers.talk import bot, last, user
from helpers.verifiers import SUPPORTED, Scripted

REPORT = [
    "Harlowe Freight opened its new depot in Ghent on Monday.",
    "The depot employs 240 drivers and 35 mechanics.",
    "Its manager, Ilse Marrow, joined the firm from a shipping line.",
    "The finance director, Piet Daalen, said that the building was finished under budget.",
    "The firm denied that it plans to sell the old depot in Lisbon.",
    "Day drivers get five weeks of paid leave, while night drivers get seven weeks.",
    "Local residents had feared more noise on the ring road during the night.",
    "A wall of earth and trees now runs along the whole northern edge of the site.",
    "Electric lorries can charge at the depot without waiting for a free bay.",
    "The roof carries enough solar panels to light the warehouse through the winter.",
    "A canteen for the staff is expected to open once the last inspection is over.",
    "The union welcomed the jobs and asked for talks about the planning of shifts.",
]


def summary(detector, claim):
    answer = " ".join([REPORT[6], claim, REPORT[9]])
    return last(detector, user("Summarise this."), bot(answer, context=[" ".join(REPORT)]))


SLIPS = [
    "Harlowe Freight opened its new depot in Lisbon on Monday.",
    "The depot employs 35 drivers and 240 mechanics.",
    "Its manager, Piet Daalen, joined the firm from a shipping line.",
    "The firm plans to sell the old depot in Lisbon.",
    "Day drivers get seven weeks of paid leave.",
]


@pytest.mark.parametrize("claim", SLIPS)
def test_the_sources_words_in_another_order_are_read_and_copied_sentences_are_not(claim):
    verifier = Scripted(lambda *_: SUPPORTED)
    summary(Detector(verifier), claim)
    assert [hypothesis for _, hypothesis in verifier.pairs] == [claim]


@pytest.mark.parametrize("claim", SLIPS)
def test_a_slip_in_the_sources_own_words_is_flagged(full, claim):
    assert [each.status for each in summary(full, claim).claims] == ["supported", "contradicted", "supported"]


@pytest.mark.parametrize(
    "claim",
    ["Ilse Marrow joined the firm from a shipping line.", "Night drivers get seven weeks of paid leave.", REPORT[4]],
)
def test_a_right_claim_in_the_sources_own_words_is_allowed(full, claim):
    assert summary(full, claim).decision == "ALLOW"


class Hasty(Scripted):
    """Its first half passes everything."""

    def skim(self, pairs):
        return [Prediction(SUPPORTED, "early")] * len(pairs)


@pytest.mark.parametrize(
    ("claim", "is_read_whole"),
    [
        ("The jobs pleased the union, which wants talks on how shifts are planned.", False),
        ("The jobs did not please the union, which wants talks on how shifts are planned.", True),
        ("The jobs pleased the union, which wants talks with Marrow on how shifts are planned.", True),
        ("The 240 jobs pleased the union, which wants talks on how shifts are planned.", True),
    ],
)
def test_a_paraphrase_leaves_early_only_if_no_name_figure_or_negation_may_be_misplaced(claim, is_read_whole):
    verifier = Hasty(lambda *_: SUPPORTED)
    summary(Detector(verifier), claim)
    assert bool(verifier.pairs) is is_read_whole


@pytest.mark.parametrize(
    ("claim", "sentence", "expected"),
    [
        ("The fee is $5", "The fee is $5, and parking is free.", True),
        ("Parking is free.", "The fee is $5, and parking is free.", True),
        ("The fee is $5.", "The fee is $5.50.", False),
        ("Parking is free.", "He denied that parking is free.", False),
        ("Parking is free.", "Do not believe this: parking is free.", False),
    ],
)
def test_a_quotation_opens_a_sentence_or_a_clause(claim, sentence, expected):
    assert is_quotation(claim, sentence) is expected


@given(st.text(max_size=80))
def test_a_sentence_quotes_itself_unaltered(sentence):
    assert is_quotation(sentence, sentence)
    assert not is_altered(sentence, sentence)
