"""`doubtline replay`: logs in, verdicts out, on the embedded engine."""

import signal
import time
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from doubtline.connectors.database import Database
from doubtline.connectors.knowledge.feedback import log_feedback
from doubtline.connectors.logs import Logs, LogSource
from doubtline.connectors.phrases import plural
from doubtline.connectors.verdict_file import VerdictFile
from doubtline.connectors.wording import AnswerTexts, wordings_of
from doubtline.ops.commands.gate import Gate, Totals
from doubtline.ops.commands.jobs import Jobs, skipped_of, timed
from doubtline.ops.commands.outputs import check_outputs
from doubtline.ops.reports.compare import Comparison
from doubtline.ops.reports.pages.replay import ReplayPage
from doubtline.ops.reports.summary import Summary, print_flagged
from doubtline.ops.settings import Settings
from doubtline.ops.terminal import LogReader, console, safe
from doubtline.schemas.errors import DoubtlineError
from doubtline.schemas.events import Message, Verdict
from doubtline.streams.engines.embedded.engine import Engine
from doubtline.streams.engines.embedded.store import StateStore
from doubtline.streams.verdicts import latest

_COMMIT_EVERY = 1.0  # seconds, inside a long conversation


@dataclass(frozen=True)
class Outputs:
    out: Path | None = None
    report: Path | None = None
    compare: Path | None = None

    def check(self, inputs: Sequence[Path | None]) -> None:
        if self.out and self.out.suffix.lower() in (".xlsx", ".xls"):
            raise DoubtlineError(f"--out {self.out}: workbooks are not written; a .csv opens in a spreadsheet")
        out = None if str(self.out) == "-" else self.out
        check_outputs({"--out": out, "--report": self.report}, [*inputs, self.compare])


class _Replay:
    def __init__(
        self,
        store: StateStore,
        reading: LogReader,
        outputs: Outputs,
        comparison: Comparison | None,
        feedback: Database | None,
    ) -> None:
        self.store, self.reading, self.comparison, self.feedback = store, reading, comparison, feedback
        self.is_piped = str(outputs.out) == "-"
        self.console = console(stderr=self.is_piped)
        self.summary, self.totals = Summary(), Totals()
        self.page = ReplayPage() if outputs.report else None
        self.skipped: Counter[bool] = Counter()  # the key is True if they were judged under the current policy
        self.wordings: dict[str, AnswerTexts] = {}
        self.file = VerdictFile(store, outputs.out, self._show)

    def judge_here(self, engine: Engine, conversations: Iterable[Sequence[Message]]) -> None:
        for messages in conversations:
            self.wordings = wordings_of(messages)
            self.skipped.update(skipped_of(engine, messages))
            verdicts: list[Verdict] = []
            committed = time.perf_counter()
            for revisions, seconds in timed(engine.answers(messages)):
                self.summary.time(seconds)
                self.reading.count_answer((revisions[0].turn + 1) / len(messages))
                verdicts += revisions
                if time.perf_counter() - committed > _COMMIT_EVERY:
                    self._commit(verdicts)
                    verdicts, committed = [], time.perf_counter()
            self._commit(verdicts)

    def judge_in(self, jobs: Jobs, conversations: Iterable[Sequence[Message]]) -> None:
        positions: deque[tuple[int, int]] = deque()  # log positions of the records not yet judged

        def tracking_positions() -> Iterator[Sequence[Message]]:
            for messages in conversations:
                positions.append(self.reading.record)
                yield messages

        for messages, done in jobs.judge(tracking_positions(), self.store):
            record = positions.popleft()
            self.wordings = wordings_of(messages)
            self.skipped.update(done.skipped)
            for seconds in done.seconds:
                self.summary.time(seconds)
                self.reading.count_answer(record=record)
            self.store.take_back(done.changes)
            self._commit(done.verdicts)

    def _commit(self, verdicts: Sequence[Verdict]) -> None:
        # Feedback is logged before the commit, since logging it again after a crash does no harm.
        if self.feedback and any(each.sources for each in verdicts):
            with self.feedback.write() as db:
                for verdict in verdicts:
                    log_feedback(db, verdict)
        with _uninterrupted():
            self.file.commit(verdicts, self.wordings)

    def _show(self, verdicts: Sequence[Verdict]) -> None:
        for verdict in latest(verdicts):
            wording = self.wordings.get(verdict.message_id)
            self.summary.add(verdict)
            self.totals.add(verdict)
            if self.page:
                self.page.add(verdict, wording)
            if self.comparison:
                self.comparison.add(verdict, wording)
            elif verdict.decision != "ALLOW" and not self.is_piped:
                self.reading.pause()
                print_flagged(self.console, verdict, wording)
                self.reading.resume()

    def notes(self) -> Iterator[str]:
        if self.skipped:
            yield f"{plural(self.skipped.total(), 'answer')} skipped as already judged (same conversation id and text)."
        if self.skipped[False]:
            yield f"{self.skipped[False]:,} of them under another policy or model; a new --state judges afresh."
        if self.reading.rejected:
            yield f"{plural(self.reading.rejected, 'record')} rejected; stderr has the place and cause of each."


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Delays Ctrl-C and SIGTERM, since a resumed run cannot check what was written to a pipe, as it can for a file."""
    held: list[int] = []
    handlers = {
        each: signal.signal(each, lambda number, _: held.append(number)) for each in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield
    finally:
        for each, handler in handlers.items():
            signal.signal(each, handler)
    if held:
        signal.raise_signal(held[0])


def replay(
    source: LogSource, outputs: Outputs, last_only: bool, jobs: int, settings: Settings, gate: Gate | None = None
) -> int:
    with ExitStack() as stack:
        folder = settings.state or Path(stack.enter_context(TemporaryDirectory(prefix="doubtline-")))
        store = stack.enter_context(closing(StateStore(folder, cipher=settings.storage.cipher())))
        reading = LogReader(source)
        old = outputs.compare
        comparison = stack.enter_context(closing(Comparison(old, reading.reject))) if old else None
        judge = (
            stack.enter_context(Jobs(jobs, settings.detection))
            if jobs > 1
            else Engine(store, settings.detection.detector())
        )
        knowledge = settings.detection.store()
        run = _Replay(store, reading, outputs, comparison, knowledge.database if knowledge else None)
        with closing(run.file), reading:
            run.file.recover()
            conversations = (each.last_only() if last_only else each.messages for each in reading)
            run.judge_in(judge, conversations) if isinstance(judge, Jobs) else run.judge_here(judge, conversations)
    reading.refuse_if_empty()
    notes = list(run.notes())
    run.summary.print(run.console, reading.conversations, notes)
    if comparison:
        comparison.print(run.console)
    if run.page and outputs.report:
        if isinstance(source, Logs):  # the report's readers did not see these notes on stderr
            notes += (f"{note}: {count:,}" for note, count in source.notes.items())
        run.page.write(outputs.report, source.name, reading.conversations, run.summary, comparison, notes, settings)
        run.console.print(safe(f"Wrote {outputs.report}."), soft_wrap=True)
    failed = gate.check(run.totals) if gate else 0
    return failed or (1 if reading.rejected else 0)
