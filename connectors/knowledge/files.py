"""Reads text, Markdown and JSON Lines files as chunks."""

import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from doubtline.connectors.decoding import DecodingError, decode
from doubtline.connectors.identifiers import ID_STEM_CHARACTERS
from doubtline.connectors.knowledge.chunks import pieces
from doubtline.connectors.llm.chat import ConversationError, read_json, read_name
from doubtline.connectors.logs import Rejected
from doubtline.streams import limits

_CHUNK_DIGITS = 8  # of the digest that tells one file's chunks apart
FILE_BYTES = 256 * 2**20
_JSON_LINES = (".jsonl", ".ndjson")
_PLAIN = (".txt", ".text")
SUFFIXES = (*_PLAIN, ".md", ".markdown", ".mdx", ".rst", *_JSON_LINES)
_TEXT_KEYS = "text", "content", "page_content", "body"
_WHOLE_RECORD_CHARACTERS = 4000  # a longer JSON record is split like text


class Chunk(NamedTuple):
    id: str
    heading: str
    text: str


def files_in(paths: Sequence[Path]) -> Iterator[Path]:
    """Yields each file. For a folder, yields the files of known kinds under it, except hidden ones."""
    for path in paths:
        if not path.is_dir():
            yield path
        for folder, subfolders, names in os.walk(path):
            subfolders[:] = sorted(each for each in subfolders if not each.startswith("."))
            yield from (
                Path(folder, name) for name in sorted(names) if name.lower().endswith(SUFFIXES) and name[0] != "."
            )


def read_file(path: Path, encoding: str | None = None) -> Iterator[Chunk | Rejected]:
    try:
        text = _text_of(path, encoding)
    except (OSError, ValueError, DecodingError) as error:
        yield Rejected(str(path), getattr(error, "strerror", None) or str(error))
        return
    name = path.name.encode(errors="replace").decode()[:ID_STEM_CHARACTERS]
    if path.suffix.lower() not in _JSON_LINES:
        yield from (Chunk(_id(name, *each), *each) for each in pieces(text, path.suffix.lower() not in _PLAIN))
        return
    for number, line in enumerate(text.split("\n"), 1):
        try:
            yield from _row(line, name) if line.strip() else ()
        except ConversationError as error:
            yield Rejected(f"{path}:{number}", str(error))


def _text_of(path: Path, encoding: str | None) -> str:
    if not path.is_file():
        raise ValueError("this is not a plain file" if path.exists() else "no such file")
    if path.suffix.lower() not in ("", *SUFFIXES):
        raise ValueError(f"only text, Markdown and JSON Lines are read ({', '.join(SUFFIXES)})")
    if path.stat().st_size > FILE_BYTES:
        raise ValueError(f"the file is over the limit of {FILE_BYTES // 2**20} MB; split it")
    text = decode(path.read_bytes(), encoding, has_flag=True)
    if "\0" in text:
        raise ValueError("it holds NUL bytes, so it is not text; save it as UTF-8")
    return text


def _row(line: str, name: str) -> Iterator[Chunk]:
    if len(line) > limits.RECORD_BYTES:
        raise ConversationError(f"the record is over the limit of {limits.RECORD_BYTES // 2**20} MB")
    row = read_json(line)
    if not isinstance(row, dict | str) or not row:
        raise ConversationError('expected an object, such as {"id": "a", "text": "…"}')
    fields = {key.lower(): each for key, each in row.items()} if isinstance(row, dict) else {"text": row}
    given_id, title = read_name(fields.get("id"), "id"), fields.get("title")
    key = next((each for each in _TEXT_KEYS if each in fields), None)
    text = fields[key] if key else json.dumps(row, ensure_ascii=False)
    if not isinstance(text, str) or not text.strip():
        raise ConversationError(f"{key} is empty, or is not text")
    text = text.encode(errors="replace").decode()
    title = title[:ID_STEM_CHARACTERS].encode(errors="replace").decode() if isinstance(title, str) else ""
    # A record stays whole where it can, since the checks read JSON field by field.
    for heading, part in pieces(text) if key or len(text) > _WHOLE_RECORD_CHARACTERS else [("", text)]:
        heading = " > ".join(filter(None, (title, heading)))
        yield Chunk(given_id or _id(name, heading, part), heading, part)


def _id(name: str, heading: str, text: str) -> str:
    """A chunk's id. It is made from the words, so a chunk keeps its Q-value while its text stays the same."""
    return f"{name}#{hashlib.sha256(repr((heading, text.split())).encode()).hexdigest()[:_CHUNK_DIGITS]}"
