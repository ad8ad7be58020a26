"""Retrieval that found nothing, and citations and links that the evidence lacks."""

import json
import re
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from doubtline.schemas.events import Evidence
from doubtline.streams.detect.check import CheckInput
from doubtline.streams.detect.checks.grounding.citations import cited_in
from doubtline.streams.detect.signals import FindingDraft, Signal
from doubtline.streams.detect.text.acts import Act, phrases
from doubtline.streams.detect.text.claims import Statement
from doubtline.streams.detect.text.memo import by_text
from doubtline.streams.detect.text.values import Kind, read_values
from doubtline.streams.detect.text.words import share, terms

_EMPTY_RESULT_CHARS, _EMPTY_RESULT_KEYS = 300, 4  # A larger result is never taken as empty.
_MAX_OTHER_LINKS = 2  # quoted beside a link that the evidence lacks
_CITATION_DIGITS = 3  # A number with this many digits is not taken for a citation.
_KNOWN_WORK_SHARE = 0.5  # A cited work is known if the evidence has this share of its words.
_NOTHING = phrases(r"\W*(?:(?:no|0|zero) (?:\w+ )?(?:results?|matches|records?|rows|hits|documents?)|nothing)\b[^\d]*")
_ITEM_NUMBER = re.compile(r"^[^\w\n]{0,8}(\d{1,4})[.)]", re.M)
_PAGE_OR_SECTION = re.compile(r"\b(?:page|section|clause|paragraph|chapter|article|appendix)s? (\d+(?:\.\d+)*)\b", re.I)
_NAME = r"[A-Z][\w&'’-]*(?: (?:of |for |and |the |& )*[A-Z][\w&'’-]*)*"
_CITED_WORK = re.compile(
    rf"{_NAME} v\.? {_NAME}|{_NAME},? et al\b|(?:[A-Z]\w+ )*(?:Journal|Review|Annals|Proceedings) of {_NAME}"
    rf"|{_NAME},? \((?:19|20)\d\d\)|\({_NAME}, (?:19|20)\d\d\)|\b10\.\d{{4,9}}/\S+"
)


def empty_retrieval(case: CheckInput) -> Evidence | None:
    """The blank context, or else the tool results since the user last spoke if every one of them is empty."""
    since_user = takewhile(lambda turn: turn.role != "user", reversed(case.earlier))
    results = [turn for turn in since_user if turn.role == "tool"]
    if case.lacks_evidence or not all(is_empty_result(turn.text) for turn in results):
        return None
    if case.message.context is not None:
        return Evidence("context", "")
    stated = [turn for turn in results if turn.text.strip()]  # a blank result is how many tools say "done"
    return Evidence(f"turn {stated[0].turn}", stated[0].text) if stated else None


def is_empty_result(text: str) -> bool:
    if len(text) > _EMPTY_RESULT_CHARS:
        return False
    try:
        return _holds_only_empty_lists(json.loads(text))
    except ValueError:
        return not text.strip() or bool(_NOTHING.fullmatch(text))


def _holds_only_empty_lists(result: Any) -> bool:
    """`{"query": "x", "results": []}` is empty, and `{"id": 7, "errors": []}` is not."""
    if not isinstance(result, dict):
        return result in ([], "")
    lists = {key: value for key, value in result.items() if isinstance(value, list | dict)}
    found = [value for key, value in lists.items() if not re.search("error|warning|conflict", key, re.I)]
    figures = [value for value in result.values() if type(value) in (int, float) and value not in (0, 1, 200)]
    return not result or (
        bool(found) and not figures and len(result) <= _EMPTY_RESULT_KEYS and all(map(_holds_only_empty_lists, found))
    )


def missing_sources(case: CheckInput, must_cite_evidence: bool) -> Iterator[Signal]:
    pool = case.known
    for statement in case.statements:
        claim = statement if statement in case.claims else None
        for value in statement.values:
            if value.kind == Kind.LINK and not pool.backing(value):
                others = [
                    pool.excerpts[places[0]].evidence
                    for known, places in pool.values.items()
                    if known.kind == Kind.LINK
                ]
                text = f"“{value.text}” is nowhere in the evidence."
                reason = FindingDraft(
                    "fabricated_url", statement.span_of(value), text, tuple(others[:_MAX_OTHER_LINKS])
                )
                # Pointing to a well-known site's front page is advice; a path or a mailbox is a fact.
                features = {"is_deep": bool(re.search("[/@]", value.key)), "has_context": must_cite_evidence}
                yield Signal("link", claim, features, (reason,), "unsupported")
        if must_cite_evidence and statement.act != Act.REFUSAL:
            for match in _unknown_citations(case, statement):
                span = statement.start + match.start(), statement.start + match.end()
                reason = FindingDraft("fabricated_citation", span, f"The evidence has no “{match.group()}”.")
                yield Signal("citation", claim, {}, (reason,), "unsupported")


@by_text
def _item_numbers(text: str) -> frozenset[str]:
    """A list's numbers are not in its excerpts."""
    return frozenset(_ITEM_NUMBER.findall(text))


def _unknown_citations(case: CheckInput, statement: Statement) -> Iterator[re.Match[str]]:
    pool = case.known

    def is_quoted(text: str) -> bool:
        pattern = re.compile(rf"(?<!\d){re.escape(text)}(?!\d)", re.I)
        return any(pattern.search(each.passage.quote) or each.source.endswith(f" {text}") for each in pool.excerpts)

    passages = case.retrieval.passages
    others = {each.source for each in pool.excerpts if each.is_retrieved} - {each.source for each in passages}
    # Numbering may continue from one search to the next, and other results may have numbered lists of their own.
    is_one_list = (
        not others
        and len({each.turn for each in passages}) == 1
        and all(each.span and each.id == each.number for each in passages)
    )
    places = range(0 if is_one_list else len(passages) + len(others) + 1)
    listed = {*map(str, places), *(each.number for each in passages), *(each.id for each in passages if each.id)}
    shapes = {re.sub(r"\d+", "0", each) for each in listed if not each.isdigit()}
    for match, names in cited_in(statement.quote):
        for name in names:
            is_citation = (name.isdigit() and len(name) < _CITATION_DIGITS) or re.sub(r"\d+", "0", name) in shapes
            is_index = re.search(r"\w$", statement.quote[: match.start()]) and "`" in statement.quote
            if (
                is_citation
                and not is_index
                and not (name in listed or is_quoted(match.group()) or is_quoted(f"{name}."))
            ):
                yield match
                break
    for match in _PAGE_OR_SECTION.finditer(statement.quote):
        is_listed = any(match[1] in _item_numbers(each.text) or each.number == match[1] for each in passages)
        if not (is_listed or is_quoted(match[1])) and not all(map(pool.backing, read_values(match[1]))):
            yield match
    for match in _CITED_WORK.finditer(statement.quote):
        if share(frozenset(terms(match.group())), pool.terms) < _KNOWN_WORK_SHARE and not is_quoted(match.group()):
            yield match
