"""What each step keeps for a conversation, and what the embedded engine keeps for a replay."""

from typing import Literal

from msgspec import Struct

from doubtline.schemas.events import Claim, Document, Emotion, Role, ToolCall

Fiction = Literal["none", "story", "role"]


class Turn(Struct, frozen=True):
    turn: int
    message_id: str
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


class Memory(Struct, frozen=True):
    turns: tuple[Turn, ...] = ()
    time: float | None = None


class EmotionalEvent(Struct, frozen=True):
    turn: int
    time: float | None
    emotion: Emotion
    intensity: float
    reinforcement: float
    embarrassments: int  # in the whole conversation up to here, so the count outlives evicted events


class Mood(Struct, frozen=True):
    events: tuple[EmotionalEvent, ...] = ()


class Window(Struct, frozen=True):
    message_id: str
    seen: int = 0
    logprobs: tuple[float, ...] = ()
    starts: tuple[int, ...] = ()
    warned: bool = False


class Windows(Struct, frozen=True):
    answers: tuple[Window, ...] = ()


class Outbox(Struct, frozen=True):
    """Verdicts that are stored but perhaps not yet written out, and where in which file they were to go."""

    lines: bytes = b""
    path: str | None = None
    offset: int = 0
