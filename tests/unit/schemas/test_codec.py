import io
import json
from functools import cache
from itertools import combinations
from typing import get_args, get_origin, get_type_hints

import avro.io
import msgspec
import pytest
from avro.compatibility import ReaderWriterCompatibilityChecker, SchemaCompatibilityType
from hypothesis import given, settings
from hypothesis import strategies as st

from doubtline.schemas import codec, events, state
from helpers.talk import FIXTURES, messages, user

RECORDS = [events.Transcript, events.TokenChunk, events.Assessment, events.Verdict, events.Forget, events.DeadLetter]
RECORDS += [events.Review, events.JudgeRequest, events.Judgement]
RECORDS += [state.Memory, state.Mood, state.Windows, state.Cell, state.Stamp, state.Outbox]


@cache
def instances(kind):
    if isinstance(kind, type) and issubclass(kind, msgspec.Struct):
        return st.builds(kind, **{name: instances(hint) for name, hint in get_type_hints(kind).items()})
    if get_origin(kind) is tuple:
        return st.lists(instances(get_args(kind)[0]), max_size=2).map(tuple)
    if get_origin(kind) is dict:
        return st.dictionaries(*map(instances, get_args(kind)), max_size=2)
    if type(None) in get_args(kind):
        return st.none() | instances(get_args(kind)[0])
    return {int: st.integers(-(2**63), 2**63 - 1), float: st.floats(allow_nan=False)}.get(kind, st.from_type(kind))


@pytest.mark.parametrize("kind", RECORDS)
@settings(max_examples=25)
@given(data=st.data())
def test_records_survive_and_avro_writes_the_same_bytes(kind, data):
    record = data.draw(instances(kind))
    encoded = codec.encode(record)
    assert codec.decode(encoded, kind) == record
    schema = codec.versions(kind.__name__)[-1].schema
    datum = avro.io.DatumReader(schema).read(avro.io.BinaryDecoder(io.BytesIO(encoded[10:])))
    rewritten = io.BytesIO()
    avro.io.DatumWriter(schema).write(datum, avro.io.BinaryEncoder(rewritten))
    assert b"\xc3\x01" + schema.fingerprint("CRC-64-AVRO") + rewritten.getvalue() == encoded


def test_released_schemas_are_unchanged_and_each_version_reads_all_earlier_ones():
    released = json.loads((FIXTURES / "fingerprints.json").read_text())
    for kind in RECORDS:
        versions = codec.versions(kind.__name__)
        assert [each.header[2:].hex() for each in versions] == released[kind.__name__]
        for older, newer in combinations(versions, 2):
            result = ReaderWriterCompatibilityChecker().get_compatibility(newer.schema, older.schema)
            assert result.compatibility is SchemaCompatibilityType.compatible


GOOD = codec.encode(events.Transcript("test", tuple(messages(user("Hello")))))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"{}", "marker"),
        (codec.encode(state.Mood()), "fingerprint"),
        (GOOD[:-3], "damaged"),
        (GOOD + b"x", "after the end"),
    ],
)
def test_bad_bytes_are_explained(data, cause):
    with pytest.raises(codec.CodecError, match=cause):
        codec.decode(data, events.Transcript)


@given(st.integers(0, len(GOOD) - 1), st.integers(0, 255))
def test_damage_gives_a_record_or_a_codec_error(position, byte):
    try:
        decoded = codec.decode(GOOD[:position] + bytes([byte]) + GOOD[position + 1 :], events.Transcript)
    except codec.CodecError:
        return
    assert isinstance(decoded, events.Transcript)
