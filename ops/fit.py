"""`doubtline fit`: refits the risk model on labelled conversations, and writes it as TOML."""

import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from doubtline.connectors.logs import Logs, Options
from doubtline.ops.examples import FITTED, Example, Examples
from doubtline.ops.labels import draw, is_held_out, labelled
from doubtline.ops.logistic import Floats, fit_logistic
from doubtline.ops.terminal import Reading, console, plural
from doubtline.schemas.errors import DoubtlineError
from doubtline.streams.detector import Detector
from doubtline.streams.nli import EARLY_LAYER, LATE_LAYER, digest_of
from doubtline.streams.weights import Probe, Weights, label_features

# name: the layer that it reads, the families that it serves, and its L2 penalty (chosen by cross-validation).
# History has none: one learnt the style of the written rows, and did worse than the labels on real dialogues.
PROBES = {
    "early_probe": (EARLY_LAYER, ("context",), 20.0),
    "late_probe": (LATE_LAYER, ("context", "conversation"), 40.0),
    "long_early_probe": (EARLY_LAYER, ("long_context",), 20.0),
    "long_late_probe": (LATE_LAYER, ("long_context",), 30.0),
}
_PENALTY = 1.0
_FREE = 5.0  # a feature this large is all but free of the penalty
_FOLDS = 5
_FEWEST = 30  # wrong claims, and as many right ones, for a family to be refitted
_LOST_TO_EXIT = 0.02  # the share of caught claims that leaving early may cost
_HIGHEST_EXIT = 0.1  # above it, the small doubts that add up to a flag are lost

Rows = list[dict[str, float]]


def fit(files: Sequence[Path], out: Path, detector: Detector, options: Options | None = None) -> int:
    if not out.parent.is_dir():
        raise DoubtlineError(f"{out.parent}: no such folder")
    examples = Examples()
    with Reading(Logs(files, options)) as reading:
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
    read = [each for each in _of(examples.with_model, *families) if each.doubt.reading]
    rows = [{**each.doubt.features, **label_features(each.doubt.reading)} for each in read if each.doubt.reading]
    weights = base
    # Probes serve several families, so they can be refitted only when all of those are.
    ready = [name for name, (_, served, _) in PROBES.items() if set(served) <= set(families)]
    if detector.nli and "late_probe" in ready and all(_has_states(each) for each in read):
        probes = {name: _fit_probe(name, read, rows) for name in ready}
        weights = replace(base, probes=probes, probe_model=digest_of(detector.nli))
    elif detector.usable_weights.probes:
        for each, row in zip(read, rows, strict=True):
            row |= base.features_of(each.doubt.reading)
    heads = {family: _fit_family(family, examples, read, rows) for family in families}
    if not read:  # without the model, the heads that need it stay as they are
        heads = {family: base.heads[family] | fitted for family, fitted in heads.items()}
    if "context" in heads and "long_context" not in heads:
        offsets = {family: offset for family, offset in base.offsets.items() if family != "long_context"}
        heads["long_context"], weights = heads["context"], replace(weights, long_exit_below=None, offsets=offsets)
    weights = replace(weights, heads=base.heads | heads)
    for family, name in (("context", "exit_below"), ("long_context", "long_exit_below")):
        if family in families and any("early_probe" in row for row in rows):
            weights = replace(weights, **{name: _exit_threshold(weights, family, read, rows)})
    return weights, families


def _of(examples: Sequence[Example], *families: str) -> list[Example]:
    return [each for each in examples if each.doubt.family in families]


def _has_enough(examples: Sequence[Example]) -> bool:
    wrong = sum(each.is_wrong for each in examples)
    return min(wrong, len(examples) - wrong) >= _FEWEST


def _has_states(example: Example) -> bool:
    return example.doubt.reading is not None and LATE_LAYER in example.doubt.reading.hidden


def _targets(examples: Sequence[Example]) -> tuple[Floats, Floats]:
    """Labels and weights. A file counts by the square root of its size, so that a large one cannot drown the rest."""
    sizes = Counter(each.source for each in examples)
    weights = np.array([each.weight / sizes[each.source] ** 0.5 for each in examples])
    return np.array([each.is_wrong for each in examples], float), weights / weights.mean()


def _matrix(rows: Rows, names: Sequence[str]) -> Floats:
    return np.array([[row.get(name, 0.0) for name in names] for row in rows], float)


def _fit_probe(name: str, read: list[Example], all_rows: Rows) -> Probe:
    """Fits a probe beside the other features, so that it learns what they miss.

    Each row gets the score of a probe that never saw its group, so that the heads do not trust the probe too far.
    """
    layer, families, penalty = PROBES[name]
    examples = _of(read, *families)
    rows = [row for each, row in zip(read, all_rows, strict=True) if each.doubt.family in families]
    names = sorted({feature for row in rows for feature in row if _is_known_at(layer, feature)} - set(PROBES))
    hidden = np.array([each.doubt.reading.hidden[layer] for each in examples if each.doubt.reading], float)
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


def _fit_family(family: str, examples: Examples, read: list[Example], all_rows: Rows) -> dict[str, dict[str, float]]:
    plain = _of(examples.without_model, family)
    heads = {"words": _fit_words(plain)}
    rows = [row for each, row in zip(read, all_rows, strict=True) if each.doubt.family == family]
    if rows:
        own = [name for name, (_, families, _) in PROBES.items() if family in families]
        heads["nli"] = _fit_head(_of(read, family), rows, list(PROBES))
        if own and own[0] in rows[0]:
            heads["probe"] = _fit_head(_of(read, family), rows, [name for name in PROBES if name not in own])
        if any(PROBES[name][0] == EARLY_LAYER and name in rows[0] for name in own):
            later = [name for name in rows[0] if not _is_known_at(EARLY_LAYER, name) or name in PROBES.keys() - own]
            heads["early"] = _fit_head(_of(read, family), rows, later)
    return heads


def _fit_words(examples: Sequence[Example]) -> dict[str, float]:
    """Words tell so little that this head would learn which file a row resembles, and how often that file is wrong.

    So each file gets a bias of its own, and the lowest is kept, which errs towards silence.
    """
    head = _fit_head(examples, [{**each.doubt.features, f"file {each.source}": _FREE} for each in examples], ())
    offsets = [_FREE * head.pop(f"file {source}", 0.0) for source in {each.source for each in examples}]
    return head | {"bias": round(head["bias"] + min(offsets), 3)}


def _fit_head(examples: Sequence[Example], rows: Rows, without: Sequence[str]) -> dict[str, float]:
    names = sorted({name for row in rows for name, value in row.items() if value != rows[0].get(name)} - set(without))
    coefficients, bias = fit_logistic(_matrix(rows, names), *_targets(examples), _PENALTY)
    ranked = sorted(zip(names, coefficients.round(3).tolist(), strict=True), key=lambda pair: -pair[1])
    return {"bias": round(bias, 3), **dict(ranked)}


def _exit_threshold(weights: Weights, family: str, read: list[Example], rows: Rows) -> float:
    """The highest that loses no more than the allowed share of the caught claims, in every file."""
    early_scores: dict[str, list[float]] = {}
    tiers = dict.fromkeys(PROBES, 0.0)
    for each, row in zip(read, rows, strict=True):
        # A probe's name among the features chooses the head, and each family's rows hold only its own probes.
        if each.is_wrong and each.doubt.family == family and weights.score(family, tiers | row) >= 0.5:
            early = {name: value for name, value in (tiers | row).items() if _is_known_at(EARLY_LAYER, name)}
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
