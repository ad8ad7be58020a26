"""The flags of the services. Each imports its service only when it runs."""

import logging
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from doubtline.ops.commands.flags import Fast, Knowledge, Model, Policy, Weights, load_settings
from doubtline.ops.settings import FEED_PORT
from doubtline.schemas.errors import DoubtlineError

MonitorHost = Annotated[str, typer.Option(metavar="H", help="Where /healthz and /metrics listen.")]
MonitorPort = Annotated[
    int | None,
    typer.Option(
        min=0, max=65535, metavar="P", help="By default the first free from 9470; alerts, 9520; export, 9570."
    ),
]
FeedHost = Annotated[str, typer.Option(metavar="H", help="Where the feed listens. Beyond loopback it needs users.")]
FeedPort = Annotated[int, typer.Option(min=1, max=65535, metavar="P", help="The feed's port.")]


def kafka(port: Annotated[int, typer.Option(min=1, max=65535, metavar="P")] = 9092) -> None:
    """Run a one-node Apache Kafka on loopback. Needs Java 17 and Maven."""
    from doubtline.ops.services.broker import run

    run(load_settings().storage.home / "kafka", port)


def worker(
    role: Annotated[
        list[str] | None,
        typer.Option(metavar="R", help="tokens, claims, emotion or judge; all by default. Repeatable."),
    ] = None,
    fast: Fast = None,
    policy: Policy = None,
    model: Model = None,
    weights: Weights = None,
    knowledge: Knowledge = None,
    shed_after: Annotated[
        float | None, typer.Option(metavar="S", help="Use the fast checks on live answers that waited S seconds.")
    ] = None,
    host: MonitorHost = "127.0.0.1",
    port: MonitorPort = None,
) -> None:
    """Run the Faust agents on Kafka."""
    settings = load_settings(
        fast=fast, policy=policy, model=model, weights=weights, knowledge=knowledge, shed_after=shed_after
    )
    _need_faust()
    from doubtline.ops.services.worker import work

    _log_progress()
    work(role or [], host, port, settings)


def _need_faust() -> None:
    if find_spec("faust") is None:
        raise DoubtlineError("a worker needs Faust: install Doubtline with its extra, as in `pip install '.[worker]'`")


def feed(host: FeedHost = "127.0.0.1", port: FeedPort = FEED_PORT) -> None:
    """Serve the moderators' page and its API."""
    from doubtline.ops.services.feed import serve

    _log_progress()
    serve(host, port, load_settings())


def guard(
    upstream: Annotated[str | None, typer.Option(metavar="URL", help="What a client's base_url was.")] = None,
    mode: Annotated[
        str | None, typer.Option(metavar="observe|enforce", help="Whether to hold answers back; by default it does.")
    ] = None,
    fast: Fast = None,
    policy: Policy = None,
    model: Model = None,
    weights: Weights = None,
    knowledge: Knowledge = None,
    host: Annotated[str, typer.Option(metavar="H", help="Where it listens.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535, metavar="P", help="Its port.")] = 8480,
) -> None:
    """Serve POST /v1/check, and with --upstream a proxy that holds made-up answers back."""
    from doubtline.ops.services.guard import serve

    if mode not in (None, "observe", "enforce"):
        raise DoubtlineError(f"--mode is observe or enforce, and not {mode!r}")
    flags = {"fast": fast, "policy": policy, "model": model, "weights": weights, "knowledge": knowledge}
    _log_progress()
    serve(host, port, load_settings(guard_upstream=upstream, guard_mode=mode, **flags))


def alerts(
    rules: Annotated[Path | None, typer.Option(metavar="FILE", help="Rules in TOML, instead of the default.")] = None,
    webhook: Annotated[list[str] | None, typer.Option(metavar="URL", help="Gets signed JSON. Repeatable.")] = None,
    slack: Annotated[list[str] | None, typer.Option(metavar="URL", help="An incoming webhook. Repeatable.")] = None,
    alertmanager: Annotated[list[str] | None, typer.Option(metavar="URL", help="Name each replica.")] = None,
    test: Annotated[bool, typer.Option("--test", help="Check the rules, send each sink a sample, and stop.")] = False,
    host: MonitorHost = "127.0.0.1",
    port: MonitorPort = None,
) -> None:
    """Tell whoever is on call when hallucinations surge or the pipeline goes quiet."""
    from doubtline.ops.services.alerts import send_sample, watch

    sinks = {"webhook": webhook, "slack": slack, "alertmanager": alertmanager}
    settings = load_settings(alert_rules=rules, **{kind: " ".join(urls) for kind, urls in sinks.items() if urls})
    _log_progress()
    send_sample(settings) if test else watch(host, port, settings)


def export(
    files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="FILE...", help="What `replay --out` wrote; - is stdin. With none, it follows Kafka."),
    ] = None,
    otlp: Annotated[str | None, typer.Option(metavar="URL", help="An OTLP/HTTP endpoint, often on port 4318.")] = None,
    langfuse: Annotated[
        str | None, typer.Option(metavar="URL", help="Its keys are LANGFUSE_PUBLIC_KEY and LANGFUSE_SECRET_KEY.")
    ] = None,
    json_topic: Annotated[str | None, typer.Option(metavar="TOPIC", help="Gets plain JSON, keyed by answer.")] = None,
    avro_topic: Annotated[str | None, typer.Option(metavar="TOPIC", help="Gets Avro, framed for the registry.")] = None,
    schema_registry: Annotated[str | None, typer.Option(metavar="URL", help="For --avro-topic.")] = None,
    quotes: Annotated[
        bool | None, typer.Option("--quotes/--no-quotes", help="Send reasons and evidence, which quote users' text.")
    ] = None,
    host: MonitorHost = "127.0.0.1",
    port: MonitorPort = None,
) -> None:
    """Send verdicts to OpenTelemetry, Langfuse, or a topic of JSON or Avro."""
    from doubtline.ops.commands.export import export_files
    from doubtline.ops.services.export import follow

    flags = {"otlp": otlp, "langfuse": langfuse, "json_topic": json_topic, "avro_topic": avro_topic, "quotes": quotes}
    settings = load_settings(
        schema_registry=schema_registry, **{f"export_{name}": each for name, each in flags.items()}
    )
    if files:
        raise typer.Exit(export_files(files, settings))
    _log_progress()
    follow(host, port, settings)


def up(
    demo: Annotated[bool, typer.Option("--demo", help="Play sample traffic into it.")] = False,
    fast: Fast = None,
    policy: Policy = None,
    host: FeedHost = "127.0.0.1",
    port: FeedPort = FEED_PORT,
) -> None:
    """Run a broker, a worker, the feed and the alerts together; and the export, if it has a sink."""
    _need_faust()
    from doubtline.ops.services.up import up

    settings = load_settings(fast=fast, policy=policy)
    flags = ["--fast" if settings.detection.fast else "--no-fast", *([f"--policy={policy}"] if policy else [])]
    up(host, port, demo, flags, settings)


def _log_progress() -> None:
    logging.getLogger("doubtline").setLevel(logging.INFO)
