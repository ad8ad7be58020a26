"""Checks conversations from Python, with the same readers and steps as `doubtline replay`."""

import json
import os
import sys
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tqdm import tqdm

from doubtline.connectors.llm.chat import plain
from doubtline.connectors.logs import Logs, Options, Rejected
from doubtline.connectors.phrases import plural
from doubtline.connectors.wording import wordings_of
from doubtline.ops.results import Result, Results
from doubtline.ops.settings import Settings
from doubtline.schemas.errors import DoubtlineError
from doubtline.streams.engines.embedded.engine import Engine
from doubtline.streams.engines.embedded.store import Tables
from doubtline.streams.verdicts import latest

__all__ = ["DoubtlineError", "Result", "Results", "check"]

File = str | os.PathLike[str] | None
_CAUSES_SHOWN = 3  # in the error, when every record was rejected
_SPOOL_NAME = "rows.jsonl"
_MESSAGE_KEYS = {
    *("role", "content", "name", "tool_calls", "tool_call_id", "refusal", "annotations", "audio", "function_call"),
    *("context", "logprobs", "alternatives", "reasoning", "reasoning_content"),
}
_BAR = "{percentage:3.0f}%|{bar}| {desc} [{elapsed}<{remaining}]"


def check(
    data: Any,
    *,
    fast: bool | None = None,
    policy: File = None,
    model: File = None,
    weights: File = None,
    knowledge: File = None,
    last_only: bool = False,
    columns: Mapping[str, str] | None = None,
    format: str | None = None,
    encoding: str | None = None,
    dates: str | None = None,
    progress: bool | None = None,
) -> Results:
    """Gives a verdict for each answer in `data`.

    `data` is a file or folder, or a list of them; a data frame; a list of rows in any format that `replay` reads; a
    list of conversations, each a list of messages; or one conversation. The other arguments are `replay`'s flags.
    A record that cannot be read is left out with a warning, and is listed in the result's `rejected`.
    """
    options = Options.parse(format, [f"{name}=" for name in columns or {}], encoding, dates)
    options = replace(options, columns={name.lower(): column for name, column in (columns or {}).items()})
    settings = Settings.load(fast=fast, policy=policy, model=model, weights=weights, knowledge=knowledge)
    is_shown = ("ipykernel" in sys.modules or sys.stderr.isatty()) if progress is None else progress
    results: list[Result] = []
    rejected: list[str] = []
    with TemporaryDirectory(prefix="doubtline-") as folder:
        spool = Path(folder, _SPOOL_NAME)
        files, index = _as_files(data, spool)
        logs, engine = Logs(files, options), Engine(Tables("the state", {}), settings.detection.detector())
        # A row with no id of its own gets its position in the file as its id.
        rows = {f"{_SPOOL_NAME}:{number}": each for number, each in enumerate(index, 1)}
        with tqdm(total=logs.size, bar_format=_BAR, disable=not is_shown) as bar:
            for record in logs:
                if isinstance(record, Rejected):
                    place = record.place.removeprefix(f"{folder}{os.sep}")
                    rejected.append(f"{f'row {rows[place]}' if place in rows else place}: {record.cause}")
                    continue
                messages = record.last_only() if last_only else record.messages
                wordings, row = wordings_of(messages), rows.get(messages[0].conversation_id)
                for verdict in latest(list(engine.replay(messages))):
                    results.append(Result.of(verdict, wordings[verdict.message_id], row))
                bar.set_description_str(plural(len(results), "answer"), refresh=False)
                bar.update(logs.position - bar.n)
            bar.update((logs.size or bar.n) - bar.n)
    if not results:
        raise DoubtlineError("; ".join(["there is no answer to check", *rejected[:_CAUSES_SHOWN]]))
    if rejected:
        warnings.warn(f"{plural(len(rejected), 'record')} left out; see `rejected`. {rejected[0]}", stacklevel=2)
    return Results(results, rejected, dict(logs.notes))


def _as_files(data: Any, spool: Path) -> tuple[list[Path], Sequence[Any]]:
    """The files to read, and each row's index. Rows are written to `spool`, to be parsed exactly like a log."""
    if isinstance(data, str | os.PathLike):
        return [Path(data)], ()
    if hasattr(data, "to_pandas"):  # Polars, Arrow and Hugging Face
        data = data.to_pandas()
    if hasattr(data, "columns") and hasattr(data, "to_dict"):
        if not data.columns.is_unique:
            raise DoubtlineError(f"two columns are named {data.columns[data.columns.duplicated()][0]!r}; rename one")
        rows, index = data.astype(object).where(data.notna(), None).to_dict("records"), list(data.index)
    elif isinstance(data, Iterable) and not isinstance(data, bytes):
        rows = [plain(data)] if isinstance(plain(data), Mapping) else list(map(plain, data))
        if rows and all(isinstance(each, str | os.PathLike) for each in rows):
            return list(map(Path, rows)), ()
        if rows and all(isinstance(each, Mapping) and "role" in each and each.keys() <= _MESSAGE_KEYS for each in rows):
            rows = [rows]  # one conversation; with other keys, they are the rows of a table of messages
        index = list(getattr(data, "index", ()) if hasattr(data, "iloc") else range(len(rows)))  # a pandas Series
    else:
        raise DoubtlineError(f"expected conversations, a file or a data frame, and not {type(data).__name__}")
    with spool.open("w", encoding="ascii") as stream:
        for row in rows:
            is_messages = isinstance(row, list | tuple) or hasattr(row, "tolist")
            stream.write(json.dumps({"messages": row} if is_messages else row, default=_as_json) + "\n")
    return [spool], index


def _as_json(value: Any) -> Any:
    if hasattr(value, "isoformat"):
        return value.isoformat()
    if hasattr(value, "tolist"):  # NumPy's arrays and numbers
        return value.tolist()
    if hasattr(value, "model_dump"):
        return plain(value)
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return dict(value) if isinstance(value, Mapping) else list(value) if isinstance(value, Iterable) else str(value)
