"""The `doubtline` command. Exit status: 0 done, 1 some records rejected, 2 could not run."""

import io
import signal
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer

from doubtline.ops.settings import load_settings
from doubtline.ops.terminal import console, safe
from doubtline.schemas.errors import DoubtlineError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

Files = Annotated[list[Path], typer.Argument(metavar="FILE...", help="JSON Lines, a conversation a line; - is stdin.")]
Fast = Annotated[
    bool | None, typer.Option("--fast/--no-fast", help="Use no neural model: compare words and values only.")
]
Model = Annotated[Path | None, typer.Option(metavar="DIR", help="Your own NLI model instead of the default.")]
Policy = Annotated[Path | None, typer.Option(metavar="FILE", help="Thresholds and checks, in TOML.")]
Weights = Annotated[Path | None, typer.Option(metavar="FILE", help="Risk weights that `doubtline fit` wrote.")]
State = Annotated[Path | None, typer.Option(metavar="DIR", help="The folder that keeps conversations and progress.")]


def _version(wanted: bool) -> None:
    if wanted:
        print(version("doubtline"))
        raise typer.Exit


@app.callback()
def doubtline(
    _: Annotated[bool, typer.Option("--version", callback=_version, is_eager=True, help="Print the version.")] = False,
) -> None:
    """Catches an LLM's made-up answers and quotes the evidence."""


@app.command()
def replay(
    files: Files,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write every verdict as JSON Lines; - is stdout.")
    ] = None,
    last_only: Annotated[bool, typer.Option("--last-only", help="Judge only each conversation's last answer.")] = False,
    fast: Fast = None,
    state: State = None,
    policy: Policy = None,
    model: Model = None,
    weights: Weights = None,
) -> None:
    """Check logged conversations. With --state, an interrupted replay resumes."""
    from doubtline.ops.replay import replay

    settings = load_settings(fast=fast, state=state, policy=policy, model=model, weights=weights)
    raise typer.Exit(replay(files, out, last_only, settings))


@app.command()
def show(conversation_id: Annotated[str, typer.Argument(metavar="ID")], state: State = None) -> None:
    """Print a conversation's claims and mood from a state folder."""
    from doubtline.ops.show import show

    folder = load_settings(state=state).state
    if folder is None:
        raise DoubtlineError("name the state folder with --state DIR")
    show(conversation_id, folder)


@app.command("eval")
def evaluate(
    files: Files,
    held_out: Annotated[bool, typer.Option("--held-out", help="Only the 30% of groups that `fit` never uses.")] = False,
    misses: Annotated[int, typer.Option(min=0, metavar="N", help="How many of the worst errors to list.")] = 5,
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")] = False,
    fast: Fast = None,
    policy: Policy = None,
    model: Model = None,
    weights: Weights = None,
) -> None:
    """Measure accuracy on labelled conversations."""
    from doubtline.ops.evaluate import evaluate

    detector = load_settings(fast=fast, policy=policy, model=model, weights=weights).detector()
    raise typer.Exit(evaluate(files, detector, held_out, misses, as_json))


@app.command()
def fit(
    files: Files,
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where to write the weights.")],
    fast: Fast = None,
    model: Model = None,
    weights: Annotated[Path | None, typer.Option(metavar="FILE", help="The weights to start from.")] = None,
) -> None:
    """Refit the risk model on labelled conversations."""
    from doubtline.ops.fit import fit

    raise typer.Exit(fit(files, out, load_settings(fast=fast, model=model, weights=weights).detector()))


@app.command()
def bench(
    name: Annotated[str, typer.Argument(metavar="nli|memory|turns")],
    file: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="The log to replay, for nli and memory.")
    ] = None,
    rows: Annotated[int, typer.Option(min=1, metavar="N", help="How many conversations to take from the log.")] = 40,
    fast: Fast = None,
    model: Model = None,
) -> None:
    """Measure speed or memory, as ratios within one run."""
    from doubtline.ops.bench import bench

    bench(name, file, rows, load_settings(fast=fast, model=model))


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that temporary state is removed
    try:
        app()
    except (DoubtlineError, OSError) as error:
        where = f"{error.filename}: " if isinstance(error, OSError) and error.filename else ""
        for line in f"doubtline: {where}{getattr(error, 'strerror', None) or error}".splitlines():
            console(stderr=True).print(safe(line, "red"), soft_wrap=True)
        sys.exit(2)


if __name__ == "__main__":
    main()
