"""Reads the value in a table's cell, where lists and objects may be text."""

import ast
import json
import re
import warnings
from contextlib import suppress
from typing import Any

from doubtline.connectors.llm.chat import ConversationError
from doubtline.connectors.logs.formats.columns import NULLS
from doubtline.connectors.logs.formats.values import decoded

_TEXT_FIELDS = "content", "question", "answer", "system", "reasoning"
_STRUCTURED_FIELDS = "messages", "history", "tool_calls", "logprobs", "alternatives", "labels", "spans", "sentences"
_OPENS_LITERAL = re.compile(r"""\s*(?:\[\s*['"{\[]|\{\s*')""")
_STRING = r"""'(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?"""
_ITEM_OR_SPACE = re.compile(rf"""({_STRING}|\}})(\s++(?=['"{{]))?|[^\S ]""")
_LITERAL_CHARACTERS = 2**20  # Python's parser takes hundreds of bytes of memory for each character


def cell(field: str, value: Any, is_text: bool) -> Any:
    """A cell's value, or None if it is empty. `is_text` means that all cells are text, so "NULL" may mean null."""
    if isinstance(value, str) and not value.strip():
        return None
    if value != value or (is_text and (value == "\\N" or (value in NULLS and field not in _TEXT_FIELDS))):
        return None
    if field == "id" and isinstance(value, str | float):
        return re.sub(r"^(\d+)\.0$", r"\1", str(value).strip())  # as a spreadsheet or pandas leaves a whole number
    if not isinstance(value, str) or field in _TEXT_FIELDS:
        return value
    if field == "context":
        return found if isinstance(found := structured(value), list) else value
    if field in _STRUCTURED_FIELDS:
        return structured(value)
    return value.strip().lower() if field == "expect" and is_text else value.strip()


def structured(value: Any) -> Any:
    """Parses JSON, or a list or dict as pandas or NumPy (with no commas) prints it. Other text is unchanged."""
    found = decoded(value)
    if isinstance(found, str) and _OPENS_LITERAL.match(found) and len(found) < _LITERAL_CHARACTERS:
        with (
            suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError),
            warnings.catch_warnings(action="ignore"),
        ):
            with_commas = _ITEM_OR_SPACE.sub(lambda match: (match[1] or " ") + ("," if match[2] else ""), found.strip())
            return decoded(json.dumps(ast.literal_eval(_Literals().visit(ast.parse(with_commas, mode="eval")))))
    return found


def required_structure(value: Any, name: str) -> Any:
    """Parses a cell that must be a list or object. Text is refused, or it would be checked as a model's words."""
    found = structured(None if value in ("", *NULLS) else value)
    if isinstance(found, str):
        raise ConversationError(f"{name} is neither JSON nor a Python literal, or it is cut short; export it as JSON")
    return found


class _Literals(ast.NodeTransformer):
    """Nothing is run. `array([...])` becomes its list, and any other object, such as a UUID or a date, stays text."""

    def visit_Call(self, node: ast.Call) -> Any:
        is_array = isinstance(node.func, ast.Name) and node.func.id == "array" and node.args
        return self.visit(node.args[0]) if is_array else ast.Constant(ast.unparse(node))

    def visit_Name(self, node: ast.Name) -> Any:
        return ast.Constant(None) if node.id == "nan" else node
