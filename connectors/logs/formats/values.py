"""Small helpers for other programs' loosely typed JSON."""

import re
import unicodedata
from contextlib import suppress
from functools import lru_cache
from typing import Any

from doubtline.connectors.identifiers import ID_STEM_CHARACTERS
from doubtline.connectors.llm import entries
from doubtline.connectors.llm.chat import ConversationError, read_json
from doubtline.connectors.logs.records import Json, Note

FAILED = Note("Requests that failed or were logged with no answer")
NOT_TEXT = Note("Calls for embeddings, images, audio and the like")
LABELS = "expect", "kind", "group", "check", "spans", "sentences", "labels"
SESSIONS = "conversation_id", "conversationId", "session_id", "sessionId", "thread_id", "chat_id"
first = entries.first_of
_RETRIEVED = "documents", "results", "data", "nodes", "context", "output"
_ROLES = {
    "system": "system developer",
    "user": "user human customer client prompter visitor",
    "assistant": "assistant ai bot chatbot model agent gpt chatgpt claude bing bard",
    "tool": "tool function observation toolresponse toolresult functionresponse ipython",
}
_ROLE_OF = {name: role for role, names in _ROLES.items() for name in names.split()}


@lru_cache(1024)
def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold())


def plain(name: Any) -> str:
    """Normalises a name, so that `Conversation ID`, `conversation_id` and `conversationId` are equal."""
    return _plain(str(name)[:ID_STEM_CHARACTERS])


def role(name: Any) -> Any:
    """A role's standard name. An unknown role is returned as it is, and the chat reader refuses it."""
    return _ROLE_OF.get(plain(name), name)


def is_role(name: Any) -> bool:
    return plain(name) in _ROLE_OF


def decoded(value: Any) -> Any:
    """Parses a value that is JSON in a string. Tables and tracers keep JSON inside text, sometimes twice over."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[", '"')):
        with suppress(ConversationError):
            return decoded(read_json(value))
    return value


def fields(value: Any) -> Json:
    """The value if it is an object, or else an empty one. Use it for optional parts of a record."""
    return found if isinstance(found := decoded(value), dict) else {}


def objects(value: Any, place: str) -> list[Json]:
    """A list of objects. The list, or each of its items, may be JSON inside text."""
    items = decoded(value)
    return entries.objects(list(map(decoded, items)) if isinstance(items, list) else items, place)


def labels(row: Json) -> Json:
    return {key: row[key] for key in LABELS if row.get(key) not in (None, "")}


def passages(value: Any) -> list[Any] | None:
    """What a retriever returned. None if the log kept only ids or scores, which is not the same as finding nothing."""
    found = decoded(value)
    if isinstance(found, dict):
        found = next((found[key] for key in _RETRIEVED if key in found), found)
    if found in (None, ""):
        return None
    read = [_passage(decoded(each)) for each in (found if isinstance(found, list) else [found])]
    return None if read and not any(read) else list(filter(None, read))


def _passage(document: Any) -> Any:
    if not isinstance(document, dict):
        return document
    document = fields(first(document, "document", "node", "kwargs")) or document
    text = first(document, "text", "content", "page_content", "pageContent")
    if isinstance(text, list):
        text = "\n".join(str(fields(each).get("text", each)) for each in text)
    if not isinstance(text, str):
        kept = {key for key, value in document.items() if value is not None}
        return text or (None if kept <= {"id", "score", "metadata", "source_id"} else document)
    name = first(document, "id", "file_id")
    return {"id": name and str(name)[:ID_STEM_CHARACTERS], "text": text, "title": first(document, "title", "filename")}
