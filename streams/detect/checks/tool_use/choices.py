"""Which of several look-alikes a call chose, and how each of them can be told from the others."""

import re
from collections import Counter
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass

from doubtline.streams.detect.calls.reading import ParsedCall
from doubtline.streams.detect.calls.records import ListedItem, elements_of, is_screen, lists_in, marks_of
from doubtline.streams.detect.calls.trace import TracedCall
from doubtline.streams.detect.calls.verbs import stems
from doubtline.streams.detect.checks.tool_use.identifiers import tokens_in
from doubtline.streams.detect.text.values import Kind, read_values

_RIVALS = 30
_PRICE = re.compile(
    r"(?:(?:price|fare|cost|total|amount|rate|fee|usd|eur|gbp|size)\w*\W{1,4}|[$€£])(\d[\d,]*(?:\.\d+)?)", re.I
)


@dataclass(frozen=True)
class Choice:
    source: TracedCall
    records: Sequence[ListedItem]
    chosen: int
    argument: int


def named_by(call: ParsedCall) -> list[set[str]]:
    """For each argument, the handles that it could be."""
    return [
        {each.casefold() for each in (*tokens_in(value), *value.split()[1:])}
        if call.command.endswith(value)
        else {value.casefold().lstrip("#"), value.casefold().rpartition("/")[2]}
        for _, value in call.arguments
    ]


def picks(names: set[str], records: Sequence[ListedItem]) -> list[int]:
    """The records that one of the names fits alone."""
    fits = ([index for index, each in enumerate(records) if name in each.handles] for name in sorted(names) if name)
    return list(dict.fromkeys(each[0] for each in fits if len(each) == 1))


def choices_of(call: ParsedCall, history: Sequence[TracedCall]) -> Iterator[Choice]:
    """From the latest result that offers what an argument names."""
    for argument, names in enumerate(named_by(call)):
        is_figure = all(re.fullmatch(r"[\d.]{1,3}|true|false", each) for each in names)
        for source in reversed(history):
            text = source.result or ""
            if is_screen(text):
                if call.is_interface and (found := picks(names, elements := elements_of(text))):
                    rivals = [each for each in elements if each.role == elements[found[0]].role]
                    rivals = sorted(rivals, key=lambda each: not are_alike(each, elements[found[0]]))
                    rivals = rivals[: max(_RIVALS, rivals.index(elements[found[0]]) + 1)]
                    yield Choice(source, rivals, rivals.index(elements[found[0]]), argument)
                break
            is_number = is_figure and not re.search("id|number|index", call.arguments[argument][0], re.I)
            lowered = "" if is_number else text.casefold()
            lists = lists_in(text) if any(name in lowered for name in names) else ()
            if offered := [(each, found) for each in lists if len(found := picks(names, each)) == 1]:
                records, [chosen] = offered[-1]
                first = max(0, chosen - _RIVALS)
                yield Choice(source, records[first : chosen + _RIVALS], chosen - first, argument)
                break


def are_alike(one: ListedItem, other: ListedItem) -> bool:
    """Records in one list always are. Two buttons are only if their labels share a word."""
    return one.label == other.label or not set(stems(one.label)).isdisjoint(stems(other.label))


def traits_of(records: Sequence[ListedItem], wanted: Container[str]) -> list[set[str]]:
    """Each one's marks, less those that all have; and its place in the list, and if wanted by price or date."""
    marks = [set(marks_of(each.text)) for each in records]
    counts = Counter(mark for each in marks for mark in each)
    traits = [{mark for mark in each if counts[mark] < len(records)} for each in marks]
    if len(records) > 1:
        places = {
            "first": 0,
            "second": 1,
            "third": 2,
            "last": len(records) - 1,
            "middle": 1 if len(records) == 3 else -1,
        }
        for name, index in places.items():
            if 0 <= index < len(records):
                traits[index].add(f"the {name}")
        for measure, low, high in ((_price, "the least", "the most"), (_moment, "the earliest", "the latest")):
            if low in wanted or high in wanted:
                _rank(records, traits, measure, low, high)
    return traits


def _rank(
    records: Sequence[ListedItem],
    traits: list[set[str]],
    measure: Callable[[ListedItem], tuple[float, ...]],
    low: str,
    high: str,
) -> None:
    sizes = list(map(measure, records))
    for size, own in zip(sizes, traits, strict=True) if all(sizes) and len(set(sizes)) > 1 else ():
        own.update([low] * (size == min(sizes)) + [high] * (size == max(sizes)))


def _price(record: ListedItem) -> tuple[float, ...]:
    found = _PRICE.findall(record.quote)
    return (float(found[0].replace(",", "")),) if len(found) == 1 else ()


def _moment(record: ListedItem) -> tuple[float, ...]:
    values = read_values(" ".join(record.text.split()))
    first = (next((each.readings[0] for each in values if each.kind == kind), ()) for kind in (Kind.DATE, Kind.TIME))
    return tuple(part for each in first for part in each)
