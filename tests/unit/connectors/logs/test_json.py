import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from doubtline.connectors.llm.chat import read_conversation
from doubtline.connectors.logs import text
from doubtline.streams import limits
from helpers.logged import answers, faults, lines, read, texts
from helpers.talk import bot, user

GOOD = json.dumps({"id": "good", "messages": [user("Où?"), bot("Ici.")]}, ensure_ascii=False)
ROWS = [{"messages": [user("Où?"), bot(f"C’est {n}.")]} for n in range(3)]
SAID = [f"C’est {n}." for n in range(3)]
LAYOUTS = {
    "lines": lambda rows: lines(*rows),
    "minified": lambda rows: json.dumps(rows, separators=(",", ":")),
    "indented": lambda rows: json.dumps(rows, indent=2),
    "tabs": lambda rows: json.dumps(rows, indent="\t"),
    "not indented": lambda rows: json.dumps(rows, indent=0),
    "an item a line": lambda rows: "[\n" + ",\n".join(map(json.dumps, rows)) + ",\n]",
    "objects in a row": lambda rows: "".join(map(json.dumps, rows)),
    "indented objects": lambda rows: "\n".join(json.dumps(each, indent=2) for each in rows),
    "several arrays": lambda rows: "".join(json.dumps([each], indent=2) for each in rows),
    "wrapped": lambda rows: json.dumps({"page": 1, "data": rows, "more": False}),
    "lists of messages": lambda rows: lines(*(each["messages"] for each in rows)),
    "fenced": lambda rows: f"```json\n// exported\n{lines(*rows)}```\n",
}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"{nope", "not JSON"),
        (b"[1, 2]", "the record is a list"),
        (b'{"id": 1}', 'no "messages"'),
        (b'{"messages": [', "not JSON"),
        (b'{"messages": "hi"}', "messages is text"),
        (b'{"messages": []}', "messages is empty"),
        (b'{"messages": [{"content": "hi"}]}', "messages[0].role is missing"),
        (b'{"messages": [{"role": "narrator"}]}', "'narrator'"),
        (b'{"messages": [{"role": "assistant", "context": 5}]}', "messages[0].context is a number"),
        (b'{"messages": [{"role": "user", "time": "soon"}]}', "ISO 8601"),
        (b'{"messages": [{"role": "user", "content": "caf\xe9"}]}', "not UTF-8 at column 47"),
        (b"[" * 100_000, "nested deeper"),
        (b'{"a":' * 100_000, "nested deeper"),
        (b'{"id": ' + b"9" * 5000 + b"}", "too many digits"),
        (b'"' + b"x" * limits.RECORD_BYTES + b'"', "over the limit of 16 MB"),
        (b'{"a": "' + b"x" * limits.RECORD_BYTES + b'"}', "over the limit of 16 MB"),
    ],
    ids=lambda value: str(value[:24]),
)
def test_a_bad_line_is_named_and_its_neighbours_are_kept(tmp_path, line, cause):
    records = read(tmp_path, b"\n".join([GOOD.encode(), line, GOOD.encode()]))
    [fault] = faults(records)
    assert (texts(records), "log:2: " in fault, cause in fault) == (["Ici."] * 2, True, True)


@pytest.mark.parametrize("line", ["{nope", '{"messages": [', "Export of May", "[" * 200, 'ent": "cut"}]}'])
def test_a_bad_first_line_does_not_hide_the_format(tmp_path, line):
    records = read(tmp_path, f"{line}\n{lines(*ROWS)}")
    assert (texts(records), len(faults(records))) == (SAID, 1)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends_change_nothing(tmp_path, encoding, newline):
    records = read(tmp_path, newline.join([GOOD, "", GOOD, ""]).encode(encoding))
    assert [each.messages for each in records] == [read_conversation(json.loads(GOOD), "")] * 2
    assert records[1].place.endswith(":3")


@pytest.mark.parametrize(
    ("encoding", "said"),
    [("cp1251", "Привет"), ("gbk", "你好世界"), ("shift_jis", "テスト"), ("cp1250", "Była zła"), ("cp1254", "Işık")],
)
def test_another_encoding_is_asked_for_and_not_guessed(tmp_path, encoding, said):
    data = lines({"messages": [bot(said)]}).encode(encoding)
    assert "--encoding" in faults(read(tmp_path, data))[0]
    assert texts(read(tmp_path, data, encoding=encoding)) == [said]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_each_conversation_an_id_of_its_own(tmp_path, layout):
    found = answers(read(tmp_path, LAYOUTS[layout](ROWS)))
    assert ([each.content for each in found], len({each.conversation_id for each in found})) == (SAID, 3)


@given(st.lists(st.text('"\\[]{},\n é', max_size=12), min_size=1, max_size=3), st.sampled_from(list(LAYOUTS)))
def test_where_a_long_line_is_cut_changes_nothing(tmp_path_factory, said, layout):
    data = LAYOUTS[layout]([{"messages": [bot(f"x{each}")]} for each in said])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "_PIECE", 17)
        assert texts(read(tmp_path_factory.getbasetemp(), data)) == [f"x{each}" for each in said]


@pytest.mark.parametrize("layout", ["indented", "an item a line", "indented objects"])
@pytest.mark.parametrize("damage", ['1"', '1."]', '1.""', '1." nope', '1.", "a": [{'])
def test_a_damaged_item_costs_no_other(tmp_path, layout, damage):
    records = read(tmp_path, LAYOUTS[layout](ROWS).replace('1."', damage.replace('1"', "1.")))
    assert faults(records)
    assert {SAID[0], SAID[2]} <= set(texts(records))


def test_an_array_that_is_cut_short_keeps_what_came_before(tmp_path):
    whole = json.dumps(ROWS)
    records = read(tmp_path, whole[: whole.rindex(', {"messages')])
    assert (texts(records), "cut short" in faults(records)[0]) == (SAID[:2], True)


@pytest.mark.parametrize("layout", ["minified", "indented", "wrapped"])
def test_the_limit_is_on_each_item_and_not_on_the_array(tmp_path, monkeypatch, layout):
    monkeypatch.setattr(limits, "RECORD_BYTES", 1000)
    records = read(tmp_path, LAYOUTS[layout]([*ROWS * 20, {"messages": [bot("x" * 1000)]}, *ROWS]))
    assert (texts(records), ["over the limit" in each for each in faults(records)]) == (SAID * 21, [True])


def test_brackets_inside_text_are_not_nesting(tmp_path):
    [record] = read(tmp_path, json.dumps({"messages": [bot('\\"[{' * 500)]}).encode())
    assert record.messages[0].conversation_id == "log:1"


def test_a_file_of_something_else_gets_one_message_that_names_its_keys(tmp_path):
    rows = lines(*[{"q": "Hi", "a": "Hello!"}] * 500)
    [fault] = faults(read(tmp_path, rows))
    assert all(each in fault for each in ("log:1", "'q', 'a'", "--columns", "nothing else"))
    assert len(answers(read(tmp_path, rows, columns={"question": "q", "answer": "a"}))) == 500
