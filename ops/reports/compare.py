"""`replay --compare`: the decisions that differ between this run and an earlier one."""

import sqlite3
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from doubtline.connectors.decoding import DecodingError, TextReader
from doubtline.connectors.phrases import plural
from doubtline.connectors.wording import AnswerTexts
from doubtline.ops.reports.summary import DECISION_STYLES, Top, explained
from doubtline.ops.terminal import print_trimmed, safe
from doubtline.schemas.errors import DoubtlineError
from doubtline.schemas.events import Finding, Verdict
from doubtline.streams import limits

_EXAMPLES_KEPT, _EXAMPLES_PRINTED = 10, 3
_CHANGES = "Newly flagged", "Newly allowed", "Newly blocked", "No longer blocked"
_MAX_LEADING_BAD_LINES = 20  # a file that starts with more is not a file of verdicts


@dataclass(frozen=True)
class ChangedAnswer:
    old: Verdict
    new: Verdict
    wording: AnswerTexts | None

    @property
    def findings(self) -> tuple[Finding, ...]:
        return (self.old if self.new.decision == "ALLOW" else self.new).findings


@dataclass
class DecisionChange:
    answers: int = 0
    types: Counter[str] = field(default_factory=Counter)
    examples: Top[ChangedAnswer] = field(default_factory=lambda: Top(_EXAMPLES_KEPT))


class Comparison:
    """The earlier verdicts are kept in a temporary database, so that memory stays flat."""

    def __init__(self, path: Path, reject: Callable[[str, str], None]) -> None:
        self.name = path.name
        self.before: Counter[str] = Counter()  # decisions, of the answers in both
        self.after: Counter[str] = Counter()
        self.changes = {name: DecisionChange() for name in _CHANGES}
        self._only_new, self._same_policy = 0, True
        self._db = sqlite3.connect("")
        self._db.execute("CREATE TABLE old (answer BLOB PRIMARY KEY, revision INTEGER, verdict BLOB)")
        self._db.executemany(
            "INSERT INTO old VALUES (?1, ?2, ?3) ON CONFLICT (answer) DO UPDATE SET revision = ?2, verdict = ?3 "
            "WHERE ?2 >= revision",
            (
                (_key(each), 1 + (each.stage == "judge"), line)
                for each, line in _read(path, reject)
                if each.stage in ("message", "judge")  # what the detector said, and not a moderator
            ),
        )
        [self._only_old] = self._db.execute("SELECT count(*) FROM old").fetchone()
        if not self._only_old:
            raise _not_verdicts(path)

    def close(self) -> None:
        self._db.close()

    def add(self, new: Verdict, wording: AnswerTexts | None) -> None:
        found = self._db.execute("SELECT verdict FROM old WHERE answer = ?", [_key(new)]).fetchone()
        if found is None:
            self._only_new += 1
            return
        old = msgspec.json.decode(found[0], type=Verdict)
        self._only_old -= 1
        self._same_policy &= old.policy == new.policy
        self.before[old.decision] += 1
        self.after[new.decision] += 1
        if old.decision != new.decision:
            change, example = self.changes[_change(old, new)], ChangedAnswer(old, new, wording)
            change.answers += 1
            change.types.update({each.type for each in example.findings})
            change.examples.add(max(old.risk, new.risk), example)

    @property
    def happened(self) -> dict[str, DecisionChange]:
        return {name: change for name, change in self.changes.items() if change.answers}

    @property
    def types(self) -> list[str]:
        counts = sum((change.types for change in self.changes.values()), Counter[str]())
        return sorted(counts, key=lambda name: (-counts[name], name))

    def review_load(self) -> str:
        """A sentence on the change in flagged answers. Blocked ones count, since moderators review them too."""
        total = self.before.total()
        old, new = total - self.before["ALLOW"], total - self.after["ALLOW"]
        change = "no change" if old == new else f"{new - old:+,}" + (f", {new / old - 1:+.0%}" if old else "")
        shares = f"from {old / total:.1%} to {new / total:.1%} of answers"
        return f"Review load goes from {old:,} to {plural(new, 'flagged answer')} ({change}), or {shares}."

    def notes(self) -> Iterator[str]:
        if not self.before:
            yield (
                "No answer is in both, so nothing was compared. Answers are matched by conversation id and text, "
                "and a row with no id takes its file's name."
            )
        elif self._same_policy:
            yield "Both runs had the same policy, model and weights."
        if self._only_new or self._only_old:
            yield f"Not compared: {self._only_new:,} judged only now, and {self._only_old:,} only in {self.name}."

    def print(self, out: Console) -> None:
        out.print()
        out.print(safe(f"Against {self.name}: {plural(self.before.total(), 'answer')} in both", "bold"))
        for name, change in self.happened.items():
            more = f", the riskiest {_EXAMPLES_PRINTED}" if change.answers > _EXAMPLES_PRINTED else ""
            out.print(Text(f"\n{name}: {plural(change.answers, 'answer')}{more}", "bold"))
            for example in list(change.examples)[:_EXAMPLES_PRINTED]:
                _print_example(out, example)
        if self.before:
            table = _table("Decision", "Before", "Now", "Change")
            for name, style in DECISION_STYLES.items():
                old, new = self.before[name], self.after[name]
                table.add_row(Text(name, style), f"{old:,}", f"{new:,}", f"{new - old:+,}" if old != new else "")
            print_trimmed(out, table)
            if self.happened:
                table = _table("Type", *self.happened)
                for name in self.types:
                    table.add_row(safe(name), *(f"{each.types[name]:,}" for each in self.happened.values()))
                print_trimmed(out, table)
            out.print(self.review_load() if self.happened else "No decision changed.", style="bold", soft_wrap=True)
        for note in self.notes():
            out.print(safe(note, "yellow"), soft_wrap=True)


def _key(verdict: Verdict) -> bytes:
    return msgspec.json.encode([verdict.conversation_id, verdict.message_id, verdict.turn])


def _change(old: Verdict, new: Verdict) -> str:
    if "ALLOW" in (old.decision, new.decision):
        return "Newly flagged" if old.decision == "ALLOW" else "Newly allowed"
    return "Newly blocked" if new.decision == "BLOCK" else "No longer blocked"


def _not_verdicts(path: Path) -> DoubtlineError:
    return DoubtlineError(f"--compare {path} holds no verdicts; it takes the JSON Lines of `replay --out` or `tail`")


def _read(path: Path, reject: Callable[[str, str], None]) -> Iterator[tuple[Verdict, str]]:
    faults: list[tuple[str, str]] = []  # reported only once the file has given a valid verdict
    has_verdicts = False
    with path.open("rb") as stream:
        text = TextReader(stream)
        for number, line in enumerate(iter(lambda: text.readline(limits.RECORD_BYTES), ""), 1):
            try:
                if line.strip():
                    yield msgspec.json.decode(text.check(line), type=Verdict), line
                    has_verdicts = True
            except (DecodingError, msgspec.MsgspecError, RecursionError) as error:
                faults.append((f"{path}:{number}", f"not a verdict: {error}".replace("`$.", "`")))
            if len(faults) > _MAX_LEADING_BAD_LINES:
                raise _not_verdicts(path)
            while has_verdicts and faults:
                reject(*faults.pop(0))


def _table(first: str, *others: str) -> Table:
    table = Table(first, *others, box=box.SIMPLE_HEAD, pad_edge=False)
    for column in table.columns[1:]:
        column.justify = "right"
    return table


def _print_example(out: Console, example: ChangedAnswer) -> None:
    old, new = example.old, example.new
    risk = f"{new.risk:.2f}" if old.risk == new.risk else f"{old.risk:.2f} → {new.risk:.2f}"
    moved = f"  turn {new.turn}  {old.decision} → {new.decision}  risk {risk}"
    out.print(safe(new.conversation_id, "cyan") + Text(moved))
    body = explained(example.findings, example.wording, 1)
    print_trimmed(out, Padding.indent(body, 2))
