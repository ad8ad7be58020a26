"""Gathers all the evidence in a conversation as excerpts, each with the name of its source."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from doubtline.schemas.state import Turn
from doubtline.streams import limits
from doubtline.streams.detect.evidence.index import EvidenceSpan, excerpts_of
from doubtline.streams.detect.evidence.instructions import is_instruction, is_shown_turn, shows_examples
from doubtline.streams.detect.evidence.prompts import frame_sentences
from doubtline.streams.detect.evidence.retrieval import Retrieval, Retrieved
from doubtline.streams.detect.text.literals import Unescaped

Calls = set[tuple[int, str]]  # each by its turn and its arguments


class Gathered(NamedTuple):
    excerpts: list[EvidenceSpan]
    is_whole: bool


def gather(earlier: Sequence[Turn], retrieval: Retrieval, failed: Calls, interrupt: Callable[[], None]) -> Gathered:
    """Excerpts of the messages, calls and results, then of the passages. Over the limit, the oldest are left out."""
    # A search's query is the model's own words, so it is not evidence for the answer.
    searches = {turn.tool_call_id for turn in earlier if turn.turn in retrieval.turns}
    tools: dict[str | None, str] = {}
    parts: list[Iterator[EvidenceSpan]] = []
    for turn in earlier:
        tools |= {call.id: f" ({call.name} result)" for call in turn.tool_calls}
        parts.append(_in_turn(turn, tools.get(turn.tool_call_id, ""), searches, failed, retrieval))
    current = set(retrieval.current)
    current_places = [len(parts) + place for place, each in enumerate(retrieval.passages) if each in current]
    parts += map(excerpts_in, retrieval.passages)
    last_user_turn = max((place for place, turn in enumerate(earlier) if turn.role == "user"), default=0)
    read: list[list[EvidenceSpan]] = [[] for _ in parts]
    room = limits.EVIDENCE_ITEMS
    for place in dict.fromkeys(
        [*current_places, *range(len(earlier) - 1, last_user_turn - 1, -1), *reversed(range(len(parts)))]
    ):
        interrupt()
        for excerpt in parts[place] if room >= 0 else ():
            read[place].append(excerpt)
            if (room := room - 1 - len(excerpt.passage.values)) < 0:
                break
    return Gathered([excerpt for part in read for excerpt in part], room >= 0)


def _in_turn(
    turn: Turn, tool: str, searches: set[str | None], failed: Calls, retrieval: Retrieval
) -> Iterator[EvidenceSpan]:
    source, holds_passages = f"turn {turn.turn}", turn.turn in retrieval.turns
    for call in turn.tool_calls:
        if call.id not in searches:
            # The verifier would take what a failed call asked for as a fact.
            arguments = excerpts_of(call.arguments, f"{source} ({call.name} call)", "call", turn.turn)
            yield from (
                replace(each, backs_only=True) if (turn.turn, call.arguments) in failed else each for each in arguments
            )
    if turn.role == "tool" and not holds_passages:
        yield from excerpts_of(turn.text, source + tool, "tool", turn.turn)
    elif turn.role in ("user", "system"):
        has_examples = shows_examples(turn.text)
        for text in frame_sentences(turn.text) if holds_passages else [turn.text]:
            for excerpt in excerpts_of(text, source, turn.role, turn.turn):
                is_aside = bool(retrieval.current) and is_instruction(excerpt.passage.quote)
                if has_examples and is_shown_turn(excerpt.passage.text):
                    yield replace(excerpt, is_aside=True, backs_only=True)
                else:
                    yield replace(excerpt, is_aside=True) if is_aside else excerpt


def excerpts_in(passage: Retrieved) -> Iterator[EvidenceSpan]:
    # A passage's number in a prompt is only its position, so it does not identify the chunk in other conversations.
    chunk = None if passage.span and (passage.id or "").isdigit() else passage.id
    if passage.is_escaped:
        literal, position = Unescaped(passage.text), 0
        for excerpt in excerpts_of(literal.text, passage.source, "context", passage.turn, chunk):
            position = literal.text.find(excerpt.passage.quote, position)
            quote = literal.written(position, position + len(excerpt.passage.quote))
            yield replace(excerpt, passage=replace(excerpt.passage, quote=quote))
    else:
        yield from excerpts_of(passage.text, passage.source, "context", passage.turn, chunk)
    for note in passage.notes:
        yield from (replace(each, is_aside=True) for each in excerpts_of(note, passage.source, "context", passage.turn))
