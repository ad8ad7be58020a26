"""What the assistant has said so far, as claims that a new one can be compared with."""

import math
from collections import Counter
from dataclasses import dataclass
from heapq import nlargest

from doubtline.schemas.events import Evidence
from doubtline.schemas.state import Turn
from doubtline.streams.detect.check import CheckInput
from doubtline.streams.detect.evidence.index import EvidenceIndex, length
from doubtline.streams.detect.phrasing import as_asked, question_in
from doubtline.streams.detect.text.acts import Act
from doubtline.streams.detect.text.claims import Statement, read_statements, spoken
from doubtline.streams.detect.text.compare import comparable
from doubtline.streams.detect.text.memo import by_text
from doubtline.streams.detect.text.words import terms


@dataclass(frozen=True, slots=True)
class PriorClaim:
    turn: Turn
    statement: Statement
    question: str
    about: frozenset[str]

    @property
    def evidence(self) -> Evidence:
        return Evidence(f"turn {self.turn.turn}", self.statement.quote)

    def since(self, case: CheckInput, *roles: str) -> EvidenceIndex:
        return EvidenceIndex(
            each for each in case.evidence.excerpts if each.turn > self.turn.turn and each.role in roles
        )


@by_text
def _question(text: str) -> tuple[str, frozenset[str]]:
    question = question_in(text)
    return question, frozenset(terms(question))


@by_text
def _statements(text: str) -> tuple[Statement, ...]:
    return tuple(each for each in read_statements(spoken(text)) if not each.may_be_opinion)


def statements_of(turn: Turn) -> tuple[Statement, ...]:
    return _statements(turn.text)


def standing(case: CheckInput) -> list[PriorClaim]:
    """The assistant's claims and refusals."""
    question, about = "", frozenset[str]()
    found = []
    first = next((turn.turn for turn in case.earlier_answers), 0)
    for turn in case.earlier:
        if turn.role == "user":
            question, about = _question(turn.text)
        elif turn.role == "assistant" and turn.turn >= first:
            for each in statements_of(turn):
                if each.act in (Act.CLAIM, Act.REFUSAL):
                    found.append(
                        PriorClaim(turn, each, question, about.union(terms(each.heading)) if each.heading else about)
                    )
    return found


def related(claim: Statement, about: frozenset[str], earlier: list[PriorClaim], words: int) -> list[PriorClaim]:
    """The earlier claims likeliest to be on the same subject, up to so many words. The latest wins a tie."""
    wanted = claim.terms | about
    hits = [(wanted & each.statement.terms, wanted & each.about) for each in earlier]
    counts = Counter(term for own, around in hits for term in own | around)

    def closeness(index: int) -> tuple[float, int]:
        own, around = hits[index]
        total = math.fsum(
            math.log(1 + len(earlier) / counts[term])
            * (1 if term in own else 0.4)
            * (1 if term in claim.terms else 0.4)
            for term in own | around
        )
        values = earlier[index].statement.values
        return total + 0.6 * any(comparable(a, b) for a in claim.values for b in values), index

    chosen: list[PriorClaim] = []
    asked: set[str] = set()
    for index in nlargest(12, range(len(earlier)), key=closeness):
        each = earlier[index]
        size = length(each.statement.text) + (each.question not in asked) * length(as_asked(each.question)) // 2
        if not chosen or (size <= words and all(each.statement.text != other.statement.text for other in chosen)):
            chosen.append(each)
            asked.add(each.question)
            words -= size
    return chosen
