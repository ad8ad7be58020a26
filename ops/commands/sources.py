"""What `replay` reads: files, or a time range of the messages topic."""

import re
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from doubtline.connectors.logs import Conversation, Logs, LogSource, Options
from doubtline.ops.settings import Settings
from doubtline.schemas.errors import DoubtlineError

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def open_source(
    files: Sequence[Path],
    from_kafka: bool,
    since: str | None,
    until: str | None,
    out: Path | None,
    settings: Settings,
    options: Options,
) -> LogSource:
    if bool(files) == from_kafka:
        raise DoubtlineError("name either the files to replay, or a range of Kafka (--from-kafka, --since, --until)")
    if from_kafka and options != Options():
        raise DoubtlineError("--format, --columns, --encoding and --dates are for files, not for a range of Kafka")
    if from_kafka:
        from doubtline.connectors.kafka.history import History  # replaying files loads no Kafka client

        start, end = _moment(since, "--since"), _moment(until, "--until")
        if start is not None and end is not None and start >= end:
            raise DoubtlineError(f"--since {since} is not before --until {until}")
        return History(settings.cluster, start, end)
    if out and out.is_file() and any(_is_input(out, each, options) for each in files):
        raise DoubtlineError(f"--out {out} would overwrite a log that is being replayed")
    return Logs(files, options, leave_out=out)


def _is_input(out: Path, given: Path, options: Options) -> bool:
    """Whether `out` is a log in `given`. An earlier run's verdicts in a folder are not input, so may be replaced."""
    if given.is_dir() and out.resolve().is_relative_to(given.resolve()):
        return any(isinstance(each, Conversation) for each in Logs([out], options))
    return given.is_file() and out.samefile(given)


def _moment(text: str | None, flag: str) -> float | None:
    if text is None:
        return None
    if age := re.fullmatch(r"(\d{1,9}(?:\.\d+)?)([smhd])", text):
        return time.time() - float(age[1]) * _UNIT_SECONDS[age[2]]
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise DoubtlineError(
            f"{flag} {text}: expected a time such as 2026-03-01T09:00Z, or an age such as 2h"
        ) from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
