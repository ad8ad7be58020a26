"""Rewords a verdict's `unchecked` reasons, which are written for engineers, for a moderator."""

import re

from msgspec import Struct

from doubtline.schemas.events import Unchecked
from doubtline.streams.stats import BEHIND, FAILED

_SUBJECTS = {
    "claims": "Part of the answer",
    "grounding": "The sources",
    "history": "Earlier answers",
    "actions": "Tool use",
    "samples": "Other tries",
    "tokens": "The model’s own doubt",
    "patterns": "Suspicious wording",
    "judge": "A second opinion",
    "meaning": "Meaning",
    "guard": "The whole answer",
}
_WORDS_ONLY = "Only words and figures were compared, so a reworded mistake can pass. Read the sources yourself."
# By a pattern in the reason. The first that matches is used, and a reason that is plain already has no entry.
_EXPLANATIONS = {
    FAILED: "This check broke, so it says nothing here. Tell whoever runs Doubtline if it keeps happening.",
    BEHIND: f"Doubtline was too busy for the full check. {_WORDS_ONLY}",
    r"no model \(--fast\)|no NLI model": f"Doubtline is running in its fast mode. {_WORDS_ONLY}",
    "logprob": "The application did not send a usable record of how sure the model was of each word.",
    "no alternatives": "The model answered only once, so there was no other try to compare with.",
    "general knowledge": "Some claims have no source in this conversation. Only you can say whether they are true.",
    "^reasoning$": "The model’s reasoning is not meant for the user, so it was not checked.",
    "^code$": "Code is not checked.",
    "turned off by the policy": "This check is turned off in your team’s settings.",
}


class Gap(Struct):
    subject: str
    explanation: str
    reason: str  # as the verdict gives it


def explain(unchecked: Unchecked) -> Gap:
    reason = unchecked.reason
    plain = next((text for pattern, text in _EXPLANATIONS.items() if re.search(pattern, reason)), None)
    subject = "meaning" if reason.startswith("meaning: ") else unchecked.check
    sentence = reason.removeprefix("meaning: ").rstrip(".")
    return Gap(_SUBJECTS.get(subject, subject), plain or f"{sentence[:1].upper()}{sentence[1:]}.", reason)
