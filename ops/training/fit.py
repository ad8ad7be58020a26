"""`doubtline fit`: refits the risk model on labelled conversations, and writes it as TOML."""

import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from doubtline.connectors.logs import Logs, Options
from doubtline.connectors.phrases import plural
from doubtline.ops.commands.outputs import check_outputs
from doubtline.ops.evaluation.labels import draw, is_held_out, labelled
from doubtline.ops.terminal import LogReader, console
from doubtline.ops.training.examples import FITTED, Example, Examples
from doubtline.ops.training.logistic import Floats, fit_logistic
from doubtline.schemas.errors import DoubtlineError
from doubtline.streams.detect.risk import Probe, Weights, label_features
from doubtline.streams.detector import Detector
from doubtline.streams.ports.verifier import EARLY_LAYER, LATE_LAYER, digest_of

# By family and name: the layer that a probe reads, and its L2 penalty, which cross-validation chose.
PROBES = {
    "context": {"early_probe": (EARLY_LAYER, 40.0), "late_probe": (LATE_LAYER, 30.0)},
    "long_context": {"long_early_probe": (EARLY_LAYER, 20.0), "long_late_probe": (LATE_LAYER, 30.0)},
    "history": {"history_probe": (LATE_LAYER, 30.0)},
}
# History's learns from written rows alone, and their style with them. On real dialogues its head does better for being
# mixed with the one that has no probe.
_TRUST = {"history": 0.5}
_EXITS = {"context": "exit_below", "long_context": "long_exit_below"}
_PENALTY = 1.0
_FREE = 5.0  # a feature this large is all but free of the penalty
_FOLDS = 5
_FEWEST = 30  # wrong claims, and as many right ones, for a family to be refitted
_LOST_TO_EXIT = 0.02  # the share of caught claims that leaving early may cost
_HIGHEST_EXIT = 0.15  # above it, the small doubts that add up to a flag are lost

Rows = list[dict[str, float]]


def fit(files: Sequence[Path], out: Path, detector: Detector, options: Options | None = None) -> int:
    check_outputs({"--out": out}, files)
    examples = Examples()
    with LogReader(Logs(files, options)) as reading:
        for conversation, labels, group in labelled(reading):
            if labels.expect in ("flag", "allow") and not is_held_out(group):
                examples.add(conversation, labels, group, detector)
                reading.count_answer()
    weights, refitted = fit_weights(examples, detector)
    counts = examples.rows
    fitted_on = ", ".join(f"{Path(name).name!a} ({plural(count, 'row')})" for name, count in counts.items())
    out.write_text("\n".join(_toml(weights, fitted_on, refitted)), encoding="utf-8")
    console().print(
        f"Refitted {', '.join(refitted)} on {fitted_on}. Measure with `doubtline eval --held-out --weights`."
    )
    return 1 if reading.rejected else 0


def fit_weights(examples: Examples, detector: Detector) -> tuple[Weights, list[str]]:
    base = detector.weights
    families = [family for family in FITTED if _has_enough(_of(examples.with_model or examples.without_model, family))]
    if not families:
        raise DoubtlineError(
            f"too few labels: fitting needs {_FEWEST} wrong claims and {_FEWEST} right ones of one family"
        )
    weights = base
    if detector.verifier and any(map(_has_states, examples.with_model)):  # another model's probes are of no use
        weights = replace(base, probes=detector.usable_weights.probes, probe_model=digest_of(detector.verifier))
    for family in families:
        weights = _fit_family(weights, family, examples)
    if "context" in families and "long_context" not in families:
        heads = weights.heads | {"long_context": weights.heads["context"]}
        offsets = {family: offset for family, offset in base.offsets.items() if "context" not in family}
        weights = replace(weights, heads=heads, long_exit_below=None, offsets=offsets)
    return weights, families


def _fit_family(weights: Weights, family: str, examples: Examples) -> Weights:
    read = [each for each in _of(examples.with_model, family) if each.signal.prediction]
    rows = [
        {**each.signal.features, **label_features(each.signal.prediction)} for each in read if each.signal.prediction
    ]
    # Without the model, the heads that need it stay as they are.
    heads = {"nli": _fit_head(read, rows)} if read else dict(weights.heads[family])
    heads = {"words": {}} | heads | {"words": _fit_words(_of(examples.without_model, family))}
    own = PROBES.get(family, {}) if read and all(map(_has_states, read)) else {}
    probes = {name: _fit_probe(name, read, rows, *how) for name, how in own.items()}
    if probes:
        trust, plain = _TRUST.get(family, 1.0), heads["nli"]
        heads["probe"] = {
            name: round(trust * weight + (1 - trust) * plain.get(name, 0.0), 3)
            for name, weight in _fit_head(read, rows).items()
        }
    weights = replace(weights, heads=weights.heads | {family: heads}, probes=weights.probes | probes)
    if not probes or family not in _EXITS:
        return weights
    early = [{name: value for name, value in row.items() if _is_known_at(EARLY_LAYER, name)} for row in rows]
    weights = replace(weights, heads=weights.heads | {family: heads | {"early": _fit_head(read, early)}})
    return replace(weights, **{_EXITS[family]: _exit_threshold(weights, family, read, rows, early)})


def _of(examples: Sequence[Example], family: str) -> list[Example]:
    return [each for each in examples if each.signal.family == family]


def _has_enough(examples: Sequence[Example]) -> bool:
    wrong = sum(each.is_wrong for each in examples)
    return min(wrong, len(examples) - wrong) >= _FEWEST


def _has_states(example: Example) -> bool:
    return example.signal.prediction is not None and LATE_LAYER in example.signal.prediction.hidden


def _targets(examples: Sequence[Example]) -> tuple[Floats, Floats]:
    """Labels and weights. A file counts by the square root of its size, so that a large one cannot drown the rest."""
    sizes = Counter(each.source for each in examples)
    weights = np.array([each.weight / sizes[each.source] ** 0.5 for each in examples])
    return np.array([each.is_wrong for each in examples], float), weights / weights.mean()


def _matrix(rows: Rows, names: Sequence[str]) -> Floats:
    return np.array([[row.get(name, 0.0) for name in names] for row in rows], float)


def _fit_probe(name: str, examples: list[Example], rows: Rows, layer: int, penalty: float) -> Probe:
    """Fits a probe beside the other features, so that it learns what they miss.

    Each row gets the score of a probe that never saw its group, so that the heads do not trust the probe too far.
    """
    names = sorted({each for row in rows for each in row if _is_known_at(layer, each) and not each.endswith("_probe")})
    hidden = np.array([each.signal.prediction.hidden[layer] for each in examples if each.signal.prediction], float)
    centre, scale = hidden.mean(axis=0), (_PENALTY / penalty) ** 0.5
    features = np.column_stack([(hidden - centre) * scale, _matrix(rows, names)])
    labels, weights = _targets(examples)

    def direction(used: NDArray[np.bool_]) -> Floats:
        coefficients, _ = fit_logistic(features[used], labels[used], weights[used], _PENALTY)
        return np.asarray(coefficients[: len(centre)] * scale)

    folds = np.array([int(draw(f"fold {each.group}") * _FOLDS) for each in examples])
    for fold in range(_FOLDS):
        scores = (hidden - centre) @ direction(folds != fold)
        for index in np.flatnonzero(folds == fold):
            rows[index][name] = float(scores[index])
    final = direction(folds >= 0).round(4)
    return Probe(layer, round(float(-centre @ final), 4), tuple(final.tolist()))


def _is_known_at(layer: int, feature: str) -> bool:
    from_labels = ("entailment", "contradiction", "confirmed_clash", "late_probe")
    return layer > EARLY_LAYER or not any(part in feature for part in from_labels)


def _fit_words(examples: Sequence[Example]) -> dict[str, float]:
    """Words tell so little that this head would learn which file a row resembles, and how often that file is wrong.

    So each file gets a bias of its own. Of those with enough labels the lowest is kept, which errs towards silence.
    """
    head = _fit_head(examples, [{**each.signal.features, f"file {each.source}": _FREE} for each in examples])
    offsets = {source: _FREE * head.pop(f"file {source}", 0.0) for source in {each.source for each in examples}}
    telling = [source for source in offsets if _has_enough([each for each in examples if each.source == source])]
    wrong = Counter(each.source for each in examples if each.is_wrong)
    most_wrong = max(wrong, key=lambda source: wrong[source], default=min(offsets))
    return head | {"bias": round(head["bias"] + min(offsets[source] for source in telling or [most_wrong]), 3)}


def _fit_head(examples: Sequence[Example], rows: Rows) -> dict[str, float]:
    names = sorted({name for row in rows for name, value in row.items() if value != rows[0].get(name)})
    coefficients, bias = fit_logistic(_matrix(rows, names), *_targets(examples), _PENALTY)
    ranked = sorted(zip(names, coefficients.round(3).tolist(), strict=True), key=lambda pair: -pair[1])
    return {"bias": round(bias, 3), **dict(ranked)}


def _exit_threshold(weights: Weights, family: str, read: list[Example], rows: Rows, early_rows: Rows) -> float:
    """The highest that loses no more than the allowed share of the caught claims, in every file."""
    early_scores: dict[str, list[float]] = {}
    for each, row, early in zip(read, rows, early_rows, strict=True):
        if each.is_wrong and weights.score(family, row) >= 0.5:
            early_scores.setdefault(each.source, []).append(weights.score(family, early))
    lowest = min((float(np.quantile(scores, _LOST_TO_EXIT)) for scores in early_scores.values()), default=0.0)
    return round(min(lowest, _HIGHEST_EXIT), 3)


def _toml(weights: Weights, fitted_on: str, refitted: Sequence[str]) -> Iterator[str]:
    about = (
        f"Written by `doubtline fit`, which refitted {', '.join(refitted)} on {fitted_on}. The other families are set "
        "and not fitted. A doubt's risk is the logistic function of its bias plus each feature times its weight."
    )
    yield from textwrap.wrap(about, 118, initial_indent="# ", subsequent_indent="# ")
    yield f'version = {weights.version}\nprobe_model = "{weights.probe_model}"'
    yield f"accumulation = {weights.accumulation}\nexit_below = {weights.exit_below}"
    yield from [f"long_exit_below = {weights.long_exit_below}"] * (weights.long_exit_below is not None)
    yield "\n[offsets]"
    yield from (f"{family} = {offset}" for family, offset in weights.offsets.items())
    yield ""
    for family, heads in weights.heads.items():
        for tier, head in heads.items():
            yield f"[heads.{family}.{tier}]"
            yield from (f"{name} = {weight}" for name, weight in head.items())
            yield ""
    for name, probe in weights.probes.items():
        yield f"[probes.{name}]\nlayer = {probe.layer}\nbias = {probe.bias}\nweights = ["
        numbers = " ".join(f"{weight:.4f}," for weight in probe.weights)
        yield from textwrap.wrap(numbers, 118, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False)
        yield "]\n"
