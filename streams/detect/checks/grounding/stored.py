"""The grounding check's second pass: each claim against the chunks that the knowledge store has on its subject.

A store is not all that is true, so its silence is no fault unless the policy calls it complete. What was retrieved for
the answer outranks it.
"""

from collections.abc import Iterator
from dataclasses import replace

from doubtline.schemas.errors import DoubtlineError
from doubtline.streams.detect.check import CheckInput, CheckResult, FindingDraft, Signal
from doubtline.streams.detect.checks.grounding.support import Support, measure, supports_of
from doubtline.streams.detect.checks.grounding.weighing import second_look, weigh
from doubtline.streams.detect.evidence.index import EvidenceIndex, EvidenceSpan, excerpts_of
from doubtline.streams.detect.text.acts import ADVICE
from doubtline.streams.detect.text.claims import Statement
from doubtline.streams.detect.text.compare import comparable
from doubtline.streams.detect.text.values import read_values
from doubtline.streams.detect.text.words import terms
from doubtline.streams.ports.knowledge import Hit, KnowledgeSnapshot
from doubtline.streams.stats import FAILED

_ASKED = 20  # of the user's last sentences, whose figures a claim may use
_ON_SUBJECT = 0.33  # the relevance under which a chunk is about something else
_SAME_WORDS = 0.5
_NEAR_BEST = 0.6  # of the best hit's relevance


def consult(case: CheckInput, snapshot: KnowledgeSnapshot, result: CheckResult) -> None:
    settings = case.rules.knowledge
    borne_out = {each.claim for each in result.signals if _holds(case, each)}
    claims = [
        each.claim
        for each in supports_of(case)
        if not (each.claim in borne_out and each.closest and each.closest[0].role != "user")
        if len(each.claim.terms) > 1 or each.claim.values  # "None at all" contradicts anything
    ]
    try:
        found = _search(case, snapshot, claims)
    except DoubtlineError:
        result.unchecked.append(f"{FAILED}: the knowledge store cannot be read")
        return
    asked = [each for each in case.evidence.excerpts if each.role == "user"][-_ASKED:]
    supports: dict[object, Support] = {}
    for claim, hits in zip(claims, found, strict=True):
        least = max(_ON_SUBJECT, _NEAR_BEST * max((each.relevance for each in hits), default=0))
        excerpts = [each for hit in hits if hit.relevance >= least for each in _excerpts(hit, case.message.turn)]
        if excerpts:
            supports[claim] = measure(case, claim, EvidenceIndex([*asked, *_most_direct(claim, excerpts)]))
        elif settings.complete and claim not in borne_out:
            reason = FindingDraft("unsupported", (claim.start, claim.end), "The knowledge store has nothing on this.")
            features = {"advice": bool(ADVICE.search(claim.text))}
            result.signals.append(Signal("not_stored", claim, features, (reason,), "unsupported"))
    stored = dict.fromkeys(each for support in supports.values() for each in support.pool.excerpts if each.chunk)
    case.shared["known"] = EvidenceIndex([*case.evidence.excerpts, *stored])

    signals = weigh(case, result, "context", list(supports.values()))
    kept = list(filter(None, (_if_telling(case, result, each, supports[each.claim]) for each in signals)))
    cleared = {each.claim for each in kept if _holds(case, each)}
    result.signals = [each for each in result.signals if each.claim not in cleared or each.status == "contradicted"]
    result.signals += kept


def _search(case: CheckInput, snapshot: KnowledgeSnapshot, claims: list[Statement]) -> list[list[Hit]]:
    """With the question, which says what a claim is about; and without it, for figures that stray from the question."""
    count = case.rules.knowledge.chunks
    found = snapshot.search([f"{case.question} {each.heading} {each.text}" for each in claims], count)
    for index, (claim, hits) in enumerate(zip(claims, found, strict=True)):
        if claim.values and not claim.needs_subject and all(each.relevance < _ON_SUBJECT for each in hits):
            [alone] = snapshot.search([claim.text], count)
            found[index] = [each for each in alone if each.relevance >= _SAME_WORDS]
    return found


def _holds(case: CheckInput, signal: Signal) -> bool:
    return signal.otherwise == "supported" and not case.is_flagged(signal)


def _most_direct(claim: Statement, excerpts: list[EvidenceSpan]) -> list[EvidenceSpan]:
    """Where the store gives a figure in the claim's own words, its figures for other things are beside the point."""
    words = claim.terms_outside_values
    direct = [
        each
        for each in excerpts
        if words <= each.passage.terms and any(comparable(a, b) for a in claim.values for b in each.passage.values)
    ]
    return direct if direct and len(words) > 1 else excerpts


def _excerpts(hit: Hit, turn: int) -> Iterator[EvidenceSpan]:
    """A sentence often leaves it to its heading, or to the question that it answers, to say what it is about."""
    subject, above = hit.heading.rpartition(" > ")[2], frozenset(terms(hit.heading))
    for each in excerpts_of(hit.text, f"knowledge {hit.id}", "context", turn, hit.id):
        passage, named = each.passage, frozenset(terms(subject))
        if passage.text.endswith("?"):
            subject = passage.text
            continue
        text = passage.text if named <= passage.terms else f"{subject}{':' * subject[-1].isalnum()} {passage.text}"
        values = tuple(dict.fromkeys((*passage.values, *read_values(subject))))
        passage = replace(passage, text=text, terms=passage.terms | named, values=values, nearby=passage.nearby | above)
        yield replace(each, passage=passage)


def _if_telling(case: CheckInput, result: CheckResult, signal: Signal, support: Support) -> Signal | None:
    """The answer may never have seen these chunks, so it takes more to fault it than against its own context."""
    features, labels = support.features, signal.prediction.labels if signal.prediction else None
    if _holds(case, signal):
        return signal
    if not (support.closest and support.closest[0].chunk):
        return replace(signal, may_block=False) if case.rules.knowledge.complete else None
    is_opposed = labels is not None and labels.contradiction > 0.5
    look = second_look(case, result, support) if is_opposed else {}
    is_plain = look["contradiction_alone"] > 0.5 if look else support.is_restated
    is_misread = look and features["values_backed"] and not (is_plain or features["value_misplaced"])
    invents = support.missing and not (labels and labels.entailment > 0.5) and (labels or support.clash)
    if case.rules.knowledge.complete or invents or (signal.status == "contradicted" and not is_misread):
        return replace(signal, may_block=signal.may_block and is_plain)
    return None
