"""Reads and writes server-sent events, for the guard, the tap and the log readers.

The grammar is in the HTML standard, section 9.2.5. Client libraries give only parsed events, and a proxy must also pass
each event's own bytes on.
"""

import json
import re
from collections.abc import Callable

from doubtline.connectors.decoding import BYTE_ORDER_MARK
from doubtline.connectors.llm.entries import Json

_EVENT_END = re.compile(rb"\r\n\r\n|\n\n|\r\r")
_LONGEST_END = len(b"\r\n\r\n")
# A line starts after LF or CR, and a stream may start with a byte-order mark.
_FIELD = rb"((?:^|(?<=\r))(?:" + BYTE_ORDER_MARK.encode() + rb")?%b: ?)([^\r\n]*)"
_DATA, _NAME = re.compile(_FIELD % b"data", re.MULTILINE), re.compile(_FIELD % b"event", re.MULTILINE)


class EventSplitter:
    """Cuts a stream into its events, wherever its pieces end."""

    def __init__(self) -> None:
        self.unfinished = bytearray()

    def add(self, piece: bytes) -> list[bytes]:
        """The events that this piece completes, each with its closing blank line."""
        searched = max(0, len(self.unfinished) - _LONGEST_END + 1)
        self.unfinished += piece
        events, start = [], 0
        for found in _EVENT_END.finditer(self.unfinished, searched):
            events.append(bytes(self.unfinished[start : found.end()]))
            start = found.end()
        del self.unfinished[:start]
        return events


def data_lines(events: bytes) -> list[bytes]:
    return [value for _, value in _DATA.findall(events)]


def map_data_lines(events: bytes, change: Callable[[bytes], bytes]) -> bytes:
    return _DATA.sub(lambda line: line[1] + change(line[2]), events)


def name_of(event: bytes) -> bytes | None:
    found = _NAME.search(event)
    return found[2] if found else None


def encode_event(event: Json) -> bytes:
    """Anthropic's client drops an event that has no name, so its `type` is also its name."""
    name = str(event.get("type", ""))
    heading = b"event: %b\n" % name.encode() if name and name.isprintable() else b""
    return heading + b"data: %b\n\n" % json.dumps(event).encode()


def is_event_stream(content_type: str) -> bool:
    return content_type.lower().startswith("text/event-stream")
