"""The arguments and flags that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from doubtline.ops.settings import Settings

FILES = typer.Argument(
    metavar="FILE...", help="Logs in JSON, CSV, Parquet, .xlsx or Avro; folders or archives; - is stdin."
)
Files = Annotated[list[Path], FILES]
Id = Annotated[str, typer.Argument(metavar="ID", help="The conversation's id.")]
Fast = Annotated[
    bool | None, typer.Option("--fast/--no-fast", help="Use no neural model: compare words and values only.")
]
Model = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="What `doubtline train` or `models download` wrote, or your own NLI model."),
]
Policy = Annotated[Path | None, typer.Option(metavar="FILE", help="Thresholds and checks, in TOML.")]
Weights = Annotated[Path | None, typer.Option(metavar="FILE", help="Risk weights that `doubtline fit` wrote.")]
Knowledge = Annotated[Path | None, typer.Option(metavar="FILE", help="A knowledge store to check claims against.")]
Report = Annotated[Path | None, typer.Option(metavar="F.html", help="Also write a page to send on.")]
State = Annotated[Path | None, typer.Option(metavar="DIR", help="The folder that keeps conversations and progress.")]
MinCoverage = Annotated[
    str | None, typer.Option(metavar="SHARE", help="Exit with status 3 if a smaller share of the claims is checked.")
]


def load_settings(**flags: Any) -> "Settings":
    from doubtline.ops.settings import Settings  # it loads the detector, which a command's --help does not need

    return Settings.load(**flags)
