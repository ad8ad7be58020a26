"""Tool calls and results that are written in a message's text, because no tool parser extracted them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from doubtline.streams.detect.text.segments import Span, trim

# The tags of the Hermes, Qwen and GLM chat templates. A call that was cut short has no closing tag.
_CALL = re.compile(r"^[ \t]*<tool_call>(.*?)(?:</tool_call>|\Z)", re.M | re.S)
_RESULT = re.compile(r"<tool_response>(.*?)(?:</tool_response>|\Z)", re.S)
_NAME = re.compile(r"""<function=([\w.-]+)>|["']name["']\s*:\s*["']([\w.-]+)|\A\s*([\w.-]+)\s*(?:<|$)""")
_ARGUMENTS = re.compile(r"""["'](?:arguments|parameters)["']\s*:\s*(\{.*\})\s*(?:,\s*["']name[^}]*)?\}\s*\Z""", re.S)
PARAMETER = re.compile(r"(?:<parameter=([\w.-]+)>|<arg_key>([\w.-]+)</arg_key>\s*<arg_value>)([^<]*)")


@dataclass(frozen=True, slots=True)
class TaggedCall:
    span: Span  # tags included
    name: str
    arguments: Span


def tagged_calls(text: str) -> Iterator[TaggedCall]:
    for call in _CALL.finditer(text) if "<tool_call>" in text else ():
        if name := _NAME.search(call[1]):
            arguments = _ARGUMENTS.search(text, *call.span(1))
            span = trim(text, *(arguments or call).span(1))
            yield TaggedCall(call.span(), name[name.lastindex or 0], span)


def tagged_results(text: str) -> list[str]:
    """The tool results in a message that was sent with the user role."""
    return [each[1].strip() for each in _RESULT.finditer(text)] if text.lstrip().startswith("<tool_response>") else []
