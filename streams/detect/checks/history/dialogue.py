"""Writes a few claims, and the earlier turns that bear on them, as a pair that the verifier can read.

Claims are read together because one explains the next: "No, I haven't. I'd love to, though."
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from heapq import nlargest
from itertools import chain, groupby, zip_longest

from doubtline.streams.detect.check import CheckInput
from doubtline.streams.detect.checks.history.said import PriorClaim, request_in
from doubtline.streams.detect.evidence.index import full_stop, length
from doubtline.streams.detect.phrasing import as_asked, with_subject
from doubtline.streams.detect.text.claims import Statement
from doubtline.streams.detect.text.segments import Span
from doubtline.streams.ports.verifier import Pair

# The model's time grows with the sum of these two limits.
_EARLIER_WORDS = 80  # of earlier answers; each word of their questions counts as half
_REQUEST_WORDS = 40  # of the user's last message, which often changes something before it asks
_USER_TURNS = 2  # extra user turns shown from between the earlier claims and the new ones


@dataclass(frozen=True, slots=True)
class Dialogue:
    pair: Pair
    places: tuple[Span, ...]  # each claim's span in the hypothesis


def dialogue_of(case: CheckInput, claims: Sequence[Statement], related: Sequence[Sequence[PriorClaim]]) -> Dialogue:
    """`related` has each claim's earlier claims, closest first."""
    shown = sorted(_fitting(related), key=lambda each: (each.turn.turn, each.statement.start))
    lines = []
    for (asked_at, question), answers in groupby(shown, key=lambda each: (each.asked_at, each.question)):
        said = " ".join(with_subject(each.statement) for each in answers)
        lines.append((asked_at, f"{_by_user(as_asked(question))} Assistant: {said}".lstrip()))
    lines += _user_turns(case, claims, min(each[0].turn.turn for each in related), {turn for turn, _ in lines})
    premise = " ".join([*(line for _, line in sorted(lines)), _by_user(as_asked(case.question, _REQUEST_WORDS))])

    hypothesis, heading = "", ""
    places: list[Span] = []
    for claim in claims:
        text = full_stop(claim.text) if places and claim.heading == heading else with_subject(claim)
        places.append((len(hypothesis), len(hypothesis) + len(text)))
        hypothesis, heading = f"{hypothesis}{text} ", claim.heading
    return Dialogue((premise.rstrip(), hypothesis.rstrip()), tuple(places))


def _fitting(related: Sequence[Sequence[PriorClaim]]) -> Iterator[PriorClaim]:
    """Each claim's closest earlier claim, and then as many of the next closest as there is room for."""
    room = _EARLIER_WORDS
    meanings: set[tuple[str, ...]] = set()
    questions: set[str] = set()
    for place, said in enumerate(filter(None, chain.from_iterable(zip_longest(*related)))):
        size = length(said.statement.text) + (0 if said.question in questions else length(as_asked(said.question)) // 2)
        if said.meaning not in meanings and (place < len(related) or size <= room):
            meanings.add(said.meaning)
            questions.add(said.question)
            room -= size
            yield said


def _user_turns(case: CheckInput, claims: Sequence[Statement], since: int, shown: set[int]) -> list[tuple[int, str]]:
    """What the user has said on the claims' subject meanwhile, which may be why the answer differs."""
    wanted = frozenset[str]().union(*(claim.terms | case.about(claim) for claim in claims))
    between = [turn for turn in case.earlier if turn.role == "user" and turn.turn > since][:-1]
    requests = {turn.turn: request_in(turn.text) for turn in between if turn.turn not in shown}
    shared = [(len(wanted & about), turn) for turn, (_, about) in requests.items() if wanted & about]
    return [(turn, _by_user(as_asked(requests[turn][0]))) for _, turn in nlargest(_USER_TURNS, shared)]


def _by_user(text: str) -> str:
    return f"User: {text}" if text else ""
