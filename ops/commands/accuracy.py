"""The flags of the commands that measure the detector or refit it."""

import importlib.util
from pathlib import Path
from typing import Annotated

import typer

from doubtline.ops.commands.flags import (
    Fast,
    Files,
    Knowledge,
    MinCoverage,
    Model,
    Policy,
    Report,
    Weights,
    load_settings,
)
from doubtline.ops.commands.log_flags import Columns, Dates, Encoding, Format, log_options
from doubtline.schemas.errors import DoubtlineError


def evaluate(
    files: Files,
    held_out: Annotated[bool, typer.Option("--held-out", help="Only the 30% of groups that `fit` never uses.")] = False,
    misses: Annotated[int, typer.Option(min=0, metavar="N", help="How many of the worst errors to list.")] = 5,
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")] = False,
    report: Report = None,
    fail_below: Annotated[
        list[str] | None,
        typer.Option(metavar="FIGURE=SHARE,...", help="Exit with status 3 below a floor, as in recall=0.6,auroc=0.8."),
    ] = None,
    fail_above: Annotated[
        list[str] | None,
        typer.Option(metavar="FIGURE=SHARE,...", help="Likewise above a ceiling, as in false_flag_rate=0.05."),
    ] = None,
    min_coverage: MinCoverage = None,
    format: Format = None,
    columns: Columns = None,
    encoding: Encoding = None,
    dates: Dates = None,
    fast: Fast = None,
    policy: Policy = None,
    model: Model = None,
    weights: Weights = None,
    knowledge: Knowledge = None,
) -> None:
    """Measure accuracy on labelled conversations."""
    from doubtline.ops.commands.gate import Gate, read_limits, read_share
    from doubtline.ops.evaluation.evaluate import evaluate, figures

    shares = [name for name, value in figures([]).items() if value is None]  # the rest are counts
    gate = Gate(
        least_coverage=None if min_coverage is None else read_share("--min-coverage", min_coverage),
        floors=read_limits("--fail-below", fail_below or [], shares),
        ceilings=read_limits("--fail-above", fail_above or [], shares),
    )
    settings = load_settings(fast=fast, policy=policy, model=model, weights=weights, knowledge=knowledge)
    options = log_options(format, columns, encoding, dates)
    raise typer.Exit(evaluate(files, settings, held_out, misses, as_json, report, options, gate))


def fit(
    files: Files,
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where to write the weights.")],
    format: Format = None,
    columns: Columns = None,
    encoding: Encoding = None,
    dates: Dates = None,
    fast: Fast = None,
    model: Model = None,
    weights: Annotated[Path | None, typer.Option(metavar="FILE", help="The weights to start from.")] = None,
) -> None:
    """Refit the risk model on labelled conversations."""
    from doubtline.ops.training.fit import fit

    options = log_options(format, columns, encoding, dates)
    raise typer.Exit(
        fit(files, out, load_settings(fast=fast, model=model, weights=weights).detection.detector(), options)
    )


def train(
    files: Files,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write the adapter and its weights.")],
    extra: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="More rows to train on, of which none is held out.")
    ] = None,
    train_only: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="As --extra, and no risk weight is fitted to them.")
    ] = None,
    most: Annotated[
        list[str] | None, typer.Option(metavar="NAME=N", help="Take at most N claims from the file NAME.jsonl.")
    ] = None,
    minutes: Annotated[float | None, typer.Option(min=0.01, metavar="N", help="Finish training in this time.")] = None,
    from_scratch: Annotated[bool, typer.Option("--from-scratch", help="Start from the base model alone.")] = False,
    format: Format = None,
    columns: Columns = None,
    encoding: Encoding = None,
    dates: Dates = None,
    model: Model = None,
    weights: Annotated[Path | None, typer.Option(metavar="FILE", help="The weights to start from.")] = None,
) -> None:
    """Train the verifier on labelled conversations. Run it again to go on after a stop."""
    if importlib.util.find_spec("torch") is None:
        raise DoubtlineError("training needs torch: install Doubtline with its extra, as in pip install '.[train]'")
    limits = {name: count for name, _, count in (each.partition("=") for each in most or ())}
    if not all(count.isdecimal() for count in limits.values()):
        raise DoubtlineError("--most takes a file's name and a number of claims, such as reviews=2000")
    from doubtline.ops.training.train import Recipe, train

    counts = {name: int(count) for name, count in limits.items()}
    options = log_options(format, columns, encoding, dates)
    recipe = Recipe(files, extra or (), train_only or (), counts, minutes, from_scratch, options)
    settings = load_settings(fast=False, model=model, weights=weights)
    raise typer.Exit(train(recipe, out, settings.detection))


def bench(
    name: Annotated[
        str,
        typer.Argument(
            metavar="NAME",
            help="nli, confidence, memory, jobs, rules, guard or knowledge, on a log; "
            "logs, shapes, turns, tokens, latency, tap, worker, restore, history or feed.",
        ),
    ],
    file: Annotated[Path | None, typer.Argument(metavar="[FILE]", help="The log to replay.")] = None,
    rows: Annotated[int, typer.Option(min=1, metavar="N", help="How many conversations to take from the log.")] = 40,
    fast: Fast = None,
    model: Model = None,
) -> None:
    """Measure speed or memory, as ratios within one run."""
    from doubtline.ops.bench import bench

    bench(name, file, rows, load_settings(fast=fast, model=model))
