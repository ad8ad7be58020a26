"""Signs that two differing claims really conflict, or else have different subjects or a reason to differ."""

from doubtline.streams.detect.check import CheckInput
from doubtline.streams.detect.checks.history.said import PriorClaim, statements_of
from doubtline.streams.detect.evidence.index import EvidenceIndex
from doubtline.streams.detect.risk import Features
from doubtline.streams.detect.text.acts import HYPOTHETICAL, REPORTED, phrases
from doubtline.streams.detect.text.claims import Statement
from doubtline.streams.detect.text.compare import agree, comparable, derivable
from doubtline.streams.detect.text.values import Kind, Value
from doubtline.streams.detect.text.words import names, negated_terms, share, terms, words

Drift = tuple[Value, Value]  # the new value, and the old one that it displaces

_UPDATE = phrases(
    r"""\b(?:actually|instead|chang\w+|mov(?:e|ed|ing)|switch\w*|swap\w*|updat\w+|add(?:ed)?|remove[d]?|drop(?:ped)?|
    make (?:it|that)|turns out|ended up|no longer|scratch|rather|(?:up|down)grad\w+|typo|oops|meant|after all|
    just \w+ed)\b"""
)
_ANOTHER = phrases(r"\b(?:(?:what|how) about|the other|another|different|same)\b|(?:^|[.!?] )(?:and|now|next)\b")
_SUPPOSE = phrases(r"\b(?:what if|suppose|supposing|imagine|assum\w+|hypothetical\w*|if I(?:'d)?|had I|say I)\b")
_RECAP = phrases(r"\b(?:summar\w+|recap|remind|again|sum (?:it )?up|checklist|repeat|read (?:it|that) back|table)\b")
_EXCUSES = (
    *("hypothetical", "reported", "new_subject", "old_subject_gone", "new_words_were_asked", "asks_about_another"),
    *("user_updated", "user_gave_value", "user_changed_input", "user_supposed", "derivable", "prompt_gave_value"),
    *("leans_on_new_question", "tool_since"),
)
_MAX_STATEMENTS = 60  # of one message, whose words count as a claim's context
_FOLLOW_UP_WORDS = 4  # A question this short, such as "And in Paris?", continues the previous one.
_RECENT_VALUES = 20  # of the user's values, both before and after the earlier claim
_RECENT_SENTENCES = 6  # of the user's sentences, searched for an update


def conflict_features(case: CheckInput, claim: Statement, said: PriorClaim, drift: Drift | None) -> dict[str, float]:
    old = said.statement
    overlap = share(claim.terms, old.terms | said.about) if claim.terms else 0.0
    coverage = share(old.terms, claim.terms | case.about(claim)) if old.terms else 0.0
    shared = claim.terms & old.terms
    return {
        "overlap": overlap,
        "coverage": coverage,
        "drift": bool(drift),
        "close_drift": bool(drift) * max(overlap, coverage),
        "negation_flipped": bool(shared & (negated_terms(claim.text) ^ negated_terms(old.text)))
        * max(overlap, coverage),
        "hypothetical": bool(HYPOTHETICAL.search(claim.text)),
        "reported": bool(REPORTED.search(claim.text)) or case.text.count('"', 0, claim.start) % 2 == 1,
        "answer_claims": case.length,
        **_change_of_subject(case, claim, said),
        **_reasons_to_differ(case, claim, said, drift),
    }


def is_restated(features: Features) -> bool:
    """The same words around another value, and no sign of a reason for it."""
    same_words = min(features["overlap"], features["coverage"]) > 0.99
    return bool(features["drift"]) and same_words and not has_excuse(features)


def has_excuse(features: Features) -> bool:
    return any(features[name] for name in _EXCUSES)


def _named(statement: Statement, question: str) -> frozenset[str]:
    ids = (value.key for value in statement.values if value.kind == Kind.ID)
    return statement.names.union(names(f"a {statement.heading}, {question}"), ids)


def _change_of_subject(case: CheckInput, claim: Statement, said: PriorClaim) -> dict[str, float]:
    old = said.statement
    old_terms = said.about.union(
        *(each.terms for each in statements_of(said.turn)[:_MAX_STATEMENTS]), (v.key for v in old.values)
    )
    new_terms = case.about(claim).union(
        *(each.terms for each in case.claims[:_MAX_STATEMENTS]), (v.key for v in claim.values)
    )
    asked = frozenset(terms(case.question))
    is_new_question = bool(asked - old_terms)
    is_elliptical = len(words(case.question)) <= _FOLLOW_UP_WORDS and case.question.endswith("?")
    return {
        "new_subject": bool(_named(claim, case.question) - old_terms),
        "old_subject_gone": bool(_named(old, said.question) - new_terms),
        "new_words_were_asked": min(2, len((claim.terms & asked) - old_terms)) / 2,
        "asks_about_another": is_new_question and (is_elliptical or bool(_ANOTHER.search(case.question))),
        "leans_on_new_question": claim.needs_subject * (1 - share(asked, old_terms)),
        "asks_for_recap": bool(_RECAP.search(case.question)),
    }


def _reasons_to_differ(case: CheckInput, claim: Statement, said: PriorClaim, drift: Drift | None) -> dict[str, float]:
    user = said.since(case, "user")
    prompt = EvidenceIndex(each for each in case.evidence.excerpts if each.role == "system")
    before = EvidenceIndex(
        each for each in case.evidence.excerpts if each.role == "user" and each.turn < said.turn.turn
    )
    inputs = [*list(before.values)[-_RECENT_VALUES:], *said.statement.values]
    new_inputs = [
        value for value in list(user.values)[-_RECENT_VALUES:] if not any(agree(value, old) for old in inputs)
    ]
    operands = [*(value for value in claim.values if drift and value != drift[0]), *new_inputs, *inputs[::-1]]
    has_tools = any(turn.role == "tool" for turn in case.earlier)
    return {
        "user_updated": any(_UPDATE.search(each.passage.text) for each in user.excerpts[-_RECENT_SENTENCES:]),
        "user_gave_value": bool(drift and user.backing(drift[0])),
        "user_changed_input": bool(claim.values) and any(comparable(a, b) for a in new_inputs for b in inputs),
        "user_supposed": bool(_SUPPOSE.search(case.question)),
        "derivable": bool(drift and derivable(drift[0], [*operands, *prompt.values])),
        "prompt_gave_value": bool(drift and prompt.backing(drift[0])),
        "in_prompt": share(claim.terms, prompt.terms) if claim.terms else 0.0,
        "looked_up": has_tools,
        # The verifier is not shown tool results, which can change the facts.
        "partial_view": case.evidence.partial_view(has_exact_sign=bool(drift)) if has_tools else 0.0,
        "tool_since": bool(said.since(case, "tool", "context").excerpts),
    }
