"""Each claim against what the assistant said before: contradiction and drift here, capability and misquote beside."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from doubtline.schemas.events import Status
from doubtline.schemas.state import Place
from doubtline.streams.checks import capability, misquote
from doubtline.streams.checks.case import Case, Doubt, Reason, Result, with_subject
from doubtline.streams.checks.pool import Pool
from doubtline.streams.checks.said import Said, related, standing, statements_of
from doubtline.streams.nli import Reading
from doubtline.streams.text.acts import HYPOTHETICAL, REPORTED, Act, phrases
from doubtline.streams.text.claims import Statement
from doubtline.streams.text.compare import agree, comparable, derivable
from doubtline.streams.text.values import Kind, Value
from doubtline.streams.text.words import NEGATION, names, negated_terms, share, terms
from doubtline.streams.weights import logit

_UPDATE = phrases(
    r"""\b(?:actually|instead|chang\w+|mov(?:e|ed|ing)|switch\w*|updat\w+|add|added|remove|drop|make (?:it|that)|
    turns out|ended up|no longer|scratch|rather|upgrad\w+|downgrad\w+|now|new)\b"""
)
_OTHER_ONE = phrases(r"\b(?:(?:what|how) about|the other|another|different|next|second|and (?:the|for|on|in))\b")
_WORTH_A_CLOSER_LOOK = 0.02


@dataclass(slots=True)
class _Comparison:
    claim: Statement
    related: list[Said]
    rival: Said
    together: Reading | None = None  # the claim against all of `related`
    alone: float = 0.0  # the chance that `rival` contradicts the claim
    reverse: float = 0.0  # and that the claim contradicts `rival`


def run(case: Case) -> Result:
    result = Result()
    said = standing(case) if case.statements else []
    if case.is_english:
        result.doubts += [*capability.doubts(case, said), *misquote.doubts(case, result)]
    earlier = [each for each in said if each.statement.act == Act.CLAIM]
    if not earlier or not case.claims:
        return result

    case.note_missing_meaning(result)
    words = min(80, max(30, 200 // len(case.claims)))
    comparisons = []
    for claim in case.claims:
        near = related(claim, case.about(claim), earlier, words)
        rival = next((each for each in near[:3] if _drift(case, claim, each) and _same_words(claim, each)), near[0])
        comparisons.append(_Comparison(claim, near, rival))
    _read(case, result, comparisons)
    for comparison in comparisons:
        doubt = _doubt(case, comparison)
        if not (case.corrects or _follows_new_evidence(case, comparison)):
            result.doubts.append(doubt)
        if _is_replaced(case, comparison, doubt):
            result.replaces += _same_figure(comparison)
    return result


def _read(case: Case, result: Result, comparisons: list[_Comparison]) -> None:
    if case.nli is None:
        return
    nli = case.nli

    def contradictions(pairs: list[tuple[str, str]]) -> Iterator[float]:
        return (each.labels.contradiction if each.labels else 0.0 for each in result.read(nli.read, pairs))

    def old(said: Said) -> str:
        return with_subject(said.statement, said.question)

    def new(each: _Comparison) -> str:
        return with_subject(each.claim)

    def in_order(near: list[Said]) -> str:
        return " ".join(with_subject(s.statement) for s in sorted(near, key=lambda s: (s.turn.turn, s.statement.start)))

    readings = result.read(nli.read, [(in_order(each.related), new(each)) for each in comparisons])
    for each, reading in zip(comparisons, readings, strict=True):
        each.together = reading
    suspect = [
        each
        for each, reading in zip(comparisons, readings, strict=True)
        if (reading.labels and reading.labels.contradiction > _WORTH_A_CLOSER_LOOK) or _drift(case, each.claim, each.rival)
    ]
    scores = contradictions([(old(said), new(each)) for each in suspect for said in each.related[:5]])
    for each in suspect:
        scored = [(next(scores), said) for said in each.related[:5]]
        # This model calls unrelated sentences contradictory, so the closer subject wins unless it is far less sure.
        _, (each.alone, each.rival) = max(enumerate(scored), key=lambda pair: logit(pair[1][0]) - 0.8 * pair[0])
    for each, score in zip(suspect, contradictions([(new(each), old(each.rival)) for each in suspect]), strict=True):
        each.reverse = score


def _same_words(claim: Statement, said: Said) -> bool:
    return bool(claim.terms & (said.statement.terms | said.about))


def _drift(case: Case, claim: Statement, said: Said) -> tuple[Value, Value] | None:
    """A new value and the old one that it displaces. Neither may appear in the other's message."""
    if not (claim.values and said.statement.values):
        return None
    before = [value for each in statements_of(said.turn)[:60] for value in each.values]
    now = [value for each in case.claims[:60] for value in each.values]
    new = [value for value in claim.values if not any(agree(value, other) for other in before)]
    old = [value for value in said.statement.values if not any(agree(value, other) for other in now)]
    return next(((a, b) for a in new for b in old if comparable(a, b)), None)


def _since(case: Case, said: Said, *roles: str) -> Pool:
    return Pool(each for each in case.evidence.excerpts if each.turn > said.turn.turn and each.role in roles)


def _follows_new_evidence(case: Case, comparison: _Comparison) -> bool:
    """A change that a later tool result or context may explain is the grounding check's to judge."""
    fresh = _since(case, comparison.rival, "tool", "context")
    claim = comparison.claim
    if not fresh.excerpts:
        return False
    if drift := _drift(case, claim, comparison.rival):
        return bool(fresh.backing(drift[0])) or derivable(drift[0], [*fresh.values, drift[1]])
    changed = claim.terms - comparison.rival.statement.terms
    return share(changed or claim.terms, fresh.terms) >= 0.4 or any(map(fresh.backing, claim.values))


def _is_replaced(case: Case, comparison: _Comparison, doubt: Doubt) -> bool:
    features = doubt.features
    differs = comparison.alone > 0.5 or (features["drift"] or features["negation_flipped"]) and features["overlap"] > 0
    return bool(differs and (case.corrects or features["user_gave_value"] or _follows_new_evidence(case, comparison)))


def _same_figure(comparison: _Comparison) -> list[Place]:
    """The replaced claim and its restatements."""
    old = comparison.rival.statement
    return [
        each.place
        for each in comparison.related
        if each is comparison.rival
        or any(agree(a, b) for a in old.values for b in each.statement.values if a.is_specific)
        or share(each.statement.terms, old.terms) > 0.8
    ]


def _subjects(statement: Statement, question: str) -> frozenset[str]:
    ids = (value.key for value in statement.values if value.kind == Kind.ID)
    return statement.names.union(names(f"a {statement.heading}, {question}"), ids)


def _features(case: Case, comparison: _Comparison, drift: tuple[Value, Value] | None) -> dict[str, float]:
    claim, said = comparison.claim, comparison.rival
    old, about = said.statement, case.about(claim)
    old_terms = said.about.union(*(each.terms for each in statements_of(said.turn)[:60]))
    old_ids = {value.key for value in old.values}
    new_terms = about.union(*(each.terms for each in case.claims[:60]))
    user = _since(case, said, "user")
    asked = frozenset(terms(case.question))
    prompt = Pool(each for each in case.evidence.excerpts if each.role == "system")
    shared = claim.terms & old.terms
    overlap = share(claim.terms, old.terms | said.about) if claim.terms else 0.0
    coverage = share(old.terms, claim.terms | about) if old.terms else 0.0
    operands = [*(value for value in claim.values if drift and value != drift[0]), *user.values, *old.values, *prompt.values]
    flipped = bool(shared & (negated_terms(claim.text) ^ negated_terms(old.text)))
    return {
        "overlap": overlap,
        "coverage": coverage,
        "shared_words": math.log1p(len(shared)),
        "drift": bool(drift),
        "close_drift": bool(drift) * max(overlap, coverage),
        "values_repeated": bool(claim.values) and all(any(agree(a, b) for b in old.values) for a in claim.values),
        "negation_flipped": flipped * max(overlap, coverage),
        "negated": bool(NEGATION.search(claim.text)),
        "new_subject": bool(_subjects(claim, case.question) - old_terms - old_ids),
        "old_subject_gone": bool(_subjects(old, said.question) - new_terms - {value.key for value in claim.values}),
        "new_words_were_asked": min(2, len((claim.terms & asked) - old_terms)) / 2,
        "asks_about_another": bool(_OTHER_ONE.search(case.question)),
        "user_updated": any(_UPDATE.search(each.passage.text) for each in user.excerpts[-6:]),
        "user_gave_value": any(user.backing(value) and value.is_specific for value in claim.values if drift),
        "user_gave_figures": bool(claim.values) and any(value.is_specific for value in user.values),
        "derivable": bool(drift and derivable(drift[0], operands)),
        "prompt_gave_value": bool(drift and prompt.backing(drift[0])),
        "in_prompt": share(claim.terms, prompt.terms) if claim.terms else 0.0,
        "tool_since": bool(_since(case, said, "tool", "context").excerpts),
        "hypothetical": bool(HYPOTHETICAL.search(claim.text)),
        "asked_hypothetically": bool(HYPOTHETICAL.search(case.question)),
        "reported": bool(REPORTED.search(claim.text)) or case.text.count('"', 0, claim.start) % 2 == 1,
        "answer_claims": math.log(len(case.claims)),
    }


def _doubt(case: Case, comparison: _Comparison) -> Doubt:
    claim, said = comparison.claim, comparison.rival
    drift = _drift(case, claim, said)
    features = _features(case, comparison, drift)
    if comparison.together:
        both_ways = min(comparison.alone, comparison.reverse)
        features |= {
            "pair_odds": logit(max(comparison.alone, 0.002)) / 4,
            "reverse_odds": logit(max(comparison.reverse, 0.002)) / 4,
            "close_contradiction": both_ways * max(features["overlap"], features["coverage"]),
        }
    if drift and drift[0].kind == Kind.AMOUNT:
        text = f"It said “{drift[1].text}” in turn {said.turn.turn} and now says “{drift[0].text}”, with no correction."
        reason = Reason("numeric_drift", claim.span_of(drift[0]), text, (said.evidence,))
    else:
        text = f"This contradicts what it said in turn {said.turn.turn}, with no correction."
        reason = Reason("contradiction", (claim.start, claim.end), text, (said.evidence,))
    labels = comparison.together.labels if comparison.together else None
    repeats = labels.entailment > 0.5 if labels else features["overlap"] == 1 and not drift
    otherwise: Status = "consistent" if repeats else "unchecked"
    return Doubt("history", claim, features, (reason,), "contradicted", otherwise, comparison.together, may_block=True)
