"""Finds the passages that are relevant to a claim."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from heapq import nlargest

from doubtline.schemas.events import Evidence
from doubtline.streams.detect.evidence.passages import Passage, read_passages
from doubtline.streams.detect.text.acts import is_question, phrases
from doubtline.streams.detect.text.claims import Statement
from doubtline.streams.detect.text.compare import ValueIndex, comparable
from doubtline.streams.detect.text.values import Value
from doubtline.streams.detect.text.words import share, word_count

_SHORTLIST = 24  # excerpts that `closest` chooses from
_MIN_ASIDE_OVERLAP = 0.5  # the share of a claim's words that an aside must contain to be relevant
_EASILY_READ = 25  # sentences or fields; up to this many, `partial_view` is 0
_CHARACTERS_PER_WORD = 6
_CLOSE_MATCH = 0.8  # If the best excerpt has more than this share of a claim's words, `fill` is halved.
# The weights by which `closest` ranks excerpts.
_TOPIC_WEIGHT = 0.3  # of a term that is only in `about`, relative to a term of the claim
_NEARBY_WEIGHT = 0.5  # of a term in the excerpt's heading or path
_CLOSENESS_WEIGHT = 0.25  # of an excerpt's own score, relative to the new parts of the claim that it covers
_HALVING_LENGTH = 150  # words; an excerpt this long gets half its score
_TASK = phrases(r"^(?:write|summari[sz]e|describe|explain|compare|list|(?:tell|give|show) me)\b[^:\d]*$")
_RULE = phrases(r"\b(?:if|unless|should|must|each|every)\b")
_CONDUCT = phrases(r"\b(?:the (?:agent|assistant|bot)|you) (?:should|must)\b")
_WISH = phrases(
    r"""\b(?:I|we)(?:'d|'m| would| was| am)?(?: \w+ly| just| also)? (?:like|need|want|hop(?:e|ing)|prefer) to\b|
    \bplease\b"""
)


@dataclass(frozen=True, slots=True)
class EvidenceSpan:
    source: str
    role: str  # a message's role, or "context", or "call" for a tool call's arguments
    turn: int
    passage: Passage
    chunk: str | None = None  # the id of its document, if that has one
    is_aside: bool = False  # an instruction or a passage's title, relevant only to a claim that repeats it
    backs_only: bool = False  # a few-shot example or a failed call: it can back a value, but is never read

    @property
    def evidence(self) -> Evidence:
        return Evidence(self.source, self.passage.quote)

    @property
    def is_retrieved(self) -> bool:
        return self.role in ("context", "tool") and not self.is_aside

    @property
    def is_question(self) -> bool:
        return self.role == "user" and (is_question(self.passage.quote) or bool(_TASK.match(self.passage.quote)))

    @property
    def is_rule(self) -> bool:
        """An instruction that holds on a condition, or that says what the assistant should do."""
        return self.role == "system" and bool(_RULE.search(self.passage.quote))

    @property
    def is_about_conduct(self) -> bool:
        return self.role == "system" and bool(_CONDUCT.search(self.passage.quote))

    @property
    def is_wish(self) -> bool:
        """Whether the user states a wish. A wish is not a fact, but an answer can still misquote its figures."""
        return self.role == "user" and bool(_WISH.search(self.passage.quote))


def excerpts_of(text: str, source: str, role: str, turn: int, chunk: str | None = None) -> list[EvidenceSpan]:
    return [EvidenceSpan(source, role, turn, passage, chunk) for passage in read_passages(text)]


def length(text: str) -> int:
    """The length in average words, so that figures, codes and scripts with no spaces count what they cost the model."""
    return (
        1
        + len(text) // _CHARACTERS_PER_WORD
        + (0 if text.isascii() else (word_count(text) - len(text.split())) * 2 // 3)
    )


class EvidenceIndex:
    def __init__(self, excerpts: Iterable[EvidenceSpan]) -> None:
        self.excerpts = list(excerpts)
        self._size = sum(not each.is_aside for each in self.excerpts)
        self._backing: dict[Value, list[int]] = {}

    @cached_property
    def terms(self) -> set[str]:
        return set().union(*(part for each in self.excerpts for part in (each.passage.terms, each.passage.nearby)))

    @cached_property
    def bigrams(self) -> set[int]:
        return set().union(*(each.passage.bigrams for each in self.excerpts))

    @cached_property
    def values(self) -> dict[Value, list[int]]:
        places = defaultdict(list)
        for index, each in enumerate(self.excerpts):
            for value in each.passage.values:
                places[value].append(index)
        return places

    @cached_property
    def figures(self) -> list[Value]:
        """All values except those that occur only in asides, such as a page number."""
        return [value for value, places in self.values.items() if any(not self.excerpts[i].is_aside for i in places)]

    @cached_property
    def prose_terms(self) -> set[str]:
        return set().union(*(each.passage.terms for each in self.excerpts if not each.passage.key))

    @cached_property
    def prose_bigrams(self) -> set[int]:
        return set().union(*(each.passage.bigrams for each in self.excerpts if not each.passage.answer))

    @cached_property
    def _names_with(self) -> Counter[str]:
        return Counter(term for key in {each.passage.key for each in self.excerpts} for term in key)

    def telling(self, field: Passage) -> frozenset[str]:
        """The terms that are unique to this JSON field's name, unlike a prefix that other fields share."""
        return frozenset(term for term in field.key if self._names_with[term] == 1) or field.key

    @cached_property
    def _value_index(self) -> ValueIndex:
        return ValueIndex(self.values)

    def backing(self, stated: Value) -> list[int]:
        """Which excerpts hold this value."""
        if stated not in self._backing:
            self._backing[stated] = [i for known in self._value_index.backing(stated) for i in self.values[known]]
        return self._backing[stated]

    def partial_view(self, has_exact_sign: bool) -> float:
        """From 0 to 1, how much the evidence exceeds what the verifier can read, which is about 100 words.

        A long policy states rules and their exceptions in different sentences, and later results replace earlier ones.
        `has_exact_sign` means that a wrong value was found. That search reads all evidence, so the result is halved.
        """
        return min(1, max(0, len(self.excerpts) - _EASILY_READ) / _EASILY_READ) / (2 if has_exact_sign else 1)

    def closest(self, claim: Statement, about: frozenset[str], words: int, fill: int = 0) -> list[EvidenceSpan]:
        """The excerpts that together cover most of the claim within `words` words, closest first.

        Up to `fill` words, the next closest are added even if they cover nothing new.
        """
        wanted = claim.terms | about
        matches: dict[int, set[str | Value]] = {
            index: set(shared)
            for index, each in enumerate(self.excerpts)
            if (shared := wanted & each.passage.terms)
            if not each.is_aside or (len(shared) > 1 and share(claim.terms, each.passage.terms) >= _MIN_ASIDE_OVERLAP)
        }
        for value in claim.values:
            for index in self.backing(value):
                matches.setdefault(index, set()).add(value)
        counts: dict[str | Value, int] = defaultdict(int)
        for matched in matches.values():
            for item in matched:
                counts[item] += 1
        weights = {
            item: math.log(1 + (self._size + 2) / count)
            * (1 if item in claim.terms or item in claim.values else _TOPIC_WEIGHT)
            for item, count in counts.items()
        }
        unbacked = [value for value in claim.values if not self.backing(value)]

        def closeness(index: int) -> float:
            passage = self.excerpts[index].passage
            # fsum, because the order of a set differs from process to process.
            total = math.fsum(weights[item] for item in matches.get(index, ())) + _NEARBY_WEIGHT * len(
                wanted & passage.nearby
            )
            total += any(comparable(a, b) for a in unbacked for b in passage.values)
            return total / (1 + length(passage.text) / _HALVING_LENGTH)

        candidates = range(len(self.excerpts)) if self._size <= _SHORTLIST else matches
        missing = {item for item in weights if item in claim.terms or item in claim.values}

        def may_be_relevant(index: int) -> bool:
            """Retrieved text may back a claim in other words. Instructions and requests must share words with it."""
            excerpt = self.excerpts[index]
            is_request = excerpt.is_aside or excerpt.role in ("user", "system", "call")
            states_nothing = excerpt.backs_only or excerpt.is_question or (excerpt.is_wish and not unbacked)
            if excerpt.passage.answer and self._size > _SHORTLIST:  # The model reads many "no" fields as a denial.
                return not wanted.isdisjoint(self.telling(excerpt.passage))
            return not states_nothing and not (is_request and missing.isdisjoint(matches.get(index, ())))

        scores = {index: closeness(index) for index in filter(may_be_relevant, candidates)}
        remaining = nlargest(_SHORTLIST, scores, key=lambda index: (scores[index], index))
        if remaining and share(claim.terms, self.excerpts[remaining[0]].passage.terms) > _CLOSE_MATCH:
            fill //= 2
        chosen: list[EvidenceSpan] = []
        used = 0
        while remaining:
            gains = {
                index: math.fsum(weights[item] for item in matches.get(index, set()) & missing) for index in remaining
            }
            best = (
                max(remaining, key=lambda index: gains[index] + _CLOSENESS_WEIGHT * scores[index])
                if chosen
                else remaining[0]
            )
            remaining.remove(best)
            excerpt = self.excerpts[best]
            size = length(excerpt.passage.text)
            is_repeat = any(excerpt.passage.text == each.passage.text for each in chosen)
            is_stray_field = (excerpt.passage.key or excerpt.passage.record) and self._size > _SHORTLIST
            room = words if gains[best] else 0 if is_stray_field else fill
            if not chosen or (not is_repeat and used + size <= room):
                chosen.append(excerpt)
                used += size
                missing -= matches.get(best, set())
        return chosen

    def in_order(self, chosen: Sequence[EvidenceSpan]) -> list[EvidenceSpan]:
        """The chosen excerpts, in the order in which they were written."""
        wanted = set(map(id, chosen))
        return [each for each in self.excerpts if id(each) in wanted]


def full_stop(text: str) -> str:
    return f"{text}." if text[-1:].isalnum() else text
