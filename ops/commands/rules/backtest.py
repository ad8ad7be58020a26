"""What a file of rules would flag on labelled rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec
from rich import box
from rich.table import Table

from doubtline.connectors.logs import Logs, Options
from doubtline.connectors.phrases import plural
from doubtline.connectors.settings import checked_rules, read_file
from doubtline.ops.evaluation.labels import labelled
from doubtline.ops.settings import Settings
from doubtline.ops.terminal import LogReader, console, print_trimmed, safe
from doubtline.schemas.errors import DoubtlineError
from doubtline.streams.detect.check import CheckInput
from doubtline.streams.detect.checks.tool_use import check as actions
from doubtline.streams.detect.checks.tool_use import datalog, rule_files
from doubtline.streams.detect.checks.tool_use.facts import facts_of
from doubtline.streams.detect.signals import FindingDraft
from doubtline.streams.detector import Detector
from doubtline.streams.policy import Actions
from doubtline.streams.stats import FAILED
from doubtline.streams.steps import claims

_EXAMPLES_SHOWN = 3  # of each type of finding
_FILE = "the file"  # the name under which the tested rules are loaded


@dataclass(frozen=True)
class BacktestRow:
    case: CheckInput
    expect: str | None
    is_caught: bool  # by the rules in force


@dataclass
class Backtest:
    found: dict[str, list[tuple[BacktestRow, FindingDraft]]] = field(default_factory=dict)  # by type
    errors: dict[str, str] = field(default_factory=dict)  # maps each error to the first conversation that had it

    def rows(self, expect: str | None) -> list[BacktestRow]:
        return list({id(row): row for each in self.found.values() for row, _ in each if row.expect == expect}.values())


def rows_in(reading: LogReader, detector: Detector) -> Iterator[BacktestRow]:
    """Yields the last answer of each labelled row, and every answer of each unlabelled row."""
    for conversation, labels, _ in labelled(reading):
        for case in claims.cases(conversation.last_only() if labels.expect else conversation.messages, detector):
            reading.count_answer()
            yield BacktestRow(case, labels.expect, any(map(case.is_flagged, actions.run(case).signals)))


def backtest(text: str, rows: Sequence[BacktestRow] | Iterator[BacktestRow]) -> Backtest:
    result = Backtest()
    for row in rows:
        shipped, added = (
            actions.run(
                replace(row.case, rules=msgspec.structs.replace(row.case.rules, actions=each), rule_files={_FILE: text})
            )
            for each in (Actions(), Actions((_FILE,)))
        )
        known = {each.reasons[0] for each in shipped.signals}
        for name, reason in {
            each.reasons[0].type: each.reasons[0] for each in added.signals if each.reasons[0] not in known
        }.items():
            result.found.setdefault(name, []).append((row, reason))
        for error in (each.partition(f"{_FILE}: ")[2] for each in added.unchecked if each.startswith(FAILED)):
            result.errors.setdefault(error, row.case.message.conversation_id)
    return result


def check(rules: Path, files: Sequence[Path], settings: Settings, options: Options | None = None) -> int:
    text, out = read_file(rules, checked_rules), console()
    if datalog.VIOLATION not in rule_files.compile_rules(text).heads:
        raise DoubtlineError(f"{rules}: no rule concludes violation(Type, Severity, At, Evidence, Description)")
    out.print(safe(f"{rules} has no errors of form."))
    if not files:
        return 0
    with LogReader(Logs(files, options)) as reading:
        result = backtest(text, rows_in(reading, settings.detection.detector(needs_model=False)))
    reading.refuse_if_empty()
    table = Table(
        "Type", "Labelled flag", "Of those, new", "Labelled allow", "Unlabelled", box=box.SIMPLE_HEAD, pad_edge=False
    )
    for name, found in sorted(result.found.items()):
        true_flags = [row for row, _ in found if row.expect == "flag"]
        others = (sum(row.expect == expect for row, _ in found) for expect in ("allow", None))
        table.add_row(name, *map(str, (len(true_flags), sum(not row.is_caught for row in true_flags), *others)))
    out.print(f"Of {plural(reading.answers, 'answer')}, it fires on {'these:' if result.found else 'none.'}")
    if result.found:
        print_trimmed(out, table)
    for name, found in sorted(result.found.items()):
        for row, reason in sorted(found, key=lambda each: each[0].expect != "allow")[:_EXAMPLES_SHOWN]:
            message = row.case.message
            out.print(
                safe(
                    f"{name} in {message.conversation_id} turn {message.turn} "
                    f"({row.expect or 'unlabelled'}): {reason.text}"
                )
            )
    if result.errors:
        raise DoubtlineError("\n".join(f"{rules}: {error}, first in {name}" for error, name in result.errors.items()))
    return 1 if reading.rejected else 0


def described(case: CheckInput) -> list[str]:
    """The facts as lines of text: the general ones first, then each entity's quote followed by its facts."""
    sheet = facts_of(case, case.trace)
    about: dict[object, list[datalog.Fact]] = {}
    for fact in sheet.facts:
        about.setdefault(fact[1][0] if fact[1] and isinstance(fact[1][0], int) else None, []).append(fact)
    lines = [datalog.written(about.get(None, ())).replace(".\n", ". ")]
    for number, entity in enumerate(sheet.entities):
        lines.append(f"% {number} is {entity.evidence.source}: {' '.join(entity.evidence.quote.split())}")
        lines.append(datalog.written(about.get(number, ())).replace(".\n", ". "))
    return [each.strip() for each in lines if each]


def print_facts(file: Path, conversation_id: str | None, options: Options | None = None) -> None:
    last = None
    with LogReader(Logs([file], options)) as reading:
        for row in rows_in(reading, Detector()):
            name = row.case.message.conversation_id
            if last and name != last.message.conversation_id:
                break
            last = row.case if conversation_id in (None, name) else None
    if last is None:
        raise DoubtlineError(f"{file} has no such conversation with an answer")
    for line in described(last):
        console().print(safe(line, "dim" if line.startswith("%") else ""), soft_wrap=True)
