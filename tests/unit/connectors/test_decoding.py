import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from doubtline.connectors.decoding import DecodingError, decode
from doubtline.connectors.knowledge.files import read_file
from helpers.logged import faults, lines, read, texts
from helpers.talk import bot

WESTERN = [
    "Où est-il? It’s €25.",
    "It costs £5, and it’s 20°C in a room of 9 m².",
    "Grüße aus München, „schön groß“.",
    "¿Cómo está? ¡Sí, mañana!",
    "Não, a informação está correta.",
    "Perché è così, più città.",
    "Smørrebrød på bordet.",
]
OTHERS = [
    ("cp1250", "Děkuji"),
    ("cp1250", "Děkuji za vaši objednávku. Zboží přijde ve čtvrtek."),
    ("cp1250", "Köszönöm, hogy időben szólt."),
    ("cp1251", "Привет, как дела?"),
    ("cp1254", "Üzgünüz, istediğiniz sayfa bulunamadı."),
    ("cp932", "テストです"),
]


@pytest.mark.parametrize("text", WESTERN)
def test_western_windows_text_needs_no_flag_in_a_log_or_in_knowledge(tmp_path, text):
    assert texts(read(tmp_path, f'question,answer\r\nHi,"{text}"\r\n'.encode("cp1252"))) == [text]
    (tmp_path / "a.txt").write_bytes(text.encode("cp1252"))
    assert [each.text for each in read_file(tmp_path / "a.txt")] == [text]


@pytest.mark.parametrize(("encoding", "text"), OTHERS)
def test_another_encoding_is_refused_with_a_flag_that_reads_it_right(tmp_path, encoding, text):
    data = lines({"messages": [bot(text)]}).encode(encoding)
    [fault] = faults(read(tmp_path, data))
    assert f"--encoding: as {encoding} it reads" in fault
    assert texts(read(tmp_path, data, encoding=encoding)) == [text]
    (path := tmp_path / "a.md").write_bytes(text.encode(encoding))
    assert ["--encoding" in each.cause for each in read_file(path)] == [True]
    assert [each.text for each in read_file(path, encoding)] == [text]


def test_the_whole_file_decides_and_not_its_first_accent(tmp_path):
    said = ["Yes."] * 3000 + ["Ano, je to dobré.", "Večer", "Děkuji, přijďte zítra ve čtyři."]
    records = read(tmp_path, "\n".join(["answer", *map(json.dumps, said[:-3]), *said[-2:]]).encode("cp1250"))
    assert (set(texts(records)), len(faults(records))) == ({"Yes."}, 2)


def test_a_header_in_another_encoding_asks_for_the_encoding_and_not_for_columns(tmp_path):
    data = "Otázka;Odpověď\nKdy přijde zboží?;Ve čtvrtek.\n".encode("cp1250")
    assert ["--encoding" in each for each in faults(read(tmp_path, data))] == [True]


def test_damaged_utf8_is_never_read_as_western():
    with pytest.raises(DecodingError, match="line 1 is not UTF-8 at column 4; save the file as UTF-8"):
        decode(b"caf\xe9 " + "Où est l’été?".encode())


@given(st.text(st.characters(codec="utf-8", exclude_characters="\r\ufeff\0")), st.sampled_from(["8-sig", "16", "32"]))
def test_unicode_with_a_mark_comes_back_whole(text, form):
    assert decode(text.encode(f"utf-{form}"), "cp1250") == text


def test_files_that_were_joined_lose_each_mark():
    assert decode("a\r\n".encode("utf-8-sig") * 2) == "a\na\n"
