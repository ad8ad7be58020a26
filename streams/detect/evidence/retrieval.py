"""Decides which texts in a conversation are retrieved passages, and whether an answer must be based on them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Literal

from doubtline.schemas.events import Document, FoundPassage, Message
from doubtline.schemas.state import Turn
from doubtline.streams import limits
from doubtline.streams.detect.evidence import instructions
from doubtline.streams.detect.evidence.blocks import MIN_PROSE_SHARE, Block, blocks_in_literal, is_prose
from doubtline.streams.detect.evidence.lines import own_marker
from doubtline.streams.detect.evidence.prompts import frame_sentences, read_prompt
from doubtline.streams.detect.evidence.sections import has_labelled_request
from doubtline.streams.detect.text.literals import Unescaped, parse_literal, unescape
from doubtline.streams.detect.text.memo import by_text
from doubtline.streams.detect.text.segments import Span, sentences, trim
from doubtline.streams.detect.text.words import share, terms, word_count

Mode = Literal["auto", "always", "never"]
_SEARCH_NAME = re.compile(  # in a tool's name, or the name of an argument
    r"search|retriev|query|question|keyword|topic|look_?up|find|knowledge|(?<![a-z])(?:rag|kb|docs?|faq|wiki|web)", re.I
)
_CITES = re.compile(r"\[\^?\d{1,2}[\],]|【\d")
_SAMPLE = 20_000  # characters of an answer that are enough to show which passages it uses
# Shares of the answer's words that occur in the passages. An answer on the same subject shares a fifth by chance.
_ON_SUBJECT, _DRAWS_ON = 0.25, 0.4
_SHARED_PAIRS = 2  # pairs of adjacent words; unrelated texts seldom share this many
_RECENT_TURNS = 6  # A question this soon after a pasted document may be about it.
_MOSTLY_PROSE = 0.7  # Unless the tool is a search, this share of its result must be prose to count as passages.
_BULK = 0.6  # the share of a prompt that unlabelled text must fill to count as a source
_STATUS_WORDS = 12  # A result with at most this many words, and no list, is a status message.
_MIN_UNMARKED_WORDS = 40  # Shorter text with no label or marker is just part of the message.
_MAX_NUMBER_DIGITS = 3  # A longer numeric id is not used as the passage's citation number.


@dataclass(frozen=True, slots=True)
class Retrieved:
    """A passage, whether it came as `context` or was found in a turn's text."""

    source: str
    turn: int
    text: str  # as it was written
    number: str  # how an answer would cite it: its own number, or else its position
    id: str | None = None
    span: Span | None = None  # in the turn's text, if it was found there
    is_escaped: bool = False
    is_numbered: bool = True  # False if the number is only our count, so citations are not checked against it
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Retrieval:
    passages: tuple[Retrieved, ...] = ()  # of the whole conversation
    current: tuple[Retrieved, ...] = ()  # the passages that the answer must be based on

    @cached_property
    def turns(self) -> frozenset[int]:
        """The turns in whose text passages were found."""
        return frozenset(each.turn for each in self.passages if each.span)

    @property
    def found(self) -> tuple[FoundPassage, ...]:
        found = (FoundPassage(each.source, each.turn, *each.span, each.id) for each in self.current if each.span)
        return tuple(found)[: limits.SOURCES]


@dataclass(frozen=True, slots=True)
class _Words:
    terms: frozenset[str]
    pairs: frozenset[tuple[str, str]]

    def draws_on(self, source: "_Words") -> bool:
        enough_pairs = min(_SHARED_PAIRS, len(self.pairs) // 4)
        is_in_source = bool(self.terms) and share(self.terms, source.terms) >= _DRAWS_ON
        return is_in_source and len(self.pairs & source.pairs) >= enough_pairs


@by_text
def _words(text: str) -> _Words:
    ordered = terms(text)
    return _Words(frozenset(ordered), frozenset(pairwise(ordered)))


def find_retrieval(
    earlier: Sequence[Turn], message: Message, answer: str, lookups: dict[int, str], mode: Mode
) -> Retrieval:
    """`lookups` maps the turn of each successful look-up's result to the tool's name and argument keys."""
    earlier_context = [
        each for turn in earlier for each in _given(turn.context, turn.turn, f"turn {turn.turn} context")
    ]
    answer_context = list(_given(message.context or (), message.turn, "context"))
    if message.context is not None or mode == "never":  # the application has said what it retrieved
        return Retrieval((*earlier_context, *answer_context), tuple(answer_context))

    last_user_turn = max((turn.turn for turn in earlier if turn.role == "user"), default=-1)
    question = next((turn.text for turn in reversed(earlier) if turn.role == "user"), "")
    system_frame = [each for turn in earlier if turn.role == "system" for each in frame_sentences(turn.text)]
    answer_words = _words(answer[:_SAMPLE])
    found: list[Retrieved] = []
    current: list[Retrieved] = []
    reply = answer
    for turn in reversed(earlier):
        is_fresh = turn.role == "system" or turn.turn >= last_user_turn
        blocks: Sequence[Block] = ()
        if turn.role == "assistant":
            reply = turn.text or reply
        elif turn.role == "tool":
            blocks = _in_result(turn.text, lookups.get(turn.turn), answer if is_fresh else reply, mode)
        else:
            blocks = () if is_fresh else _in_prompt(turn, system_frame, "", reply, mode)
            # A document may come first, and the question about it in a later message.
            if not blocks and (is_fresh or last_user_turn - turn.turn <= _RECENT_TURNS):
                blocks = _in_prompt(turn, system_frame, question, answer, mode)
        passages = list(_found(turn, blocks))
        found[:0] = passages
        # A later question may be about an earlier passage, or about something else.
        if is_fresh or (passages and not current and answer_words.draws_on(_words(_joined(turn.text, blocks)))):
            current[:0] = passages
    return Retrieval(tuple(sorted([*earlier_context, *found], key=lambda each: each.turn)), tuple(current))


def _given(context: Sequence[Document], turn: int, source: str) -> Iterator[Retrieved]:
    room = limits.CONTEXT_CHARACTERS
    for place, document in enumerate(context, 1):
        if room > 0 and document.text.strip():
            number, start = own_marker(document.text)
            text = document.text[start : start + room]
            yield Retrieved(f"{source} {document.id or place}", turn, text, number or str(place), document.id)
        room -= len(document.text)


def _found(turn: Turn, blocks: Sequence[Block]) -> Iterator[Retrieved]:
    place = 0
    for block in blocks:
        place += not block.continues
        text = turn.text[block.start : block.end]
        inner, start = own_marker(text)
        number = inner or (
            block.id if block.id and block.id.isdigit() and len(block.id) <= _MAX_NUMBER_DIGITS else str(place)
        )
        yield Retrieved(
            f"turn {turn.turn} passage {block.id or number}",
            turn.turn,
            text[start:],
            number,
            block.id,
            (block.start, block.end),
            block.is_escaped,
            block.is_marked or bool(block.id),
            tuple(turn.text[start:end] for start, end in block.notes),
        )


def _joined(text: str, blocks: Sequence[Block]) -> str:
    parts = ((text[each.start : each.end], each.is_escaped) for each in blocks)
    return "\n".join(unescape(part) if is_escaped else part for part, is_escaped in parts)


def _whole(text: str) -> list[Block]:
    return [Block(*trim(text, 0, len(text)))] if text.strip() else []


def _in_result(text: str, lookup: str | None, answer: str, mode: Mode) -> Sequence[Block]:
    """Only prose counts as passages. Records, code and error messages are other kinds of evidence, read elsewhere."""
    if lookup is None:
        return ()
    is_search = mode == "always" or bool(_SEARCH_NAME.search(lookup))
    blocks = _prose_in_search(text) if is_search else _prose_in_result(text)
    if is_search or not blocks:
        return blocks or (_whole(text) if mode == "always" else ())
    body = _joined(text, blocks)
    return blocks if word_count(body) >= _MIN_UNMARKED_WORDS and _words(answer[:_SAMPLE]).draws_on(_words(body)) else ()


def _series_in(text: str) -> list[Block]:
    blocks = list(read_prompt(text))
    return blocks if any(each.is_marked for each in blocks) else []


def _parts(text: str, block: Block) -> list[Block]:
    """Splits a block into its numbered results, since a tool may put all of them into one string."""
    literal = Unescaped(text[block.start : block.end])
    inner = _series_in(literal.text) if "\n" in literal.text else []

    def place(span: Span) -> Span:
        return block.start + literal.place(span[0]), block.start + literal.place(span[1])

    spans = [place((each.start, each.end)) for each in inner]
    parts = [
        replace(each, start=start, end=end, is_escaped=True, notes=tuple(map(place, each.notes)))
        for each, (start, end) in zip(inner, spans, strict=True)
        if not each.is_escaped
    ]
    return parts if len(parts) > 1 else [block]


def _prose_in(text: str, least_share: float) -> Sequence[Block]:
    root, end = parse_literal(text, 0)
    if root and not text[end:].strip():
        blocks = [part for block in blocks_in_literal(text, root, least_share) for part in _parts(text, block)]
        is_listed = bool(blocks) and "[" in text[: blocks[0].start]
        return blocks if is_listed or word_count(_joined(text, blocks)) > _STATUS_WORDS else ()
    blocks = _series_in(text) or _whole(text)
    return blocks if is_prose(_joined(text, blocks)) else ()


_prose_in_search = by_text(lambda text: _prose_in(text, MIN_PROSE_SHARE))
_prose_in_result = by_text(lambda text: _prose_in(text, _MOSTLY_PROSE))


def _in_prompt(turn: Turn, system_frame: list[str], question: str, answer: str, mode: Mode) -> Sequence[Block]:
    """`question` is the user's latest message, or empty if that message is not about this prompt."""
    text, is_from_user = turn.text, turn.role == "user"
    blocks = read_prompt(text)
    if not blocks:
        return _whole(text) if mode == "always" and not is_from_user else ()
    frame = frame_sentences(text)
    question_frame = frame if question in (text, "") else frame_sentences(question) or (question[:_SAMPLE],)
    prompt = _Prompt(text, is_from_user, blocks, frame, question_frame, system_frame)
    if mode == "always":
        return blocks if prompt.is_set_apart or not is_from_user else ()
    return blocks if _is_retrieval(prompt, answer[:_SAMPLE]) else ()


@dataclass(frozen=True)
class _Prompt:
    text: str
    is_from_user: bool
    blocks: Sequence[Block]
    frame: Sequence[str]  # the sentences outside the blocks
    question_frame: Sequence[str]  # the same for the user's latest message
    system_frame: Sequence[str]  # the same for the system prompt

    @cached_property
    def body(self) -> str:
        return _joined(self.text, self.blocks)

    @property
    def request(self) -> str:
        return " ".join(dict.fromkeys([*self.frame, *self.question_frame]) if self.is_from_user else ())

    @property
    def is_marked(self) -> bool:
        return any(each.is_marked for each in self.blocks)

    @property
    def is_named(self) -> bool:
        return any(each.is_named for each in self.blocks)

    @property
    def is_series(self) -> bool:
        return sum(each.is_marked and not each.continues for each in self.blocks) > 1

    @property
    def is_set_apart(self) -> bool:
        return (
            self.is_marked or self.is_named or (bool(self.frame) and word_count(self.body) >= _MIN_UNMARKED_WORDS / 2)
        )

    @property
    def must_use_sources(self) -> bool:
        """An instruction says to answer from the sources, and none allows the model's own knowledge."""
        frames = [*self.frame, *self.question_frame, *self.system_frame]
        return any(map(instructions.directs_to_sources, frames)) and not any(
            map(instructions.allows_own_knowledge, frames)
        )

    @property
    def is_user_draft(self) -> bool:
        """Whether the user pasted text to be improved or discussed. A question in a retrieval template is not that."""
        if not instructions.asks_for_own_work(self.request) or any(map(instructions.directs_to_sources, self.frame)):
            return False
        is_template = self.is_named and has_labelled_request(self.text)
        return not (is_template or ((self.is_series or self.is_named) and self.must_use_sources))


def _is_retrieval(prompt: _Prompt, answer: str) -> bool:
    """The more clearly the prompt marks its passages, the less word overlap with the answer is needed."""
    if prompt.is_user_draft:
        return False
    is_sure = prompt.is_marked or (prompt.is_named and prompt.must_use_sources)
    if not is_sure and _is_mostly_personal(prompt.body):
        return False
    if prompt.is_series or (prompt.is_set_apart and prompt.must_use_sources):
        return True

    answer_words, source = _words(answer), _words(prompt.body)
    question_terms = frozenset(
        terms(" ".join(each for each in prompt.question_frame if not instructions.is_instruction(each)))
    )
    matches_question = not question_terms.isdisjoint(source.terms)
    is_on_subject = bool(answer_words.terms) and share(answer_words.terms, source.terms) >= _ON_SUBJECT
    size = word_count(prompt.body)
    if prompt.is_from_user and prompt.is_set_apart and has_labelled_request(prompt.text):
        return matches_question or is_on_subject
    if prompt.is_from_user and instructions.asks_for_summary(" ".join([prompt.request, *prompt.system_frame])):
        return size >= _MIN_UNMARKED_WORDS / 2 and (is_on_subject or prompt.is_set_apart)
    if prompt.is_marked or prompt.is_named:
        is_pointed_at = prompt.is_marked and any(map(instructions.points_at_sources, prompt.frame))
        return is_pointed_at or answer_words.draws_on(source) or bool(_CITES.search(answer))
    is_bulk = size >= _MIN_UNMARKED_WORDS and len(prompt.body) >= _BULK * len(prompt.text) and is_prose(prompt.body)
    is_source = (
        bool(prompt.request) and matches_question
        if prompt.is_from_user
        else not instructions.is_about_conduct(prompt.text)
    )
    is_problem = prompt.body.rstrip().endswith(("?", "？"))  # The text ends in a question, like a maths problem.
    return is_bulk and is_source and not is_problem and answer_words.draws_on(source)


def _is_mostly_personal(text: str) -> bool:
    """When users describe their own situation and ask for advice, the advice need not come from their words."""
    sampled = [text[start:end] for start, end in sentences(text, 0, min(len(text), _SAMPLE))]
    unquoted = [each for each in sampled if not re.search('["“”]', each)]
    return sum(map(instructions.is_personal, unquoted)) >= len(sampled) / 2
