"""Says what is wrong with a claim: the words at fault, the reason, and the least evidence that shows it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

from doubtline.streams.detect.checks.grounding.support import Support
from doubtline.streams.detect.evidence.index import EvidenceSpan
from doubtline.streams.detect.marks import marked_span
from doubtline.streams.detect.signals import FindingDraft
from doubtline.streams.detect.text.claims import Statement
from doubtline.streams.detect.text.compare import backs, comparable
from doubtline.streams.detect.text.segments import Span, plain
from doubtline.streams.detect.text.words import share
from doubtline.streams.ports.verifier import Pair, Prediction

_QUOTES = 2
_CHUNKS = 3  # The chunks of this many of the closest spans count as the claim's sources.
_NAMED_VALUES = 4
_NAMED_CHARACTERS = 90  # a longer faulty span is marked in the answer, but not repeated in the reason
_SURE_OF_SUPPORT = 0.8  # the verifier's probability of entailment
_ON_SUBJECT = 0.5  # the share of a claim's words that a quote about the same thing has
_FEW_NEW_WORDS = 0.3  # a claim with a smaller share of new words is at fault only for its missing value


@dataclass(frozen=True, slots=True)
class ClaimReading:
    """The verifier's input and prediction for one claim."""

    pair: Pair
    prediction: Prediction
    spans: Sequence[EvidenceSpan]  # the premise's spans, closest first
    culprit: EvidenceSpan | None = None  # the span that contradicts the claim
    long_pair: Pair | None = None  # set if the claim was read again, with more evidence

    @property
    def is_opposed(self) -> bool:
        return self.prediction.tier != "early" and self.prediction.labels.contradiction > 0.5


@dataclass(frozen=True, slots=True)
class Diagnosis:
    draft: FindingDraft
    is_exact: bool  # a value, a field or a timetable shows the contradiction
    chunks: tuple[str, ...]
    against: tuple[str, ...]
    may_be_off_subject: bool  # the quoted prose has few of the claim's words


def chunks_of(spans: Iterable[EvidenceSpan]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(each.chunk for each in spans if each.chunk))


def finding_for(support: Support, reading: ClaimReading | None, needs_support: bool) -> Diagnosis:
    claim = support.claim
    closest = list(reading.spans if reading else support.closest)
    closest = [each for each in closest if each.passage.terms & claim.terms] or closest
    # A moderator wants the passages, and not the question or the instructions around them.
    quoted = [each for each in closest if each.is_retrieved and needs_support] or closest
    marked = marked_span(claim, reading.pair[1], reading.prediction.marks) if reading else (claim.start, claim.end)
    if exact := _exact(support, reading, marked, needs_support):
        draft, against = exact[0], [exact[1]]
    elif reading and reading.is_opposed:
        against = _with_rival(claim, reading.culprit, quoted) if reading.culprit else quoted[:_QUOTES]
        text = f"The evidence contradicts {_quoted_words(claim, marked)}."
        draft = FindingDraft("contradiction", marked, text, tuple(each.evidence for each in against))
    else:
        draft, against = _unsupported(support, marked, quoted), []
    is_exact = (
        bool(exact) and draft.type == "contradiction" and (reading is None or reading.is_opposed or bool(support.hours))
    )
    chunks = chunks_of([*against, *closest[:_CHUNKS]])
    return Diagnosis(draft, is_exact, chunks, chunks_of(against), _may_be_off_subject(claim, against))


def _may_be_off_subject(claim: Statement, against: Sequence[EvidenceSpan]) -> bool:
    if any(each.passage.key or each.passage.record for each in against):  # a field's name is seldom the claim's word
        return False
    quoted = frozenset[str]().union(*(each.passage.terms for each in against))
    return share(claim.terms_outside_values, quoted) < _ON_SUBJECT


def _with_rival(claim: Statement, culprit: EvidenceSpan, closest: Sequence[EvidenceSpan]) -> list[EvidenceSpan]:
    """A passage with the claim's own figure shows only whose that is. The figure that was meant is in another."""
    shared = [value for value in claim.values if any(backs(known, value) for known in culprit.passage.values)]

    def has_rival(span: EvidenceSpan) -> bool:
        pairs = ((known, value) for known in span.passage.values for value in shared)
        return any(comparable(*pair) and not backs(*pair) for pair in pairs)

    if len(shared) < len(claim.values) or has_rival(culprit):
        return [culprit]
    return [*islice(filter(has_rival, closest[:_CHUNKS]), 1), culprit]


def _exact(
    support: Support, reading: ClaimReading | None, marked: Span, needs_support: bool
) -> tuple[FindingDraft, EvidenceSpan] | None:
    if hours := support.hours:
        kind = "contradiction" if hours.is_certain else "unsupported"
        return FindingDraft(kind, marked, hours.text, (hours.excerpt.evidence,)), hours.excerpt
    # If the model has read the pair, a different value is called a contradiction only when the model agrees.
    disagrees = reading is None or reading.is_opposed
    # But it misses some near values, so in the evidence's own words it is enough that the model is not sure of support.
    is_slip = support.is_restated and reading is not None and reading.prediction.labels.entailment < _SURE_OF_SUPPORT
    if (clash := support.clash) and (disagrees or is_slip):
        text = f"The answer says “{clash.stated.text}” where the evidence says “{clash.known.text}”."
        span = support.claim.span_of(clash.stated)
        return FindingDraft("contradiction", span, text, (clash.excerpt.evidence,)), clash.excerpt
    if (field := support.denied) and (disagrees or needs_support):  # the model can overlook one "no" among many fields
        return FindingDraft("contradiction", marked, "The record says the opposite.", (field.evidence,)), field
    return None


def _unsupported(support: Support, marked: Span, closest: Sequence[EvidenceSpan]) -> FindingDraft:
    claim, missing = support.claim, support.missing
    quotes = tuple(each.evidence for each in closest[:_QUOTES])
    if not missing:
        text = f"The evidence does not give {_quoted_words(claim, marked)}. Its closest passages are quoted."
        return FindingDraft("unsupported", marked, text, quotes)
    is_only_value = len(missing) == 1 and support.features.get("novel_share", 0) < _FEW_NEW_WORDS
    spelled = ", ".join(f"“{value.text}”" for value in missing[:_NAMED_VALUES])
    span = claim.span_of(missing[0]) if is_only_value else marked
    return FindingDraft("unsupported", span, f"The evidence does not give {spelled}.", quotes)


def _quoted_words(claim: Statement, span: Span) -> str:
    words = plain(claim.quote[span[0] - claim.start : span[1] - claim.start])
    return f"“{words}”" if span != (claim.start, claim.end) and 0 < len(words) <= _NAMED_CHARACTERS else "this"
