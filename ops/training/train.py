"""`doubtline train`: labelled conversations in; an adapter, its weights and held-out figures out."""

import json
import random
import shutil
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from rich.table import Table
from tqdm import tqdm

from doubtline.connectors.logs import Conversation, Logs, Options
from doubtline.connectors.model import loading, models
from doubtline.connectors.model.deberta import WINDOW, supports
from doubtline.connectors.phrases import plural
from doubtline.connectors.settings import WEIGHTS_FILE, Detection
from doubtline.ops.evaluation.labels import Labels, draw, is_held_out, labelled
from doubtline.ops.evaluation.metrics import Sample
from doubtline.ops.terminal import LogReader, console, print_trimmed, safe
from doubtline.ops.training import loop
from doubtline.ops.training.examples import FitExamples, source_of
from doubtline.ops.training.fit import FEWEST, as_toml, fit_model_heads
from doubtline.ops.training.pairs import TrainingPair, training_pairs
from doubtline.schemas.errors import DoubtlineError
from doubtline.streams.detector import Detector, digest_parts
from doubtline.streams.engines.embedded.engine import verdicts_of

_CALIBRATING = 0.30, 0.43  # the groups whose draw is in this range fit the weights, and are not trained on
_MOST_CALIBRATING, _MOST_MEASURED = 250, 500  # rows of one file, since each costs a run of the model
_CHECKPOINTS = "checkpoints"

LabelledRow = tuple[Conversation, Labels, str]


@dataclass(frozen=True)
class Recipe:
    files: Sequence[Path]
    extra: Sequence[Path] = ()  # files of which nothing is held out
    train_only: Sequence[Path] = ()  # the same, and none of their rows fits the weights
    most: Mapping[str, int] = field(default_factory=dict)  # claims to take from a file, by its name before the dot
    minutes: float | None = None
    from_scratch: bool = False
    options: Options | None = None


@dataclass
class _Split:
    """Rows by file."""

    training: dict[str, list[LabelledRow]] = field(default_factory=lambda: defaultdict(list))
    calibrating: dict[str, list[LabelledRow]] = field(default_factory=lambda: defaultdict(list))
    held_out: dict[str, list[LabelledRow]] = field(default_factory=lambda: defaultdict(list))
    rejected: int = 0


def train(recipe: Recipe, out: Path, settings: Detection) -> int:
    if settings.model and settings.model.resolve() == out.resolve():
        raise DoubtlineError("--out is the folder of the model that training starts from; choose another")
    split = _split(recipe)
    before = settings.detector()
    pairs = _pairs(split, recipe.most, Detector(policy=before.policy, weights=before.weights))
    english, others = ([each for each in pairs if each.is_english == wanted] for wanted in (True, False))
    if not (_has_enough(english) or _has_enough(others)):
        wrong = sum(not each.allowed[0] for each in pairs)
        raise DoubtlineError(
            f"too few labels: training needs {FEWEST} wrong claims and {FEWEST} right ones beside the held-out rows, "
            f"and found {wrong} and {len(pairs) - wrong}"
        )
    out.mkdir(parents=True, exist_ok=True)
    (out / loading.MULTILINGUAL_FOLDER / loading.ADAPTER_FILE).unlink(missing_ok=True)  # of an earlier run
    trained = _train_one(loading.find_model(settings.model), english, out, recipe, settings)
    has_own = settings.model and (settings.model / loading.MULTILINGUAL_FOLDER).is_dir()
    if (_has_enough(others) or has_own) and (files := loading.find_multilingual(settings.model)):
        # What it learns from English carries over.
        borrowed = random.Random(0).sample(english, min(len(english), len(others))) if _has_enough(others) else []
        if _train_one(files, others + borrowed, out / loading.MULTILINGUAL_FOLDER, recipe, settings):
            trained += len(others)

    after = replace(before, verifier=loading.load_model(out, settings.exact))
    examples = FitExamples()
    for conversation, labels, _ in tqdm(_first(split.calibrating, _MOST_CALIBRATING), "Calibrating", disable=None):
        examples.add(conversation, labels, after)
    weights, families = fit_model_heads(before.weights, examples, after.verifier)
    refitted = ", ".join(families) or "no head"
    amount = f"up to {trained:,}" if recipe.minutes else f"{trained:,} of {len(pairs):,}"
    summary = f"Trained on {amount} claims, and refitted {refitted} on other rows."
    (out / WEIGHTS_FILE).write_text(as_toml(weights, summary), encoding="utf-8")
    _compare(split, before, replace(after, weights=weights))
    for folder in (out, out / loading.MULTILINGUAL_FOLDER):
        shutil.rmtree(folder / _CHECKPOINTS, ignore_errors=True)
    console().print(safe(f"{summary} Use it with --model {out}"), soft_wrap=True)
    return 1 if split.rejected else 0


def _split(recipe: Recipe) -> _Split:
    split, measured = _Split(), set()
    uses = (recipe.files, True, True), (recipe.extra, False, True), (recipe.train_only, False, False)
    for files, holds_out, calibrates in uses:
        if not files:
            continue
        with LogReader(Logs(files, recipe.options)) as reader:
            for row in labelled(reader):
                conversation, labels, group = row
                is_calibrating = calibrates and _CALIBRATING[0] <= draw(group) < _CALIBRATING[1]
                part = split.held_out if holds_out and is_held_out(group) else split.training
                if part is split.held_out:
                    measured.add(group)
                if labels.expect in ("flag", "allow") and (holds_out or group not in measured):
                    (split.calibrating if is_calibrating else part)[source_of(conversation)].append(row)
        split.rejected += reader.rejected
    return split


def _shuffled(rows: Sequence[LabelledRow]) -> list[LabelledRow]:
    return random.Random(0).sample(rows, len(rows))


def _first(by_file: Mapping[str, list[LabelledRow]], most: int) -> list[LabelledRow]:
    return [row for rows in by_file.values() for row in _shuffled(rows)[:most]]


def _pairs(split: _Split, most: Mapping[str, int], detector: Detector) -> list[TrainingPair]:
    names = {source: Path(source).name.partition(".")[0] for source in split.training}
    if unknown := sorted(set(most) - set(names.values())):
        raise DoubtlineError(f"--most names {unknown[0]}, but no file of that name has rows to train on")
    found: dict[tuple[str, str], TrainingPair] = {}
    taken = Counter[str]()
    for conversation, labels, _ in tqdm(_first(split.training, 2**63), "Reading claims", disable=None):
        name, known = names[source_of(conversation)], len(found)
        if name not in most or taken[name] < most[name]:
            for pair in training_pairs(conversation, labels, detector):
                found.setdefault((pair.premise, pair.hypothesis), pair)
            taken[name] += len(found) - known
    return list(found.values())


def _has_enough(pairs: Sequence[TrainingPair]) -> bool:
    right = sum(each.allowed[0] for each in pairs)
    return min(right, len(pairs) - right) >= FEWEST


def _train_one(
    files: loading.ModelFiles, pairs: Sequence[TrainingPair], out: Path, recipe: Recipe, settings: Detection
) -> int:
    """Gives the number of pairs that it trained on. With too few, it keeps the adapter that is in use."""
    config = json.loads((files.base / "config.json").read_text(encoding="utf-8"))
    if not (supports(config) and (files.base / "model.safetensors").is_file()):
        raise DoubtlineError(f"only a DeBERTa-v3 model.safetensors can be trained, and {files.base} has none")
    (out / _CHECKPOINTS).mkdir(parents=True, exist_ok=True)
    adapter = files.adapter
    if _has_enough(pairs):
        start = None if recipe.from_scratch else adapter
        base = models.Deberta(files.base / "model.safetensors", config, None, settings.exact, threads=1)
        # Other rows or another start must not go on from this checkpoint.
        checkpoint = out / _CHECKPOINTS / f"{digest_parts(base.identity, start and start.identity, pairs)}.pt"
        tokenizer = models.open_tokenizer(files.base, min(WINDOW, config["max_position_embeddings"]))
        layout = "{desc}: {percentage:3.0f}% |{bar}| {elapsed}<{remaining}{postfix}"
        with tqdm(desc=f"Training on {plural(len(pairs), 'claim')}", total=1, bar_format=layout, mininterval=5) as bar:

            def report(done: float, loss: float) -> None:
                bar.set_postfix_str(f"loss {loss:.2f}", refresh=False)
                bar.update(done - bar.n)

            adapter = loop.train(base, tokenizer, start, pairs, checkpoint, recipe.minutes, report)
            bar.update(1 - bar.n)
    if adapter:
        (out / loading.ADAPTER_FILE).write_bytes(adapter.to_bytes())
    if settings.model and files.base.is_relative_to(settings.model):  # the user's own base, which the hub does not have
        for name in ("config.json", "tokenizer.json", "model.safetensors"):
            shutil.copyfile(files.base / name, out / name)
    return len(pairs) if _has_enough(pairs) else 0


def _compare(split: _Split, before: Detector, after: Detector) -> None:
    table = Table("Held out", "Rows", "", "AUROC", "Recall", "False flags", box=None)
    for source, rows in split.held_out.items():
        rows = _shuffled(rows)[:_MOST_MEASURED]
        for label, detector in (("before", before), ("after", after)):
            progress = tqdm(rows, f"Measuring {label}", leave=False, disable=None)
            verdicts = [list(verdicts_of(conversation.last_only(), detector))[-1] for conversation, _, _ in progress]
            wrong, flagged = (
                [each[1].expect == "flag" for each in rows],
                [each.decision != "ALLOW" for each in verdicts],
            )
            sample = Sample(wrong, flagged, [each.risk for each in verdicts], [each[2] for each in rows])
            figures = (
                f"{each.value:.3f}" if each else "-" for each in (sample.auroc(), sample.recall(), sample.false_flags())
            )
            table.add_row(safe(Path(source).name), f"{len(rows):,}", label, *figures)
    print_trimmed(console(), table)
