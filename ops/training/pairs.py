"""Turns labelled conversations into the pairs that the verifier is trained on.

The checks themselves build each pair, so the verifier learns from just what it will later be given.
"""

import math
import random
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from doubtline.connectors.logs import Conversation
from doubtline.ops.evaluation.labels import Labels
from doubtline.ops.training.examples import LabelledSignal, labelled_signals, last_answer
from doubtline.streams.detect.check import CheckInput
from doubtline.streams.detect.checks.tool_use.second_opinion import ACTION
from doubtline.streams.detect.checks.tool_use.transcript import transcript_of
from doubtline.streams.detect.marks import aligned
from doubtline.streams.detect.signals import Signal
from doubtline.streams.detect.text.claims import Statement
from doubtline.streams.detect.text.segments import Span
from doubtline.streams.detector import Detector
from doubtline.streams.ports.verifier import Pair, Prediction, Probabilities

# Which of entailment, neutral and contradiction a label allows.
Allowed = tuple[bool, bool, bool]
SUPPORTED, NOT_GIVEN, CONTRADICTED = (True, False, False), (False, True, False), (False, False, True)
WRONG, NOT_CONTRADICTED = (False, True, True), (True, True, False)
_FAULTS = {"contradicted": CONTRADICTED, "unsupported": NOT_GIVEN}
_RIGHT_CLAIMS = 4  # of one answer; most are easy, so those that its words make look wrong are likelier to be taken
_LONG = 0.25  # the share of claims that are learned on their long premise, which takes twice the time
_SPOILED = 0.2  # the share of supported claims that also get a wrong copy; without these, small slips are unlearned
_NEGATED = 0.3  # of the affirmations that could be; with more, "not" alone would look wrong
_NUMBER = re.compile(r"(?<![\w.,:/-])\d+(?:[.,:]\d+)?(?![\d/-]|[.,:]\d)")
_NAME = re.compile(r"(?<=[a-z,] )[A-Z][a-z]{2,}(?: [A-Z][a-z]+)*")
_POLARITY = re.compile(r"\b(is|are|was|were|can|will)( not)? (?!only|no\b|also)")


class TrainingPair(NamedTuple):
    premise: str
    hypothesis: str
    allowed: Allowed
    spans: Sequence[Span] | None  # of the hypothesis, that are at fault; None if nobody marked them
    weight: float = 1.0
    is_english: bool = True


class _Undecided:
    """Stands in for the verifier, so that the checks build their pairs at no cost."""

    identity, is_trained = "", True

    def read(self, pairs: Sequence[Pair]) -> list[Prediction]:
        return [Prediction(Probabilities(0.5, 0.49, 0.01), "verifier")] * len(pairs)

    skim = read

    def multilingual(self) -> "_Undecided":
        return self


def training_pairs(conversation: Conversation, labels: Labels, detector: Detector) -> list[TrainingPair]:
    case = replace(last_answer(conversation, detector), model=_Undecided())
    chance = random.Random(case.text)
    by_pair: dict[Pair, list[LabelledSignal]] = {}  # the history check reads several claims in one pair
    for each in labelled_signals(case, labels):
        if each.signal.pair:
            by_pair.setdefault(each.signal.pair, []).append(each)

    def hardness(signal: Signal) -> float:
        return math.sqrt(case.weights.score(signal.family, signal.features)) + 0.1

    def short_or_long(signal: Signal) -> Pair:
        assert signal.pair
        return signal.long_pair if signal.long_pair and chance.random() < _LONG else signal.pair

    pairs = []
    for found in by_pair.values():
        if (weight := min(1.0, sum(each.weight for each in found if each.is_wrong))) >= 1 / 2:
            pairs.append(
                _wrong(case, short_or_long(found[0].signal), [each.signal for each in found], labels)._replace(
                    weight=weight
                )
            )
    right = [found[0].signal for found in by_pair.values() if not any(each.is_wrong for each in found)]
    if labels.expect == "flag":  # a group's text may hold a claim that is wrong, but was blamed on another check
        right = [signal for signal in right if signal.family != "history"]
    for signal in sorted(right, key=lambda signal: chance.expovariate(hardness(signal)))[:_RIGHT_CLAIMS]:
        allowed = SUPPORTED if _needs_support(signal) else NOT_CONTRADICTED
        pairs.append(pair := TrainingPair(*short_or_long(signal), allowed, ()))
        if allowed == SUPPORTED and chance.random() < _SPOILED and (copies := list(spoiled(pair, chance))):
            pairs.append(chance.choice(copies))
    is_english = case.language.is_english
    return [each._replace(is_english=is_english) for each in pairs]


def _needs_support(signal: Signal) -> bool:
    """An answer may say more than an earlier turn did, but not more than its source."""
    return signal.family != "history" and bool(signal.features.get("looked_up"))


def _wrong(case: CheckInput, pair: Pair, signals: Sequence[Signal], labels: Labels) -> TrainingPair:
    premise, hypothesis = pair
    signal = signals[0]
    is_action = signal.family == ACTION
    claims = transcript_of(case).statements if is_action else [each.claim for each in signals if each.claim]
    faulty = [
        (own, own + 1)
        for own, place in _places_in_answer(hypothesis, claims)
        if any(start <= place < end for start, end in labels.spans or ())
    ]
    named = _FAULTS.get(str(labels.fault))
    allowed = (named or WRONG) if _needs_support(signal) or (named and not is_action) else CONTRADICTED
    return TrainingPair(premise, hypothesis, allowed, faulty or None)


def _places_in_answer(hypothesis: str, claims: Sequence[Statement]) -> Iterator[tuple[int, int]]:
    """Each character of the claims, as its place in the hypothesis and in the answer. Two may have the same words."""
    done = 0
    for claim in claims:
        start = hypothesis.find(claim.text, done)
        start, done = (start, start + len(claim.text)) if start >= 0 else (done, done)
        own_text = hypothesis[start:done] or hypothesis[start:]
        yield from ((start + own, claim.start + place) for own, place in aligned(own_text, claim.quote).items())


def spoiled(pair: TrainingPair, chance: random.Random) -> Iterator[TrainingPair]:
    """Copies of a right claim with one number, name or polarity changed."""
    premise, claim = pair.premise.rpartition(" User: ")[0] or pair.premise, pair.hypothesis

    def changed(match: re.Match[str], text: str) -> TrainingPair:
        span = match.start(), match.start() + len(text)
        return TrainingPair(pair.premise, claim[: span[0]] + text + claim[match.end() :], CONTRADICTED, [span])

    for pattern in (_NUMBER, _NAME):
        known = pattern.findall(premise)
        # One that the premise has elsewhere is the hardest to notice, since no word is then new.
        rivals = [each for each in known if not any(word in claim for word in each.split())]
        own = [match for match in pattern.finditer(claim) if match.group() in known]
        if own and (match := chance.choice(own)):
            alike = [each for each in rivals if pattern is _NAME or _shape(each) == _shape(match.group())]
            if alike:
                yield changed(match, chance.choice(alike))
            elif pattern is _NUMBER:
                first = chance.choice([digit for digit in "123456789" if digit != match.group()[0]])
                yield changed(match, first + match.group()[1:])
    if (verb := _POLARITY.search(claim)) and (verb[2] or chance.random() < _NEGATED):
        yield changed(verb, f"{verb[1]} " if verb[2] else f"{verb[1]} not ")


def _shape(number: str) -> str:
    return re.sub(r"\d", "0", number)
