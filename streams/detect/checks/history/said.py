"""What the assistant has said so far, as claims that a new one can be compared with."""

import math
from collections import Counter
from dataclasses import dataclass
from heapq import nlargest

from doubtline.schemas.events import Evidence
from doubtline.schemas.state import Turn
from doubtline.streams.detect.check import CheckInput
from doubtline.streams.detect.evidence.index import EvidenceIndex
from doubtline.streams.detect.phrasing import question_in
from doubtline.streams.detect.text.acts import Act, without_courtesy
from doubtline.streams.detect.text.claims import Statement, read_statements, spoken
from doubtline.streams.detect.text.compare import comparable
from doubtline.streams.detect.text.memo import by_text
from doubtline.streams.detect.text.words import terms

_MOST_RELATED = 12
_CONTEXT_WEIGHT = 0.4  # for a term that is only in a claim's context, such as its question or heading
_VALUE_BONUS = 0.6  # for an earlier claim with a value of the same kind


@dataclass(frozen=True, slots=True)
class PriorClaim:
    turn: Turn
    statement: Statement
    question: str
    asked_at: int  # the question's turn
    about: frozenset[str]

    @property
    def evidence(self) -> Evidence:
        return Evidence(f"turn {self.turn.turn}", self.statement.quote)

    @property
    def meaning(self) -> tuple[str, str, str]:
        """A key that is equal for claims that say the same of the same subject."""
        statement = self.statement
        return statement.text, statement.heading, self.question if statement.needs_subject else ""

    def since(self, case: CheckInput, *roles: str) -> EvidenceIndex:
        return EvidenceIndex(
            each for each in case.evidence.excerpts if each.turn > self.turn.turn and each.role in roles
        )


@by_text
def request_in(text: str) -> tuple[str, frozenset[str]]:
    """The end of a user's message, and its terms."""
    question = question_in(text)
    return question, frozenset(terms(question))


@by_text
def _statements(text: str) -> tuple[Statement, ...]:
    return tuple(each for each in read_statements(spoken(text)) if not each.may_be_opinion)


def statements_of(turn: Turn) -> tuple[Statement, ...]:
    return _statements(turn.text)


def is_short_answer(statement: Statement) -> bool:
    """Whether it is a reply such as "No, you can't". Other checks skip these, since they have no content word."""
    is_courtesy = without_courtesy(statement.quote) == len(statement.quote)
    is_sentence = statement.text[:1].isalpha() and not (statement.is_heading or statement.text.endswith(":"))
    return statement.act == Act.OTHER and not statement.terms and is_sentence and not is_courtesy


def standing(case: CheckInput) -> list[PriorClaim]:
    """The assistant's claims, short answers and refusals."""
    question, asked_at, about = "", -1, frozenset[str]()
    found = []
    first = next((turn.turn for turn in case.earlier_answers), 0)
    for turn in case.earlier:
        if turn.role == "user":
            (question, about), asked_at = request_in(turn.text), turn.turn
        elif turn.role == "assistant" and turn.turn >= first:
            found += [
                PriorClaim(turn, each, question, asked_at, about.union(terms(each.heading)) if each.heading else about)
                for each in statements_of(turn)
                if each.act in (Act.CLAIM, Act.REFUSAL) or is_short_answer(each)
            ]
    return found


def related(claim: Statement, about: frozenset[str], earlier: list[PriorClaim]) -> list[PriorClaim]:
    """The earlier claims likeliest to be on the same subject, closest first. The latest wins a tie."""
    wanted = claim.terms | about
    hits = [(wanted & each.statement.terms, wanted & each.about) for each in earlier]
    counts = Counter(term for own, around in hits for term in own | around)

    def closeness(index: int) -> tuple[float, int]:
        own, around = hits[index]
        total = math.fsum(
            math.log(1 + len(earlier) / counts[term])
            * (1 if term in own else _CONTEXT_WEIGHT)
            * (1 if term in claim.terms else _CONTEXT_WEIGHT)
            for term in own | around
        )
        values = earlier[index].statement.values
        return total + _VALUE_BONUS * any(comparable(a, b) for a in claim.values for b in values), index

    distinct: dict[tuple[str, ...], PriorClaim] = {}
    for index in nlargest(_MOST_RELATED, range(len(earlier)), key=closeness):
        distinct.setdefault(earlier[index].meaning, earlier[index])
    return list(distinct.values())
