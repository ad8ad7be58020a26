"""What passes between the stages of reading a log."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from msgspec.structs import replace

from doubtline.connectors.llm.chat import ConversationError
from doubtline.schemas.events import Message

Json = dict[str, Any]
PARSER_ERROR_CHARACTERS = 100  # how much of a parser's exception our own error quotes


@dataclass(frozen=True)
class Conversation:
    place: str
    row: Json  # in the chat format, with the labels that `eval` reads
    messages: list[Message]

    def last_only(self) -> list[Message]:
        last = max((each.turn for each in self.messages if each.role == "assistant"), default=-1)
        return [replace(each, judged=each.judged and each.turn == last) for each in self.messages]


@dataclass(frozen=True)
class Rejected:
    place: str
    cause: str


class LogSource(Protocol):
    """Conversations from anywhere. `position` counts up to `size`, where that is known."""

    name: str
    size: int | None
    position: int

    def __iter__(self) -> Iterator[Conversation | Rejected]: ...


class ColumnError(ConversationError):
    """A fault in a table's columns, which many rows will share. It is reported once for each file."""


class FileError(Exception):
    """The rest of a file cannot be read."""


@dataclass(frozen=True)
class LogRecord:
    """A JSON value, a row of a table, or a record of Avro or Parquet."""

    place: str
    value: Any
    default_id: str
    list_id: str  # the id of its file or array, used for messages that have no conversation id
    is_cells: bool = False  # every value is text, as in CSV
    format: str | None = None  # set on the inner records of a known format


@dataclass(frozen=True)
class Note:
    """Information for the user that is not an error. Equal notes are counted."""

    text: str


@dataclass
class ConversationPiece:
    """Part of a conversation, whose other parts may be anywhere in the logs.

    | said      | `outputs` are messages, to be put in order                                  |
    | call      | a model was given `inputs` and gave `outputs`                               |
    | summary   | like `call`, for a whole trace or agent; used only if no call was logged    |
    | prompt    | a batch's `inputs`, whose answer is in another file                         |
    | retrieval | `context` for the later calls of its unit                                   |
    | reranking | `context` that replaces what its unit retrieved earlier                     |
    | session   | only says which session its unit belongs to                                 |
    """

    kind: Literal["said", "call", "summary", "prompt", "retrieval", "reranking", "session"]
    unit: Any  # the id of its trace, request or conversation
    session: Any = None
    inputs: list[Json] = field(default_factory=list)
    outputs: list[Json] = field(default_factory=list)
    context: list[Any] | None = None
    time: Any = None
    end: Any = None
    model: Any = None
    turn: float | None = None
    trace_id: Any = None
    span_id: Any = None
    response_id: Any = None
    incomplete: bool = False  # the log lacks some of what the model was given
    previous_id: Any = None  # the server kept the history up to this response
    continues: bool = False  # the server kept the session's whole history
    doubted_in: str | None = None  # the file, if `unit` came from a column that may only number the rows
    labels: Json = field(default_factory=dict)
    place: str = ""


Found = Json | ConversationPiece | LogRecord | Note  # what a format makes of a record; Json is a whole conversation
