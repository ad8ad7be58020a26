import gzip
import io
import json
import tarfile
import zipfile
from copy import deepcopy
from datetime import UTC, datetime
from functools import reduce
from operator import getitem

import fastavro
import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

from doubtline.connectors.logs import Conversation, Logs, files
from doubtline.schemas import codec
from doubtline.schemas.events import Transcript
from helpers.logged import ANSWER, SAMPLES, TIME, answers, faults, lines, read, texts
from helpers.talk import ROOT, bot, messages, sampled, user

LOG = lines({"messages": [user("Hi"), bot("Hello!")]}).encode()
ROW = {
    "type": "record",
    "name": "Row",
    "fields": [
        {"name": "answer", "type": ["null", "string"]},
        {"name": "time", "type": {"type": "long", "logicalType": "timestamp-millis"}},
    ],
}


def zipped(members):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for name, each in members.items():
            archive.writestr(zipfile.ZipInfo(name), each, zipfile.ZIP_DEFLATED)
    return data.getvalue()


def avro(rows, schema=ROW, **options):
    fastavro.writer(data := io.BytesIO(), schema, rows, sync_marker=b"s" * 16, **options)
    return data.getvalue()


def test_gzip_changes_no_id(tmp_path):
    assert answers(read(tmp_path, gzip.compress(LOG), "a.jsonl.gz")) == answers(read(tmp_path, LOG, "a.jsonl"))


@pytest.mark.parametrize("is_zip", [False, True])
def test_a_folder_or_a_zip_gives_its_logs_and_names_what_should_have_been_one(tmp_path, is_zip):
    members = {
        "a/log.jsonl": LOG,
        "b/log.jsonl.gz": gzip.compress(LOG),
        "b/part-0001": LOG,
        "b/sales.csv": b"month,total\n",
        "README.md": b"# Logs\n",
        "photo.png": b"\x89PNG\r\n\x1a\n\0\0\xff",
        ".hidden/log.jsonl": LOG,
        "export/conversations.json": json.dumps(SAMPLES["chatgpt"]).encode(),
        "export/user.json": b'{"id": "u"}',
    }
    for name, data in ({"all": zipped(members)} if is_zip else {f"all/{k}": v for k, v in members.items()}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(data)
    records = list(logs := Logs([tmp_path / "all"]))
    ids = [each.messages[0].conversation_id for each in records if isinstance(each, Conversation)]
    assert ids == ["a/log.jsonl:1", "b/log.jsonl:1", "b/part-0001:1", "export/conversations.json:1"]
    assert (["all/b/sales.csv" in each for each in faults(records)], list(logs.notes.values())) == ([True], [3])


def _tar():
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("empty"))
    return data.getvalue()


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: gzip.compress(b"\n" * 2**22), "expands past the limit"),
        (lambda: zipped({"a.json": b"\n" * 2**22}), "expands past the limit"),
        (lambda: zipped({f"{n}.gz": gzip.compress(b" " * 2**20) for n in range(4)}), "expands past the limit"),
        (lambda: reduce(lambda data, _: gzip.compress(data), range(4), LOG), "nested deeper than the limit of 3"),
        (lambda: zipped({"a.json": LOG})[:-30], "damaged or cut short"),
        (lambda: zipped({"[Content_Types].xml": b""}), "save its table as .xlsx"),
        (lambda: b"PAR1....", "Parquet file is damaged"),
        (_tar, "unpack it"),
        (lambda: b"", "no conversations"),
        (lambda: b"Dear diary\nNothing happened.\n", "not JSON, Avro, Parquet, or a table"),
    ],
)
def test_what_is_past_a_limit_or_no_log_is_refused_by_name(tmp_path, monkeypatch, make, cause):
    monkeypatch.setattr(files, "EXPANDED_BYTES", 2**20)
    assert cause in faults(read(tmp_path, make()))[-1]


def test_a_gzip_that_is_cut_short_keeps_what_came_before(tmp_path):
    data = gzip.compress(lines(*({"id": n, "messages": [bot(f"{n**9}")]} for n in range(2000))).encode())
    records = read(tmp_path, data[: len(data) // 2])
    assert (len(texts(records)) > 800, "ended before" in faults(records)[-1]) == (True, True)


@pytest.mark.parametrize("packing", ["null", "deflate", "snappy", "bzip2", "xz"])
def test_avro_in_each_codec(tmp_path, packing):
    [answer] = answers(
        read(tmp_path, avro([{"answer": ANSWER, "time": datetime.fromtimestamp(TIME, UTC)}], codec=packing))
    )
    assert (answer.content, answer.time) == (ANSWER, TIME)


def test_avro_in_zstandard_which_the_writer_here_lacks(tmp_path):
    header = avro([]).replace(b"\x08null", b"\x12zstandard")
    fastavro.schemaless_writer(row := io.BytesIO(), ROW, {"answer": ANSWER, "time": 0})
    fastavro.schemaless_writer(block := io.BytesIO(), "bytes", zstandard.compress(row.getvalue()))
    assert texts(read(tmp_path, header + b"\x02" + block.getvalue() + b"s" * 16)) == [ANSWER]


def test_avro_of_the_messages_topic(tmp_path):
    said = messages(user("Hi"), sampled(("Hello", 0.6, {"Hi": 0.3})) | {"context": ["A."]})
    schema = json.loads((ROOT / "schemas" / "avro" / "Transcript.v2.avsc").read_text())
    row = fastavro.schemaless_reader(io.BytesIO(codec.encode(Transcript("test", tuple(said)))[10:]), schema)
    assert read(tmp_path, avro([row], schema))[0].messages == said


def test_avro_that_asks_for_endless_nulls_or_depth_is_refused(tmp_path):
    nulls = avro([], {"type": "array", "items": "null"}) + b"\x02\x08" + b"\x80\x89\x7a\0" + b"s" * 16
    chain = {"type": "record", "name": "Link", "fields": [{"name": "next", "type": ["null", "Link"]}]}
    deep = avro([reduce(lambda inner, _: {"next": inner}, range(150), None)], chain)
    for each in (nulls, deep):
        assert "nested deeper" in faults(read(tmp_path, each))[0]


def _ends_well(records):
    for record in records:
        if isinstance(record, Conversation):
            transcript = Transcript("test", tuple(record.messages))
            assert codec.decode(codec.encode(transcript), Transcript) == transcript
        else:
            assert record.place
            assert record.cause


TABLE = b'id;time;role;content\n1;14/03/2026;user;"Hi; there"\n1;14/03/2026;assistant;Hello!\n'
FILES = [
    *(json.dumps(rows, indent=1).encode() for rows in SAMPLES.values()),
    *[TABLE, TABLE.decode().encode("utf-16"), gzip.compress(TABLE, mtime=0), zipped({"a.csv": TABLE})] * 4,
    *[avro([{"answer": ANSWER, "time": 0}] * 2, codec=each) for each in ("null", "deflate")] * 4,
]
EDITS = st.lists(st.tuples(st.integers(0, 999), st.binary(max_size=3), st.integers(0, 3)), min_size=1, max_size=3)


@settings(max_examples=250)
@given(st.sampled_from(FILES), EDITS)
def test_a_mangled_file_ends_in_conversations_or_named_errors(tmp_path_factory, data, edits):
    for share, junk, cut in edits:
        at = len(data) * share // 1000
        data = data[:at] + junk + data[at + cut :]
    _ends_well(read(tmp_path_factory.getbasetemp(), data))


def _paths(value, path=()):
    inner = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return [each for key, item in inner for each in ((*path, key), *_paths(item, (*path, key)))]


ODD = [None, True, -1, 1e308, float("nan"), "", "x" * 300, "\ud83d", "[1]", "1/2/2026", [], [None], [[]], {}, {"a": {}}]


@settings(max_examples=350)
@given(st.data(), st.sampled_from(list(SAMPLES.values())), st.sampled_from(ODD))
def test_a_value_of_another_type_ends_in_conversations_or_named_errors(tmp_path_factory, data, rows, odd):
    rows = deepcopy(rows)
    *parents, key = data.draw(st.sampled_from(_paths(rows)))
    reduce(getitem, parents, rows)[key] = odd
    _ends_well(read(tmp_path_factory.getbasetemp(), json.dumps(rows)))


@given(position=st.integers(0, len(LOG) - 1), junk=st.binary(max_size=6), cut=st.integers(0, 6))
def test_a_mangled_line_never_costs_the_next(tmp_path_factory, position, junk, cut):
    line = LOG.strip()
    last = lines({"id": "last", "messages": [bot("Kept.")]}).encode()
    data = b"\n".join([line, line[:position] + junk + line[position + cut :], last])
    assert "Kept." in texts(read(tmp_path_factory.getbasetemp(), data))
