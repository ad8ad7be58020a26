"""The flags of every command that reads logs."""

from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from doubtline.connectors.logs import Options

Format = Annotated[str | None, typer.Option(metavar="NAME", help="The logs' format, if not as detected.")]
Columns = Annotated[
    list[str] | None, typer.Option(metavar="FIELD=COLUMN,...", help="Your names, as in question=Q,answer=A.")
]
Encoding = Annotated[str | None, typer.Option(metavar="NAME", help="The files' encoding, such as cp1251.")]
Dates = Annotated[str | None, typer.Option(metavar="dmy|mdy", help="How to read 01/02/2026.")]


def log_options(format: str | None, columns: list[str] | None, encoding: str | None, dates: str | None) -> "Options":
    from doubtline.connectors.logs import Options  # imported here, so that --help does not load the log readers

    return Options.parse(format, columns or [], encoding, dates)
