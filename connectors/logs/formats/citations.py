"""The passages that a provider quotes beside its answer.

A quote is only the part that the model chose to cite. So it is incomplete evidence, unless the log has its source too.
"""

from collections.abc import Iterator, Sequence

from doubtline.connectors.llm.chat import read_messages, wrong
from doubtline.connectors.llm.entries import joined_context, served_call
from doubtline.connectors.logs.formats.values import fields, first, objects
from doubtline.connectors.logs.records import Json

_QUOTES = "doubtline.quotes"  # set on an answer, until its whole conversation is known
_UNSEEN: Json = {"text": ""}  # a quote with no text stands for a source that the model saw and the log lacks


def with_quotes(entry: Json, quotes: list[Json]) -> Json:
    if others := [each["text"] for each in quotes if not isinstance(each["text"], str)]:
        raise wrong("a cited passage's text", others[0], "text")
    return entry | {_QUOTES: quotes} if quotes else entry


def in_parts(parts: Sequence[Json]) -> list[Json]:
    """Bedrock's `citationsContent`. A citation of a web page has no text."""
    quotes = []
    for part in parts:
        for citation in objects(fields(part.get("citationsContent")).get("citations"), "citations"):
            texts = (each.get("text") or "" for each in objects(citation.get("sourceContent"), "sourceContent"))
            quotes.append({"text": "\n".join(texts), "title": citation.get("title")})
    return quotes


def in_knowledge_base_response(response: Json) -> list[Json]:
    """The passages that a response of Bedrock's RetrieveAndGenerate cites."""
    cited = objects(response.get("citations"), "citations")
    references = (each for citation in cited for each in objects(citation.get("retrievedReferences"), "references"))
    return [{"text": fields(each.get("content")).get("text") or ""} for each in references] or [_UNSEEN]


def with_grounding(entries: list[Json], metadata: Json) -> list[Json]:
    """Gemini's `groundingMetadata`. Its `groundingSupports` repeat the answer's own words, so they are not evidence."""
    chunks = objects(first(metadata, "groundingChunks", "grounding_chunks"), "groundingChunks")
    sources = [fields(first(each, "retrievedContext", "retrieved_context", "maps", "web")) for each in chunks]
    quotes = [
        {"text": first(each, "text") or fields(first(each, "ragChunk", "rag_chunk")).get("text") or ""}
        | {key: each.get(key) for key in ("title", "uri")}
        for each in sources
    ]
    queries = first(metadata, "webSearchQueries", "web_search_queries")
    searched = []
    if queries or any(each.get("web") for each in chunks):  # the pages that the model read are not returned
        searched = served_call({"id": None, "name": "google_search", "arguments": {"queries": queries or []}}, None)
    elif first(metadata, "retrievalQueries", "retrieval_queries"):
        quotes.append(_UNSEEN)
    return [*entries[:-1], *searched, with_quotes(entries[-1], quotes)] if entries else entries


def as_context(entries: Sequence[Json]) -> Iterator[Json]:
    """The quotes that the conversation does not hold already become their answer's context."""
    has_quotes = any(_QUOTES in entry for entry in entries)
    seen = ""
    for entry in entries:
        seen += _squeezed(_evidence_in(entry)) if has_quotes else ""
        unseen = [each for each in entry.get(_QUOTES, ()) if not (text := _squeezed(each["text"])) or text not in seen]
        if readable := list({each["text"]: each for each in unseen if each["text"].strip()}.values()):
            entry = entry | {"context": joined_context(entry.get("context"), readable)}
        yield entry | {"incomplete": True} if unseen else entry


def _evidence_in(entry: Json) -> str:
    [message] = read_messages({"messages": [entry]}, "")
    return "".join(each.text for each in message.context or ()) + (
        message.content if message.role != "assistant" else ""
    )


def _squeezed(text: str) -> str:
    return "".join(text.split())
