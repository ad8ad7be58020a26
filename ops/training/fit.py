"""`doubtline fit`: refits the risk model on labelled conversations, and writes it as TOML."""

import textwrap
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import tomlkit

from doubtline.connectors.logs import Logs, Options
from doubtline.connectors.phrases import plural
from doubtline.ops.commands.outputs import check_outputs
from doubtline.ops.evaluation.labels import is_held_out, labelled
from doubtline.ops.terminal import LogReader, console
from doubtline.ops.training.examples import FITTED, FitExample, FitExamples
from doubtline.ops.training.logistic import Floats, fit_logistic
from doubtline.schemas.errors import DoubtlineError
from doubtline.streams.detect.risk import FORMAT, Features, Weights
from doubtline.streams.detector import Detector
from doubtline.streams.ports.verifier import Prediction, Verifier

# What each family's heads for the model read. Cross-validation found little gain in any other feature.
_GROUNDING = ("entailment_odds", "contradiction_odds", "marked_odds", "words_odds")
MODEL_HEAD_FEATURES = {
    "context": ("entailment_odds", "words_odds", "first_person"),
    "long_context": _GROUNDING,
    "conversation": (*_GROUNDING, "looked_up_value_missing", "value_clashes"),
    "multilingual": ("entailment_odds", "words_odds", "novel_grams", "translated"),
    "history": ("contradiction_odds", "words_odds"),
    "action": ("contradiction_odds", "rule"),
}
_PENALTY = 1.0
_UNPENALISED_SCALE = 5.0  # a feature this large is all but free of the penalty
FEWEST = 30  # wrong claims, and as many right ones, for a family to be refitted
_LOST_TO_EXIT = 0.03  # the share of caught claims that leaving early may cost
# Halfway, the model mostly sees shared words, and misses a contradiction in the source's own.
# Short answers cost little to finish, so they leave early only when their risk is tiny.
_HIGHEST_EXIT, _HIGHEST_EXIT_OF_LONG = 0.03, 0.2
_LINE = 118


def fit(files: Sequence[Path], out: Path, detector: Detector, options: Options | None = None) -> int:
    check_outputs({"--out": out}, files)
    examples = FitExamples()
    with LogReader(Logs(files, options)) as reader:
        for conversation, labels, group in labelled(reader):
            if labels.expect in ("flag", "allow") and not is_held_out(group):
                examples.add(conversation, labels, detector)
                reader.count_answer()
    weights, families = fit_words(detector.weights, examples)
    if not families:
        raise DoubtlineError(
            f"too few labels: fitting needs {FEWEST} wrong claims and {FEWEST} right ones of one family"
        )
    weights, _ = fit_model_heads(weights, examples, detector.verifier)
    fitted_on = ", ".join(f"{Path(name).name!a} ({plural(count, 'row')})" for name, count in examples.rows.items())
    summary = f"Refitted {', '.join(families)} on {fitted_on}."
    out.write_text(as_toml(weights, summary), encoding="utf-8")
    console().print(f"{summary} Measure with `doubtline eval --held-out --weights`.")
    return 1 if reader.rejected else 0


def fit_words(weights: Weights, examples: FitExamples) -> tuple[Weights, list[str]]:
    """The heads that need no model, and the families that had enough labels."""
    by_family = {family: _of_family(examples.without_model, family) for family in FITTED}
    heads = {
        family: {"words": _head(rows, [each.signal.features for each in rows])}
        for family, rows in by_family.items()
        if _has_enough(rows)
    }
    fitted = list(heads)
    if "context" in heads and "long_context" not in heads:  # long answers should follow the user's labels too
        heads["long_context"] = heads["context"]
    return _with_heads(weights, heads), fitted


def fit_model_heads(weights: Weights, examples: FitExamples, verifier: Verifier | None) -> tuple[Weights, list[str]]:
    fitted = [family for family in MODEL_HEAD_FEATURES if _has_enough(_of_family(examples.with_model, family))]
    for family in fitted:
        read = _of_family(examples.with_model, family)
        if family == "multilingual" and verifier and (multilingual := verifier.multilingual()):
            read += _read_by(multilingual, _of_family(examples.with_model, "long_context"))
        final = [each.signal.prediction for each in read if each.signal.prediction]
        weights = _with_heads(weights, {family: {final[0].tier: _model_head(weights, family, read, final)}})
        if skimmed := [each for each in read if each.early and each.early.tier == "early"]:
            early = [each.early for each in skimmed if each.early]
            weights = _with_heads(weights, {family: {"early": _model_head(weights, family, skimmed, early)}})
            exits = weights.exits | {family: _early_exit_risk(weights, family, skimmed)}
            weights = msgspec.structs.replace(weights, exits=exits)
    return weights, fitted


def _read_by(multilingual: Verifier, english: Sequence[FitExample]) -> list[FitExample]:
    """Few long answers are labelled in other languages, so English ones show how far to trust that verifier."""
    pairs = [each.signal.pair for each in english if each.signal.pair]
    return [
        replace(each, signal=replace(each.signal, prediction=prediction), early=None)
        for each, prediction in zip(english, multilingual.read(pairs), strict=True)
    ]


def _with_heads(weights: Weights, heads: dict[str, dict[str, dict[str, float]]]) -> Weights:
    joined = {family: old | heads.get(family, {}) for family, old in weights.heads.items()}
    return msgspec.structs.replace(weights, version=FORMAT, heads=joined)


def _of_family(examples: Sequence[FitExample], family: str) -> list[FitExample]:
    return [each for each in examples if each.signal.family == family]


def _has_enough(examples: Sequence[FitExample]) -> bool:
    wrong = sum(each.is_wrong for each in examples)
    return min(wrong, len(examples) - wrong) >= FEWEST


def _targets(examples: Sequence[FitExample]) -> tuple[Floats, Floats]:
    """Labels and sample weights. A file counts by the square root of its size, so that none drowns the rest."""
    sizes = Counter(each.source for each in examples)
    shares = np.array([each.weight / sizes[each.source] ** 0.5 for each in examples])
    return np.array([each.is_wrong for each in examples], float), shares / shares.mean()


def _model_head(
    weights: Weights, family: str, examples: Sequence[FitExample], predictions: Sequence[Prediction]
) -> dict[str, float]:
    read = zip(examples, predictions, strict=True)
    rows = [weights.inputs(family, each.signal.features, prediction) for each, prediction in read]
    return _head(examples, [{name: row.get(name, 0.0) for name in MODEL_HEAD_FEATURES[family]} for row in rows])


def _head(examples: Sequence[FitExample], rows: Sequence[Features]) -> dict[str, float]:
    """With one bias for all, a head would learn which file a row resembles, and how often that file is wrong.

    So each file gets a bias of its own. Of those with enough labels the lowest is kept, which errs towards silence.
    """
    by_file = [{**row, f"file {each.source}": _UNPENALISED_SCALE} for each, row in zip(examples, rows, strict=True)]
    head = _regression(examples, by_file)
    offsets = {
        source: _UNPENALISED_SCALE * head.pop(f"file {source}", 0.0) for source in {each.source for each in examples}
    }
    telling = [source for source in offsets if _has_enough([each for each in examples if each.source == source])]
    wrong = Counter(each.source for each in examples if each.is_wrong)
    most_wrong = max(wrong, key=lambda source: wrong[source], default=min(offsets))
    return head | {"bias": round(head["bias"] + min(offsets[source] for source in telling or [most_wrong]), 3)}


def _regression(examples: Sequence[FitExample], rows: Sequence[Features]) -> dict[str, float]:
    names = sorted({name for row in rows for name, value in row.items() if value != rows[0].get(name)})
    matrix = np.array([[row.get(name, 0.0) for name in names] for row in rows], float)
    coefficients, bias = fit_logistic(matrix, *_targets(examples), _PENALTY)
    ranked = sorted(zip(names, coefficients.round(3).tolist(), strict=True), key=lambda pair: -pair[1])
    return {"bias": round(bias, 3), **dict(ranked)}


def _early_exit_risk(weights: Weights, family: str, examples: Sequence[FitExample]) -> float:
    """The highest early risk that loses no more than the allowed share of the claims that the whole model catches."""
    caught = [
        weights.score(family, each.signal.features, each.early)
        for each in examples
        if each.is_wrong and weights.score(family, each.signal.features, each.signal.prediction) >= 0.5
    ]
    highest = _HIGHEST_EXIT_OF_LONG if family == "long_context" else _HIGHEST_EXIT
    return round(min(float(np.quantile(caught, _LOST_TO_EXIT)), highest), 3) if caught else 0.0


def as_toml(weights: Weights, summary: str) -> str:
    about = f"{summary} A signal's risk is the logistic function of its bias plus each feature times its weight."
    comment = textwrap.fill(about, _LINE, initial_indent="# ", subsequent_indent="# ")
    return f"{comment}\n{tomlkit.dumps(msgspec.to_builtins(weights))}"
