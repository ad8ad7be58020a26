"""How sure the model was of each claim's tokens. Doubt on a name or number matters; doubt on phrasing does not."""

import math
import re
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from doubtline.schemas.events import Token
from doubtline.streams.detect import confidence
from doubtline.streams.detect.check import CheckInput
from doubtline.streams.detect.signals import CheckResult, FindingDraft, Signal
from doubtline.streams.detect.text.claims import Statement
from doubtline.streams.detect.text.segments import Span
from doubtline.streams.detect.text.values import read_values
from doubtline.streams.detect.text.words import share, terms

_CAPITALISED = re.compile(r"\b[A-ZÀ-Þ][^\W\d_]+")
_MAX_SURPRISE = 6  # in nats; without a cap, one very unlikely token would decide the risk
_MIN_ALIGNED = 0.8  # If the tokens cover less of the text, they belong to another text.
_COPIED_SHARE = 0.8  # A claim with this share of its words in the evidence was copied, not recalled.
_ANCHOR_CHARS = 24  # from the answer's start, enough to find the answer among the tokens
_MAX_RIVALS = 3  # other candidates that a finding names, to keep it short
_RESYNC_CHARS = 12  # how far a token may be from its expected position


@dataclass(frozen=True, slots=True)
class PlacedToken:
    start: int
    end: int
    logprob: float
    token: Token


def run(case: CheckInput) -> CheckResult:
    tokens = case.message.logprobs
    if not tokens:
        return CheckResult(unchecked=["no logprobs"])
    if confidence.are_logits(tokens):
        return CheckResult(unchecked=["positive logprobs: the server is sending logits"])
    spans = align(tokens, case.message.content)
    placed = [
        PlacedToken(*span, token.logprob, token)
        for token, span in zip(tokens, spans, strict=True)
        if span and confidence.is_usable(token.logprob)
    ]
    result = CheckResult()
    if sum(span[1] - span[0] for span in spans if span) < _MIN_ALIGNED * len(case.message.content.strip()):
        return CheckResult(unchecked=["the logprobs do not line up with the text"])
    if len(placed) < sum(map(bool, spans)):
        result.unchecked.append("some tokens have no usable logprob")
    if not placed:
        return result if result.unchecked else CheckResult(unchecked=["no logprobs for the text"])

    settings = case.rules.tokens
    logprobs = [token.logprob for token in placed]
    result.scores["token_confidence"] = confidence.lowest(logprobs, settings.method, settings.window)
    ends = [token.end for token in placed]
    for claim in case.claims:
        inside = placed[bisect_left(ends, claim.start + 1) : bisect_left(ends, claim.end) + 1]
        if inside := [token for token in inside if token.start < claim.end]:
            result.signals.append(_signal(case, claim, inside))
    return result


def align(tokens: Sequence[Token], text: str) -> list[Span | None]:
    """Each token's span in the text, or None for hidden reasoning, wrappers and end markers."""
    joined = "".join(token.text for token in tokens)
    body = text.strip()
    # Reasoning comes first and may draft the reply word for word, so the last occurrence is the reply.
    found = joined.rfind(body)
    exact = found >= 0
    if not exact:
        found = max(0, joined.rfind(body[:_ANCHOR_CHARS]), joined.rfind("</think>"))
    shift = len(text) - len(text.lstrip()) - found
    spans: list[Span | None] = []
    position = cursor = 0
    for token in tokens:
        start, position = position, position + len(token.text)
        span: Span | None = None
        if exact and found < position and start < found + len(body):
            span = max(start + shift, 0), min(position + shift, len(text))
        elif not exact and position > found and (piece := token.text.lstrip("Ġ▁ ")):
            at = text.find(piece, cursor, cursor + len(piece) + _RESYNC_CHARS)
            if at >= 0:
                span, cursor = (cursor, at + len(piece)), at + len(piece)
        spans.append(span)
    return spans


def _specifics(case: CheckInput, claim: Statement) -> list[Span]:
    """The claim's names and values, except those copied from the conversation."""
    evidence = case.known
    spans = [claim.span_of(value) for value in claim.values if not evidence.backing(value)]
    for word in _CAPITALISED.finditer(claim.quote):
        stems = frozenset(terms(word.group()))
        is_name = stems & claim.names or (word.start() == 0 and _CAPITALISED.match(claim.quote, word.end() + 1))
        if is_name and not stems <= evidence.terms:
            spans.append((claim.start + word.start(), claim.start + word.end()))
    return spans


def _probability_of_meaning(placed: PlacedToken) -> float:
    """The probability of the token and of the candidates that only spell it differently."""

    def meaning(text: str) -> object:
        values = read_values(text)
        return values[0].number if len(values) == 1 and values[0].number else text.strip().casefold()

    token = placed.token
    same = (
        rival.logprob for rival in token.top if rival.text != token.text and meaning(rival.text) == meaning(token.text)
    )
    return min(1.0, math.exp(placed.logprob) + sum(map(math.exp, filter(confidence.is_usable, same))))


def _signal(case: CheckInput, claim: Statement, inside: list[PlacedToken]) -> Signal:
    mean = math.exp(min(0, fmean(token.logprob for token in inside)))
    is_copied = share(claim.terms, case.known.terms) >= _COPIED_SHARE and all(map(case.known.backing, claim.values))
    features = {"low_confidence": 0.0 if is_copied else max(0.0, 1 - 2 * mean)}
    span: Span = claim.start, claim.end
    text = f"The model was unsure throughout this claim: {mean:.0%} a token on average."
    doubted = [
        (_probability_of_meaning(token), where, token)
        for where in _specifics(case, claim)
        for token in inside
        if token.start < where[1] and token.end > where[0]
    ]
    if doubted:
        probability, where, weakest = min(doubted, key=lambda row: row[0])
        doubt = 1 - probability
        features |= {
            "doubt_on_specific": doubt,
            "surprise_on_specifics": min(_MAX_SURPRISE, -sum(math.log(max(row[0], 1e-9)) for row in doubted)) / 2,
            "entropy": doubt * confidence.entropy(weakest.token),
            "narrow_margin": doubt * (1 - confidence.margin(weakest.token)),
        }
        if probability <= mean:
            span = where
            text = f"The model gave “{case.text[slice(*where)]}” a probability of only {probability:.0%}."
            rivals = sorted(weakest.token.top, key=lambda rival: -rival.logprob)
            if others := [f"“{rival.text.strip()}”" for rival in rivals if rival.text != weakest.token.text]:
                text += f" It also weighed {', '.join(others[:_MAX_RIVALS])}."
    return Signal("tokens", claim, features, (FindingDraft("low_confidence", span, text),), "uncertain")
