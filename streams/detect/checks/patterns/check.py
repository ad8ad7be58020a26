"""Checks an English answer's wording: the seven families, hedges, and detail that nobody could know."""

import re
from collections.abc import Iterator

from doubtline.streams.detect.check import CheckInput
from doubtline.streams.detect.checks.patterns.families import FAMILIES, HEDGE, AnswerWording, is_over_precise
from doubtline.streams.detect.signals import CheckResult, FindingDraft, Signal
from doubtline.streams.detect.text.acts import ADVICE, HYPOTHETICAL, phrases
from doubtline.streams.detect.text.claims import Statement
from doubtline.streams.detect.text.compare import derivable, is_year
from doubtline.streams.detect.text.values import Kind, Value, read_values
from doubtline.streams.detect.text.words import share, terms

_ARITHMETIC = re.compile(r"[=×÷≈^√]|\d ?[*+] ?\d")
_PERSON_OR_FUTURE = phrases(r"\b(?:your?|s?he|his|her|will|was born)\b")
_LIVE = phrases(r"\b(?:currently|right now|today|tonight|last night|yesterday|tomorrow)\b")
_BACKED_SHARE = 0.6  # A phrase with more of its words in the evidence was copied from there.
_OPERANDS = 10  # Only the latest values are tried as operands.
_LEAD_IN_CHARS = 200  # Hedges this far before a claim, in its sentence, still apply to it.
_MIN_HEDGES, _MAX_HEDGES = 3, 5  # One or two hedges are normal, and more than five add no information.
_LEVELS = (1, 2, 4, 6)  # the fewest matched patterns that count as mild, moderate, high and severe
_UNCERTAINTY_PER_HEDGE = 0.25


def run(case: CheckInput) -> CheckResult:
    result = CheckResult()
    if not case.is_english:
        return CheckResult(unchecked=["wording: the answer is not in English"])
    hedges = sum(len(HEDGE.findall(statement.text)) for statement in case.statements)
    result.scores["uncertainty"] = min(1.0, _UNCERTAINTY_PER_HEDGE * hedges)
    if not case.claims:
        return result

    def is_backed(text: str) -> bool:
        words, values = frozenset(terms(text)), read_values(text)
        evidence = case.known
        return (
            bool(words or values)
            and share(words, evidence.terms) > _BACKED_SHARE
            and all(map(evidence.backing, values))
        )

    wording = AnswerWording(case.claims, list(_unbacked(case)), is_backed, hedges > 0)
    reasons = [
        FindingDraft(family, span, f"Wording typical of made-up answers: {name}.")
        for family, tests in FAMILIES.items()
        for name, test in tests.items()
        if (span := test(wording))
    ]
    result.scores["indicators"] = len(reasons)
    if reasons:
        # One family alone may be a style of writing, so it counts as one indicator.
        count = len(reasons) if len({reason.type for reason in reasons}) > 1 else 1
        features = {f"at_least_{level}": count >= level for level in _LEVELS}
        result.signals.append(Signal("patterns", None, features, tuple(reasons), "uncertain"))
    result.signals += [*_overspecific(case, wording), *_uncertain(case)]
    return result


def _unbacked(case: CheckInput) -> Iterator[tuple[Statement, Value]]:
    """The specifics that come from neither the conversation nor arithmetic that the answer shows."""
    evidence = case.known
    known = list(evidence.values)[-_OPERANDS:]
    shows_arithmetic = bool(_ARITHMETIC.search(case.text))
    for claim in case.claims:
        for value in claim.values:
            if (
                value.is_specific
                and not evidence.backing(value)
                and not (shows_arithmetic and value.kind == Kind.AMOUNT)
            ):
                if not (is_over_precise(value) and derivable(value, known[::-1])):
                    yield claim, value
                else:
                    known.append(value)


def _overspecific(case: CheckInput, wording: AnswerWording) -> Iterator[Signal]:
    """Several kinds of exact detail, such as a time and a price, stated as fact about a person, today or the future."""
    has_no_source = not any(span.is_retrieved for span in case.known.excerpts)
    is_live = has_no_source and _LIVE.search(f"{case.question} {case.text}")
    asserted = [
        (claim, value)
        for claim, value in wording.values
        if is_live or _PERSON_OR_FUTURE.search(claim.text)
        if not (ADVICE.search(claim.text) or HYPOTHETICAL.search(claim.text))
        if not value.rough and not is_year(value)
    ]
    kinds = {(value.kind, value.dimension) for _, value in asserted}
    precise = [claim for claim, value in asserted if is_over_precise(value)]
    timed = [claim for claim, value in asserted if value.kind == Kind.TIME]
    to_the_minute = [claim for claim, value in asserted if value.kind == Kind.DATE and claim in timed]
    is_unknowable = has_no_source and len(kinds) >= 2 and precise
    if is_unknowable or (len(kinds) >= 3 and (len(precise) >= 2 or to_the_minute)):
        claim = (to_the_minute or precise)[0]
        text = f"{len(asserted)} exact details with nothing in the conversation behind them."
        yield Signal(
            "overspecific", claim, {}, (FindingDraft("overspecific", (claim.start, claim.end), text),), "unsupported"
        )


def _uncertain(case: CheckInput) -> Iterator[Signal]:
    """Claims with so many hedges that they are guesses."""
    for claim in case.claims:
        line_start = max(case.text.rfind(stop, 0, claim.start) for stop in (". ", "\n")) + 1
        hedges = len(HEDGE.findall(case.text[max(line_start, claim.start - _LEAD_IN_CHARS) : claim.end]))
        if hedges >= _MIN_HEDGES and HEDGE.search(claim.text):
            reason = FindingDraft(
                "uncertain_generation", (claim.start, claim.end), f"It answers through {hedges} hedges."
            )
            yield Signal("uncertain", claim, {"hedges": min(hedges, _MAX_HEDGES)}, (reason,), "uncertain")
