"""A verdict as one line of CSV, escaped so that a spreadsheet never runs a cell as a formula."""

import codecs
import re
from collections.abc import Callable, Iterable
from datetime import UTC, datetime

from doubtline.connectors.coverage import coverage_of, unchecked_reasons
from doubtline.connectors.wording import AnswerTexts, clipped, parts_of
from doubtline.schemas.events import Verdict

_CELL_CHARACTERS = 16_000  # Excel holds 32,767 units of UTF-16, and a character can take two
_BREAKS = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]+")
# Where the comma is the decimal sign, a spreadsheet starts a new cell at each semicolon, quoted or not.
_FORMULA = re.compile(r'(^|;)(?=[\s"]*[=+\-@＝＋－＠])')


def _joined(texts: Iterable[str]) -> str:
    return " | ".join(dict.fromkeys(filter(None, texts)))


def _text(wording: AnswerTexts, *kinds: str) -> str:
    return " | ".join(part.text for part in parts_of(wording, ()) if part.kind in kinds)


def _marked(verdict: Verdict, wording: AnswerTexts) -> str:
    return _joined(part.text[start:end] for part in parts_of(wording, verdict.findings) for start, end in part.marks)


def moment_of(verdict: Verdict) -> datetime | None:
    try:
        return None if verdict.time is None else datetime.fromtimestamp(verdict.time, UTC)
    except (ValueError, OverflowError, OSError):
        return None


_COLUMNS: dict[str, Callable[[Verdict, AnswerTexts], object]] = {
    "conversation_id": lambda verdict, _: verdict.conversation_id,
    "turn": lambda verdict, _: verdict.turn,
    "time_utc": lambda verdict, _: f"{moment:%Y-%m-%d %H:%M:%S}" if (moment := moment_of(verdict)) else "",
    "model": lambda verdict, _: verdict.model or "",
    "decision": lambda verdict, _: verdict.decision,
    "risk": lambda verdict, _: verdict.risk,
    "level": lambda verdict, _: verdict.level,
    "types": lambda verdict, _: _joined(each.type for each in verdict.findings),
    "question": lambda _, wording: wording.question,
    "answer": lambda _, wording: _text(wording, "answer", "call"),
    "marked": _marked,
    "reasons": lambda verdict, _: _joined(each.reason for each in verdict.findings),
    "evidence": lambda verdict, _: _joined(
        f"{each.source}: {each.quote}" for finding in verdict.findings for each in finding.evidence
    ),
    "claims": lambda verdict, _: len(verdict.claims),
    "unchecked_claims": lambda verdict, _: sum(each.status == "unchecked" for each in verdict.claims),
    "unchecked": lambda verdict, _: _joined(f"{each.check}: {each.reason}" for each in verdict.unchecked),
    "labels": lambda verdict, _: _joined(f"{key}={value}" for key, value in verdict.labels.items()),
    "stage": lambda verdict, _: verdict.stage,
    "message_id": lambda verdict, _: verdict.message_id,
    "id": lambda verdict, _: verdict.id,
    "policy": lambda verdict, _: verdict.policy,
    # New columns go last, since a resumed replay adds rows to a file that has its header already.
    "coverage": lambda verdict, _: "" if (share := coverage_of(verdict)) is None else share,
    "unchecked_reasons": lambda verdict, _: _joined(unchecked_reasons(verdict.claims)),
    "passages": lambda verdict, _: _joined(each.source for each in verdict.passages),
    "reasoning": lambda _, wording: _text(wording, "reasoning"),
}
HEADER = codecs.BOM_UTF8 + f"{','.join(_COLUMNS)}\r\n".encode()  # without a byte-order mark, Excel misreads UTF-8


def to_row(verdict: Verdict, wording: AnswerTexts | None) -> bytes:
    cells = (_cell(column(verdict, wording or AnswerTexts("", "", ""))) for column in _COLUMNS.values())
    return f"{','.join(cells)}\r\n".encode(errors="replace")


def _cell(value: object) -> str:
    if not isinstance(value, str):
        return str(value)
    text = _FORMULA.sub(r"\1'", _BREAKS.sub(" ", clipped(value, _CELL_CHARACTERS)))
    return '"' + text.replace('"', '""') + '"'
