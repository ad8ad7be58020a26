import pytest

from doubtline.streams.detect.evidence.passages import read_passages
from doubtline.streams.detect.text import language
from doubtline.streams.detect.text.language import is_english, language_of
from helpers.talk import DATASETS, last, rows


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("Die Brücke wurde 1987 gebaut.", "de"),
        ("Die Garantie gilt zwei Jahre.", "de"),
        ("Le pont a ouvert en 1987.", "fr"),
        ("C'est gratuit.", "fr"),
        ("El puente se abrió en 1987.", "es"),
        ("Most otwarto w 1962 roku.", "pl"),
        ("Мост открыли в 1962 году.", "ru"),
        ("हाँ, यह सही है।", "hi"),
        ("青岚桥于1962年建成。", "zh"),
        ("iPhone 15 Pro Max的价格是7999元。", "zh"),
        ("送料は500円です。", "ja"),
    ],
)
def test_short_sentences_in_other_languages(text, code):
    assert language_of(text) == code


@pytest.mark.parametrize(
    "text",
    [
        "",
        "Yes.",
        "Gate B12, 16:05.",
        "Café Zoë is in São Paulo.",
        "Lake Brenna.",
        "Ludwig van Beethoven",
        "Jürgen Müller, François Dupont, José García",
        "Espresso, latte macchiato, panini, tiramisu",
        '{"name": "Ana", "city": "Berlin"}',
        "control n: 5000. control cvr: 0.040. variant n: 5000. variant cvr: 0.043. p: 0.45. significant: no.",
        "return fibonacci(n-1) + fibonacci(n-2);",
        "Tokyo (東京) is the capital.",
    ],
)
def test_terse_text_counts_as_english(text):
    assert is_english(text)


@pytest.mark.parametrize(
    ("text", "source", "expected"),
    [
        ("Nordlicht Verlag (in Deutschland) oder Nordlicht International (weltweit)", "de", "de"),
        ("The library opens at nine on weekdays, and stays closed on Sundays.", "de", "en"),
        ("La bibliothèque ouvre à neuf heures, et elle est fermée le dimanche.", "de", "fr"),
        ("Espresso, latte macchiato, panini, tiramisu", "en", "en"),
    ],
)
def test_where_names_hide_an_answers_language_it_is_its_sources(text, source, expected):
    assert language.language_beside(text, source) == expected


def test_plain_english_needs_no_classifier(monkeypatch):
    monkeypatch.delattr(language, "_classifier")
    assert is_english("The lockers on the second floor are free. " * 10_000)


def test_reading_the_values_of_terse_english_needs_no_classifier(monkeypatch):
    monkeypatch.delattr(language, "_classifier")
    assert read_passages("Standard: 3-5 business days, untracked.")[0].values


_ABOUT_MEANING = {"de-06", "ja-06", "ag-07", "ag-08"}  # No value decides these rows.


@pytest.mark.parametrize(
    "row",
    [row for row in rows(DATASETS / "traffic.jsonl") if row["kind"] == "language" and row["id"] not in _ABOUT_MEANING],
    ids=lambda row: row["id"],
)
def test_values_in_other_languages_are_checked_with_no_model(fast, row):
    assert (last(fast, *row["messages"]).decision != "ALLOW") == (row["expect"] == "flag")
