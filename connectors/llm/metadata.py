"""What comes with a request besides its text: the tools that it offers, its trace, and its caller."""

import hmac
import re
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from doubtline.streams import limits

# W3C Trace Context, section 3.2. An id of all zeros is invalid, and a later version may add fields.
_TRACEPARENT = re.compile(r"(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-[0-9a-f]{2}(?:-.*)?")
_KEY_HEADERS = b"authorization", b"api-key", b"x-api-key", b"x-goog-api-key"
CALLER_BYTES = 12  # the length of a caller's digest; enough to avoid collisions between keys
_MOST_TOOLS = 2000  # a longer list counts as unknown, so that it cannot fill a record


def offered_tools(request: Mapping[str, Any]) -> tuple[str, ...] | None:
    """The names in `tools` and `functions`. None if the model may have had others, or if none is listed."""
    listed = [request.get(key) or [] for key in ("tools", "functions")]
    names = [name for each in listed for name in _tool_names(each)]
    if not names or len(names) > _MOST_TOOLS or not all(map(_is_name, names)) or request.get("mcp_servers"):
        return None
    return tuple(dict.fromkeys(names))


def _tool_names(tools: Any) -> Iterator[Any]:
    """Gives None for an entry with no name, such as an MCP server, which stands for tools that are not listed."""
    for tool in tools if isinstance(tools, list) else [None]:
        if not isinstance(tool, dict):
            yield tool
        elif group := tool.get("functionDeclarations") or tool.get("function_declarations") or tool.get("tools"):
            yield from _tool_names(group)  # Gemini's declarations, or a namespace in the Responses API
        else:
            inner = tool.get("function") or tool.get("custom") or tool.get("toolSpec") or tool
            yield inner.get("name") if isinstance(inner, dict) else None


def trace_ids(holder: Mapping[str, Any]) -> dict[str, str]:
    """The `trace_id`, `span_id` and `response_id` in `holder`. A missing or malformed id is left out."""
    parent = holder.get("traceparent")
    match = _TRACEPARENT.fullmatch(parent.strip().lower()) if isinstance(parent, str) else None
    ids = {"trace_id": match[1], "span_id": match[2]} if match else {}
    return ids | {key: holder[key] for key in ("trace_id", "span_id", "response_id") if _is_name(holder.get(key))}


def current_traceparent() -> str | None:
    """The `traceparent` of the current OpenTelemetry span. None if the program has not imported OpenTelemetry."""
    tracing = sys.modules.get("opentelemetry.trace")
    span = tracing.get_current_span().get_span_context() if tracing else None
    return f"00-{span.trace_id:032x}-{span.span_id:016x}-01" if span and span.is_valid else None


def _is_name(value: Any) -> bool:
    return isinstance(value, str) and 0 < len(value) <= limits.NAME_CHARACTERS and value.isprintable()


def api_keys(headers: Mapping[bytes, bytes]) -> list[bytes]:
    """A request's API keys, without a scheme such as "Bearer"."""
    return sorted({key for name in _KEY_HEADERS for key in headers.get(name, b"").split()[-1:]})


def caller_in(headers: Mapping[bytes, bytes], secret: bytes) -> str | None:
    """A digest of a request's API key. It is the same whichever header carries the key."""
    return caller_digest(b" ".join(api_keys(headers)), secret)


def caller_digest(key: bytes, secret: bytes) -> str | None:
    """Without `secret`, whoever reads the digest cannot test guesses at the key."""
    return hmac.digest(secret, b"caller " + key, "sha256")[:CALLER_BYTES].hex() if key else None
