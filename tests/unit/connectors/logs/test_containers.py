"""Parquet files and Excel workbooks."""

import gzip
import io
import json
import zipfile
from datetime import datetime

import openpyxl
import pandas
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from doubtline.connectors.logs import Logs, files
from helpers.logged import ANSWER, CHAT, TIME, answers, faults, lines, read, texts

WHEN = datetime(2026, 3, 14, 9, 30)
HEADER = ["question", "answer", "context", "time"]


def parquet(table, **options):
    pyarrow.parquet.write_table(
        table if isinstance(table, pyarrow.Table) else pyarrow.table(table), data := io.BytesIO(), **options
    )
    return data.getvalue()


def workbook(*rows, change=None, **others):
    book = openpyxl.Workbook()
    for sheet, listed in [(book.active, rows), *((book.create_sheet(name), each) for name, each in others.items())]:
        for row in listed:
            sheet.append(row)
    if change:
        change(book)
    book.save(data := io.BytesIO())
    return data.getvalue()


def rezipped(data, change):
    with (
        zipfile.ZipFile(io.BytesIO(data)) as old,
        zipfile.ZipFile(out := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as new,
    ):
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if "worksheets/" in name else old.read(name))
    return out.getvalue()


@pytest.mark.parametrize("save", ["to_parquet", "to_excel"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_data_frame_reads_as_its_csv_does(tmp_path, save, pack):
    frame = pandas.DataFrame(
        {"id": [7, None], "question": ["Où?", "Why?"], "answer": ["Ici.\nLà.", "42"], "contexts": [["A.", "B."], None]}
    ).assign(time=pandas.Timestamp(WHEN).as_unit("ns"))
    getattr(frame, save)(data := io.BytesIO())
    found = answers(read(tmp_path, pack(data.getvalue())))
    assert found == answers(read(tmp_path, frame.to_csv()))
    assert [(each.conversation_id, each.time, len(each.context or ())) for each in found] == [
        ("log:2", TIME, 0),
        ("7", TIME, 2),
    ]


def test_parquets_nulls_for_the_keys_of_other_objects_change_no_message(tmp_path):
    rows = [{"id": "c", "messages": CHAT}]
    assert answers(read(tmp_path, parquet(pyarrow.Table.from_pylist(rows)))) == answers(read(tmp_path, lines(*rows)))


def test_parquets_maps_bytes_and_nanoseconds(tmp_path):
    table = {
        "answer": pyarrow.array([ANSWER.encode()]),
        "labels": pyarrow.array([[("app", "shop")]], pyarrow.map_(pyarrow.string(), pyarrow.string())),
        "time": pyarrow.array([TIME * 10**9 + 7], pyarrow.timestamp("ns", "UTC")),
    }
    [answer] = answers(read(tmp_path, parquet(table)))
    assert (answer.content, answer.labels, answer.time) == (ANSWER, {"app": "shop"}, TIME)


@pytest.mark.parametrize(
    "make",
    [
        lambda: parquet({"answer": ["x" * 2**22]}, compression="zstd"),
        lambda: rezipped(workbook(HEADER), lambda xml: xml + b" " * 2**23),
    ],
)
def test_a_file_that_expands_without_bound_is_refused(tmp_path, monkeypatch, make):
    monkeypatch.setattr(files, "EXPANDED_BYTES", 2**20)
    assert "expands past the limit" in faults(read(tmp_path, make()))[0]


def test_a_sheet_as_people_lay_it_out(tmp_path):
    rows = (
        [],
        [None, "Chat export"],
        [],
        [None, *HEADER],
        [None, "Hi", 0.15, "A.", WHEN],
        [],
        [None, "Hi", "B_x000D_\nC"],
    )

    def change(book):
        book.active["C5"].number_format = "0%"
        book.active.merge_cells("D5:D7")
        book["Old"].sheet_state = "hidden"

    data = workbook(*rows, change=change, Totals=[["month", "total"], ["May", 3]], Old=[HEADER, ["Hi", "No."]])
    first, second = answers(read(tmp_path, data))
    assert (first.content, first.time, second.content, second.context[0].text) == ("15%", TIME, "B\nC", "A.")
    list(logs := Logs([tmp_path / "log"]))
    assert list(logs.notes.values()) == [1, 1]


def test_each_sheet_is_a_table_of_its_own(tmp_path):
    rows = ["role", "content"], ["user", "Hi"], ["bot", "Yes."]
    assert [each.conversation_id for each in answers(read(tmp_path, workbook(*rows, May=rows)))] == [
        "log/Sheet",
        "log/May",
    ]


def test_a_formula_gives_its_result_and_a_cell_that_lost_its_text_is_named(tmp_path):
    data = workbook(
        [*HEADER[:2], "score"], ["Hi", "=A9", "=1/0"], ["Hi", "=B9"], ["Hi", "#NAME?"], ["Hi", "Kept.", "#REF!"]
    )
    saved = b'<c r="B2" t="str"><f>A9</f><v>Computed.</v></c>'
    records = read(tmp_path, rezipped(data, lambda xml: xml.replace(b'<c r="B2"><f>A9</f><v /></c>', saved)))
    assert texts(records) == ["Computed.", "Kept."]
    assert [each.split(": ")[1][:20] for each in faults(records)] == ["cell B3 is a formula", "cell B4 holds the er"]


def test_rows_past_a_wrong_stated_size_are_read(tmp_path):
    data = rezipped(workbook(HEADER, ["Hi", "One."], ["Hi", "Two."]), lambda xml: xml.replace(b"A1:D3", b"A1:A1"))
    assert texts(read(tmp_path, data)) == ["One.", "Two."]


def test_a_cell_at_excels_limit_is_incomplete(tmp_path):
    found = answers(read(tmp_path, workbook(HEADER, ["Hi", "Yes.", "word " * 9000], ["Hi", "Yes.", "word " * 6000])))
    assert [each.incomplete for each in found] == [True, False]


def test_a_workbook_with_other_names_lists_them_and_takes_the_flag(tmp_path):
    data = workbook(["Frage", "Antwort"], ["Hi", "Yes."])
    assert "'Frage', 'Antwort'" in faults(read(tmp_path, data))[0]
    assert texts(read(tmp_path, data, columns={"question": "Frage", "answer": "Antwort"})) == ["Yes."]


def test_both_are_read_inside_a_zip_and_excels_lock_file_is_not(tmp_path):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr("a.xlsx", workbook(HEADER, ["Hi", "One."]))
        archive.writestr("~$a.xlsx", b"\x05owner")
        archive.writestr("b.parquet", parquet({"answer": ["Two."]}))
    assert [each.content for each in answers(read(tmp_path, data.getvalue()))] == ["One.", "Two."]


@settings(max_examples=60)
@given(st.booleans(), st.integers(0, 999), st.binary(min_size=1, max_size=3))
def test_a_damaged_file_ends_in_conversations_or_named_errors(tmp_path_factory, is_parquet, share, junk):
    def damaged(data):
        at = len(data) * share // 1000
        return data[:at] + junk + data[at + len(junk) :]

    if is_parquet:
        data = damaged(parquet({"answer": [ANSWER], "messages": [json.dumps(CHAT)]}, compression=None))
    else:
        data = rezipped(workbook(HEADER, ["Hi", ANSWER, "A.", WHEN]), damaged)
    records = read(tmp_path_factory.getbasetemp(), data)
    assert records
    assert all(len(each) > len("log: ") for each in faults(records))
