"""Scores the rows, fits on most of the groups, and reports the results on the held-out groups."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path

import numpy as np
from msgspec import UNSET, structs
from rich import box
from rich.console import Console
from rich.table import Table

from doubtline.connectors.logs import Logs, Options
from doubtline.connectors.phrases import plural
from doubtline.connectors.settings import read_policy
from doubtline.ops.commands.outputs import check_outputs
from doubtline.ops.evaluation.calibrate import fitting
from doubtline.ops.evaluation.calibrate.fitting import percent
from doubtline.ops.evaluation.calibrate.policy_file import write_policy
from doubtline.ops.evaluation.calibrate.rows import CalibrationRow, RereadRows, as_traffic, read_rows
from doubtline.ops.evaluation.evaluate import figure_cell
from doubtline.ops.evaluation.labels import is_held_out
from doubtline.ops.evaluation.metrics import Sample
from doubtline.ops.settings import Settings
from doubtline.ops.terminal import LogReader, console, print_trimmed, safe
from doubtline.ops.training.logistic import Floats
from doubtline.schemas.errors import DoubtlineError
from doubtline.streams.detector import Detector
from doubtline.streams.engines.embedded.engine import verdicts_of
from doubtline.streams.policy import Policy, Rules

_RATES = (0.005, 0.01, 0.02, 0.05, 0.1)


@dataclass(frozen=True)
class _Scored:
    rows: Sequence[CalibrationRow]
    raw: Floats  # each row's risk before any calibration

    def risks(self, rules: Rules) -> Floats:
        return np.array([rules.calibrated(each) for each in self.raw])

    def under(self, rules: Rules) -> Sample:
        risks = self.risks(rules)
        wrong, groups, weights = zip(*((row.wrong, row.group, row.weight) for row in self.rows), strict=True)
        return Sample(wrong, list(risks >= rules.review_at), list(risks), groups, weights)

    def brier(self, rules: Rules) -> float:
        errors = self.risks(rules) - [row.wrong for row in self.rows]
        return float(np.average(errors**2, weights=[row.weight for row in self.rows]))


def run(
    files: Sequence[Path],
    rate: float,
    flagged_share: float | None,
    out: Path,
    settings: Settings,
    options: Options | None = None,
) -> int:
    check_outputs({"--out": out}, files)
    base = settings.detection.policy
    policy = read_policy(base) if base else Policy()
    if any("calibration" in each.settings for each in policy.overrides):
        raise DoubtlineError(f"{base}: an override has its own calibration; start from a policy without")
    with LogReader(Logs(files, options)) as reading:
        rows, left_out = read_rows(reading, policy)
    rows, weighed = as_traffic(rows, settings.feed_sample, flagged_share)
    for note in (*left_out, *weighed):
        console().print(safe(note, "yellow"), soft_wrap=True)
    fitting.require_enough(rows, rate)  # before the model spends an hour on them

    old = policy.rules
    plain = structs.replace(policy, rules=structs.replace(old, calibration=UNSET))
    fit, held = _score(rows, replace(settings.detection.detector(), policy=plain, judge=None))
    calibration = fitting.fit_calibration(fit.rows, fit.raw)
    risks = fit.risks(structs.replace(old, calibration=calibration))
    choices = {
        each: fitting.fitted_rules(old, calibration, threshold)
        for each in sorted({rate, *_RATES})
        if not fitting.shortfalls(rows, each) and (threshold := fitting.fit_threshold(fit.rows, risks, each))
    }
    if rate not in choices:
        advice = f"; --max-false-flags {min(choices):g} would" if choices else ""
        raise DoubtlineError(f"no threshold that keeps to {percent(rate)} false flags catches anything{advice}")
    mode = "--fast" if settings.detection.fast else "the model"
    note = f"fitted on {plural(len(fit.rows), 'answer')}, with {mode}, for at most {percent(rate)} false flags"
    write_policy(out, base, old, choices[rate], note)
    _print_trade_off(console(), held, old, choices, rate)
    console().print(safe(f"Wrote {out}: {note}. Use it with --policy.", "bold"), soft_wrap=True)
    return 1 if reading.rejected else 0


def _score(rows: Sequence[CalibrationRow], detector: Detector) -> tuple[_Scored, _Scored]:
    """Scores the rows, and splits them into those to fit on and those held out."""
    raw = np.zeros(len(rows))
    with LogReader(RereadRows(rows)) as reading:
        for index, conversation in enumerate(reading):
            [verdict] = verdicts_of(conversation.last_only(), detector)
            raw[index] = verdict.risk
            reading.count_answer()
    is_held = np.array([is_held_out(row.group) for row in rows])
    fit, held = (_Scored(list(compress(rows, side)), raw[side]) for side in (~is_held, is_held))
    return fit, held


def _print_trade_off(out: Console, held: _Scored, old: Rules, choices: dict[float, Rules], rate: float) -> None:
    bad = sum(row.wrong for row in held.rows)
    out.print(f"On {plural(len(held.rows), 'held-out answer')}, {bad:,} of them bad", style="bold")
    columns = "Limit", "review_at", "False flags", "Recall", "Precision", "To review"
    table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False)
    named = {f"{percent(each)}{' (written)' if each == rate else ''}": rules for each, rules in choices.items()}
    for name, rules in ({"before": old} | named).items():
        sample = held.under(rules)
        load = sample.proportion(sample.flagged, np.ones_like(sample.flagged))
        cells = map(figure_cell, (sample.false_flags(), sample.recall(), sample.precision(), load))
        table.add_row(name, f"{rules.review_at:g}", *cells, style="bold" if rules is choices[rate] else "")
    print_trimmed(out, table)
    new = choices[rate]
    out.print("Under each figure is its 95% interval.", style="dim")
    out.print(f"Risk's mean squared error: {held.brier(old):.3f} before, {held.brier(new):.3f} calibrated.")
    out.print(f"block_at is {new.block_at:g}, which blocks nothing that was not blocked before.")
    if (seen := held.under(new).false_flags()) and seen.value > rate:
        cause = "beyond chance: they differ from the rest" if seen.low > rate else "though within chance"
        out.print(f"The held-out rows have {seen.value:.1%} false flags, over the limit {cause}.", style="yellow")
