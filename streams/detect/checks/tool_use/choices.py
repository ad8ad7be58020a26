"""Finds which item of a list a call chose, and what distinguishes each item from the others."""

import re
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass

from doubtline.streams.detect.calls.reading import ParsedCall
from doubtline.streams.detect.calls.records import ListedItem, elements_of, is_screen, lists_in, marks_of
from doubtline.streams.detect.calls.trace import TracedCall
from doubtline.streams.detect.calls.verbs import stems
from doubtline.streams.detect.checks.tool_use.identifiers import tokens_in
from doubtline.streams.detect.text.values import Kind, read_values

_MAX_RIVALS = 30  # on each side of the chosen item, since the rules compare their traits in pairs
_PRICE = re.compile(r"(?:(?:price|fare|cost|total|amount|rate|size)\w*\W{1,4}|[$€£])(\d[\d,]*(?:\.\d+)?)", re.I)


@dataclass(frozen=True)
class Choice:
    source: TracedCall  # the call whose result lists the items
    items: Sequence[ListedItem]
    chosen: int
    argument: int


def named_by(call: ParsedCall) -> list[set[str]]:
    """For each argument, the forms in which it might name a listed item."""
    return [
        {word.casefold() for word in (*tokens_in(value), *value.split()[1:])}
        if call.command.endswith(value)
        else {value.casefold().lstrip("#"), value.casefold().rpartition("/")[2]}
        for _, value in call.arguments
    ]


def picks(names: set[str], items: Sequence[ListedItem]) -> list[int]:
    """The items that are the only match for one of the names."""
    matches = ([index for index, item in enumerate(items) if name in item.handles] for name in sorted(names) if name)
    return list(dict.fromkeys(indexes[0] for indexes in matches if len(indexes) == 1))


def choices_of(call: ParsedCall, history: Sequence[TracedCall]) -> Iterator[Choice]:
    """For each argument, its choice in the latest result that lists the item which it names."""
    for argument, names in enumerate(named_by(call)):
        is_figure = all(re.fullmatch(r"[\d.]{1,3}|true|false", name) for name in names)
        is_quantity = is_figure and not re.search("id|number|index", call.arguments[argument][0], re.I)
        for source in reversed(history):
            text = source.result or ""
            if is_screen(text):
                if call.is_interface and (found := picks(names, elements := elements_of(text))):
                    target = elements[found[0]]
                    rivals = [element for element in elements if element.role == target.role]
                    rivals.sort(key=lambda element: not are_alike(element, target))
                    chosen = rivals.index(target)
                    yield Choice(source, rivals[: max(_MAX_RIVALS, chosen + 1)], chosen, argument)
                break
            lowered = "" if is_quantity else text.casefold()
            lists = lists_in(text) if any(name in lowered for name in names) else ()
            if offered := [(items, found) for items in lists if len(found := picks(names, items)) == 1]:
                items, [chosen] = offered[-1]
                first = max(0, chosen - _MAX_RIVALS)
                yield Choice(source, items[first : chosen + _MAX_RIVALS], chosen - first, argument)
                break


def are_alike(one: ListedItem, other: ListedItem) -> bool:
    """Records in one list are always alike. Two buttons are alike only if their labels share a word."""
    return one.label == other.label or not set(stems(one.label)).isdisjoint(stems(other.label))


def traits_of(items: Sequence[ListedItem], wanted: Container[str]) -> list[set[str]]:
    """Each item's distinguishing words, its position in the list, and its rank by price or date if that is wanted."""
    marks = [marks_of(item.text) for item in items]
    counts = Counter(mark for own in marks for mark in own)
    traits = [{mark for mark in own if counts[mark] < len(items)} for own in marks]
    if len(items) < 2:
        return traits
    for place, own in zip(("the first", "the second", "the third"), traits, strict=False):
        own.add(place)
    traits[-1].add("the last")
    if len(items) == 3:
        traits[1].add("the middle")
    for measure, low, high in ((_price, "the least", "the most"), (_moment, "the earliest", "the latest")):
        sizes = list(map(measure, items)) if low in wanted or high in wanted else []
        if all(sizes) and len(set(sizes)) > 1:
            ranks = {min(sizes): low, max(sizes): high}
            for size, own in zip(sizes, traits, strict=True):
                own.update([ranks[size]] if size in ranks else [])
    return traits


def _price(item: ListedItem) -> tuple[float, ...]:
    found = _PRICE.findall(item.quote)
    return (float(found[0].replace(",", "")),) if len(found) == 1 else ()


def _moment(item: ListedItem) -> tuple[float, ...]:
    """A sort key: the item's first date, and then its first time."""
    first = {
        value.kind: value.readings[0] for value in reversed(read_values(" ".join(item.text.split()))) if value.readings
    }
    return *first.get(Kind.DATE, ()), *first.get(Kind.TIME, ())
