"""The `doubtline` command. Exit status: 0 done, 1 some records rejected, 2 could not run, 3 a gate failed."""

import io
import logging
import os
import signal
import sys
from collections.abc import Iterator, Mapping
from pkgutil import resolve_name
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from doubtline.schemas.errors import DoubtlineError

# Each command's import path under doubtline.ops, and its line in --help. Only the command that runs is imported.
GROUPS = {
    "Check logs": {
        "demo": ("commands.offline:demo", "Check a few sample conversations."),
        "replay": ("commands.offline:replay", "Check logged conversations, or gate a CI job."),
    },
    "Run it live": {
        "up": ("services.commands:up", "Run a broker, a worker, the feed and the alerts together."),
        "guard": ("services.commands:guard", "Serve the proxy that holds made-up answers back."),
        "worker": ("services.commands:worker", "Judge the answers that arrive on Kafka."),
        "feed": ("services.commands:feed", "Serve the moderators' page and its API."),
        "alerts": ("services.commands:alerts", "Tell whoever is on call about a surge or a silence."),
        "export": ("services.commands:export", "Send verdicts to OpenTelemetry, Langfuse or a topic."),
        "kafka": ("services.commands:kafka", "Run a one-node Apache Kafka on loopback."),
    },
    "Operate": {
        "tail": ("commands.live:tail", "Print live verdicts as JSON Lines."),
        "show": ("commands.live:show", "Print a conversation's claims and mood."),
        "forget": ("commands.live:forget", "Remove a conversation everywhere."),
        "dead-letters": ("commands.live:dead_letters", "List or resend records that could not be processed."),
        "users": ("commands.users:users", "Manage the feed's logins and API tokens."),
        "models": ("commands.models:models", "Download the models for a machine with no network."),
    },
    "Measure and tune": {
        "eval": ("commands.accuracy:evaluate", "Measure accuracy on labelled conversations."),
        "calibrate": ("evaluation.calibrate:calibrate", "Fit risk and thresholds to your labels."),
        "train": ("commands.accuracy:train", "Train the verifier on labelled conversations."),
        "fit": ("commands.accuracy:fit", "Refit the risk model on labelled conversations."),
        "knowledge": ("commands.knowledge:knowledge_commands", "Keep the documents that claims are checked against."),
        "rules": ("commands.rules:rule_commands", "Write and test rules for agents."),
        "bench": ("commands.accuracy:bench", "Measure speed or memory."),
    },
}
_IMPORT_PATHS = {name: path for group in GROUPS.values() for name, (path, _) in group.items()}


class _LazyCommands(Mapping[str, Any]):
    def __getitem__(self, name: str) -> Any:
        found = resolve_name(f"doubtline.ops.{_IMPORT_PATHS[name]}")
        if isinstance(found, typer.Typer):
            return typer.main.get_group(found)
        single = typer.Typer(add_completion=False, rich_markup_mode=None)
        single.command(name)(found)
        return typer.main.get_command(single)

    def __iter__(self) -> Iterator[str]:
        return iter(_IMPORT_PATHS)

    def __len__(self) -> int:
        return len(_IMPORT_PATHS)


class _Root(TyperGroup):
    def __init__(self, **options: Any) -> None:
        options["commands"] = _LazyCommands()
        super().__init__(**options)

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, _IMPORT_PATHS))
        for title, group in GROUPS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), summary) for name, (_, summary) in group.items()])


app = typer.Typer(
    cls=_Root,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Start with `doubtline demo`. `doubtline COMMAND -h` lists a command's flags.",
)


def _version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("doubtline"))
        raise typer.Exit


@app.callback()
def doubtline(
    _: Annotated[bool, typer.Option("--version", callback=_version, is_eager=True, help="Print the version.")] = False,
) -> None:
    """Catches an LLM's made-up answers and quotes the evidence."""


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s", level=logging.WARNING)
    # These libraries log every retry. Doubtline itself reports the errors that matter.
    for library in ("aiokafka", "faust", "huggingface_hub.utils._http", "kafka", "mode"):
        logging.getLogger(library).setLevel(logging.INFO if os.environ.get("DOUBTLINE_DEBUG") else logging.CRITICAL)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that temporary state is removed
    try:
        app()
    except (DoubtlineError, OSError) as error:
        from doubtline.ops.terminal import console, safe

        where = f"{error.filename}: " if isinstance(error, OSError) and error.filename else ""
        for line in f"doubtline: {where}{getattr(error, 'strerror', None) or error}".splitlines():
            console(stderr=True).print(safe(line, "red"), soft_wrap=True)
        sys.exit(2)


if __name__ == "__main__":
    main()
