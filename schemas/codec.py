"""Avro's single-object encoding: a marker, the fingerprint of the writer's schema, then the record.

A schema file is never edited once released. A change is a new file, `Name.v2.avsc`, and the old one stays, so that
its fingerprint can still be read.
"""

import io
import json
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any, TypeVar

import avro.schema
import fastavro
import msgspec

Record = TypeVar("Record", bound=msgspec.Struct)
MARKER = b"\xc3\x01"
_HEADER_BYTES = len(MARKER) + 8


class CodecError(ValueError):
    pass


@dataclass(frozen=True)
class Version:
    schema: avro.schema.Schema
    header: bytes
    parsed: Any


@cache
def versions(name: str) -> list[Version]:
    """Every schema that this record has had, oldest first."""
    found: list[Version] = []
    while (file := files("doubtline.schemas") / "avro" / f"{name}.v{len(found) + 1}.avsc").is_file():
        text = file.read_text(encoding="utf-8")
        schema = avro.schema.parse(text)
        found.append(Version(schema, MARKER + schema.fingerprint(), fastavro.parse_schema(json.loads(text))))
    return found


def encode(record: msgspec.Struct) -> bytes:
    version = versions(type(record).__name__)[-1]
    buffer = io.BytesIO()
    buffer.write(version.header)
    fields = msgspec.to_builtins(record, builtin_types=[bytes])
    fastavro.schemaless_writer(buffer, version.parsed, fields, disable_tuple_notation=True)
    return buffer.getvalue()


def holds(data: bytes, kind: type[msgspec.Struct]) -> bool:
    return any(data.startswith(version.header) for version in versions(kind.__name__))


def decode(data: bytes, kind: type[Record]) -> Record:
    name, known = kind.__name__, versions(kind.__name__)
    if not data.startswith(MARKER):
        raise CodecError(f"no {name}: the Avro single-object marker is missing")
    writer = next((version for version in known if data.startswith(version.header)), None)
    if writer is None:
        raise CodecError(f"no {name} that this release knows: schema fingerprint {data[2:_HEADER_BYTES].hex()}")
    body = io.BytesIO(data[_HEADER_BYTES:])
    try:
        fields = fastavro.schemaless_reader(body, writer.parsed, None if writer is known[-1] else known[-1].parsed)
        record = msgspec.convert(fields, kind)
    except Exception as error:  # fastavro raises many kinds of error for damaged data
        raise CodecError(f"damaged {name}: {error or type(error).__name__}") from error
    if body.read(1):
        raise CodecError(f"damaged {name}: bytes after the end of the record")
    return record
