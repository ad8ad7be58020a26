"""A value that the evidence does give, but for another record or in another column than the claim says."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, groupby

from doubtline.schemas.events import Evidence
from doubtline.streams.detect.check import CheckInput
from doubtline.streams.detect.evidence.index import EvidenceSpan
from doubtline.streams.detect.evidence.tables import CELLS, Record, TableCell, name_words, read_tables
from doubtline.streams.detect.signals import FindingDraft, Signal
from doubtline.streams.detect.text.acts import HYPOTHETICAL, RECKONS
from doubtline.streams.detect.text.claims import Statement
from doubtline.streams.detect.text.compare import backs, derivable
from doubtline.streams.detect.text.values import Kind, Value, read_values
from doubtline.streams.detect.text.words import NEGATION, names, terms

_MAX_CLAIMS = 100  # with values, in one answer
_MAX_VALUES = 12  # of one claim
_MAX_PASSAGES = 40  # that are compared with one another
_CLAUSE = re.compile(r"[,;]\s|\s(?:and|while|whereas|but)\s")
_OF_ANOTHER = re.compile(r"\b(?:previous|prior|preceding|next|following|other|than|from)\b[^,;]{0,40}$", re.I)
_MIN_ABBREVIATION = 3  # letters; a word this long can abbreviate another, as "conn" does "connections"
_OPERAND_RECORDS = 4  # The values of this many named records are tried as operands.
_QUOTE_CHARS = 600


@dataclass(frozen=True)
class _SourcedRecord:
    source: str
    record: Record
    table: int

    @cached_property
    def values(self) -> list[Value]:
        return [value for cell in self.record.cells for value in cell.values]

    def holds(self, stated: Value) -> bool:
        return any(backs(known, stated) for known in self.values)


def misplaced_values(case: CheckInput) -> Iterator[Signal]:
    claims = [each for each in case.claims if each.values and not HYPOTHETICAL.search(each.text)][:_MAX_CLAIMS]
    places = list(_places(case)) if claims else []
    for claim in claims if places else ():
        named = _named_records(places, claim.text) or _named_records(places, claim.heading)
        if not named and len(case.claims) == 1 and (claim.is_bare or claim.needs_subject):
            named = _named_records(places, case.question)
        for value in claim.values[:_MAX_VALUES]:
            if found := _from_another_row(case, claim, value, named, places) or _from_another_column(
                claim, value, named or places
            ):
                yield _signal(claim, value, *found)
                break


def _places(case: CheckInput) -> Iterator[_SourcedRecord]:
    passages = case.retrieval.passages
    results = {each.result_turn: each for each in case.trace.history if each.result_turn not in case.retrieval.turns}
    texts = [(f"turn {turn} ({call.name} result)", call.result or "") for turn, call in results.items()]
    texts += [(each.source, each.text) for each in passages if not each.is_escaped]
    tables = ([(source, record) for record in table] for source, text in texts[::-1] for table in read_tables(text))
    room = CELLS
    for number, table in enumerate(chain([list(_passages_as_records(case))], tables)):
        yield from (_SourcedRecord(source, record, number) for source, record in table)
        if (room := room - sum(len(record.cells) for _, record in table)) < 0:
            return


def _passages_as_records(case: CheckInput) -> Iterator[tuple[str, Record]]:
    """Passages on similar things, such as two plans, give figures in the same words. Those words act as a column."""
    sources = {each.source for each in case.retrieval.current[:_MAX_PASSAGES] if not read_tables(each.text)}
    excerpts = (each for each in case.evidence.excerpts if each.source in sources and not each.is_aside)
    groups = [list(group) for _, group in groupby(excerpts, key=lambda each: each.source)]
    named = [names(f"a {group[0].passage.text}") for group in groups]
    for group, own in zip(groups, named, strict=True) if len(groups) > 1 else ():
        unique_names = [frozenset([name]) for name in own if sum(name in other for other in named) == 1]
        cells = tuple(_as_cell(each, own) for each in group if each.passage.values)
        yield group[0].source, Record("", cells, tuple(unique_names))


def _as_cell(excerpt: EvidenceSpan, names: frozenset[str]) -> TableCell:
    passage = excerpt.passage
    words = passage.terms.difference(names, *(terms(value.text) for value in passage.values))
    return TableCell(" ".join(sorted(words)), passage.quote, passage.values)


def _named_records(places: Sequence[_SourcedRecord], text: str) -> list[_SourcedRecord]:
    """The records that the text names. "Pro Max" names that record, and not also the one called "Pro"."""
    values = read_values(text)
    said = name_words(text, values) | {value.text for value in values}
    matches = [(place, frozenset[str]().union(*(n for n in place.record.names if n <= said))) for place in places]
    distinct = {words for _, words in matches if words}
    if len(distinct) > _MAX_PASSAGES:
        return [place for place, words in matches if words]
    is_listed = bool(_CLAUSE.search(text))  # in a list, both may be meant
    return [place for place, words in matches if words and (is_listed or not any(words < each for each in distinct))]


def _from_another_row(
    case: CheckInput, claim: Statement, value: Value, named: list[_SourcedRecord], places: list[_SourcedRecord]
) -> tuple[_SourcedRecord, TableCell] | None:
    if (
        not named
        or value.rough
        or _OF_ANOTHER.search(claim.text.partition(value.text)[0])
        or not case.evidence.backing(value)
    ):
        return None
    # If a sentence names several records, a figure belongs to the record in its own clause.
    clauses = _CLAUSE.split(claim.text)
    subjects = [_named_records(named, each) for each in clauses if any(v.kind == value.kind for v in read_values(each))]
    own = next((each for each in clauses if value in read_values(each)), "")
    is_paired = all(subjects) and len(subjects) > 1 and "respective" not in claim.text
    meant = (_named_records(named, own) if is_paired else None) or named
    if any(place.holds(value) for place in meant) or _is_given_elsewhere(case, value):
        return None
    operands = [known for place in named[:_OPERAND_RECORDS] for known in place.values]
    operands += [other for other in claim.values if other != value]
    tables = {place.table for place in meant}
    columns = {
        (place.table, cell.column)
        for place in places
        if place.table in tables
        for cell in place.record.cells
        if any(backs(known, value) for known in cell.values)
    }
    stated = read_values(own) if is_paired else claim.values
    rivals = [
        (place, cell)
        for place in meant
        for cell in place.record.cells
        if (place.table, cell.column) in columns and any(known.kind == value.kind for known in cell.values)
        if _names_column(claim, cell) or (value.is_specific and place.record.quote and _is_only_values(cell))
    ]
    # A claim that also gives the right value is comparing the two.
    is_direct = any(_names_column(claim, cell) for _, cell in rivals) and len(claim.values) == 1
    if (not is_direct or RECKONS.search(f"{claim.text} {case.question}")) and derivable(value, operands):
        return None
    is_compared = any(backs(known, each) for _, cell in rivals for known in cell.values[:1] for each in stated)
    return None if is_compared else max(rivals, key=lambda each: _names_column(claim, each[1]), default=None)


def _is_only_values(cell: TableCell) -> bool:
    """Whether the cell has no free text. Two values in free text may be about different things."""
    return set(terms(cell.text)) <= {term for value in cell.values for term in terms(value.text)}


def _is_given_elsewhere(case: CheckInput, value: Value) -> bool:
    """Whether the user or the system prompt gave the value, such as a budget or today's date."""
    return any(not case.evidence.excerpts[index].is_retrieved for index in case.evidence.backing(value))


def _from_another_column(
    claim: Statement, value: Value, meant: list[_SourcedRecord]
) -> tuple[_SourcedRecord, TableCell] | None:
    if len(meant) != 1 or value.kind != Kind.AMOUNT or not meant[0].record.quote or NEGATION.search(claim.text):
        return None
    [place] = meant
    holding = [cell for cell in place.record.cells if any(backs(known, value) for known in cell.values)]
    if not holding or any(_names_column(claim, cell) or _is_name(cell, place.record) for cell in holding):
        return None
    unit = {known.dimension for cell in holding for known in cell.values}
    rivals = [
        cell
        for cell in place.record.cells
        if _names_column(claim, cell) == 1 and len(cell.values) == 1 and cell.values[0].kind == Kind.AMOUNT
        if cell.values[0].dimension in unit and not any(backs(cell.values[0], each) for each in claim.values)
    ]
    is_sole = sum(each.kind == Kind.AMOUNT for each in claim.values) == 1
    return (place, rivals[0]) if len(rivals) == 1 and is_sole else None


def _is_name(cell: TableCell, record: Record) -> bool:
    return name_words(cell.text, cell.values) in record.names or frozenset([cell.text]) in record.names


def _names_column(claim: Statement, cell: TableCell) -> float:
    """The share of the column's words that the claim has. A column's word may be abbreviated, as in code."""
    words = terms(cell.column)
    found = sum(
        word in claim.terms or (len(word) >= _MIN_ABBREVIATION and any(each.startswith(word) for each in claim.terms))
        for word in words
    )
    return found / len(words) if words else 0.0


def _signal(claim: Statement, value: Value, place: _SourcedRecord, cell: TableCell) -> Signal:
    right = next(known for known in cell.values if known.kind == value.kind)
    is_table = bool(place.record.quote)
    where = f" under “{cell.column}”" if is_table and not cell.column.startswith("#") else ""
    text = f"The answer says “{value.text}” where this record says “{right.text}”{where}."
    evidence = Evidence(place.source, place.record.quote[:_QUOTE_CHARS] or cell.text)
    reason = FindingDraft("contradiction", claim.span_of(value), text, (evidence,))
    return Signal("restated", claim, {}, (reason,), "contradicted", is_firm=True)
