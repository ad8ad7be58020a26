"""`doubtline knowledge`: the documents that claims are checked against, and their Q-values."""

from pathlib import Path
from typing import Annotated

import typer

from doubtline.ops.commands.log_flags import Encoding
from doubtline.ops.settings import Settings
from doubtline.schemas.errors import DoubtlineError

knowledge_commands = typer.Typer(rich_markup_mode=None, no_args_is_help=True, help="Keep the knowledge store.")
Paths = Annotated[
    list[Path], typer.Argument(metavar="PATH...", help="Text, Markdown and JSON Lines, or their folders.")
]
Store = Annotated[Path | None, typer.Option(metavar="FILE", help="The store. By default one in DOUBTLINE_HOME.")]
Fast = Annotated[bool | None, typer.Option("--fast/--no-fast", help="Use no neural model: words alone.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON Lines.")]
Limit = Annotated[int, typer.Option(min=1, max=10**9, metavar="N", help="How many chunks to list.")]


@knowledge_commands.command()
def add(paths: Paths, encoding: Encoding = None, knowledge: Store = None, fast: Fast = None) -> None:
    """Chunk and index files. One that is there already is replaced."""
    from doubtline.ops.commands.knowledge.contents import add

    raise typer.Exit(add(paths, Settings.load(knowledge=knowledge, fast=fast), encoding))


@knowledge_commands.command()
def remove(paths: Annotated[list[str], typer.Argument(metavar="PATH...")], knowledge: Store = None) -> None:
    """Take files out of the store. They need no longer exist."""
    from doubtline.ops.commands.knowledge.contents import remove

    if "" in paths:  # an unset shell variable gives this, and it would match the whole current folder
        raise DoubtlineError("a path is empty, so nothing was removed")
    raise typer.Exit(remove(list(map(Path, paths)), Settings.load(knowledge=knowledge)))


@knowledge_commands.command()
def search(
    words: Annotated[list[str], typer.Argument(metavar="QUERY")],
    limit: Annotated[int, typer.Option(min=1, max=24, metavar="N", help="How many chunks to list.")] = 5,
    as_json: AsJson = False,
    knowledge: Store = None,
    fast: Fast = None,
) -> None:
    """Print the best chunks, by relevance and Q-value."""
    from doubtline.ops.commands.knowledge.contents import search

    search(" ".join(words), limit, as_json, Settings.load(knowledge=knowledge, fast=fast))


@knowledge_commands.command()
def consolidate(knowledge: Store = None) -> None:
    """Publish a new version of the Q-values from the feedback so far."""
    from doubtline.ops.commands.knowledge.values import consolidate

    consolidate(Settings.load(knowledge=knowledge))


@knowledge_commands.command()
def stats(limit: Limit = 10, as_json: AsJson = False, knowledge: Store = None) -> None:
    """Print the store's size, and the chunks with the lowest Q-values."""
    from doubtline.ops.commands.knowledge.values import stats

    stats(limit, as_json, Settings.load(knowledge=knowledge))
