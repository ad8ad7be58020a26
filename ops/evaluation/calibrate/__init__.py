"""`doubtline calibrate`: fits risk and thresholds to a user's own labels."""

from pathlib import Path
from typing import Annotated

import typer

from doubtline.ops.commands.log_flags import Columns, Dates, Encoding, Format, log_options
from doubtline.ops.settings import Settings
from doubtline.schemas.errors import DoubtlineError

_MIN_RATE = 1e-6


def calibrate(
    files: Annotated[list[Path], typer.Argument(metavar="LABELS...", help="Labelled rows, such as the feed's export.")],
    max_false_flags: Annotated[
        float, typer.Option(metavar="RATE", help="The share of good answers that may be flagged.")
    ] = 0.02,
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where to write the policy.")] = Path("calibrated.toml"),
    flagged_share: Annotated[
        float | None, typer.Option(metavar="RATE", help="For the feed's export: the Flagged rate on its overview.")
    ] = None,
    format: Format = None,
    columns: Columns = None,
    encoding: Encoding = None,
    dates: Dates = None,
    policy: Annotated[Path | None, typer.Option(metavar="FILE", help="The policy to start from.")] = None,
    fast: Annotated[bool | None, typer.Option("--fast/--no-fast", help="As where the policy will be used.")] = None,
    model: Annotated[Path | None, typer.Option(metavar="DIR", help="Likewise.")] = None,
    weights: Annotated[Path | None, typer.Option(metavar="FILE", help="Likewise.")] = None,
    knowledge: Annotated[Path | None, typer.Option(metavar="FILE", help="Likewise.")] = None,
) -> None:
    """Fit risk and thresholds to your labels, and write a policy."""
    from doubtline.ops.evaluation.calibrate.run import run

    for flag, rate in (("--max-false-flags", max_false_flags), ("--flagged-share", flagged_share)):
        if rate is not None and not _MIN_RATE <= rate < 1:
            raise DoubtlineError(f"{flag} {rate:g}: expected a share between 0 and 1, such as 0.02 for 2%")
    settings = Settings.load(fast=fast, policy=policy, model=model, weights=weights, knowledge=knowledge)
    raise typer.Exit(
        run(files, max_false_flags, flagged_share, out, settings, log_options(format, columns, encoding, dates))
    )
