"""The fields of an answer that is JSON, fenced or not."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from doubtline.streams.detect.text.acts import phrases
from doubtline.streams.detect.text.literals import Node, escaped_lines, parse_json
from doubtline.streams.detect.text.segments import Segment, Span, sentences
from doubtline.streams.detect.text.words import word_count

_OPENING = re.compile(r"(?:\A|\n|```(?:json)?|: )\s*(?=[\[{]\s*[\[{\"])", re.I)
_AROUND = 200  # characters; with more prose than this, the JSON is an example in an answer and not the answer
_SENTENCE_WORDS = 6  # A shorter value with no full stop is a name or a label.
_LONGEST_NAME = 60  # characters; a longer string describes its record and does not name it
_THINKS = phrases(r"(?:\w+ )*(?:reasoning|thoughts?|thinking)")
_ANSWERS = phrases(r"(?:final )?(?:answer|response|reply|result|output|text|content|message|value)")
_JUDGES = phrases(
    r"""(?<![a-z])(?:confiden|probabilit|score|relevan|priorit|severit|urgen|sentiment|risk|rating|categor|topic|
    intent|label|tag|keyword|citation|source|title|language|type|suggest|recommend)"""
)
_VERDICT = re.compile(r"0\.\d+|1\.0|[a-z]+(?:[_ -][a-z]+){0,2}|[A-Z]+(?:_[A-Z]+)*")


@dataclass(frozen=True, slots=True)
class Field:
    segment: Segment  # with a label where it is a value, and none where it is a sentence
    key: str
    may_be_opinion: bool = False  # a flag, a class or a score, which the model may have given of its own


def json_fields(text: str) -> tuple[Span, list[Field]]:
    """Where the JSON stands, and its fields. An empty span and no fields for any other answer."""
    body = text.lstrip()
    opening = _OPENING.search(body, 0, _AROUND)
    start = len(text) - len(body) + (opening.end() if opening else 0)
    end = text.rfind("}" if text.startswith("{", start) else "]") + 1
    is_whole_answer = opening and len(text[end:].strip()) <= _AROUND
    root = parse_json(" " * start + text[start:end]) if is_whole_answer else None  # The spaces keep its positions.
    if root is None:
        return (0, 0), []
    keys = {child.key for child in root.children}
    if "name" in keys and not keys.isdisjoint(("arguments", "parameters")):  # a tool call, which claims nothing
        return (start, end), []
    return (start, end), list(_fields(text, root, "", ""))


def _fields(text: str, node: Node, key: str, record: str) -> Iterator[Field]:
    """`record` is the name of the object that the node is in, which says whose its values are."""
    key = node.key or key
    if _THINKS.fullmatch(key):
        return
    if node.is_container:
        named = next((each for each in node.children if _is_name(text, each)), None)
        name = text[slice(*named.inner_span(text))] if named and not node.key and key else ""
        for child in node.children:
            yield from _fields(text, child, key, record if child is named else name or record)
        return
    start, end = node.inner_span(text)
    value = text[start:end]
    if not value.strip() or (value == "null" and not node.is_string(text)):
        return
    is_sentence = word_count(value) >= _SENTENCE_WORDS or (" " in value and value.endswith((".", "!", "?")))
    if is_sentence or _ANSWERS.fullmatch(key):
        spans = (span for line in escaped_lines(text, start, end) for span in sentences(text, *line))
        yield from (Field(Segment(*span, heading=record), key) for span in spans)
    else:
        label = ", ".join(filter(None, (record, key))) or "item"
        yield Field(Segment(start, end, label), key, bool(_VERDICT.fullmatch(value) or _JUDGES.search(key)))


def _is_name(text: str, node: Node) -> bool:
    return bool(node.key) and node.is_string(text) and node.end - node.value_start < _LONGEST_NAME
