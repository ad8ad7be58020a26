"""Checks each citation, such as "[2]" or "[kb-7]", against the passage that it names."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from doubtline.streams.detect.check import CheckInput
from doubtline.streams.detect.checks.grounding.support import Support
from doubtline.streams.detect.evidence.index import EvidenceIndex, EvidenceSpan
from doubtline.streams.detect.signals import FindingDraft, Signal
from doubtline.streams.detect.text.claims import Statement
from doubtline.streams.detect.text.words import share

_BRACKETS = re.compile(
    r"(?<![\]`])\[\^?([^\[\]\n]{1,100})\](?!\()|(?<=\])\[([^\[\]\n]{1,100})\]|【([^【】†\n]{1,40})】"
)
_IN_WORDS = re.compile(r"\b(?:passage|source|document)s? (\d{1,2}(?:(?:, ?|,? and | & |[-–])\d{1,2})*)\b", re.I)
_PREFIX = re.compile(r"^(?:passage|source|doc(?:ument)?|ref|id)(?:[ :#]+|(?=\d))", re.I)
_LOOKAHEAD_CHARS = 160  # a later clause of the same sentence may hold the citation
# A citation is wrong if another passage has at least the first share of the claim's words, and the cited passage has
# at most the second.
_MIN_IN_OTHER, _MAX_IN_CITED = 0.6, 0.2


def cited_in(text: str) -> Iterator[tuple[re.Match[str], list[str]]]:
    """Each citation, and the numbers or ids in it."""
    for match in sorted([*_BRACKETS.finditer(text), *_IN_WORDS.finditer(text)], key=re.Match.start):
        listed = match[match.lastindex or 0]
        if ends := re.fullmatch(r"(\d{1,2})[-–](\d{1,2})", listed):
            yield match, [str(each) for each in range(int(ends[1]), int(ends[2]) + 1)]
        else:
            yield match, [each.strip() for each in re.split(r"[,;]| and | & ", listed) if each.strip()]


def miscited(case: CheckInput, supports: Sequence[Support]) -> Iterator[Signal]:
    """Signals for claims that come from one passage, but cite another passage that does not support them."""
    passages = case.retrieval.current
    is_one_list = len({each.turn for each in passages}) == 1  # each search numbers its passages from 1
    sources = {each.number: each.source for each in passages if each.is_numbered and is_one_list}
    sources |= {each.id: each.source for each in passages if each.id}
    excerpts: defaultdict[str, list[EvidenceSpan]] = defaultdict(list)
    for excerpt in case.evidence.excerpts if sources else ():
        excerpts[excerpt.source].append(excerpt)
    for support in supports if sources else ():
        claim = support.claim
        citations = [
            (match, [sources.get(name) or sources.get(_PREFIX.sub("", name)) for name in names])
            for match, names in cited_in(_with_rest_of_sentence(case, claim))
        ]
        cited = {source for _, named in citations for source in named}
        best = next((each for each in support.closest if each.is_retrieved), None)
        if not cited or None in cited or best is None or best.source in cited or support.missing:
            continue
        match = citations[0][0]
        if match.end() <= len(claim.quote) and _is_elsewhere(
            claim, EvidenceIndex(each for source in sorted(map(str, cited)) for each in excerpts[source]), best
        ):
            text = f"This is not in “{match.group()}”. It comes from {best.source}."
            span = claim.start + match.start(), claim.start + match.end()
            reason = FindingDraft("fabricated_citation", span, text, (best.evidence,))
            yield Signal("restated", claim, {}, (reason,), "unsupported")


def _with_rest_of_sentence(case: CheckInput, claim: Statement) -> str:
    if re.search(r"[.!?。](?:\W*\[[^\]]*\])*\W*$", claim.quote):
        return claim.quote
    return claim.quote + re.split(r"\n|[.!?] (?!\[)", case.text[claim.end : claim.end + _LOOKAHEAD_CHARS])[0]


def _is_elsewhere(claim: Statement, cited: EvidenceIndex, best: EvidenceSpan) -> bool:
    values = [value for value in claim.values if value.is_specific]
    if any(map(cited.backing, values)):
        return False
    if values and all(map(EvidenceIndex([best]).backing, values)):
        return share(claim.terms, best.passage.terms) >= _MIN_IN_OTHER / 2
    is_in_other = len(claim.terms) > 2 and share(claim.terms, best.passage.terms) >= _MIN_IN_OTHER
    return is_in_other and share(claim.terms, cited.terms) <= _MAX_IN_CITED
