"""Shows users' text and progress in a terminal."""

import re
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager
from datetime import timedelta
from typing import Self

from rich.console import Console, RenderableType
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.text import Text

from doubtline.connectors.logs import Conversation, Logs, LogSource, Rejected
from doubtline.connectors.phrases import plural
from doubtline.schemas.errors import DoubtlineError

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_LOG_EVERY = 15  # seconds between progress lines when stderr is not a terminal
_MIN_LOG_WIDTH = 120  # columns, when the output is not a terminal


def console(stderr: bool = False) -> Console:
    """A console that parses no markup, so that brackets and colons in an answer stay as they are."""
    made = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not made.is_terminal:
        made.width = max(made.width, _MIN_LOG_WIDTH)
    return made


def print_trimmed(out: Console, renderable: RenderableType) -> None:
    """Rich pads tables and indents to their full width, which litters a log with trailing spaces."""
    for line in out.render_lines(renderable, pad=False):
        text = Text.assemble(*((segment.text, segment.style or "") for segment in line))
        text.rstrip()
        out.print(text, soft_wrap=True)


def safe(text: str, style: str = "") -> Text:
    """One line in which escape sequences and direction overrides are shown, not obeyed."""
    return Text(visible(re.sub(r"\s*[\n\t]\s*", " ", text)), style)


def visible(text: str) -> str:
    return _CONTROL.sub(lambda match: ascii(match.group())[1:-1], text)


def percent(share: float) -> str:
    """Never rounds to 0% or 100%: those are shown only when they are exact."""
    if share in (0, 1):
        return f"{share:.0%}"
    return "<0.1%" if share < 0.001 else ">99.9%" if share > 0.999 else f"{share:.1%}"


class LogReader(AbstractContextManager["LogReader"]):
    """Goes through logs, and reports bad records and progress on stderr."""

    def __init__(self, logs: LogSource) -> None:
        self._logs = logs
        self._console = console(stderr=True)
        columns = BarColumn(), TaskProgressColumn(), TextColumn("{task.description}"), TimeRemainingColumn()
        self._bar = Progress(
            *columns,
            console=self._console,
            transient=True,
            redirect_stdout=False,
            disable=not self._console.is_terminal,
        )
        self._task = self._bar.add_task("", total=logs.size)
        self._started = self._logged = time.monotonic()
        self.record = 0, 0  # the start and end positions of the latest record
        self._has_answers = False
        self.conversations = self.answers = self.rejected = 0

    def __enter__(self) -> Self:
        self.resume()
        return self

    def __exit__(self, *_: object) -> None:
        self.pause()

    def pause(self) -> None:
        """Takes the bar off the screen, so that results on stdout do not run into it."""
        if self._console.is_terminal:
            self._bar.stop()

    def resume(self) -> None:
        self._bar.start()

    def __iter__(self) -> Iterator[Conversation]:
        latest = None
        for record in self._logs:
            self.record = self.record[1], self._logs.position
            if isinstance(record, Rejected):
                self.reject(record.place, record.cause)
            else:
                self.conversations += record.messages[0].conversation_id != latest  # branches count once
                latest = record.messages[0].conversation_id
                self._has_answers = self._has_answers or any(each.role == "assistant" for each in record.messages)
                yield record
        for note, count in self._logs.notes.items() if isinstance(self._logs, Logs) else ():
            self._console.print(f"{note}: {count:,}", style="dim", soft_wrap=True)

    def reject(self, place: str, cause: str) -> None:
        self.rejected += 1
        self._console.print(safe(f"{place}: {cause}", "red"), soft_wrap=True)

    def refuse_if_empty(self) -> None:
        if not self.conversations:
            raise DoubtlineError(f"no conversations in {self._logs.name}")
        if not self._has_answers:
            raise DoubtlineError(f"no assistant message in {self._logs.name}, so nothing was checked")

    def count_answer(self, share_of_record: float = 1, record: tuple[int, int] | None = None) -> None:
        """A caller that reads ahead passes `record`, the start and end positions of the answer's own record."""
        self.answers += 1
        now = time.monotonic()
        start, end = record or self.record
        done = start + (end - start) * share_of_record
        status = f"{plural(self.answers, 'answer')}, {self.answers / max(now - self._started, 1e-3):,.1f} a second"
        self._bar.update(self._task, completed=done, description=status)
        if not self._console.is_terminal and now - self._logged > _LOG_EVERY:
            self._logged = now
            if self._logs.size and done:
                left = timedelta(seconds=round((now - self._started) * max(0, self._logs.size - done) / done))
                status += f", {done / self._logs.size:.0%} done, {left} left"
            self._console.print(status)
