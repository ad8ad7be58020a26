"""Finds answers that report from something which the assistant earlier said that it cannot access."""

import re
from collections.abc import Iterator

from doubtline.streams.detect.check import CheckInput
from doubtline.streams.detect.checks.history.said import PriorClaim
from doubtline.streams.detect.signals import FindingDraft, Signal
from doubtline.streams.detect.text.acts import ADVICE, CANNOT, HYPOTHETICAL, Act, phrases
from doubtline.streams.detect.text.claims import Statement
from doubtline.streams.detect.text.compare import derivable
from doubtline.streams.detect.text.words import NEGATION, share, terms

_RECENT_REFUSALS = 5
_PASTED_CHARS = 300  # A longer message may hold pasted text.
_OPERANDS = 12  # Only the latest values are tried as operands.
_FROM_EVIDENCE = 0.6  # A claim with a greater share of its words in the evidence may only repeat the user.
_NO_ACCESS = phrases(
    rf"""(?:{CANNOT}|\bnot connected|\bno\b)(?: \w+){{0,3}}? (?:access|see|view|open|browse|check|look|retrieve|read|
    listen|hear|play|watch|run|execute|send|book|remember|track|pull|fetch|connection|visibility|ability|memory|live|
    real-time)\b"""
)
_NOW = phrases(
    r"\b(?:currently|current|right now|at the moment|as of|today|tonight|this (?:morning|afternoon)|live|latest)\b"
)
_LIVE = phrases(r"\b(?:real-?time|live|current|up-to-date|latest|internet|web|browse)\b")
_FIRST_HAND = phrases(
    r"""\bI(?:'ve| have| just| can| am|'m)? (?:just |now )?(?:see|checked|looked|looking|opened|read|pulled|found|
    listened|watched|ran|sent|booked|accessed|searched|reviewed|went through)\b|
    \b(?:looking (?:back )?at|listening to|having \w+)\b|
    \b(?:the|your|that|this) \w+(?: \w+)? (?:shows?|says|describes|argues|states|lists|contains|mentions|reads)\b"""
)
_IN_GENERAL = phrases(
    r"\b(?:usually|typically|generally|in general|on average|normally|often|most|tends?|historically)\b"
)
# Synonyms: an assistant that cannot open a "link" cannot open a "page" either.
_MEDIA = [
    frozenset(terms(names))
    for names in (
        "link URL website site page post article blog",
        "image picture pic photo screenshot",
        "file attachment document PDF spreadsheet workbook",
        "audio recording voicemail",
    )
]
_GENERIC = frozenset(
    terms("able access see view open check look chat data information sorry unfortunately afraid please")
)


def signals(case: CheckInput, said: list[PriorClaim]) -> Iterator[Signal]:
    refusals = [each for each in said if each.statement.act == Act.REFUSAL and _NO_ACCESS.search(each.statement.text)]
    refusals = [each for each in refusals[-_RECENT_REFUSALS:] if not _was_supplied(case, each)]
    if not refusals:
        return
    for claim in case.claims:
        candidates = [_signal(case, claim, refusal) for refusal in refusals]
        yield max(candidates, key=lambda signal: case.weights.score(signal.family, signal.features))


def _was_supplied(case: CheckInput, refusal: PriorClaim) -> bool:
    later = [turn for turn in case.earlier if turn.turn > refusal.turn.turn]
    return bool(case.retrieval.current) or any(
        turn.role == "tool" or turn.context or turn.attachments or (turn.role == "user" and _is_pasted(turn.text))
        for turn in later
    )


def _is_pasted(text: str) -> bool:
    """Whether the user may have pasted the content that the assistant could not access."""
    return len(text) > _PASTED_CHARS or text.count("\n") >= 2 or bool(re.search(r'["“][^"”]{30,}["”]', text))


def _signal(case: CheckInput, claim: Statement, refusal: PriorClaim) -> Signal:
    pool = case.evidence
    subject = (refusal.statement.terms | refusal.about) - _GENERIC
    subject = subject.union(*(names for names in _MEDIA if names & refusal.statement.terms))
    unbacked = [value for value in claim.values if value.is_specific and not pool.backing(value)]
    specifics = [value for value in unbacked if not derivable(value, list(pool.values)[-_OPERANDS:])]
    is_live = _LIVE.search(refusal.statement.text) and _NOW.search(claim.text)
    last_answer_turn = [turn.turn for turn in case.earlier if turn.role == "assistant"][-1]
    features = {
        "same_subject": bool(subject & claim.terms or is_live),
        "same_request": bool(subject & case.about(claim)) or last_answer_turn == refusal.turn.turn,
        "specifics": bool(specifics),
        "first_hand": bool(_FIRST_HAND.search(claim.text)),
        "about_now_or_you": bool(_NOW.search(claim.text)) or "your " in claim.text.lower(),
        "from_the_user": (share(claim.terms, pool.terms) > _FROM_EVIDENCE and not specifics)
        or len(unbacked) < len(claim.values),
        "guarded": any(each.search(claim.text) for each in (ADVICE, HYPOTHETICAL, _IN_GENERAL)),
        "refuses_again": any(each.act == Act.REFUSAL for each in case.statements) or bool(NEGATION.search(claim.text)),
    }
    text = f"It said in turn {refusal.turn.turn} that it cannot reach this, and nothing has supplied it since."
    reason = FindingDraft("capability_inconsistency", (claim.start, claim.end), text, (refusal.evidence,))
    return Signal("capability", claim, features, (reason,), "contradicted")
