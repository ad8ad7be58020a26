"""The fields of an answer that is JSON, fenced or not."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from doubtline.streams.detect.text.acts import phrases
from doubtline.streams.detect.text.literals import Node, escaped_lines, parse_json
from doubtline.streams.detect.text.segments import Segment, Span, sentences
from doubtline.streams.detect.text.words import word_count

_OPENING = re.compile(r"(?:\A|\n|```(?:json)?|: )\s*(?=[\[{]\s*[\[{\"])", re.I)
_MAX_PROSE = 200  # characters; with more prose before or after it, the JSON is only an example within the answer
_SENTENCE_WORDS = 6  # A shorter value with no full stop is a name or a label.
_LONGEST_NAME = 60  # characters; a longer string describes its record and does not name it
_REASONING_KEY = phrases(r"(?:\w+ )*(?:reasoning|thoughts?|thinking)")
_ANSWER_KEY = phrases(r"(?:final )?(?:answer|response|reply|result|output|text|content|message|value)")
_OPINION_KEY = phrases(
    r"""(?<![a-z])(?:confiden|probabilit|score|relevan|priorit|severit|urgen|sentiment|risk|rating|categor|topic|
    intent|label|tag|keyword|citation|source|title|language|type|suggest|recommend)"""
)
_OPINION_VALUE = re.compile(r"0\.\d+|1\.0|[a-z]+(?:[_ -][a-z]+){0,2}|[A-Z]+(?:_[A-Z]+)*")


@dataclass(frozen=True, slots=True)
class Field:
    segment: Segment  # has a label if the field is a value, and none if it is a sentence
    key: str
    may_be_opinion: bool = False  # a flag, a class or a score, which may be the model's own judgement


def json_fields(text: str) -> tuple[Span, list[Field]]:
    """The span of the JSON, and its fields. If the answer is not JSON, both are empty."""
    body = text.lstrip()
    opening = _OPENING.search(body, 0, _MAX_PROSE)
    start = len(text) - len(body) + (opening.end() if opening else 0)
    end = text.rfind("}" if text.startswith("{", start) else "]") + 1
    is_whole_answer = opening and len(text[end:].strip()) <= _MAX_PROSE
    root = parse_json(" " * start + text[start:end]) if is_whole_answer else None  # The spaces keep its positions.
    if root is None:
        return (0, 0), []
    keys = {child.key for child in root.children}
    if "name" in keys and not keys.isdisjoint(("arguments", "parameters")):  # a tool call, which claims nothing
        return (start, end), []
    return (start, end), list(_fields(text, root, "", ""))


def _fields(text: str, node: Node, key: str, record: str) -> Iterator[Field]:
    """`record` is the name of the object that contains the node. It tells what the node's values are about."""
    key = node.key or key
    if _REASONING_KEY.fullmatch(key):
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
    if is_sentence or _ANSWER_KEY.fullmatch(key):
        spans = (span for line in escaped_lines(text, start, end) for span in sentences(text, *line))
        yield from (Field(Segment(*span, heading=record), key) for span in spans)
    else:
        label = ", ".join(filter(None, (record, key))) or "item"
        yield Field(Segment(start, end, label), key, bool(_OPINION_VALUE.fullmatch(value) or _OPINION_KEY.search(key)))


def _is_name(text: str, node: Node) -> bool:
    return bool(node.key) and node.is_string(text) and node.end - node.value_start < _LONGEST_NAME
