import pytest
from hypothesis import given
from hypothesis import strategies as st

from doubtline.streams.detect.text.compare import backs, derivable
from doubtline.streams.detect.text.values import read_values


def is_backed(known, stated):
    values = read_values(stated)
    assert values
    return all(any(backs(each, value) for each in read_values(known)) for value in values)


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        *[(text, "date") for text in ("June 21st, 2025", "6/21/2025", "21. Juni 2025", "2025年6月21日", "2025-06-21")],
        *[(text, "time") for text in ("8:15 PM", "20:15", "noon", "8pm")],
        *[(text, "amount") for text in ("$62.00", "$2,345.67", "twenty-five kg", "1.234,50 €", "１２０米")],
        *[(text, "phone") for text in ("212-555-0147", "+44 20 7946 0958", "(212) 555-0147")],
        *[(text, "link") for text in ("https://example.com/a?b=1", "help@example.com")],
        *[(text, "id") for text in ("BH-30918", "v3.2.1", "26F")],
    ],
)
def test_each_is_one_value(text, kind):
    assert [value.kind for value in read_values(f"It is {text}.")] == [kind]


@pytest.mark.parametrize(
    ("known", "stated"),
    [
        ("2026-03-07T14:30:00", "March 7 at 2:30 pm"),
        ("07/03/2026", "7 March 2026"),
        ("USD 1240.00", "$1,240"),
        ("amount cents: 87550", "$875.50"),
        ("+1.415.555.0138", "(415) 555-0138"),
        ("4,847,293", "about 5 million"),
        ("£48.3m", "48.3 million pounds"),
        ("72 hours", "three days"),
        ("295 minutes", "4 hours 55 minutes"),
        ("90 minutes", "an hour and a half"),
        ("15 minutes", "a quarter of an hour"),
        ("45 minutes", "three-quarters of an hour"),
        ("80 cm", "31.5 inches"),
        ("100°C", "212°F"),
        ("$0.52", "52 cents"),
        ("Sat 9-16", "4 pm"),
        ("AU418", "AU 418"),
        ("18:52", "just before 7 pm"),
        ("-6 C", "21°F"),
        ("1,150 seats", "more than 1,000 seats"),
        ("73°F", "in the low 70s"),
        ("https://www.example.com/help/keys", "example.com/help"),
    ],
)
def test_another_spelling_or_a_rounding_is_backed(known, stated):
    assert is_backed(known, stated)


@pytest.mark.parametrize(
    ("known", "stated"),
    [
        ("4,847,293", "around 6 million"),
        ("15%", "10%"),
        ("1987", "about 1990"),
        ("30 days", "30 hours"),
        ("20 kg", "20 pounds"),
        ("$40", "€40"),
        ("120 requests per hour", "120 requests per minute"),
        ("November 15", "November 25"),
        ("3 May 2024", "3 May 2025"),
        ("7:30 am", "7:30 pm"),
        ("-5°C", "5°C"),
        ("18:20", "about 7 pm"),
        ("850 seats", "more than 1,000 seats"),
        ("312-555-0127", "(312) 555-0172"),
        ("https://example.com/help", "https://example.com/help/keys"),
        ("https://notexample.com", "example.com"),
    ],
)
def test_a_different_value_is_not(known, stated):
    assert not is_backed(known, stated)


@pytest.mark.parametrize(
    ("known", "stated", "expected"),
    [
        ("$388.40, $612.00, $46.50 and $96.75", "$1,143.65", True),
        ("40 guests at $32, plus $75", "$1,355", True),
        ("$240, with 35% off", "$156", True),
        ("April 3 until April 13", "ten nights", True),
        ("14:00, for 90 minutes", "3:30 pm", True),
        ("$348 or $412", "$284", False),
    ],
)
def test_arithmetic(known, stated, expected):
    assert derivable(read_values(stated)[0], read_values(known)) is expected


@given(st.integers(0, 10**12), st.integers(0, 99))
def test_english_and_continental_numbers_agree(whole, cents):
    english = f"{whole:,}.{cents:02}"
    for text in (english, english.translate(str.maketrans(",.", ".,"))):
        assert read_values(f"${text}")[0].number == pytest.approx(whole + cents / 100)


@given(
    st.lists(st.sampled_from([*"0123456789,.:/-$% ", "May ", "pm", " km", "million", "İ", "ſ", "٣", "a "])).map("".join)
)
def test_any_value_backs_itself(text):
    for value in read_values(text):
        assert backs(value, value)
