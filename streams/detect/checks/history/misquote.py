"""The assistant reports what it or the user said, or denies having said something."""

import re
from collections.abc import Iterator
from dataclasses import replace

from doubtline.streams.detect.check import CheckInput
from doubtline.streams.detect.checks.grounding.support import find_clash
from doubtline.streams.detect.evidence.index import EvidenceIndex, excerpts_of, full_stop
from doubtline.streams.detect.evidence.premise import written
from doubtline.streams.detect.signals import CheckResult, FindingDraft, Signal
from doubtline.streams.detect.text.acts import phrases
from doubtline.streams.detect.text.claims import Statement
from doubtline.streams.detect.text.reasoning import without_reasoning
from doubtline.streams.detect.text.values import read_values
from doubtline.streams.detect.text.words import NEGATION, share, terms

_SPEECH = (
    r"(?:said|mentioned|told (?:you|me)|stated|noted|explained|quoted(?: you)?|recommended|suggested|gave (?:you|me))"
)
_QUOTE = phrases(
    rf"""(?<!if )(?<!should have )\b(?:(?:as|like|since|what) )?(?P<who>I|you)(?:'ve|'d| have| had)?\s
    (?:(?:only|already|just|also|earlier|previously) )?{_SPEECH}\b(?: (?:earlier|before|above|previously))?
    (?: (?:that|was))?[,:]?"""
)
_DENIAL = phrases(
    r"""\b(?P<who>I|you) (?:never|(?:did|have)(?: not|n't)(?: ever)?) (?:said|say|mention(?:ed)?|
    (?:told|tell) (?:you|me)(?: to)?|stated?|recommend(?:ed)?|suggest(?:ed)?|claim(?:ed)?|
    promised?|quoted?|advised?|offer(?:ed)?)(?: that)?\b
    |\bI (?:gave|sent|wrote|listed)(?: you)? (?:did not|didn't|never) \w+"""
)
_OWN_REMARK = re.compile(r", (?:so|which|and that|I|let|try|you(?:'ll| should| could))\b")
_PREMISE_WORDS, _FILL_WORDS = 60, 40
_MAX_EXCERPTS = 2  # of the closest, searched for a conflicting value and quoted
_SURE = 0.8  # A misquote may block if the verifier's probability of a contradiction is above this.


def signals(case: CheckInput, result: CheckResult) -> Iterator[Signal]:
    pools: dict[str, EvidenceIndex] = {}
    for claim in case.claims:
        denial = _DENIAL.search(claim.text)
        match = denial or _QUOTE.search(claim.text)
        if match is None:
            continue
        role = "user" if (match["who"] or "").lower() == "you" else "assistant"
        words = _quoted_part(claim, match)
        if role not in pools:
            pools[role] = _spoken_by(case, role)
        spoken = pools[role]
        # If no turn of this speaker is remembered, the words may come from before the log begins.
        if spoken.excerpts and (terms(words) or read_values(words)):
            yield _signal(case, result, claim, words, spoken, role, bool(denial))


def _spoken_by(case: CheckInput, role: str) -> EvidenceIndex:
    if role == "user":
        turns = {turn.turn for turn in case.earlier if turn.role == role}
        return EvidenceIndex(
            replace(each, role="quoted", is_aside=False) for each in case.evidence.excerpts if each.turn in turns
        )
    return EvidenceIndex(
        excerpt
        for turn in case.earlier_answers
        for excerpt in excerpts_of(without_reasoning(turn.text), f"turn {turn.turn}", "quoted", turn.turn)
    )


def _quoted_part(claim: Statement, match: re.Match[str]) -> str:
    before = claim.text[: match.start()]
    after = _OWN_REMARK.split(claim.text[match.end() :])[0].strip(" ,")
    if terms(after) or read_values(after):
        return after
    # "..., as I said" quotes all that went before, but "the $900 limit you gave me" quotes only its figure.
    if match.group().lower().startswith(("as ", "like ")) or match.re is _DENIAL:
        return before
    return " ".join(value.text for value in read_values(before)[-1:])


def _signal(
    case: CheckInput, result: CheckResult, claim: Statement, words: str, spoken: EvidenceIndex, role: str, denies: bool
) -> Signal:
    quoted = replace(claim, text=words, terms=frozenset(terms(words)), values=read_values(words))
    about = case.about(claim)
    closest = spoken.closest(quoted, about, _PREMISE_WORDS, _FILL_WORDS) or spoken.excerpts[-1:]
    missing = [value for value in quoted.values if not spoken.backing(value)]
    pair = written(spoken.in_order(closest)), full_stop(words[:1].upper() + words[1:])
    verifier = case.verifier(result)
    reading = result.read(verifier.read, [pair])[0] if verifier and quoted.terms else None
    best = closest[0].passage
    features = {
        "novel_share": 1 - share(quoted.terms, spoken.terms),
        "in_best_passage": share(quoted.terms, best.terms),
        "verbatim": words.strip('."“”').casefold() in best.text.casefold(),
        "missing_value": bool(missing),
        "value_clashes": bool(find_clash(quoted, missing, closest[:_MAX_EXCERPTS], about)),
        "values_backed": bool(quoted.values) and not missing,
        "negation_flipped": bool(NEGATION.search(words)) != bool(NEGATION.search(best.text)),
    }
    speaker = "the user" if role == "user" else "it"
    text = f"It denies something that {speaker} did say." if denies else f"This is not what {speaker} said."
    reason = FindingDraft(
        "misquote", (claim.start, claim.end), text, tuple(each.evidence for each in closest[:_MAX_EXCERPTS])
    )
    contradicted = reading is not None and reading.labels.contradiction > _SURE
    may_block = not denies and (contradicted or bool(features["value_clashes"]))
    return Signal(
        "denial" if denies else "misquote", claim, features, (reason,), "contradicted", "consistent", reading, may_block
    )
