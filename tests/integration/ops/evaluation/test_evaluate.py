import json
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from doubtline.ops.evaluation.labels import is_held_out
from doubtline.ops.evaluation.metrics import Sample
from doubtline.ops.training.logistic import fit_logistic
from doubtline.streams.detect.risk import parse_weights, shipped_weights
from doubtline.streams.stats import wilson
from helpers.talk import ROOT, bot, rows, user

TRAINING = ROOT / "ops" / "data" / "training.jsonl"


def row(name, expect, is_flagged, **labels):
    answer = bot("The fee is $75.", context=[] if is_flagged else ["The fee is $75."])
    return {"id": name, "group": name, "expect": expect, "messages": [user("Fee?"), answer], **labels}


def sample(wrong, risk, groups=None):
    return Sample(wrong, [each >= 0.5 for each in risk], risk, groups or list(map(str, range(len(risk)))))


@settings(max_examples=25)
@given(st.lists(st.tuples(st.booleans(), st.sampled_from([0.0, 0.3, 0.5, 0.9])), min_size=4, max_size=12))
def test_auroc_is_the_chance_that_a_wrong_answer_outranks_a_right_one(scored):
    wins = [(a > b) + (a == b) / 2 for (bad, a), (other, b) in product(scored, scored) if bad and not other]
    figure = sample(*zip(*scored, strict=True)).auroc()
    assert figure.value == pytest.approx(np.mean(wins)) if wins else figure is None


@settings(max_examples=25)
@given(st.lists(st.tuples(st.booleans(), st.sampled_from([0.0, 0.3, 0.5, 0.9])), min_size=4, max_size=12))
def test_recall_at_a_rate_is_that_of_the_best_threshold_within_it(scored):
    bad, good = (np.array([risk for wrong, risk in scored if wrong == side]) for side in (True, False))
    figure = sample(*zip(*scored, strict=True)).recall_at(0.25)
    if len(bad) and len(good):
        assert figure.value == max((bad >= at).mean() for at in (0, 0.3, 0.5, 0.9, 1) if (good >= at).mean() <= 0.25)
    else:
        assert figure is None


def test_average_precision_takes_ties_together():
    figure = sample([True, False, True, True, False], [0.9, 0.8, 0.7, 0.1, 0.1]).average_precision()
    assert figure.value == pytest.approx((1 + 2 / 3 + 3 / 5) / 3)


def test_intervals_widen_when_rows_share_a_source_and_never_claim_certainty():
    wrong, risk = [True] * 80, [0.9] * 40 + [0.1] * 40
    apart, grouped = sample(wrong, risk).recall(), sample(wrong, risk, [str(n // 20) for n in range(80)]).recall()
    assert grouped.low < apart.low < 0.5 < apart.high < grouped.high
    assert sample([False] * 10, [0.0] * 10).false_flags().high == pytest.approx(0.2775, abs=1e-3)
    assert wilson(0.5, 100) == pytest.approx((0.4038, 0.5962), abs=1e-3)


def test_eval_counts_by_kind_and_lists_the_worst(doubtline, log):
    file = log(
        row("hit", "flag", True, kind="a", sentences=[[0, 15, True]]),
        row("hit2", "flag", True, kind="a"),
        row("miss", "flag", False, kind="b"),
        row("wolf", "allow", True, kind="b"),
        *[row(f"ok{n}", "allow", False, kind="b") for n in range(3)],
        row("either", "any", True),
        row("unlabelled", None, True),
        row("typo", "flagg", True),
    )
    result = doubtline("eval", file, "--fast", "--json")
    report = json.loads(result.stdout)
    values = {name: each["value"] for name, each in report["kinds"]["all"].items() if isinstance(each, dict)}
    expected = {"precision": 2 / 3, "recall": 2 / 3, "f1": 2 / 3, "false_flag_rate": 1 / 4, "auroc": 8.5 / 12}
    expected |= {"balanced_accuracy": 17 / 24, "recall_at_1_percent": 0, "recall_at_5_percent": 0}
    assert values == pytest.approx(expected | {"accuracy": 5 / 7, "sentence_auc_pr": 1, "unlabelled_flag_rate": 1})
    assert (report["kinds"]["a"]["recall"]["value"], report["kinds"]["a"]["auroc"]) == (1, None)
    assert (report["missed"][0]["id"], report["false_flags"][0]["id"]) == ("miss", "wolf")
    assert result.returncode == 1
    assert "log.jsonl:10: bad label" in result.stderr
    for expected in ("AUROC", "0.667", "Missed: 1 answer", "wolf"):
        assert expected in doubtline("eval", file, "--fast").stdout


def test_a_fault_column_of_the_users_own_rejects_no_row(doubtline, log):
    faults = ["the price is made up", 3, {"code": "E1"}, "contradicted"]
    file = log(*(row(str(n), "flag", True, fault=each) for n, each in enumerate(faults)))
    result = doubtline("eval", file, "--fast", "--json")
    assert (result.returncode, json.loads(result.stdout)["kinds"]["all"]["answers"]) == (0, 4)


def test_logistic_regression_recovers_known_coefficients():
    random = np.random.default_rng(0)
    features = random.normal(size=(20_000, 2))
    labels = random.random(20_000) < 1 / (1 + np.exp(-(features @ [2, -1] + 0.5)))
    coefficients, bias = fit_logistic(features, labels.astype(float), np.ones(20_000), 1.0)
    assert [*coefficients, bias] == pytest.approx([2, -1, 0.5], abs=0.08)


def test_fit_learns_from_the_labels_and_never_from_held_out_rows(doubtline, log, tmp_path):
    def fitted(changed):
        flipped = [row(str(n), "flag" if n % 2 != changed(str(n)) else "allow", False) for n in range(160)]
        for number, each in enumerate(flipped):
            each["messages"][1]["content"] = "The fee is $75." if number % 2 else "Parking costs $9."
        assert doubtline("fit", log(*flipped), "--fast", "--out", "weights.toml").returncode == 0
        return parse_weights((tmp_path / "weights.toml").read_text())

    weights = fitted(lambda group: False)
    assert weights == fitted(is_held_out)
    assert weights.heads["history"] == shipped_weights().heads["history"]
    report = json.loads(
        doubtline("eval", log(row("a", "flag", False)), "--fast", "--json", "--weights", "weights.toml").stdout
    )
    assert report["kinds"]["all"]["recall"]["value"] == 1  # it has learnt these labels, perverse as they are


def test_fit_refuses_too_few_labels(doubtline, log):
    result = doubtline("fit", log(*rows(TRAINING)[:10]), "--fast", "--out", "weights.toml")
    assert result.returncode == 2
    assert "too few labels" in result.stderr


def test_marks_are_scored_by_their_characters(doubtline, log):
    answer = "The fee is $75."
    rows = row("hit", "flag", True, spans=[[11, 14]]), row("miss", "flag", False, spans=[[0, 999]])
    file = log(*rows, row("no spans", "flag", True), row("ok", "allow", False))
    marked = json.loads(doubtline("eval", file, "--fast", "--json").stdout)["kinds"]["all"]["marked_f1"]
    # A claim after an empty retrieval is marked whole.
    assert marked["value"] == pytest.approx(2 * 3 / (3 + len(answer) + len(answer)))
