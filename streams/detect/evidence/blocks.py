"""A block of text that may be a retrieved passage, and the blocks in a list of search results."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from doubtline.streams.detect.text.literals import Node
from doubtline.streams.detect.text.segments import Span
from doubtline.streams.detect.text.words import word_count

_SENTENCE_END = re.compile(r"[.!?…。！？।][\"'”)\s]*(?:\\n)*$")
_CODE_SIGNS = re.compile(r"[{}=;|_<>\\]|\(\)|^\s{4}|\t", re.M)
_PLAIN_WORD = re.compile(r"(?<!\S)\W?[A-Za-z'-]+\W{0,2}(?!\S)")
_SHORTEST_SENTENCE, _SHORTEST_FRAGMENT = 4, 10  # words of prose, with and without a full stop
_OUTER_FIELDS = 12  # An object with more fields outside its list is one record, not a wrapper of search results.
_ENDING = 20  # characters, which hold a text's last full stop and any quotes after it
_WORDS_PER_CODE_SIGN = 6  # Text is code if signs such as { and = are more frequent than one in this many words.
LONGEST_ID = 80  # characters, since an id is repeated in each quote's source
MIN_PROSE_SHARE = 0.3  # Search results also carry links, scores and other fields.
_ID_KEY = re.compile(r"(?:\w+ )?(?:id|index|number|ref|reference|citation)|n|no|source", re.I)


@dataclass(frozen=True, slots=True)
class Block:
    start: int
    end: int
    id: str | None = None  # as the prompt or the result numbers it
    is_marked: bool = False  # by a number in brackets, a tag with an id, or its place in a list of records
    is_named: bool = False  # its label or tag calls it a source
    is_fenced: bool = False
    is_escaped: bool = False  # it is the inside of a string literal
    continues: bool = False  # it belongs to the same passage as the block before it
    notes: tuple[Span, ...] = ()  # its title, address and other fields


def is_prose(text: str) -> bool:
    count = word_count(text)
    is_long = count >= (_SHORTEST_SENTENCE if _SENTENCE_END.search(text[-_ENDING:]) else _SHORTEST_FRAGMENT)
    is_mostly_words = not text.isascii() or 2 * len(_PLAIN_WORD.findall(text)) >= count
    return is_long and is_mostly_words and len(_CODE_SIGNS.findall(text)) <= count / _WORDS_PER_CODE_SIGN


def blocks_in_literal(text: str, root: Node, least_share: float) -> list[Block]:
    """A block for each prose string in a list of records, if prose makes up at least `least_share` of the values."""
    records = list(_records(text, root)) or [root]
    leaves = list(root.leaves())
    inner = {leaf.start for record in records for leaf in record.leaves()}
    outer = tuple((leaf.start, leaf.end) for leaf in leaves if leaf.start not in inner)
    is_schema = any(child.key in ("parameters", "input schema", "function") for r in records for child in r.children)
    if is_schema or len(outer) > _OUTER_FIELDS:  # A tool schema has prose too, in its descriptions.
        return []
    blocks = [block for place, record in enumerate(records) for block in _blocks_of(text, record, place)]
    prose = sum(block.end - block.start for block in blocks)
    if not blocks or prose < least_share * sum(leaf.end - leaf.value_start for leaf in leaves):
        return []
    return [replace(blocks[0], notes=(*outer, *blocks[0].notes)), *blocks[1:]]


def _is_prose_string(text: str, leaf: Node) -> bool:
    return leaf.is_string(text) and is_prose(leaf.value(text))


def _records(text: str, node: Node) -> Iterator[Node]:
    """The items of the outermost lists that hold prose. A list's only item may be a wrapper around the real list."""
    is_list = node.is_container and not any(child.key for child in node.children)
    for child in node.children:
        inner = list(_records(text, child)) if not is_list or len(node.children) == 1 else []
        if len(inner) > 1 or not is_list:
            yield from inner
        elif any(_is_prose_string(text, leaf) for leaf in child.leaves()):
            yield child


def _blocks_of(text: str, record: Node, place: int) -> Iterator[Block]:
    texts: list[Node] = []
    others: list[Node] = []
    for leaf in record.leaves():
        (texts if _is_prose_string(text, leaf) else others).append(leaf)
    names = [each for each in others if _ID_KEY.fullmatch(each.key) and 0 < len(each.value(text)) <= LONGEST_ID]
    name = min(names, key=lambda each: each.key.lower() == "source", default=None)
    notes = tuple((each.start, each.end) for each in others if each is not name and not _is_ranking(text, each, place))
    for index, leaf in enumerate(texts):
        own_notes = () if index else notes
        start, end = leaf.inner_span(text)
        yield Block(
            start, end, name.value(text) if name else None, True, is_escaped=True, continues=index > 0, notes=own_notes
        )


def _is_ranking(text: str, leaf: Node, place: int) -> bool:
    """Whether the field is a search score or rank, which could be mistaken for a figure in the passage."""
    return bool(re.fullmatch(rf"-?0\.\d+|\d+\.\d{{3,}}|1\.0|{place}|{place + 1}|null|None", leaf.value(text)))
