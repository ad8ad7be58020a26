"""`demo` and `replay`: the commands that check logs on this machine, with their flags."""

from importlib import resources
from pathlib import Path
from typing import Annotated

import typer

from doubtline.ops.commands.flags import (
    FILES,
    Fast,
    Knowledge,
    MinCoverage,
    Model,
    Policy,
    Report,
    State,
    Weights,
    load_settings,
)
from doubtline.ops.commands.log_flags import Columns, Dates, Encoding, Format, log_options
from doubtline.schemas.errors import DoubtlineError


def replay(
    files: Annotated[list[Path] | None, FILES] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write every verdict as JSON Lines, or as .csv; - is stdout.")
    ] = None,
    report: Report = None,
    compare: Annotated[
        Path | None, typer.Option(metavar="OLD.jsonl", help="Show what differs from an earlier --out.")
    ] = None,
    fail_above: Annotated[
        str | None, typer.Option(metavar="SHARE", help="Exit with status 3 if a larger share of answers is flagged.")
    ] = None,
    min_coverage: MinCoverage = None,
    jobs: Annotated[int, typer.Option(min=1, max=64, metavar="N", help="How many processes judge.")] = 1,
    last_only: Annotated[bool, typer.Option("--last-only", help="Judge only each conversation's last answer.")] = False,
    to_kafka: Annotated[bool, typer.Option("--to-kafka", help="Publish for the workers instead.")] = False,
    prefix: Annotated[
        str | None, typer.Option(metavar="NAME", help="Use topics of this run's own, apart from live traffic.")
    ] = None,
    from_kafka: Annotated[bool, typer.Option("--from-kafka", help="Read the messages topic, not files.")] = False,
    since: Annotated[str | None, typer.Option(metavar="TIME", help="ISO 8601, or an age such as 90m or 2d.")] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Where the topic's range ends.")] = None,
    format: Format = None,
    columns: Columns = None,
    encoding: Encoding = None,
    dates: Dates = None,
    fast: Fast = None,
    state: State = None,
    policy: Policy = None,
    model: Model = None,
    weights: Weights = None,
    knowledge: Knowledge = None,
) -> None:
    """Check logged conversations. With --state, an interrupted replay resumes."""
    from doubtline.ops.commands.gate import Gate, read_share
    from doubtline.ops.commands.replay import Outputs, replay
    from doubtline.ops.commands.sources import open_source

    flags = {"state": state, "policy": policy, "model": model, "weights": weights, "knowledge": knowledge}
    settings, outputs = load_settings(fast=fast, prefix=prefix, **flags), Outputs(out, report, compare)
    gate = Gate(
        None if fail_above is None else read_share("--fail-above", fail_above),
        None if min_coverage is None else read_share("--min-coverage", min_coverage),
    )
    from_kafka = from_kafka or since is not None or until is not None
    if to_kafka and (from_kafka or outputs != Outputs() or gate != Gate() or jobs > 1 or any(flags.values())):
        raise DoubtlineError("--to-kafka only reads and publishes; the workers judge, under their own settings")
    if prefix is not None and not (to_kafka or from_kafka):
        raise DoubtlineError("--prefix names Kafka's topics, so it goes with --to-kafka or --from-kafka")
    outputs.check([*(files or []), settings.detection.policy, settings.detection.weights, settings.detection.knowledge])
    options = log_options(format, columns, encoding, dates)
    source = open_source(files or [], from_kafka, since, until, out, settings, options)
    if to_kafka:
        from doubtline.ops.commands.topics import publish_log

        raise typer.Exit(publish_log(source, last_only, settings, is_apart=prefix is not None))
    raise typer.Exit(replay(source, outputs, last_only, jobs, settings, gate))


def demo(report: Report = None, fast: Fast = None, model: Model = None) -> None:
    """Check a few sample conversations. The first run downloads the model (380 MB), unless you give --fast."""
    from doubtline.connectors.logs import Logs
    from doubtline.ops.commands.replay import Outputs, replay
    from doubtline.ops.terminal import console, safe

    outputs = Outputs(report=report)
    outputs.check([])
    # The samples must not end up in the user's own state or knowledge store, or be sent to their judge.
    settings = load_settings(fast=fast, model=model)
    settings.state = settings.detection.knowledge = settings.detection.judge_url = None
    with resources.as_file(resources.files("doubtline.ops") / "data" / "demo.jsonl") as log:
        status = replay(Logs([log]), outputs, False, 1, settings)
        advice = f"These conversations are in {log}. Check your own with `doubtline replay FILE`."
    console().print(safe(advice, "dim"), soft_wrap=True)
    raise typer.Exit(status)
