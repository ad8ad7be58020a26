"""The events that travel between steps. Each has an Avro schema in `avro/`."""

from typing import Any, Literal

from msgspec import Struct

Role = Literal["system", "user", "assistant", "tool"]
Decision = Literal["ALLOW", "HUMAN_IN_THE_LOOP", "BLOCK"]
Level = Literal["minimal", "mild", "moderate", "high", "severe"]
Severity = Literal["low", "medium", "high"]
Stage = Literal["token", "message", "judge", "moderator"]
Status = Literal["supported", "consistent", "contradicted", "unsupported", "inconsistent", "uncertain", "unchecked"]
Emotion = Literal["CONFIDENT", "UNCERTAIN", "EMBARRASSED", "PROUD", "CURIOUS", "NEUTRAL"]
Relation = Literal["supports", "contradicts", "related"]
Action = Literal["confirmed", "dismissed", "note", "undo"]
Outcome = Literal["open", "confirmed", "dismissed"]
GUARDED = "guard"  # the origin of messages that come with their verdicts, so that no worker judges them again


class Candidate(Struct, frozen=True):
    text: str
    logprob: float


class Token(Struct, frozen=True):
    text: str
    logprob: float | None  # None where the server gave no usable number
    top: tuple[Candidate, ...] = ()


class Document(Struct, frozen=True):
    text: str
    id: str | None = None


class ToolCall(Struct, frozen=True):
    id: str
    name: str
    arguments: str


class Subject(Struct, frozen=True, kw_only=True):
    """Which message an event is about."""

    conversation_id: str
    message_id: str
    turn: int
    origin: str = "replay"
    time: float | None = None  # event time, in seconds since the epoch
    model: str | None = None
    labels: dict[str, str] = {}
    trace_id: str | None = None  # this and `span_id` are the caller's own; from `traceparent`, in lower-case hex
    span_id: str | None = None
    response_id: str | None = None  # the provider's own id for the response


class Message(Subject, frozen=True, kw_only=True):
    role: Role
    chain: str  # a digest of all that was said up to here, by which a resent history is recognised
    content: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None
    reasoning: str | None = None
    context: tuple[Document, ...] | None = None  # None: no retrieval. Empty: retrieval found nothing.
    alternatives: tuple[str, ...] = ()
    logprobs: tuple[Token, ...] = ()
    attachments: int = 0  # images, audio and files, which no check can read
    judged: bool = True  # False for history that is only remembered
    offered_tools: tuple[str, ...] | None = None  # the tool names in its request. None: not known.
    incomplete: bool = False  # a logger or a publisher left out part of its text or its context
    caller: str | None = None  # a digest of the key that its request came with
    parent: str | None = None  # the chain of the message before it

    @property
    def gets_verdict(self) -> bool:
        return self.role == "assistant" and self.judged


class Transcript(Struct, frozen=True):
    """A request with its answers, or a line of a log. It includes its history, so it needs no earlier record."""

    conversation_id: str
    messages: tuple[Message, ...]


class TokenChunk(Subject, frozen=True, kw_only=True):
    index: int  # of its first token in the answer
    offset: int  # of its first token in the answer's text
    tokens: tuple[Token, ...]
    final: bool = False


class Evidence(Struct, frozen=True):
    source: str
    quote: str


class CallSpan(Struct, frozen=True):
    """A place in the arguments of one of the message's tool calls. An empty span means the call as a whole."""

    index: int
    name: str
    start: int
    end: int


class Finding(Struct, frozen=True):
    check: str
    type: str
    severity: Severity
    start: int
    end: int
    reason: str
    evidence: tuple[Evidence, ...] = ()
    call: CallSpan | None = None  # where it is, if it is about a tool call and not about the text


class Claim(Struct, frozen=True):
    start: int
    end: int
    risk: float
    status: Status
    reason: str | None = None  # why it is unchecked


class FoundPassage(Struct, frozen=True):
    """A retrieved passage that was found from `start` to `end` in the text of an earlier turn."""

    source: str  # the name that `Evidence.source` uses for it
    turn: int
    start: int
    end: int
    id: str | None = None


class Source(Struct, frozen=True):
    """A chunk that the claim from `start` to `end` was checked against."""

    id: str
    start: int
    end: int
    relation: Relation


class Scores(Struct, frozen=True):
    token_confidence: float | None = None
    support: float | None = None
    consistency: float | None = None
    uncertainty: float = 0.0
    indicators: int = 0
    coverage: float | None = None  # the share of claims that were checked. None with no claims.


class Unchecked(Struct, frozen=True):
    check: str
    reason: str


class Assessment(Subject, frozen=True, kw_only=True):
    chain: str
    basis: str  # a digest of the release, model, weights and policy that made it
    risk: float
    blocking_risk: float = 0.0  # the highest risk among the findings that are allowed to block
    findings: tuple[Finding, ...] = ()
    claims: tuple[Claim, ...] = ()
    scores: Scores = Scores()
    unchecked: tuple[Unchecked, ...] = ()
    corrects: bool = False
    inquires: bool = False  # it asks a question or calls a tool
    sources: tuple[Source, ...] = ()
    passages: tuple[FoundPassage, ...] = ()
    rules: str | None = None  # the policy for this answer as JSON, so that later steps use it even after a reload
    node: str | None = None  # this answer's id in its conversation's tree; None in format 2 and before
    parent: str | None = None  # the node of the last judged answer in its history


class JudgeInput(Struct, frozen=True):
    source: str
    kind: str  # a role; or context, call, result or error; or the response's own reasoning, action or answer
    text: str


class JudgeRequest(Struct, frozen=True):
    conversation_id: str
    assessment: Assessment
    exhibits: tuple[JudgeInput, ...]  # the last is the answer
    is_whole: bool  # whether the exhibits hold the whole conversation
    asks: bool  # whether to ask the judge for an opinion
    draws: int  # how many alternative answers to sample


class Opinion(Struct, frozen=True):
    confidence: float
    reason: str
    findings: tuple[Finding, ...]
    support: Evidence | None  # the judge cannot clear a flag without this evidence


class Judgement(Struct, frozen=True):
    conversation_id: str
    assessment: Assessment
    opinion: Opinion | None
    sampled: Assessment | None  # the samples check's result on the alternatives that were drawn
    unchecked: tuple[Unchecked, ...]


class Feeling(Struct, frozen=True):
    current: Emotion
    bias: float
    defer: bool


class Verdict(Subject, frozen=True, kw_only=True):
    id: str
    stage: Stage
    revision: int
    policy: str
    decision: Decision
    risk: float
    level: Level
    recommendation: str
    findings: tuple[Finding, ...]
    claims: tuple[Claim, ...]
    scores: Scores
    unchecked: tuple[Unchecked, ...]
    emotion: Feeling
    sources: tuple[Source, ...] = ()
    passages: tuple[FoundPassage, ...] = ()


class Review(Struct, frozen=True, kw_only=True):
    """What a moderator did. It includes the resulting outcome, so it needs no earlier review."""

    conversation_id: str
    id: str
    revision: int  # the latest revision that the sender knew of, plus one
    time: float
    reviewer: str
    action: Action
    outcome: Outcome
    note: str = ""
    verdict: Verdict  # as it was before any review, so that an undo can restore it


class Forget(Struct, frozen=True):
    """An order to forget: every consumer must delete what it holds of this conversation from before the order."""

    conversation_id: str
    time: float
    offsets: dict[str, int] = {}  # where the conversation's partition of each topic ended when the order was given

    def covers(self, time: float | None) -> bool:
        return time is None or time <= self.time


class DeadLetter(Struct, frozen=True):
    topic: str
    partition: int
    offset: int
    time: float
    cause: str
    key: bytes | None
    value: bytes | None  # None if it was too large to copy


def answer_key(answer: Message | Assessment) -> str:
    """Callers can choose a response's id and use it twice, so the id alone does not tell answers apart."""
    return answer.chain if answer.chain == answer.message_id else f"{answer.message_id} {answer.chain}"


def subject_of(event: Subject) -> dict[str, Any]:
    return {name: getattr(event, name) for name in Subject.__struct_fields__}
