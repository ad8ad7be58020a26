"""What each step keeps for a conversation, and what the two engines keep beside that."""

from typing import Literal

from msgspec import Struct

from doubtline.schemas.events import Claim, Document, Emotion, FoundPassage, Outcome, Role, ToolCall

Fiction = Literal["none", "story", "role"]


class Turn(Struct, frozen=True):
    turn: int
    message_id: str
    chain: str
    role: Role
    text: str
    size: int = 0  # bytes that count against the state's limit
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None
    context: tuple[Document, ...] = ()
    attachments: int = 0
    fiction: Fiction = "none"
    claims: tuple[Claim, ...] = ()
    shortened: bool = False
    judged: bool = False
    passages: tuple[FoundPassage, ...] = ()  # the passages that this answer was checked against
    incomplete: bool = False  # a logger or a publisher left out part of it
    parent: str | None = None  # the chain of the turn before it
    scope: str | None = None  # a digest of its tenant and caller, and None in format 2 and before
    node: str | None = None  # of a judged answer, as in its assessment
    time: float | None = None
    withheld: bool = False  # the user got a replacement text, which later requests will resend instead


class Memory(Struct, frozen=True):
    turns: tuple[Turn, ...] = ()  # the latest branch
    time: float | None = None
    branches: tuple[tuple[Turn, ...], ...] = ()  # the other branches, latest first
    had_context: bool = False  # if any turn had context, an answer that is not remembered may have had some too


class EmotionalEvent(Struct, frozen=True):
    turn: int
    time: float | None
    emotion: Emotion
    intensity: float
    reinforcement: float
    embarrassments: int  # in the whole conversation up to here, so the count outlives evicted events
    message_id: str | None = None  # None in format 1
    node: str | None = None  # this and `parent` are copied from the assessment
    parent: str | None = None


class Reviewed(Struct, frozen=True):
    """The state of one answer after its reviews."""

    message_id: str
    turn: int
    time: float | None
    revision: int = 1  # of its latest verdict
    asked: int = 0  # the latest review's revision; with its time, `asked_at`, this detects a repeated review
    asked_at: float = 0.0
    outcome: Outcome = "open"
    judged: bool = False


class Mood(Struct, frozen=True):
    events: tuple[EmotionalEvent, ...] = ()  # of the latest branch
    reviewed: tuple[Reviewed, ...] = ()
    others: tuple[EmotionalEvent, ...] = ()  # of the other branches, oldest first


class Window(Struct, frozen=True):
    message_id: str
    seen: int = 0
    logprobs: tuple[float, ...] = ()
    starts: tuple[int, ...] = ()
    warned: bool = False


class Windows(Struct, frozen=True):
    answers: tuple[Window, ...] = ()


class Cell(Struct, frozen=True):
    """One conversation's row in a live table."""

    state: bytes = b""  # the step's own record
    offset: int = -1  # of the last record that was processed whole
    timestamp: float = 0.0  # the latest timestamp of any of its records
    answers: bytes = b""  # eight-byte digests of the latest answers that were passed on
    forgotten_at: float | None = None
    forgotten_offsets: dict[str, int] = {}  # the offsets of the latest order to forget


class Stamp(Struct, frozen=True):
    """Says how a deployment's tables are stored."""

    format: int
    key_check: bytes | None = None  # None until they are encrypted


class Outbox(Struct, frozen=True):
    """Verdicts that are stored but perhaps not yet written out, with the file and the offset to write them at."""

    lines: bytes = b""
    path: str | None = None
    offset: int = 0
