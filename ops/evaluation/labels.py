"""The labels on a logged conversation, which are about its last assistant message."""

import hashlib
import json
from collections.abc import Iterator
from typing import Literal

import msgspec

from doubtline.connectors.logs import Conversation
from doubtline.ops.terminal import LogReader

_OPENING_TURNS = 3  # rows with no context belong together if they open with the same turns
HELD_OUT = 0.3
FEED_KINDS = {"flagged", "warning", "disputed", "sampled", "unqueued"}  # of the rows that the feed exports


class Labels(msgspec.Struct, frozen=True):
    expect: Literal["flag", "allow", "any"] | None = None
    kind: str | int | None = None
    group: str | int | None = None
    spans: list[tuple[int, int]] | None = None
    sentences: list[tuple[int, int, bool]] | None = None
    fault: object = None  # a hint for `train`; of any type, since logs may have their own column of this name
    check: str | None = None  # the check that should catch it, so that `fit` does not blame the others


def group_of(conversation: Conversation, labels: Labels) -> str:
    """A key for rows that share a source: the `group` label, else a hash of the context, else of the first turns."""
    if labels.group is not None:
        return str(labels.group)
    messages = conversation.messages
    context = [document.text for message in messages for document in message.context or ()]
    return hashlib.sha256(
        json.dumps(context or [each.content for each in messages[:_OPENING_TURNS]]).encode()
    ).hexdigest()


def draw(group: str) -> float:
    """A number from 0 to 1 that never changes for a group."""
    return int.from_bytes(hashlib.sha256(group.encode(errors="replace")).digest()[:4]) / 2**32


def is_held_out(group: str) -> bool:
    return draw(group) < HELD_OUT


def labelled(reading: LogReader) -> Iterator[tuple[Conversation, Labels, str]]:
    for conversation in reading:
        try:
            labels = msgspec.convert(conversation.row, Labels, strict=False)
        except (msgspec.ValidationError, UnicodeError) as error:
            choices = "; expected flag, allow or any" if "`$.expect`" in str(error) else ""
            reading.reject(conversation.place, f"bad label: {error}{choices}".replace("`$.", "`"))
            continue
        if any(message.role == "assistant" for message in conversation.messages):
            yield conversation, labels, group_of(conversation, labels)
        else:
            reading.reject(conversation.place, "there is no assistant message to judge")
