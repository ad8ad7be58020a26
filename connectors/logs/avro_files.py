"""Cuts an Avro container file into records.

Both Avro libraries expand a block without bound, and `fastavro` recurses in C. So the blocks are read here, and the
records by `avro`, with a count of its steps.
"""

import bz2
import io
import lzma
import warnings
import zlib
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any

import avro.io
import avro.schema
import cramjam
import zstandard
from avro.datafile import META_SCHEMA

from doubtline.connectors.logs.files import EXPANDED_BYTES, EXPANSION, LogFile
from doubtline.connectors.logs.records import PARSER_ERROR_CHARACTERS, FileError, Json, LogRecord, Rejected
from doubtline.connectors.logs.typed import record_of
from doubtline.connectors.phrases import VALUE_CHARACTERS
from doubtline.streams import limits

_READ_BYTES = EXPANDED_BYTES + 1  # one byte more than the limit shows that a block exceeds it
_SYNC_BYTES = 16  # the marker that ends each block
_STEPS_PER_BYTE, _EXTRA_STEPS = 4, 1000  # limit the number of values that are read from one block
_TOO_BIG = f"a block is over the limit of {EXPANDED_BYTES // 2**20} MB"


def _snappy(data: bytes) -> bytes:
    if cramjam.snappy.decompress_raw_len(data[:-4]) > EXPANDED_BYTES:
        raise FileError(_TOO_BIG)
    return bytes(cramjam.snappy.decompress_raw(data[:-4]))


_CODECS: dict[bytes, Callable[[bytes], bytes]] = {
    b"null": lambda data: data,
    b"deflate": lambda data: zlib.decompressobj(-15).decompress(data, _READ_BYTES),
    b"bzip2": lambda data: bz2.BZ2Decompressor().decompress(data, _READ_BYTES),
    b"xz": lambda data: lzma.LZMADecompressor().decompress(data, _READ_BYTES),
    b"zstandard": lambda data: zstandard.ZstdDecompressor().stream_reader(data).read(_READ_BYTES),
    b"snappy": _snappy,
}


class _Decoder(avro.io.BinaryDecoder):
    def read(self, n: int) -> bytes:
        if n > EXPANDED_BYTES:
            raise FileError(_TOO_BIG)
        return super().read(n)


class _Reader(avro.io.DatumReader):
    steps_left = depth = 0

    def read_data(self, writers_schema: Any, readers_schema: Any, decoder: avro.io.BinaryDecoder) -> object:
        self.steps_left -= 1  # nulls take no bytes, so a few bytes can ask for any number of them
        self.depth += 1
        if self.steps_left < 0 or self.depth > 2 * limits.NESTING:
            raise FileError(f"a record is nested deeper than {limits.NESTING} levels, or has more values than bytes")
        value = super().read_data(writers_schema, readers_schema, decoder)
        self.depth -= 1
        return value


def records(stream: io.BufferedReader, entry: LogFile) -> Iterator[LogRecord | Rejected]:
    values = _values(stream)
    for number in count(1):
        try:
            record = record_of(next(values), entry, number)
        except StopIteration:
            return
        except FileError:
            raise
        except Exception as error:  # the library and the codecs raise many exception types on damaged bytes
            raise FileError(
                f"the Avro file is damaged or cut short at record {number:,} ({error!s:.{PARSER_ERROR_CHARACTERS}})"
            ) from None
        yield record


def _values(stream: io.BufferedReader) -> Iterator[Any]:
    decoder = _Decoder(stream)
    header: Any = avro.io.DatumReader(META_SCHEMA).read(decoder)
    codec = header["meta"].get("avro.codec", b"null")
    if codec not in _CODECS:
        raise FileError(f"the Avro codec {codec[:VALUE_CHARACTERS].decode(errors='replace')!r} is not read")
    with warnings.catch_warnings(action="ignore"):  # avro warns when it reads a logical type as its base type
        schema = avro.schema.parse(header["meta"]["avro.schema"].decode(), validate_names=False)
    reader, allowance = _Reader(schema), EXPANDED_BYTES
    is_transcript = getattr(schema, "name", None) == "Transcript"
    while stream.peek(1):
        length, packed = decoder.read_long(), decoder.read_bytes()
        if decoder.read(_SYNC_BYTES) != header["sync"]:
            raise ValueError("a block lacks its end marker")
        block = _CODECS[codec](packed)
        allowance += EXPANSION * len(packed) - len(block)
        if len(block) > EXPANDED_BYTES or allowance < 0:
            raise FileError(f"{_TOO_BIG}, or the file expands past {EXPANSION} times its size")
        inner, reader.steps_left = _Decoder(io.BytesIO(block)), _STEPS_PER_BYTE * len(block) + _EXTRA_STEPS
        for _ in range(length):
            value: Any = reader.read(inner)
            yield _from_transcript(value) if is_transcript and "conversation_id" in value else value


def _from_transcript(transcript: Json) -> Json:
    """A record of the messages topic, whose tokens have other keys than OpenAI's."""

    def token(each: Json) -> Json:
        top = [token(candidate) for candidate in each.get("top") or ()]
        return {"token": each.get("text", each.get("token")), "logprob": each.get("logprob"), "top_logprobs": top}

    messages = [
        each | {"logprobs": list(map(token, each.get("logprobs") or ())), "tools": each.get("offered_tools")}
        for each in transcript["messages"]
    ]
    return {"id": transcript["conversation_id"], "messages": messages}
