"""Parses JSON, and Python's printed lists and objects, into a tree with text positions, which `json` does not give."""

import json
import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache

JSON_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"')
_STRING = rf"{JSON_STRING.pattern}|'(?:[^'\\\n]++|\\.)*+'"
_WORD = r"""[^\s,:=\[\]{}()"']++"""
_TOKEN = re.compile(
    rf"[\s,]*+(?:(?P<close>[\]}})])|(?:(?P<key>{_STRING}|{_WORD})\s*+[:=]\s*+)?"
    rf"(?P<value>(?P<open>[\[{{]|[\w.]*+\()|{_STRING}|{_WORD}))",
    re.S,
)
_ESCAPE = re.compile(r"\\(?:u[dD][89abAB]\w\w\\u\w{4}|u\w{4}|x\w\w|.)", re.S)
_ESCAPED_LINE = re.compile(r"\\[nr]|((?:[^\\]++|\\[^nr])++)")
_CAMEL = re.compile(r"(?<=[a-z]{2})(?=[A-Z])|[_-]")
_DEEPEST = 40  # levels; readers of the tree use recursion
_LONGEST_KEY = 80  # characters, since a key is repeated before each value under it


@dataclass(slots=True)
class Node:
    start: int  # at its key, if it has one
    value_start: int
    end: int
    key: str  # as words: "inStock" and "in_stock" both become "in stock", apart from case
    children: list["Node"] = field(default_factory=list)
    is_container: bool = False

    def leaves(self) -> Iterator["Node"]:
        if not self.is_container:
            yield self
        for child in self.children:
            yield from child.leaves()

    def is_string(self, text: str) -> bool:
        return text[self.value_start] in "\"'"

    def inner_span(self, text: str) -> tuple[int, int]:
        """A leaf's value without its quotation marks."""
        return (self.value_start + 1, self.end - 1) if self.is_string(text) else (self.value_start, self.end)

    def value(self, text: str) -> str:
        return unescape(text[slice(*self.inner_span(text))])


def parse_json(text: str) -> Node | None:
    """None for anything but a JSON object or array."""
    if not text.lstrip().startswith(("{", "[")):
        return None
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return None
    return parse_literal(text, 0)[0]


def parse_literal(text: str, start: int) -> tuple[Node | None, int]:
    """The list or object that opens at `start` (None if there is no complete one), and where parsing stopped."""
    stack = [root := Node(start, start, start, "")]
    position, is_after_word = start, False
    while (token := _TOKEN.match(text, position)) and len(stack) <= _DEEPEST:
        closes, key, opens = token.group("close", "key", "open")
        value_start = token.start("value")
        if is_after_word and not closes and "," not in text[position:value_start]:
            break  # plain words in brackets are not a literal
        position, is_after_word = token.end(), not opens
        if closes and len(stack) > 1:
            stack.pop().end = position
        elif opens or len(stack) > 1:
            name = _as_words(key[: 2 * _LONGEST_KEY]) if key else ""
            node = Node(token.start("key") if key else value_start, value_start, position, name)
            stack[-1].children.append(node)
            if opens:
                node.is_container = True
                stack.append(node)
        if len(stack) == 1:
            return next(iter(root.children), None), position
    return None, position


@lru_cache(maxsize=1024)  # A table repeats its keys in every row.
def _as_words(key: str) -> str:
    return _CAMEL.sub(" ", unescape(key.strip("\"'"))[:_LONGEST_KEY])


def escaped_lines(text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    """The lines inside a string literal, where each line break is written as an escape."""
    return (line.span() for line in _ESCAPED_LINE.finditer(text, start, end) if line[1])


def unescape(body: str) -> str:
    return _ESCAPE.sub(_unescaped, body) if "\\" in body else body


def _unescaped(escape: re.Match[str]) -> str:
    try:
        text = str(json.loads(f'"{escape.group()}"'.replace("\\x", "\\u00", 1)))
    except ValueError:  # Python's \', or a string that was cut inside an escape
        return escape.group()[-1]
    return text.encode(errors="replace").decode() if len(text) == 1 else "?"


class Unescaped:
    """A string literal's unescaped text, with a map from positions in it back to the literal as written."""

    def __init__(self, body: str) -> None:
        self.text, self._body = unescape(body), body
        self._after, self._extra = [0], [0]
        for escape in _ESCAPE.finditer(body):
            self._extra.append(self._extra[-1] + len(escape.group()) - 1)
            self._after.append(escape.end() - self._extra[-1])

    def place(self, position: int) -> int:
        return position + self._extra[bisect_right(self._after, position) - 1]

    def written(self, start: int, end: int) -> str:
        return self._body[self.place(start) : self.place(end)]
