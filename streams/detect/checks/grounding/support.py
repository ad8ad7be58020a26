"""How far the words and values of a claim are found in the evidence. Needs no model."""

import math
import re
from dataclasses import dataclass
from itertools import islice

from doubtline.streams.detect.check import CheckInput
from doubtline.streams.detect.checks.grounding import copying
from doubtline.streams.detect.checks.grounding.fields import read_fields
from doubtline.streams.detect.checks.grounding.schedule import HOURS_TERMS, Mismatch, compare_hours
from doubtline.streams.detect.evidence.index import EvidenceIndex, EvidenceSpan
from doubtline.streams.detect.evidence.passages import Passage, bigrams
from doubtline.streams.detect.text.acts import ADVICE, HYPOTHETICAL, RECKONS
from doubtline.streams.detect.text.claims import Statement
from doubtline.streams.detect.text.compare import agree, backs, comparable, derivable
from doubtline.streams.detect.text.values import Kind, Value
from doubtline.streams.detect.text.words import NEGATION, share, terms

_PREMISE_WORDS = 64
_FILL_WORDS = 52
_A_FEW_WORDS, _MOST_WORDS = 0.15, 0.5  # shares of a claim's words
_MAX_UNBACKED = 8  # values of one claim that are checked; deriving each takes hundreds of sums
_DAY_SECONDS = 86400
_CLASH_EXCERPTS = 3  # of the closest, searched for a conflicting value
_MAX_COUNTED = 3  # missing values or new names that a feature counts
# How many operands come from earlier claims, the closest passages, the user, all later claims, and each later claim.
_FROM_EARLIER, _FROM_CLOSEST, _FROM_USER, _FROM_LATER, _FROM_EACH_LATER = 8, 8, 6, 10, 4
_RECENT_EXCERPTS = 200  # searched for the user's values
_FEW_FIGURES = 16  # If the evidence has no more figures than this, all of them are operands.
_EXACT_DIGITS = 3  # Arithmetic seldom matches this many significant digits by chance.
_NUMBER_AND_UNIT = re.compile(r"(\d+)([A-Z]{2,})")  # such as "5MP", which is read as an id since the unit is unknown
_FIRST_PERSON = re.compile(r"\b(?:i|my|me)\b", re.I)
_SECOND_PERSON = re.compile(r"\byour?\b", re.I)


@dataclass(frozen=True, slots=True)
class ValueMismatch:
    stated: Value
    known: Value
    excerpt: EvidenceSpan


@dataclass(frozen=True, slots=True)
class Support:
    claim: Statement
    pool: EvidenceIndex
    closest: list[EvidenceSpan]
    missing: list[Value]  # neither in the evidence nor derivable from it
    clash: ValueMismatch | None
    denied: EvidenceSpan | None  # a JSON field that says the opposite
    hours: Mismatch | None
    features: dict[str, float]

    @property
    def is_restated(self) -> bool:
        """Whether the claim copies the evidence's words, but changes a value or reverses a yes or no."""
        features = self.features
        is_asserted = not (features.get("advice") or features.get("hypothetical"))
        differs = self.denied or (self.clash and self.clash.stated in self.missing)
        return bool(differs) and is_asserted and features.get("in_premise", 0) > 0.99

    @property
    def is_quotation(self) -> bool:
        return any(copying.is_quotation(self.claim.text, each.passage.text) for each in self.closest)

    @property
    def is_rearranged(self) -> bool:
        """Whether the claim puts the evidence's words together in a new way, so that shared words prove nothing."""
        features = self.features
        if "in_premise" not in features or self.is_quotation:
            return False
        has_no_new_word = features["in_premise"] > 0.99 and not features["novel_words"]
        return has_no_new_word or any(
            copying.is_altered(self.claim.text, each.passage.text) for each in self.closest[:1]
        )

    @property
    def is_in_evidence(self) -> bool:
        """For a claim from a JSON field: whether the evidence has its value. A bare true or false never counts."""
        own = frozenset(terms(self.claim.quote)).difference(*(terms(value.text) for value in self.claim.values))
        is_flag = self.claim.quote in ("true", "false")
        return not is_flag and own <= self.pool.terms and all(map(self.pool.backing, self.claim.values))

    @property
    def is_foreign(self) -> bool:
        """For a claim from a JSON field: whether its value is a figure or a name that is nowhere in the evidence."""
        own = frozenset(terms(self.claim.quote))
        is_name = self.claim.quote.istitle() and not self.claim.values and own and own.isdisjoint(self.pool.terms)
        return bool(self.missing or is_name)

    def is_about(self, clash: ValueMismatch | None) -> bool:
        """Whether the claim is about a retrieved passage's subject, even if the rest of the claim is fiction."""
        has_same_unit = clash is not None and clash.stated.dimension == clash.known.dimension != ""
        words = self.claim.terms_outside_values
        two_words = 2 / max(2, len(words))
        return self.covers(_A_FEW_WORDS if has_same_unit else max(_MOST_WORDS, two_words))

    def covers(self, least: float) -> bool:
        """Whether one retrieved passage holds this share of the claim's words, its values aside."""
        words = self.claim.terms_outside_values
        known = (each.passage for each in self.closest if each.is_retrieved)
        return any(share(words, each.terms | each.nearby) >= least for each in known)

    @property
    def is_copied(self) -> bool:
        """Whether the claim restates a record's fields, and no other value could be confused with its own."""
        features = self.features
        is_whole = features.get("against_record") and features["in_premise"] > 0.99 and features["values_backed"]
        differs = self.denied or self.hours or features["field_unknown"] or features["field_may_differ"]
        if not is_whole or differs or NEGATION.search(self.claim.text):
            return False
        named = [each.passage for each in self.closest if each.passage.terms & self.claim.terms]
        if any(NEGATION.search(each.text) or not each.terms - each.key <= self.claim.terms for each in named):
            return False
        # A field with a unit is read with and without it.
        measured = {known.number for known in self.pool.values if known.dimension}
        others = [known for known in self.pool.values if known.dimension or known.number not in measured]
        return all(backs(known, own) for own in self.claim.values for known in others if _could_be_confused(known, own))


def _could_be_confused(known: Value, stated: Value) -> bool:
    has_units = known.dimension and stated.dimension
    return comparable(known, stated) if has_units else known.kind == stated.kind


def measure(case: CheckInput, claim: Statement, pool: EvidenceIndex) -> Support:
    case.interrupt()
    about = case.about(claim)
    closest = pool.closest(claim, about, _PREMISE_WORDS, _FILL_WORDS)
    unbacked = [value for value in claim.values if not _is_backed(claim, value, pool)][:_MAX_UNBACKED]
    fields, schedule = read_fields(claim, pool), compare_hours(claim, pool)
    mismatch = schedule.mismatch if schedule else None
    if schedule:  # the timetable covers the days, so the evidence need not name or count them
        closest = [*closest, *(each for each in schedule.excerpts if each not in closest)]
        unbacked = [value for value in unbacked if value.size != _DAY_SECONDS or value.number > 7]
    operands = _operands(case, claim, closest, pool) if unbacked else []
    derived = [value for value in unbacked if derivable(value, (each for each in operands if each != value))]
    if steps := list(derived):  # "You save $36 and pay $84" works its second figure out from its first.
        derived += [value for value in unbacked if value not in steps and derivable(value, [*steps, *operands])]
    missing = [value for value in unbacked if value.is_specific and value not in derived]
    # The evidence has these values, but not in the passage closest to the claim.
    elsewhere = [
        value
        for value in claim.values
        if pool.backing(value)
        and value not in unbacked
        and closest
        and not any(backs(known, value) for known in closest[0].passage.values)
    ]
    small = [value for value in unbacked if not (value.is_specific or value.may_be_idiom or value in derived)]
    clash = find_clash(claim, missing + small, closest[:_CLASH_EXCERPTS], about)
    features = {
        "missing_values": min(len(missing), _MAX_COUNTED) ** 0.5,
        "missing_exact_value": any(value.kind != Kind.AMOUNT or value.dimension for value in missing),
        "derived_value": bool(derived),
        "derived_value_clashes": bool(find_clash(claim, derived, closest[:1], about)),
        "value_clashes": bool(clash),
        "value_misplaced": bool(find_clash(claim, elsewhere, closest[:1], about)),
        "values_backed": bool(claim.values) and not unbacked,
        "values_together": len(claim.values) > 1 and not unbacked and not elsewhere,
        "hours_agree": bool(schedule and not mismatch),
        "hours_differ": bool(mismatch and mismatch.is_certain),
        "hours_not_given": bool(mismatch and not mismatch.is_certain),
        **fields.features,
        **(_wording(claim, closest, pool, HOURS_TERMS if schedule else frozenset()) if case.is_english else {}),
    }
    # The same words around a different value are the clearest sign of an error. Either alone is weak evidence.
    features["close_clash"] = bool(clash) * features.get("in_best_passage", 0.0)
    return Support(claim, pool, closest, missing, clash, fields.denied, mismatch, features)


def _is_backed(claim: Statement, value: Value, pool: EvidenceIndex) -> bool:
    """A bare number may be in any unit, but "45 desks" in a sentence on something else does not back 45 °F."""

    def gives_value(excerpt: EvidenceSpan) -> bool:
        passage = excerpt.passage
        is_off_subject = (
            excerpt.role == "context" and not passage.key and claim.terms.isdisjoint(passage.terms | passage.nearby)
        )
        return not is_off_subject or any(known.dimension and backs(known, value) for known in passage.values)

    if glued := value.kind == Kind.ID and _NUMBER_AND_UNIT.fullmatch(value.text):
        spaced = re.compile(rf"(?<![\d.,]){glued[1]} {glued[2]}\b")
        return bool(pool.backing(value)) or any(spaced.search(each.passage.text) for each in pool.excerpts)
    holders = (pool.excerpts[index] for index in pool.backing(value))
    return any(map(gives_value, holders)) if value.dimension else bool(pool.backing(value))


def _operands(case: CheckInput, claim: Statement, closest: list[EvidenceSpan], pool: EvidenceIndex) -> list[Value]:
    """The values that the claim's arithmetic could start from, likeliest first.

    With enough numbers, arithmetic gives almost any result. So if the claim may have miscopied a value, a figure from
    the evidence counts only if its passage is on the claim's subject.
    """
    before = [value for each in case.claims if each.start < claim.start for value in each.values][-_FROM_EARLIER:]
    recent = pool.excerpts[-_RECENT_EXCERPTS:]
    asked = [value for each in recent if each.role == "user" for value in each.passage.values][-_FROM_USER:]
    own = [value for value in claim.values if _is_backed(claim, value, pool) or not value.is_specific]
    after = [value for each in case.claims if each.start > claim.start for value in each.values[:_FROM_EACH_LATER]]
    after = list(filter(pool.backing, after[:_FROM_LATER]))
    near = [value for each in closest for value in each.passage.values]
    all_figures = pool.figures if len(pool.figures) <= _FEW_FIGURES else []
    words, best = claim.terms_outside_values, closest[0].passage if closest else None
    if best and _may_be_miscopied(case, claim, best, pool):
        if all(value.dimension for value in claim.values):  # "87 desks" elsewhere is not an operand for "15 °F"
            before, after = ([one for one in each if one.dimension or not one.is_specific] for each in (before, after))
        others = (words | case.about(claim)) - best.terms
        relevant = [best, *(each.passage for each in closest[1:] if others & each.passage.terms)]
        # A record's fields are all on its subject.
        fields = [each.passage for each in closest if each.passage.key and each.source == closest[0].source]
        near = [value for each in (*relevant, *fields) for value in each.values]
        # Today's date is relevant to any subject.
        all_figures = [value for value in all_figures if value.readings and not words <= best.terms]
        if len(words) > 1 and words <= best.terms:  # the passage's own words around another figure
            # A number that the passage has too, such as the 2 of "Cam 2", is only repeated and is not an operand.
            own, asked = (
                [value for value in each if not EvidenceIndex(closest[:1]).backing(value)] for each in (own, asked)
            )
            before, after, near = [], [], near if asked or own else []
    if any(not value.is_specific for value in claim.values):  # the claim states its own multiplier
        near, all_figures = ([value for value in each if value.is_specific] for each in (near, all_figures))
    found = [*own, *reversed(before), *near[:_FROM_CLOSEST], *reversed(asked), *after, *all_figures]
    if any(value.dimension == "duration" for value in claim.values):  # Days are often counted from today's date.
        prompt = (value for each in pool.excerpts if each.role == "system" for value in each.passage.values)
        found[:0] = islice((value for value in prompt if value.kind == Kind.DATE), 1)
    return list({(value.number, value.dimension, value.readings): value for value in found}.values())


def _may_be_miscopied(case: CheckInput, claim: Statement, best: Passage, pool: EvidenceIndex) -> bool:
    """The closest passage gives a figure of the same kind for the same thing, and nothing speaks of arithmetic."""
    words = claim.terms_outside_values
    unbacked = [value for value in claim.values if not pool.backing(value)]
    if not any(comparable(stated, known) for stated in unbacked for known in best.values):
        return False
    if any(len(re.sub(r"\D", "", value.text).strip("0")) >= _EXACT_DIGITS for value in unbacked):
        return False
    is_restated = words <= best.terms and len(words) > 1
    return not RECKONS.search(case.question) and (is_restated or not RECKONS.search(claim.text))


def find_clash(
    claim: Statement, stated: list[Value], excerpts: list[EvidenceSpan], about: frozenset[str]
) -> ValueMismatch | None:
    """An excerpt on the claim's subject that gives another value where the claim gives one of `stated`."""
    for excerpt in excerpts if stated else ():
        passage = excerpt.passage
        shared = len(claim.terms & passage.terms) + 0.5 * len(about & (passage.terms | passage.nearby))
        shared += sum(any(backs(known, value) for known in passage.values) for value in claim.values)
        if shared < min(2, max(0.5, len(claim.terms) / 2), max(1, len(set(terms(passage.text))) / 2)):
            continue
        spare = [known for known in passage.values if not any(agree(known, value) for value in claim.values)]
        for value in stated:
            rivals = [known for known in spare if comparable(known, value)]
            if excerpt.role == "system" and not value.bound:  # A rule's "more than 30 days" is no rival of "26 days".
                rivals = [known for known in rivals if not known.bound]
            if excerpt.passage.key or not rivals:  # a JSON number seldom carries its unit
                bare = (k for k in spare if k.kind == value.kind == Kind.AMOUNT and not k.dimension)
                rivals += [known for known in bare if ":" in passage.text and is_same_magnitude(known, value)]
            if rivals:
                return ValueMismatch(value, min(rivals, key=lambda known: abs(math.log(ratio(known, value)))), excerpt)
    return None


def ratio(first: Value, second: Value) -> float:
    return (abs(first.number * first.size) or 1) / (abs(second.number * second.size) or 1)


def is_same_magnitude(first: Value, second: Value) -> bool:
    return 0.1 < ratio(first, second) < 10


def _wording(
    claim: Statement, closest: list[EvidenceSpan], pool: EvidenceIndex, compared: frozenset[str]
) -> dict[str, float]:
    # Words inside a value, such as a month, were already compared as part of that value.
    own = claim.terms.difference(compared, *(terms(value.text) for value in claim.values if value.kind != Kind.AMOUNT))
    novel = own - pool.terms
    pairs = bigrams(terms(claim.text))
    covered = frozenset[str]().union(*(each.passage.terms for each in closest))
    best = closest[0].passage if closest else None
    in_best = share(own, best.terms) if best else 0.0
    flipped = best is not None and bool(NEGATION.search(claim.text)) != bool(NEGATION.search(best.text))
    return {
        "novel_share": 1 - share(own, pool.terms),
        "novel_words": math.log1p(len(novel)),
        "novel_names": min(len(claim.names & novel), _MAX_COUNTED) ** 0.5,
        "novel_pairs": len(pairs - pool.bigrams) / len(pairs) if pairs else 0.0,
        "in_premise": share(own, covered),
        "in_best_passage": in_best,
        "negation_flipped": in_best * flipped,
        "length": math.log1p(len(claim.terms)),
        "advice": bool(ADVICE.search(claim.text)),
        "hypothetical": bool(HYPOTHETICAL.search(claim.text)),
        "first_person": bool(_FIRST_PERSON.search(claim.text)),
        "second_person": bool(_SECOND_PERSON.search(claim.text)),
        "against_record": best is not None and bool(best.key),
    }
