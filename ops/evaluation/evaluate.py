"""`doubtline eval`: how well verdicts match labels."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from doubtline.connectors.coverage import describe_coverage
from doubtline.connectors.logs import Logs, Options
from doubtline.connectors.phrases import plural
from doubtline.connectors.wording import AnswerTexts, wordings_of
from doubtline.ops.commands.gate import Gate
from doubtline.ops.commands.outputs import check_outputs
from doubtline.ops.evaluation.judged import agreement, last_words, new_types, print_judged
from doubtline.ops.evaluation.labels import FEED_KINDS, Labels, is_held_out, labelled
from doubtline.ops.evaluation.metrics import Figure, Sample
from doubtline.ops.evaluation.thresholds import COLUMNS, Threshold, has_own_threshold, thresholds_of
from doubtline.ops.reports.pages.accuracy import bins_of, contributions, curve_of
from doubtline.ops.reports.pages.render import Card, write_page
from doubtline.ops.reports.summary import marked
from doubtline.ops.settings import Settings
from doubtline.ops.terminal import LogReader, console, percent, print_trimmed, safe
from doubtline.schemas.errors import DoubtlineError
from doubtline.schemas.events import Opinion, Verdict
from doubtline.streams.detector import Detector
from doubtline.streams.stats import checked_claims

_TABLES = {
    "At the policy's threshold": {
        "precision": "Precision",
        "recall": "Recall",
        "f1": "F1",
        "false_flag_rate": "False flags",
        "accuracy": "Accuracy",
        "balanced_accuracy": "Balanced accuracy",
        "marked_f1": "F1 of marks",
        "unlabelled_flag_rate": "Unlabelled, flagged",
    },
    "Ranked by risk": {
        "auroc": "AUROC",
        "recall_at_1_percent": "Recall at 1% false flags",
        "recall_at_5_percent": "Recall at 5% false flags",
        "sentence_auc_pr": "Sentence AUC-PR",
    },
}
_ALL = "all"
_EXPORT_NOTE = (
    "The feed's export is mostly flagged answers, so recall, false flags and review load are too high here. "
    "`doubtline calibrate` allows for that."
)
_MAX_CURVES, _MIN_CURVE_ROWS = 5, 30  # for the kinds that get their own curve in the chart


@dataclass(frozen=True)
class Scored:
    labels: Labels
    group: str
    verdict: Verdict
    wording: AnswerTexts
    opinion: Opinion | None = None

    @property
    def flagged(self) -> bool:
        return self.verdict.decision != "ALLOW"

    @property
    def labelled_spans(self) -> list[tuple[int, int]]:
        sentences = [(start, end) for start, end, is_wrong in self.labels.sentences or () if is_wrong]
        return self.labels.spans or sentences


def evaluate(
    files: Sequence[Path],
    settings: Settings,
    held_out: bool,
    misses: int,
    as_json: bool,
    report: Path | None = None,
    options: Options | None = None,
    gate: Gate | None = None,
) -> int:
    check_outputs(
        {"--report": report},
        [*files, settings.detection.policy, settings.detection.weights, settings.detection.knowledge],
    )
    detector = settings.detection.detector()
    with LogReader(Logs(files, options)) as reading:
        rows = list(_score(reading, detector, held_out))
    if not rows:
        raise DoubtlineError(f"no rows to evaluate in {', '.join(map(str, files))}")
    kinds = sorted({str(row.labels.kind) for row in rows if row.labels.kind is not None} - {_ALL})
    slices = {_ALL: rows} | {kind: [row for row in rows if str(row.labels.kind) == kind] for kind in kinds}
    results = {kind: figures(some) for kind, some in slices.items()}
    missed = sorted((r for r in rows if r.labels.expect == "flag" and not r.flagged), key=lambda r: r.verdict.risk)
    false_flags = sorted((r for r in rows if r.labels.expect == "allow" and r.flagged), key=lambda r: -r.verdict.risk)
    judged = {
        "new_types": new_types((row.labels.expect, row.verdict) for row in rows),
        "judge": agreement((row.labels.expect, row.opinion) for row in rows),
    }
    thresholds = thresholds_of([(row.labels.expect, row.group, row.verdict) for row in rows], detector.policy)
    claims = sum(len(row.verdict.claims) for row in rows)
    coverage = sum(checked_claims(row.verdict) for row in rows) / claims if claims else None
    caveats = list(_threshold_caveats(rows, detector))
    notes = [f"{plural(reading.rejected, 'record')} rejected and left out."] if reading.rejected else []
    if "flagged" in kinds and FEED_KINDS.issuperset(kinds):
        notes.append(_EXPORT_NOTE)
    if as_json:
        worst = {
            name: [{"id": row.verdict.conversation_id, "risk": row.verdict.risk} for row in some[:misses]]
            for name, some in (("missed", missed), ("false_flags", false_flags))
        }
        counts = {"missed_count": len(missed), "false_flag_count": len(false_flags)}
        body = {"policy": detector.digest, "kinds": results, "thresholds": thresholds, **worst, **counts, **judged}
        sys.stdout.buffer.write(msgspec.json.encode(body | {"coverage": coverage, "notes": notes + caveats}) + b"\n")
    else:
        out = console()
        _print_figures(out, results, held_out)
        if coverage is not None:
            out.print(f"Coverage: {percent(coverage)} of claims were checked.")
        _print_thresholds(out, thresholds, caveats)
        print_judged(out, **judged)
        _print_worst(out, "Missed", missed, misses)
        _print_worst(out, "Falsely flagged", false_flags, misses)
    for note in notes:
        console(stderr=as_json).print(note, style="yellow", soft_wrap=True)
    if report:
        errors = [
            ("Missed", "Labelled bad, and allowed. Marks are the labels' own.", missed),
            ("Falsely flagged", "Labelled good. Some may be faults that the labels miss.", false_flags),
        ]
        write_page(
            report,
            "accuracy.html",
            ", ".join(map(str, files)),
            settings,
            notes=notes,
            results=results,
            tables=_tables(results),
            held_out=held_out,
            coverage=coverage,
            thresholds=thresholds,
            threshold_columns=_threshold_columns(thresholds),
            caveats=caveats,
            errors=[(title, detail, len(some), _cards(some, misses)) for title, detail, some in errors],
            **_charts(slices),
        )
        console(stderr=as_json).print(safe(f"Wrote {report}."), soft_wrap=True)
    failed = gate.check_eval((row.verdict for row in rows), results[_ALL]) if gate else 0
    return failed or (1 if reading.rejected else 0)


def _score(reading: LogReader, detector: Detector, held_out: bool) -> Iterator[Scored]:
    for conversation, labels, group in labelled(reading):
        if is_held_out(group) or not held_out:
            messages = conversation.last_only() if labels.expect else conversation.messages
            wordings = wordings_of(messages)
            for verdict, opinion in last_words(messages, detector):
                reading.count_answer((verdict.turn + 1) / len(messages))
                yield Scored(labels, group, verdict, wordings[verdict.message_id], opinion)


def _threshold_caveats(rows: Sequence[Scored], detector: Detector) -> Iterator[str]:
    if fixed := sum(has_own_threshold(row.verdict, detector.policy) for row in rows):
        yield f"An override sets its own review_at for {plural(fixed, 'answer')}, which every row leaves as decided."
    if detector.judge or detector.knowledge:
        yield "With a judge or a knowledge store, review_at can move risk itself, so run again with your choice."


def _threshold_columns(thresholds: Sequence[Threshold]) -> dict[str, str]:
    return {name: title for name, title in COLUMNS.items() if any(getattr(each, name) for each in thresholds)}


def _sample(rows: Sequence[Scored]) -> Sample:
    wrong = [row.labels.expect == "flag" for row in rows]
    return Sample(wrong, [r.flagged for r in rows], [r.verdict.risk for r in rows], [r.group for r in rows])


def _flag_or_allow(rows: Sequence[Scored]) -> list[Scored]:
    return [row for row in rows if row.labels.expect in ("flag", "allow")]


def _charts(slices: dict[str, list[Scored]]) -> dict[str, Any]:
    rows = [(row.labels.expect == "flag", row.verdict) for row in _flag_or_allow(slices[_ALL])]
    # A kind with few rows gives a noisy curve, and a kind with all the rows would repeat the overall curve.
    kinds = (kind for kind, some in slices.items() if _MIN_CURVE_ROWS <= len(_flag_or_allow(some)) < len(rows))
    largest = sorted(kinds, key=lambda kind: -len(slices[kind]))[:_MAX_CURVES]
    curves = {kind: curve for kind in (_ALL, *largest) if (curve := curve_of(_sample(_flag_or_allow(slices[kind]))))}
    undrawn = sum(kind not in curves and len(_flag_or_allow(some)) < len(rows) for kind, some in slices.items())
    return {"curves": curves, "undrawn": undrawn, "bins": list(bins_of(rows)), "checks": contributions(rows)}


def _cards(rows: Sequence[Scored], most: int) -> list[Card]:
    return [Card(row.verdict, row.wording, row.verdict.findings, row.labelled_spans) for row in rows[:most]]


def _tables(results: dict[str, dict[str, Any]]) -> dict[str, dict[str, str]]:
    """The tables of figures, with only the columns for which there are labels."""
    known = {heading: {n: t for n, t in titles.items() if results[_ALL][n]} for heading, titles in _TABLES.items()}
    return {heading: titles for heading, titles in known.items() if titles}


def figures(rows: Sequence[Scored]) -> dict[str, Any]:
    judged = _sample(_flag_or_allow(rows))
    sentences = [(row, *each) for row in rows if row.labels.expect for each in row.labels.sentences or ()]
    by_sentence = Sample(
        [is_wrong for *_, is_wrong in sentences],
        [row.flagged for row, *_ in sentences],
        [_risk_within(row.verdict, start, end) for row, start, end, _ in sentences],
        [row.group for row, *_ in sentences],
    )
    return {
        "answers": len(rows),
        "labelled_flag": int(judged.wrong.sum()),
        "labelled_allow": int((~judged.wrong).sum()),
        "precision": judged.precision(),
        "recall": judged.recall(),
        "f1": judged.f1(),
        "auroc": judged.auroc(),
        "false_flag_rate": judged.false_flags(),
        "accuracy": judged.accuracy(),
        "balanced_accuracy": judged.balanced_accuracy(),
        "recall_at_1_percent": judged.recall_at(0.01),
        "recall_at_5_percent": judged.recall_at(0.05),
        "sentence_auc_pr": by_sentence.average_precision(),
        "marked_f1": _marked_f1(
            [row for row in _flag_or_allow(rows) if row.labels.spans or row.labels.expect == "allow"]
        ),
        "unlabelled_flag_rate": _sample([row for row in rows if not row.labels.expect]).false_flags(),
    }


def _marked_f1(rows: Sequence[Scored]) -> Figure | None:
    """Character-level F1. Each answer gives three weighted rows: labelled and marked, only labelled, only marked."""
    if not any(row.labels.spans for row in rows):
        return None
    counts = []
    for row in rows:
        places = range(len(row.wording.answer))
        wrong = {place for start, end in row.labels.spans or () for place in places[start:end]}
        found = {place for each in row.verdict.findings if row.flagged for place in places[each.start : each.end]}
        counts += [len(wrong & found), len(wrong - found), len(found - wrong)]
    labels, marks = [True, True, False] * len(rows), [True, False, True] * len(rows)
    return Sample(labels, marks, [0] * len(counts), [row.group for row in rows for _ in range(3)], counts).f1()


def _risk_within(verdict: Verdict, start: int, end: int) -> float:
    return max((claim.risk for claim in verdict.claims if claim.start < end and claim.end > start), default=0.0)


def figure_cell(figure: Figure | None) -> Text:
    if figure is None:
        return Text("n/a", "dim")
    return Text.assemble(f"{figure.value:.3f}\n", (f"{figure.low:.2f}–{figure.high:.2f}", "dim"))


def _print_figures(out: Console, results: dict[str, dict[str, Any]], held_out: bool) -> None:
    for heading, titles in _tables(results).items():
        table = Table("Kind", "Answers", *titles.values(), box=box.SIMPLE_HEAD, collapse_padding=True, pad_edge=False)
        for column in table.columns:
            column.overflow = "fold"
        for kind, result in results.items():
            count = Text(f"{result['answers']:,}")
            if result["labelled_flag"]:
                count.append(f"\n{result['labelled_flag']:,} bad", "dim")
            table.add_row(safe(kind, "bold"), count, *(figure_cell(result[name]) for name in titles))
        out.print(heading, style="bold")
        print_trimmed(out, table)
    caution = "" if held_out else " Rows that the weights were fitted on flatter: see --held-out."
    out.print(f"Under each figure is its 95% interval.{caution}", style="dim")


def _print_thresholds(out: Console, thresholds: Sequence[Threshold], caveats: Sequence[str]) -> None:
    columns = _threshold_columns(thresholds)
    table = Table("", "Policy line", *columns.values(), "Flagged", box=box.SIMPLE_HEAD, pad_edge=False)
    for column in table.columns[2:]:
        column.justify = "right"
    for row in thresholds:
        cells = (percent(figure.value) if (figure := getattr(row, name)) else "n/a" for name in columns)
        mark, style = ("current", "bold") if row.current else ("", "")
        table.add_row(mark, row.policy, *cells, f"{row.flagged:,}", style=style)
    out.print("\nAt other thresholds", style="bold")
    print_trimmed(out, table)
    advice = "Review load is the flagged share of all answers. To choose a row, set its values in your --policy file."
    for line in (advice, *caveats):
        out.print(line, style="dim", soft_wrap=True)


def _print_worst(out: Console, title: str, rows: Sequence[Scored], most: int) -> None:
    if not (rows and most):
        return
    extent = f"the worst {most}; --misses N lists more" if len(rows) > most else "worst first"
    out.print(Text(f"\n{title}: {plural(len(rows), 'answer')}, {extent}", "bold"))
    for row in rows[:most]:
        verdict = row.verdict
        out.print(
            safe(verdict.conversation_id, "cyan") + Text(f"  risk {verdict.risk:.2f}  {describe_coverage(verdict)}")
        )
        print_trimmed(out, Padding.indent(marked(row.wording, verdict.findings, row.labelled_spans), 2))
        if verdict.findings:
            first, *others = verdict.findings
            more = f" (and {plural(len(others), 'more finding')})" if others else ""
            print_trimmed(out, Padding.indent(safe(f"{first.type}: {first.reason}{more}", "dim"), 2))
