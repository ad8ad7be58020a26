"""Cuts JSON into records: lines, indented values, or the items of an array of any length.

Records are found by their brackets and parsed one at a time. A streaming parser would stop at the first fault, and
could not refuse a huge record without holding it.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from doubtline.connectors.decoding import BYTE_ORDER_MARK
from doubtline.connectors.llm.chat import ConversationError, read_json
from doubtline.connectors.logs.files import LogFile
from doubtline.connectors.logs.formats import ENVELOPES
from doubtline.connectors.logs.records import LogRecord, Rejected
from doubtline.connectors.logs.text import TOO_LONG, Text, size_of
from doubtline.streams import limits

_ENVELOPE_PIECES = 1000  # how many pieces of a wrapping object are searched for the start of its array
REMARK = re.compile(r"```\w*\s*$|//|#")  # a code fence or a comment
_BETWEEN = f" \t\n,{BYTE_ORDER_MARK}\x1a\x1e"  # what may stand between records, where files were joined or streamed
_STRING = r'"(?:[^"\\\n]++|\\.)*+"'
_TO_BRACKETS = re.compile(rf'(?:[^"\[\]{{}}]++|{_STRING})*+(?:([\[{{]+)|([\]}}]+)|("))?')
_SCALAR = re.compile(rf"(?:{_STRING}|[\w.+-]++)(?=\s*(?:[,\]]|$))")
_ARRAY = re.compile(r"\[\s*(?:\{|\]|$)")
_ENVELOPE = re.compile(rf'"(?:{"|".join([*ENVELOPES, "resourceSpans", "batches"])})"\s*:\s*\[')
_TIME_PREFIX = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+Z (?=\{\")")  # CloudWatch puts it before each exported line


def looks_like_json(line: str) -> bool:
    return bool(re.match(r'\{|\[\s*(?:[\[\]{"]|$)', line) or _TIME_PREFIX.match(line))


@dataclass
class _Depth:
    """The bracket depth, tracked across consecutive pieces of text."""

    level: int = 0
    is_in_string: bool = False

    def end_in(self, piece: str) -> int | None:
        """Where the outermost bracket closes. Strings end at line ends, so a missing quote affects only its line."""
        shift = int(self.is_in_string)
        text, at, self.is_in_string = '"' * shift + piece, 0, False
        if self.level > limits.NESTING:  # the record will be refused, so only count brackets until it can end
            bare, quote, _ = re.sub(_STRING, "", text).partition('"')
            if (closed := bare.count("]") + bare.count("}")) < self.level:
                self.level += bare.count("[") + bare.count("{") - closed
                self.is_in_string = bool(quote) and not piece.endswith("\n")
                return None
        while (found := _TO_BRACKETS.match(text, at)) and found.lastindex:
            if found[3]:
                self.is_in_string = not piece.endswith("\n")
                break
            if found[2] and len(found[2]) >= self.level:
                return found.start(2) + self.level - shift
            self.level += len(found[1]) if found[1] else -len(found[2])
            at = found.end()
        return None


class JsonValues:
    def __init__(self, text: Text, entry: LogFile) -> None:
        self._text, self._entry = text, entry
        self._array_line: int | None = None  # the line on which the open array began
        self._is_wrapped = False  # that array is inside an object
        self._is_json_lines = False  # a record fitted on one line, so the file is read as JSON Lines
        self._indent = self._indent_line = 0
        self._items = self._latest_line = self._on_line = 0  # `_on_line` counts the records on the latest line

    def __iter__(self) -> Iterator[LogRecord | Rejected]:
        text, last_was_valid = self._text, True
        while True:
            line, piece = text.line, text.take()
            if not piece:
                break
            if line != self._indent_line:
                self._indent, self._indent_line = len(piece) - len(piece.lstrip(" \t")), line
            piece = piece.lstrip(_BETWEEN)
            piece = piece[prefix.end() :] if (prefix := _TIME_PREFIX.match(piece)) else piece
            if not piece or piece.isspace():
                continue
            if REMARK.match(piece):
                text.rest_of_line(piece)
            elif self._array_line and piece[0] == "]":
                self._close_array(piece[1:])
            elif _ARRAY.match(piece) and (not self._array_line or not last_was_valid):
                self._array_line = line
                text.give_back([piece[1:]])
            elif (value := self._value(piece, line)) != "":
                record = self._record(value, line)
                last_was_valid = isinstance(record, LogRecord)
                yield record
        if self._array_line:
            yield Rejected(
                f"{self._entry.name}:{self._array_line}", "the array never closes: it is damaged or cut short"
            )

    def _close_array(self, rest: str) -> None:
        self._text.give_back([rest])
        if self._is_wrapped:
            depth = _Depth(1)
            while (piece := self._text.take()) and (end := depth.end_in(piece)) is None:
                pass
            self._text.give_back([piece and piece[end:]])
        self._array_line, self._is_wrapped = None, False

    def _value(self, piece: str, line: int) -> str | None:
        """The next value's text. None if it is too long; "" if it is too long but wraps an array, which is now open."""
        if piece[0] not in "[{":
            if self._array_line and (scalar := _SCALAR.match(piece)):
                self._text.give_back([piece[scalar.end() :]])
                return scalar[0]
            return self._text.rest_of_line(piece)
        depth, size = _Depth(), 0
        pieces: list[str] = []
        while piece:
            if (end := depth.end_in(piece)) is not None:
                self._text.give_back([piece[end:]])
                piece = piece[:end]
                self._is_json_lines |= not self._array_line and self._text.line == line
            was_within, size = size <= limits.RECORD_BYTES, size + size_of(piece)
            if was_within:
                pieces.append(piece)
                if size > limits.RECORD_BYTES and not self._array_line and self._open_envelope(pieces, line):
                    return ""
            if end is not None or (piece.endswith("\n") and self._is_json_lines and not self._array_line):
                break
            before, piece = piece, self._text.take()
            if before.endswith("\n") and self._begins_another(before, piece):
                self._text.give_back([piece])
                break
        return "".join(pieces) if size <= limits.RECORD_BYTES else None

    def _begins_another(self, before: str, line: str) -> bool:
        """Whether the open record lacks its end, going by the indentation of this line."""
        if not line[: self._indent + 1].lstrip(" \t").startswith(("{", "[")):
            return False
        is_whole = len(line) > len("{},\n") and line.rstrip(", \n" if self._array_line else None).endswith("}")
        return self._indent > 0 or is_whole or not before.rstrip().endswith(("[", ",", ":"))

    def _open_envelope(self, pieces: list[str], line: int) -> bool:
        depth = _Depth()
        for index, piece in enumerate(pieces[:_ENVELOPE_PIECES]):
            if found := _ENVELOPE.search(piece):
                depth.end_in(piece[: found.start()])
                if depth.level != 1:
                    return False
                self._text.give_back([piece[found.end() :], *pieces[index + 1 :]])
                self._array_line, self._is_wrapped = line, True
                return True
            depth.end_in(piece)
        return False

    def _record(self, value: str | None, line: int) -> LogRecord | Rejected:
        """An array's items are numbered, so that their ids do not depend on its layout."""
        self._items += 1
        self._on_line, self._latest_line = (self._on_line + 1 if line == self._latest_line else 1), line
        place = f"{self._entry.name}:{line}" + (f" (record {self._items:,})" if self._on_line > 1 else "")
        number = self._items if self._array_line else f"{line}.{self._on_line}" if self._on_line > 1 else line
        if value is None:
            return Rejected(place, TOO_LONG)
        try:
            parsed = read_json(self._text.check(value.strip()), line)
        except ConversationError as error:
            return Rejected(place, str(error))
        short = self._entry.short
        return LogRecord(
            place, parsed, f"{short}:{number}", f"{short}:{self._array_line}" if self._array_line else short
        )
