"""Rewrites questions and claims so that they make sense to the verifier outside their conversation."""

from doubtline.streams.detect.evidence.index import full_stop, length
from doubtline.streams.detect.evidence.passages import read_passages
from doubtline.streams.detect.text.acts import is_question
from doubtline.streams.detect.text.claims import Statement

QUESTION_CHARACTERS = 4000  # The request is looked for in this many characters at the end of a user's message.
_REQUEST_SENTENCES, _REQUEST_CHARACTERS = 3, 240
_ASKED_WORDS = 22  # The verifier reads this many words from the end of a question.
_FULL_CLAIM_TERMS = 3  # A claim with this many content words needs no heading.
_HEADING_CHARACTERS, _SUBJECT_WORDS = 80, 25  # a longer heading or question would outweigh the claim


def question_in(text: str) -> str:
    """The end of a user's message, which is where the request usually is."""
    return " ".join(passage.text for passage in read_passages(text[-QUESTION_CHARACTERS:])[-_REQUEST_SENTENCES:])[
        -_REQUEST_CHARACTERS:
    ]


def as_asked(question: str, words: int = _ASKED_WORDS) -> str:
    """The end of a question, with the question mark added if the user left it off."""
    text = " ".join(question.split()[-words:])
    return f"{text}?" if text[-1:].isalnum() and is_question(text) else full_stop(text)


def with_subject(claim: Statement, question: str = "") -> str:
    """The claim as the model should read it: a fragment gets its heading, or else the question that it answers."""
    text = full_stop(claim.text)
    if len(claim.terms) >= _FULL_CLAIM_TERMS or claim.is_bare:
        return text
    subject = (
        claim.heading
        if 0 < len(claim.heading) <= _HEADING_CHARACTERS
        else question
        if length(question) <= _SUBJECT_WORDS
        else ""
    )
    return f"{full_stop(subject)} {text}".lstrip()
