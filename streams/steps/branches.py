"""Joins the current request to what is remembered of its conversation.

A conversation id names a tree: answers are regenerated, side requests share the id, and unrelated users may
both send "default". So the request's own history is the conversation. Memory adds only what clients do not resend, such
as an earlier answer's context, and only from the same history under the same tenant and caller.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate, islice

from msgspec.structs import replace

from doubtline.schemas.events import Assessment, Document, Message
from doubtline.schemas.state import Memory, Turn
from doubtline.streams import limits
from doubtline.streams.detect.evidence.prompts import frame_sentences, read_prompt
from doubtline.streams.detect.text.acts import Act, without_courtesy
from doubtline.streams.detect.text.claims import read_statements, spoken
from doubtline.streams.detect.text.memo import by_text
from doubtline.streams.detect.text.words import terms
from doubtline.streams.detector import digest_parts
from doubtline.streams.policy import Rules
from doubtline.streams.steps.turns import cut_to, fitted, sized, turn_of

_MOST_CANDIDATES = 8  # of the remembered answers with the same text, only the latest are compared by history
_DATE_OR_TIME = re.compile(r"\d{4}-\d\d-\d\dT?|\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AaPp][Mm])?")
_COMPARED_TURNS = 40  # The latest turns of two histories are enough to tell them apart.
_GREETING_CHARS = 100  # A longer message says more than hello.


def scope_of(message: Message) -> str:
    """A digest of the conversation's owner. If no label is named `tenant`, any label may identify the tenant."""
    owners = {name: message.labels.get(name) for name in ("tenant", "user", "user_id")}
    labels = owners if "tenant" in message.labels else message.labels
    return digest_parts(message.caller, labels)


class Branch:
    """The turns that lead to the next message, kept at the full length that they have in the request."""

    def __init__(self, memory: Memory, messages: Sequence[Message]) -> None:
        self._memory = memory
        self._turns: list[Turn] = []
        self._known = {(turn.scope, turn.chain): turn for turn in _all_turns(memory)}
        self._by_text: defaultdict[str, list[Turn]] = defaultdict(list)
        for turn in self._known.values():
            if turn.role == "assistant" and turn.text.strip():
                self._by_text[turn.text.strip()].append(turn)
        resent = {sent.content.strip() for sent in messages if sent.role == "assistant" and not sent.gets_verdict}
        self._resends_several_known = len(resent & self._by_text.keys()) > 1
        self._withheld = {(turn.scope, turn.parent): turn for turn in self._known.values() if turn.withheld}
        self._superseded: set[tuple[str | None, str]] = set()
        self._merged: dict[str, Turn] = {}

    def move_to(self, message: Message, scope: str) -> None:
        """Makes the message's parent the last turn."""
        while self._turns and self._turns[-1].turn >= message.turn:
            self._turns.pop()
        if message.turn and (not self._turns or message.parent not in (None, self._turns[-1].chain)):
            # It continues a response that the server keeps, and so comes without its history.
            latest = [
                other for other in self._memory.turns if other.turn < message.turn and other.scope in (scope, None)
            ]
            parent = self._find(scope, message.parent) if message.parent else next(reversed(latest), None)
            self._turns = [*reversed([parent, *self._ancestors(parent)])] if parent else []
        if len(self._turns) > 2 * limits.TURNS:
            del self._turns[1 : -limits.TURNS]

    def earlier(self, message: Message, rules: Rules) -> tuple[Turn, ...]:
        """The turns that the checks read. Publishers' clocks differ, so a long pause counts only in a replayed log."""
        turns = self._turns[_last_gap(self._turns, message, rules) :] if message.origin == "replay" else self._turns
        return fitted([cut_to(turn, limits.READ_BYTES) for turn in turns], limits.READ_BYTES + limits.TURN_BYTES)

    def add(self, message: Message, scope: str, assessment: Assessment | None = None) -> None:
        before = self._turns[-1] if self._turns else None
        turn = turn_of(message, before.fiction if before else "none")
        turn = replace(turn, scope=scope, parent=turn.parent or (before.chain if before else None))
        known = self._find(scope, message.chain)
        if message.gets_verdict:
            turn = replace(turn, judged=True, node=node_of(message, scope))
            assessed = assessment or known
            turn = replace(turn, claims=assessed.claims, passages=assessed.passages) if assessed else turn
            if known and known.judged:  # perhaps another user's, whose history is the same word for word
                merged = _with_shared_context(turn, [turn.context, known.context], known.shortened)
                self._merged[turn.chain] = sized(merged)
        elif message.role == "assistant":
            turn = self._recalled(turn, known, message.context is not None)
        self._turns.append(sized(turn))

    def remembered(self) -> Memory:
        """The memory with this branch as its latest."""
        current = [self._merged.get(turn.chain, turn) for turn in self._turns]
        turns = fitted([cut_to(turn, limits.TURN_BYTES) for turn in current], limits.STATE_BYTES)
        replaced = self._superseded | {(scope, turn.chain) for turn in current for scope in (turn.scope, None)}
        room, branches = limits.STATE_BYTES - sum(turn.size for turn in turns), list[tuple[Turn, ...]]()
        for branch in (self._memory.turns, *self._memory.branches):
            others = [turn for turn in branch if (turn.scope, turn.chain) not in replaced]
            kept = fitted(others, room)
            if kept and len(branches) < limits.BRANCHES and (size := sum(turn.size for turn in kept)) <= room:
                branches.append(kept)
                room -= size
        time = next((turn.time for turn in reversed(turns) if turn.time is not None), self._memory.time)
        had_context = self._memory.had_context or any(turn.context for turn in (*current, *_all_turns(self._memory)))
        return Memory(turns, time, tuple(branches), had_context)

    def _find(self, scope: str | None, chain: str | None) -> Turn | None:
        """Turns that were stored in format 2 or before have no scope."""
        return self._known.get((scope, chain or "")) or self._known.get((None, chain or ""))

    def _ancestors(self, turn: Turn) -> Iterator[Turn]:
        if turn.scope is None:  # Such old turns have no parent either, and form one branch.
            yield from reversed(
                [other for other in self._known.values() if other.scope is None and other.turn < turn.turn]
            )
            return
        while (parent := self._find(turn.scope, turn.parent)) and parent.turn < turn.turn:
            yield (turn := parent)
            if turn.scope is None:
                yield from self._ancestors(turn)
                return
        if turn.turn:  # The turns between were evicted, but the system prompt is kept.
            branch = next((branch for branch in (self._memory.turns, *self._memory.branches) if turn in branch), ())
            yield from (other for other in branch[:1] if other.role == "system" and other.turn < turn.turn)

    def _recalled(self, turn: Turn, known: Turn | None, has_own_context: bool) -> Turn:
        """An earlier answer as the client resent it, plus what is remembered about it."""
        withheld = self._withheld.get((turn.scope, turn.parent))
        matches = [known] if known else [withheld] if withheld else self._matching_answers(turn)
        if not matches:
            follows_user = any(other.role == "user" for other in self._turns)  # the application writes any opening line
            may_have_lost_context = self._memory.had_context and follows_user and not has_own_context
            return replace(turn, shortened=may_have_lost_context)
        latest = matches[-1]
        time = self._memory.time if latest.scope is None else latest.time
        turn = replace(turn, judged=latest.judged, claims=latest.claims, node=latest.node, time=time or turn.time)
        if known:
            turn = replace(turn, passages=known.passages)
        else:
            # Drop the matched request's turns, or a prompt that changes each time would fill the state with copies.
            copies = (other for other in islice(self._ancestors(latest), _COMPARED_TURNS) if not other.context)
            self._superseded |= {(other.scope, other.chain) for other in (latest, *copies)}
        if has_own_context:
            return turn
        contexts = [other.context + (() if known else _supported_text(other)) for other in matches]
        return _with_shared_context(turn, contexts, any(other.shortened for other in matches))

    def _matching_answers(self, turn: Turn) -> list[Turn]:
        """Remembered answers with the same text and history. Digests miss these if the client trims or edits turns."""
        history = [other for other in self._turns[-_COMPARED_TURNS:] if other.role != "system"][::-1]
        candidates = [other for other in self._by_text.get(turn.text.strip(), ()) if other.scope in (turn.scope, None)]
        if not candidates or not history or _is_greeting(history[0], turn):
            return []
        return [
            other
            for other in candidates[-_MOST_CANDIDATES:]
            if self._has_same_history(history, list(self._ancestors(other)))
        ]

    def _has_same_history(self, history: Sequence[Turn], remembered: Sequence[Turn]) -> bool:
        """Both lists are latest first. A client may drop old turns, tool calls, and a question's template."""
        new, old = (
            [turn for turn in turns if turn.role in ("user", "assistant") and turn.text.strip()]
            for turns in (history, remembered)
        )
        pairs = list(zip(new, old, strict=False))
        if not pairs or not all(
            a.role == b.role and (a.text.strip() == b.text.strip() or _is_templated(a, b)) for a, b in pairs
        ):
            return False
        # A single matching exchange may be another user's whole history, and not the end of this conversation.
        is_trimmed = any(other.role == "user" and not _is_hello(other) for other in old[len(new) :])
        prompts = [
            [_template(turn.text) for turn in turns if turn.role == "system"]
            for turns in (self._turns, remembered[::-1])
        ]
        return (self._resends_several_known or not is_trimmed) and prompts[0][:1] in ([], prompts[1][:1])


def _supported_text(answer: Turn) -> tuple[Document, ...]:
    """The answer's supported claims. They replace its prompt's passages, which may have been another user's."""
    supported = [claim for claim in answer.claims if claim.status == "supported"] if answer.passages else []
    return (Document(" ".join(answer.text[claim.start : claim.end] for claim in supported)),) if supported else ()


@by_text
def _template(prompt: str) -> str:
    """A system prompt without what changes from turn to turn: its passages, and the date and time."""
    sentences = (
        frame_sentences(prompt) if any(block.is_marked or block.is_named for block in read_prompt(prompt)) else [prompt]
    )
    return _DATE_OR_TIME.sub("", " ".join(sentences))


def node_of(message: Message, scope: str) -> str:
    return digest_parts(scope, message.chain)


def _all_turns(memory: Memory) -> Iterator[Turn]:
    """Oldest first."""
    return (turn for branch in (*reversed(memory.branches), memory.turns) for turn in branch)


def _with_shared_context(turn: Turn, contexts: Sequence[tuple[Document, ...]], is_short: bool) -> Turn:
    """When several remembered answers match the turn, it gets only the context that all of them share."""
    shared = set(contexts[0]).intersection(*contexts[1:])
    is_short |= any(len(set(context)) > len(shared) for context in contexts)
    return replace(turn, context=tuple(chunk for chunk in contexts[0] if chunk in shared), shortened=is_short)


def _is_greeting(asked: Turn, answer: Turn) -> bool:
    """Unrelated conversations open with the same greetings, so a greeting does not show that two histories match."""
    acts = {statement.act for statement in read_statements(spoken(answer.text))}
    is_welcome = Act.CLAIM not in acts and (Act.QUESTION in acts or without_courtesy(answer.text) > 0)
    return is_welcome or (asked.role == "user" and _is_hello(asked))


def _is_hello(turn: Turn) -> bool:
    return len(turn.text) < _GREETING_CHARS and not terms(turn.text[without_courtesy(turn.text) :])


def _is_templated(resent: Turn, first: Turn) -> bool:
    question = " ".join(resent.text.split())
    return resent.role == "user" and bool(read_prompt(first.text)) and question in " ".join(frame_sentences(first.text))


def _last_gap(turns: Sequence[Turn], message: Message, rules: Rules) -> int:
    """The index after the last long pause. All later turns must follow the pause, so one wrong time is ignored."""
    timed = [(index, turn.time) for index, turn in enumerate(turns) if turn.time is not None]
    times = [time for _, time in timed] + ([] if message.time is None else [message.time])
    latest = list(accumulate(times, max))
    earliest = list(accumulate(reversed(times), min))[::-1]
    gaps = [place for place in range(len(times) - 1) if rules.has_lapsed(latest[place], earliest[place + 1])]
    return 0 if not gaps else timed[gaps[-1] + 1][0] if gaps[-1] + 1 < len(timed) else len(turns)
