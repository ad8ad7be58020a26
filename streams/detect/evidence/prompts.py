"""Cuts a prompt into the blocks that may be passages, by its structure: tags, literals, markers, labels and rules.

What is left is the frame: instructions, examples and the question. `retrieval.py` decides whether the blocks are
retrieval.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

from doubtline.streams.detect.evidence import instructions
from doubtline.streams.detect.evidence.blocks import LONGEST_ID, MIN_PROSE_SHARE, Block, blocks_in_literal
from doubtline.streams.detect.evidence.sections import blocks_in_text, frame_lines
from doubtline.streams.detect.text.literals import parse_literal
from doubtline.streams.detect.text.memo import by_text
from doubtline.streams.detect.text.segments import Span, sentences, trim
from doubtline.streams.detect.text.words import word_count

_TAG = re.compile(r"<(?P<close>/?)(?P<name>[^\W\d][\w.:-]{0,40})(?P<attributes>\s[^<>\n]{0,400})?>")
_ATTRIBUTE = re.compile(r"""([\w-]+)=(?:"([^"]*)"|'([^']*)'|([^\s>]+))""")
_ID_NAME = re.compile(r"(?:\w+[_-])?(?:id|index|idx|number|num|n|no|ref|rank)", re.I)
_LITERAL = re.compile(r"""\[\s*(?:[{"']|\w+\()|\{\s*["']""")
_SYNTAX = re.compile(r"""^["'][,}\])]|["']: ?["'{\[]|\w=["'{]""")  # JSON syntax between two passages
_FIELDS = re.compile(r"(?:\s*+\w{1,40}: [^\n]{1,100}\n){2,12}\s*+")  # fields of the next passage
_INLINE_TAG = 60  # characters; a shorter element in the middle of a line is markup, such as <b>
_MAX_MARKS = 1500  # line breaks and tags that are read at each end of a prompt, to bound the time
_DEEPEST = 8  # levels of tags; they are read by recursion
_INDENT = 20  # characters before a tag, which show whether it starts a line
_NOTE_WORDS = 12  # An element this short, next to a longer one, is the longer one's title or address.


@dataclass(slots=True)
class _Element:
    name: str
    attributes: Span
    outer: Span
    inner: Span
    children: list["_Element"]


@by_text
def read_prompt(text: str) -> tuple[Block, ...]:
    marks = [each.start() for each in re.finditer("[\n<]", text)]
    if len(marks) <= 2 * _MAX_MARKS:
        blocks = list(_blocks(text, _Element("", (0, 0), (0, len(text)), (0, len(text)), _elements(text)), 0))
    else:  # Instructions are at the two ends, so the middle is taken as one more passage.
        head, tail = marks[_MAX_MARKS], marks[-_MAX_MARKS]
        blocks = list(read_prompt(text[:head]))
        blocks += [replace(block, start=head, end=tail, id=None, notes=(), is_escaped=False) for block in blocks[-1:]]
        blocks += [_moved(block, tail) for block in read_prompt(text[tail:])]
    # If some blocks are clearly marked, the unmarked text is instructions. This holds in any language.
    return tuple([each for each in blocks if each.is_marked or each.is_named or each.is_fenced] or blocks)


@by_text
def frame_sentences(text: str) -> tuple[str, ...]:
    """The sentences outside the blocks, verbatim."""
    taken = [span for block in read_prompt(text) for span in ((block.start, block.end), *block.notes)]
    taken += [each.span() for each in _TAG.finditer(text)] if taken else []
    found, position = [], 0
    for start, end in [*sorted(taken), (len(text), len(text))]:
        lines = islice(frame_lines(text, position, start), _MAX_MARKS) if position < start else ()
        found += [
            text[slice(*span)].removesuffix("['").removesuffix('["').rstrip()
            for line in lines
            for span in sentences(text, *line)
        ]
        position = max(position, end)
        if len(found) > 2 * _MAX_MARKS:
            break
    return tuple(each for each in found if re.search(r"[^\W\d_]", each) and not _SYNTAX.search(each))


def _moved(block: Block, by: int) -> Block:
    notes = tuple((start + by, end + by) for start, end in block.notes)
    return replace(block, start=block.start + by, end=block.end + by, notes=notes)


def _elements(text: str) -> list[_Element]:
    """The tree of tagged elements. An unclosed tag counts as text, since prompts often name a tag before using it."""
    opened: list[re.Match[str]] = []
    open_counts: Counter[str] = Counter()
    done: list[_Element] = []
    for tag in _TAG.finditer(text):
        if not tag["close"]:
            opened.append(tag)
            open_counts[tag["name"]] += 1
        elif open_counts[tag["name"]]:
            while (opening := opened.pop())["name"] != tag["name"]:
                open_counts[opening["name"]] -= 1
            open_counts[tag["name"]] -= 1
            before = text[max(0, opening.start() - _INDENT) : opening.start()].rstrip(" \t")
            is_apart = before[-1:] in "\n>:" or tag.start() - opening.end() >= _INLINE_TAG
            if is_apart and not _FIELDS.fullmatch(text, opening.end(), tag.start()):
                children = []
                while done and done[-1].outer[0] > opening.start():
                    children.append(done.pop())
                attributes = opening.span("attributes") if opening["attributes"] else (0, 0)
                outer, inner = (opening.start(), tag.end()), (opening.end(), tag.start())
                done.append(_Element(tag["name"], attributes, outer, inner, children[::-1]))
    return done


def _blocks(text: str, element: _Element, depth: int, is_repeated: bool = False) -> Iterator[Block]:
    if instructions.labels_instructions(element.name) or instructions.labels_request(element.name):
        return
    children = element.children if depth < _DEEPEST else []
    counts = Counter(child.name for child in children)
    is_record = bool(depth) and len(counts) == len(children)
    fields = [each for each in children if is_record and word_count(text[slice(*each.inner)]) <= _NOTE_WORDS]
    if len(fields) == len(children) and fields:  # the longest is the passage, however short
        fields.remove(max(fields, key=lambda each: word_count(text[slice(*each.inner)])))
    own_id, notes = _id_and_notes(text, element, fields)
    is_marked = own_id is not None or is_repeated
    is_named = instructions.labels_sources(element.name)

    found: list[Block] = []
    position = element.inner[0]
    for child in [*children, None]:
        end = child.outer[0] if child else element.inner[1]
        found += _untagged(text, position, end, is_enclosed=bool(depth), is_one_passage=is_marked)
        if child:
            position = child.outer[1]
            if not any(child is each for each in fields):
                found += _blocks(text, child, depth + 1, counts[child.name] > 1)
    is_one_passage = is_marked and not any(each.is_marked for each in found)
    for index, block in enumerate(found):
        block = replace(block, is_named=block.is_named or is_named, notes=block.notes + (() if index else notes))
        yield replace(block, id=own_id, is_marked=True, continues=index > 0) if is_one_passage else block


def _id_and_notes(text: str, element: _Element, fields: list[_Element]) -> tuple[str | None, tuple[Span, ...]]:
    named = [(each[1], each.span(each.lastindex or 0)) for each in _ATTRIBUTE.finditer(text, *element.attributes)]
    named += [(each.name, trim(text, *each.inner)) for each in fields]
    id_span = next((span for name, span in named if _ID_NAME.fullmatch(name) and span[0] < span[1]), None)
    return id_span and text[slice(*id_span)][:LONGEST_ID], tuple(span for _, span in named if span != id_span)


def _untagged(text: str, start: int, end: int, is_enclosed: bool, is_one_passage: bool) -> Iterator[Block]:
    position = start
    for _ in range(_MAX_MARKS):
        if not (opening := _LITERAL.search(text, position, end)):
            break
        root, position = parse_literal(text, opening.start())
        position = max(position, opening.end())
        if root and root.end <= end and (blocks := blocks_in_literal(text, root, MIN_PROSE_SHARE)):
            yield from blocks_in_text(text, start, root.start, is_enclosed, is_one_passage)
            # A single object may be any kind of data, so only its label can show that it is a source.
            is_list = text[root.start] == "[" or len(blocks) > 1 or text[root.end :][:3].strip(",\r\n") == "{"
            yield from (replace(block, is_marked=is_list or bool(block.id)) for block in blocks)
            start = root.end
    yield from blocks_in_text(text, start, end, is_enclosed, is_one_passage)
