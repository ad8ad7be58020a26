import pytest
from hypothesis import given
from hypothesis import strategies as st

from doubtline.connectors.knowledge.chunks import SIZE, pieces
from doubtline.connectors.knowledge.files import Chunk, read_file

MARKDOWN = """---
title: Plans
---
Intro.

# Plans
## **Basic** ##
It costs $5.

```sh
# not a heading
```
Team
----
It costs $9.
"""
LINES = [
    "word " * 30,
    "A sentence ends. " * 50,
    "",
    "| a | b |\n|---|---|",
    "| 1 | 2 |\n" * 90,
    "- item",
    "x" * 900,
    "```",
]


def test_a_chunk_lies_under_its_headings():
    assert list(pieces(MARKDOWN)) == [
        ("", "Intro."),
        ("Plans > Basic", "It costs $5.\n\n```sh\n# not a heading\n```"),
        ("Plans > Team", "It costs $9."),
    ]


def test_what_only_looks_like_a_heading_or_has_nothing_under_it_is_kept(tmp_path):
    text = "# Help\n## Open 9am to 5pm\n## C#\nYes.\n\nOrders ship in 2 days.\n---\n## Closed on Sundays"
    assert list(pieces(text)) == [
        ("Help", "Open 9am to 5pm"),
        ("Help > C#", "Yes.\n\nOrders ship in 2 days.\n---"),
        ("Help", "Closed on Sundays"),
    ]
    (path := tmp_path / "a.txt").write_text(plain := "---\nNote: new\n---\n# of seats: 40\n# of rooms: 3")
    assert [each.text for each in read_file(path)] == [plain]


def test_each_part_of_a_long_table_has_its_head_and_what_follows_has_not():
    head = "| City | Fare |\n|---|---|\n"
    found = [
        each.text for each in pieces(head + "".join(f"| City {n} | ${n} |\n" for n in range(200)) + "\n" + "So. " * 170)
    ]
    assert (len(found) > 5, {each.count(head) for each in found[:-1]}, head in found[-1]) == (True, {1}, False)


@given(st.lists(st.sampled_from(LINES), max_size=12).map("\n".join))
def test_chunks_are_small_verbatim_and_lose_nothing(text):
    head, found = "| a | b |\n|---|---|\n", [each.text for each in pieces(text)]
    assert all(len(each) <= 3 * SIZE and each.removeprefix(head) in text for each in found)
    kept, wanted = ("".join(each.replace(head.strip(), "").split()) for each in ("\n".join(found), text))
    assert kept == wanted


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
def test_encodings_and_line_ends_change_no_chunk(tmp_path, encoding):
    (path := tmp_path / "plans.md").write_text(MARKDOWN + "Café.")
    clean = list(read_file(path))
    path.write_bytes((MARKDOWN + "Café.").replace("\n", "\r\n").encode(encoding))
    assert list(read_file(path)) == clean


def test_a_bad_line_is_named_and_costs_no_other(log):
    path = log({"id": 7, "Text": "Kept.", "title": "Fees"}, "{oops", [1], {"text": ""}, {"fee": 5}, name="faq.jsonl")
    first, *bad, record = read_file(path)
    assert (first, record.text) == (Chunk("7", "Fees", "Kept."), '{"fee": 5}')
    assert [(each.place[-2:], each.cause[:8]) for each in bad] == [
        (":2", "not JSON"),
        (":3", "expected"),
        (":4", "text is "),
    ]


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.txt", b"o\xc3\xb9\ncaf\xe9", "line 2 is not UTF-8"),
        ("a.md", b"ab\0\0c", "NUL"),
        ("a.pdf", b"%PDF", "only text"),
    ],
)
def test_what_is_not_text_is_refused(tmp_path, name, data, cause):
    (tmp_path / name).write_bytes(data)
    [rejected] = read_file(tmp_path / name)
    assert cause in rejected.cause
