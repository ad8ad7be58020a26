"""Joins a bare answer, such as "1998", with its question into a sentence, since the model cannot judge a fragment."""

import re
from dataclasses import replace

from doubtline.streams.detect.text.acts import Act, phrases
from doubtline.streams.detect.text.claims import Statement
from doubtline.streams.detect.text.words import names, terms, word_count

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
_YES_OR_NO = phrases(
    rf"\W*(yes|no)(?:\W+(?:I|we|you|s?he|it|they|there)(?:'\w+| (?:{_AUXILIARY}|am|wo|ca)(?:n't)?)(?: ?not)?)?\W*"
)
_OPENS_WITH_YES_OR_NO = phrases(r"(yes|no) ?[,—–]")
_REQUEST = phrases(r"(?:can|will|[cw]ould) you ")
_QUESTION_MARKS = "?？؟"
_SENTENCE_END = re.compile(r"(?<=[.?!؟]) |(?<=[。？！])(?=.)")
_HAS_VERB = phrases(rf"\b(?:{_AUXILIARY}|it|they|you|I|we|not)\b|n't|'s ")
_MAX_ANSWER_WORDS = 6  # A longer answer is a sentence
_MAX_FRAGMENT_WORDS = 3  # in other languages, where no verb is looked for
_FORMS_OF_BE = "is", "are", "was", "were"
_PARTICIPLE = re.compile(r"(?:ed|orn|ilt|eld|ade)$")
_PREPOSITION_FOR = {"where": "at", "when": "in"}


def with_question(statements: tuple[Statement, ...], question: str, is_english: bool) -> tuple[Statement, ...]:
    prose = [each for each in statements if not each.field]
    if not prose or prose[0].act in (Act.REFUSAL, Act.QUESTION):
        return statements
    answer, is_alone, sentences = prose[0], len(prose) == 1, _SENTENCE_END.split(question.strip())
    if polarity := _YES_OR_NO.fullmatch(answer.text):
        whole = _yes_or_no(answer, polarity[1], sentences, is_alone)
    elif not is_alone or answer.act != Act.CLAIM:
        whole = answer
    elif is_english:
        whole = _open_answer(answer, sentences[-1].rstrip("? "))
    else:
        whole = _in_another_language(answer, sentences[-1])
    return tuple(whole if each is answer else each for each in statements)


def opening_word(first: Statement, question: str) -> Statement | None:
    """The "Yes" of "Yes, returns take 30 days", which can be wrong although the rest is right."""
    if not (opening := _OPENS_WITH_YES_OR_NO.match(first.quote)):
        return None
    word = replace(first, end=first.start + opening.end(1), quote=opening[1], text=opening[1], values=())
    whole = _yes_or_no(word, opening[1], _SENTENCE_END.split(question.strip()), is_alone=False)
    return replace(whole, act=Act.OTHER) if whole.exchange else None


def _yes_or_no(answer: Statement, word: str, sentences: list[str], is_alone: bool) -> Statement:
    """If the answer goes on, its opening counts only where one question can be meant, and that is no request."""
    closed = [each for each in sentences if _ASKS_WHETHER.fullmatch(each)]
    if not is_alone and (len(closed) != 1 or _REQUEST.match(closed[0])):
        return answer
    if not (closed or sentences[-1].endswith("?")):
        return answer
    asked = (closed or sentences)[-1].rstrip("? ")
    # A question's subject has no sure end, so the model does better with the exchange than with our statement.
    exchange = f"{asked}? {word.capitalize()}."
    return _as_claim(answer, _yes_no_statement(asked, word.lower() == "yes") or exchange, exchange)


def _open_answer(answer: Statement, asked: str) -> Statement:
    said = answer.text.rstrip(".!")
    # An answer is already a short sentence if it repeats two of the question's words, or has two before its figure.
    repeated = answer.terms_outside_values.intersection(terms(asked))
    opening = terms(said.partition(answer.values[0].text)[0]) if answer.values else []
    is_sentence = _HAS_VERB.search(said) or max(len(repeated), len(opening)) >= 2
    text = None if is_sentence or len(said.split()) > _MAX_ANSWER_WORDS else _open_question_statement(asked, said)
    return _as_claim(answer, text) if text else answer


def _in_another_language(answer: Statement, asked: str) -> Statement:
    """The multilingual model passes whatever holds a question mark, so a colon takes its place."""
    if word_count(answer.text) > _MAX_FRAGMENT_WORDS or not asked.endswith(tuple(_QUESTION_MARKS)):
        return answer
    return replace(answer, is_bare=True, exchange=f"{asked.strip(f'{_QUESTION_MARKS}¿ ')}: {answer.text}")


def _as_claim(answer: Statement, text: str, exchange: str = "") -> Statement:
    text, own_names = text[0].upper() + text[1:], names(f"a {answer.text}")
    return replace(
        answer, text=text, act=Act.CLAIM, terms=frozenset(terms(text)), names=own_names, is_bare=True, exchange=exchange
    )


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
