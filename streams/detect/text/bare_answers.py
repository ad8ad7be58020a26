"""Joins a bare answer, such as "1998", with its question into a sentence, since the model cannot judge a fragment."""

import re
from dataclasses import replace

from doubtline.streams.detect.text.acts import Act, phrases
from doubtline.streams.detect.text.claims import Statement
from doubtline.streams.detect.text.words import names, terms

_PREPOSITION = re.compile("in|on|at|by|for|from|to|of|with", re.I)
_AUXILIARY = r"is|are|was|were|do(?:es)?|did|ha(?:s|ve|d)|can|will|(?:[cw]|sh)ould|must|may"
_ASKS_WHAT = phrases(
    rf"""(?:(?P<preposition>{_PREPOSITION.pattern}) )?(?P<word>wh(?:om?|at|ich|ere|en)|how \w+)
    (?P<noun>(?: (?!(?:{_AUXILIARY})\b)[\w-]+){{0,3}}?)(?:(?: (?P<auxiliary>{_AUXILIARY})|(?P<short>'s))\s
    (?P<rest>.+))"""
)
_ASKS_WHO = phrases(r"(?:who|what|(?:which|how many) \w+) (?P<rest>.+)")
_ASKS_WHETHER = phrases(
    rf"""(?P<auxiliary>{_AUXILIARY}) (?P<subject>there|I|we|you|it|they|
    (?:(?:the|an?|my|your|this) )?[\w-]+(?-i:(?: [A-Z\d][\w-]*)*)) (?P<rest>.+)"""
)
_YES_OR_NO = phrases(r"\W*(yes|no)\W*")
_HAS_VERB = phrases(rf"\b(?:{_AUXILIARY}|it|they|you|I|we|not)\b|n't|'s ")
_MAX_ANSWER_WORDS = 6  # A longer answer is a sentence
_FORMS_OF_BE = "is", "are", "was", "were"
_PARTICIPLE = re.compile(r"(?:ed|orn|ilt|eld|ade)$")
_PREPOSITION_FOR = {"where": "at", "when": "in"}


def with_question(statements: tuple[Statement, ...], question: str) -> tuple[Statement, ...]:
    prose = [each for each in statements if not each.field]
    if len(prose) != 1 or prose[0].act in (Act.REFUSAL, Act.QUESTION):
        return statements
    answer, asked = prose[0], re.split(r"(?<=[.?!]) ", question)[-1].rstrip("? ")
    said = answer.text.rstrip(".!")
    if polarity := _YES_OR_NO.fullmatch(said):
        text = _yes_no_statement(asked, polarity[1].lower() == "yes")
    elif answer.act == Act.CLAIM and len(said.split()) <= _MAX_ANSWER_WORDS and not _HAS_VERB.search(said):
        # An answer that repeats two of the question's words is already a short sentence.
        text = (
            _open_question_statement(asked, said)
            if len(answer.terms_outside_values.intersection(terms(asked))) < 2
            else None
        )
    else:
        text = None
    if text is None:
        return statements
    text = text[0].upper() + text[1:]
    whole = replace(answer, text=text, act=Act.CLAIM, terms=frozenset(terms(text)), is_bare=True)
    return tuple(replace(whole, names=names(f"a {said}")) if each is answer else each for each in statements)


def _yes_no_statement(question: str, is_yes: bool) -> str | None:
    if not (asked := _ASKS_WHETHER.fullmatch(question)):
        return None
    subject = "you" if asked["subject"].lower() in ("i", "we") else asked["subject"]
    return f"{subject} {asked['auxiliary'].lower()}{'' if is_yes else ' not'} {asked['rest']}"


def _open_question_statement(question: str, answer: str) -> str | None:
    """The model tolerates rough grammar, as long as the answer has the right role in the sentence."""
    asked = _ASKS_WHAT.fullmatch(question)
    if asked is None or (asked["word"].lower() == "who" and asked["noun"]):
        subject = _ASKS_WHO.fullmatch(question)
        return f"{answer} {subject['rest']}" if subject else None
    word, auxiliary, rest = asked["word"].lower(), (asked["auxiliary"] or "is").lower(), asked["rest"]
    if word == "how many" and answer[-1].isdigit():
        answer += asked["noun"]
    has_preposition = re.match(rf"(?:{_PREPOSITION.pattern}|after|before|until) ", answer, re.I)
    is_time = word == "when" and re.search(r"\d:\d|[ap]\.?m\b", answer)
    preposition = (
        ""
        if has_preposition
        else (asked["preposition"] or ("at" if is_time else _PREPOSITION_FOR.get(word, ""))).lower()
    )
    *subject_words, last = rest.split()
    is_stranded = _PREPOSITION.fullmatch(last)  # "What is it made of?"
    preposition = "" if is_stranded else preposition
    if auxiliary in ("do", "does", "did"):
        clause = rest
    elif subject_words and (is_stranded or auxiliary not in _FORMS_OF_BE or _PARTICIPLE.search(last)):
        clause = " ".join([*subject_words, auxiliary, last])
    else:
        clause = f"{rest} {auxiliary}"
    return " ".join(filter(None, (clause, preposition, answer)))
