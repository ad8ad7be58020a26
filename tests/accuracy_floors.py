"""Floors on a small fixed sample of held-out rows. `make floors` runs this; `make test` does not collect it."""

import os
from pathlib import Path

import pytest

from doubtline.connectors.logs import Logs
from doubtline.ops.evaluation.labels import draw, is_held_out, labelled
from doubtline.ops.evaluation.metrics import Sample
from doubtline.ops.terminal import LogReader
from doubtline.streams.engines.embedded.engine import verdicts_of

DATA = Path(os.environ["DOUBTLINE_TEST_DATA"])


# Each floor lies a little under what its sample gives, which says little about the whole set.
@pytest.mark.parametrize(
    ("name", "detector", "count", "auroc", "balanced_accuracy"),
    [
        ("ragtruth", "fast", 400, 0.82, 0.71),
        ("ragtruth", "full", 50, 0.84, 0.70),
        ("begin", "full", 100, 0.88, 0.82),
        ("decode", "full", 80, 0.83, 0.78),
    ],
)
def test_accuracy_has_not_fallen(request, name, detector, count, auroc, balanced_accuracy):
    rows = [each for each in labelled(LogReader(Logs([DATA / f"{name}.jsonl"]))) if is_held_out(each[2])]
    conversations, labels, groups = zip(*sorted(rows, key=lambda each: draw(each[0].row["id"]))[:count], strict=True)
    verdicts = [v for each in conversations for v in verdicts_of(each.last_only(), request.getfixturevalue(detector))]
    wrong, flagged = [each.expect == "flag" for each in labels], [each.decision != "ALLOW" for each in verdicts]
    sample = Sample(wrong, flagged, [each.risk for each in verdicts], groups)
    print(f"{name}, {detector}: AUROC {sample.auroc().value:.3f}, balanced {sample.balanced_accuracy().value:.3f}")
    assert sample.auroc().value >= auroc
    assert sample.balanced_accuracy().value >= balanced_accuracy
