import json
import random

import numpy as np
import pytest

from doubtline.connectors.settings import read_policy
from doubtline.ops.evaluation.calibrate.fitting import fit_calibration, fit_threshold
from doubtline.ops.evaluation.calibrate.rows import CalibrationRow, as_traffic
from doubtline.ops.evaluation.calibrate.run import run
from doubtline.ops.evaluation.labels import is_held_out
from doubtline.ops.settings import Settings
from doubtline.schemas.errors import DoubtlineError
from doubtline.streams.detector import Detector
from helpers.talk import bot, last, user

CONTEXT = ["The fee is $75. The office opens on Monday."]
ANSWERS = ["The fee is $75.", "The office opens on Monday with free coffee.", "Parking costs $9.", "The fee is $90."]


def labels(count=150, **extra):
    draw = random.Random(0)
    for number in range(count):
        rank = draw.choice([0, 0, 0, 1, 2, 3])
        expect = "flag" if draw.random() < (0.02, 0.3, 0.95, 0.95)[rank] else "allow"
        messages = [user("Fee?"), bot(ANSWERS[rank], context=CONTEXT)]
        yield {"id": str(number), "group": str(number), "expect": expect, "messages": messages, **extra}


@pytest.fixture
def calibrate(log, tmp_path):
    def fitted(rows, rate=0.1, share=None, **settings):
        run([log(*rows)], rate, share, tmp_path / "new.toml", Settings.load(fast=True, **settings))
        return read_policy(tmp_path / "new.toml")

    return fitted


def traffic(seed, count):
    """Wrong more often than its risk says."""
    draw = np.random.default_rng(seed)
    odds = draw.normal(-2.5, 1.5, count)
    return draw.random(count) < 1 / (1 + np.exp(-(1.5 * odds + 1))), (1 / (1 + np.exp(-odds))).round(4)


def test_the_command_writes_a_policy_that_does_on_held_out_rows_what_it_showed(doubtline, log):
    result = doubtline("calibrate", log(*labels()), "--fast", "--max-false-flags", 0.1)
    assert result.returncode == 0, result.stderr
    measured = doubtline("eval", "log.jsonl", "--fast", "--held-out", "--json", "--policy", "calibrated.toml")
    figures = json.loads(measured.stdout)["kinds"]["all"]
    [written] = (line.split() for line in result.stdout.splitlines() if "(written)" in line)
    assert written[3:6] == [f"{figures[name]['value']:.3f}" for name in ("false_flag_rate", "recall", "precision")]
    assert figures["false_flag_rate"]["value"] <= 0.1 < 0.6 < figures["recall"]["value"]


def test_held_out_labels_change_nothing(calibrate):
    other = {"flag": "allow", "allow": "flag"}
    changed = [row | {"expect": other[row["expect"]]} if is_held_out(row["group"]) else row for row in labels()]
    assert calibrate(changed, 0.2) == calibrate(labels(), 0.2)


def test_it_keeps_the_rest_of_a_policy_and_what_its_overrides_decide(calibrate, tmp_path):
    (tmp_path / "old").mkdir()
    (tmp_path / "old" / "mine.lp").write_text("% none yet\n")
    (base := tmp_path / "old" / "policy.toml").write_text(
        '# Ours\nactions.rules = ["mine.lp"]\ncalibration.bias = -1\n[tokens]\nwindow = 20\n'
        '[[overrides]]\nwhen = { tenant = "acme" }\nreview_at = 0.3\nblock_at = 0.6\n'
    )
    new = calibrate(labels(), policy=base)
    assert (new.rules.tokens.window, list(new.rule_files)) == (20, ["old/mine.lp"])
    assert new.rules.calibration == calibrate(labels()).rules.calibration
    for answer in ANSWERS:
        turns = user("Fee?"), bot(answer, context=CONTEXT)
        before, after = (last(Detector(policy=p), *turns, labels={"tenant": "acme"}) for p in (read_policy(base), new))
        assert before.decision == after.decision


@pytest.mark.parametrize(
    ("rows", "options", "cause"),
    [
        (labels(), {"rate": 0.01}, r"(?s)too few labels for 1%.*it takes 300.*--max-false-flags 0\.\d"),
        (labels(group="one"), {}, "groups to fit on: [01],"),
        (labels(expect="allow"), {}, "bad answers to fit on: 0"),
        (labels(kind="flagged"), {}, "none of the feed's random samples"),
        (labels(), {"share": 0.1}, "--flagged-share is for"),
        (
            [each | {"expect": "flag" if each["expect"] == "allow" else "allow"} for each in labels()],
            {"rate": 0.2},
            "no higher",
        ),
    ],
)
def test_labels_that_cannot_bear_it_are_refused(calibrate, tmp_path, rows, options, cause):
    with pytest.raises(DoubtlineError, match=cause):
        calibrate(rows, **options)
    assert not (tmp_path / "new.toml").exists()


def test_thresholds_keep_to_the_rate_on_fresh_traffic_about_nine_times_in_ten():
    wrong, risks = traffic(99, 100_000)
    rates = []
    for seed in range(40):
        labelled, scored = traffic(seed, 600)
        threshold = fit_threshold(
            [CalibrationRow(None, each, str(n), "") for n, each in enumerate(labelled)], scored, 0.05
        )
        rates.append((risks[~wrong] >= threshold).mean())
    assert np.mean(np.array(rates) <= 0.05) >= 0.8
    assert np.mean(rates) > 0.025


@pytest.mark.parametrize("flags_reviewed", [1, 0.3])
def test_the_feeds_export_is_weighed_back_to_its_traffic(flags_reviewed):
    wrong, risks = traffic(0, 40_000)
    flagged = risks >= 0.5
    kept = np.flatnonzero(np.random.default_rng(1).random(len(risks)) < np.where(flagged, flags_reviewed, 0.05))
    exported = [CalibrationRow(None, wrong[n], str(n), "flagged" if flagged[n] else "sampled") for n in kept]
    rows, _ = as_traffic(exported, 0.05, None if flags_reviewed == 1 else flagged.mean())
    calibration = fit_calibration(rows, risks[kept])
    assert (calibration.slope, calibration.bias) == pytest.approx((1.5, 1), abs=0.2)
    assert 0.012 < (risks[~wrong] >= fit_threshold(rows, risks[kept], 0.02)).mean() < 0.022
    assert (risks[~wrong] >= fit_threshold(exported, risks[kept], 0.02)).mean() < 0.012  # unweighed, it is too shy
