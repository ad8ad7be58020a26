import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from unicode_rbnf import RbnfEngine

from doubtline.streams.detect.text.compare import ValueIndex, backs, derivable, is_aggregate
from doubtline.streams.detect.text.values import read_values

_NUMBERS = st.sampled_from(
    ["0", "1", "1.5", "2", "5:30", "24", "98", "100", "1,000", "1.000", "1,015", "1,150", "1999"]
)
_UNITS = st.sampled_from(["", " km", " m", " miles", "%", "°C", "°F", " hours", " days", " an hour", " a day", " May"])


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
        ("2024-12-28 to 2025-01-04", "7 days", True),
        ("2024-12-28 to 2025-01-04", "358 days", False),
        ("December 28 until January 4", "7 nights", True),
        ("2024-02-20 to 2024-03-05", "14 days", True),
        ("2024-02-20 to 2024-03-05", "13 days", False),
        ("2026-12-20, with 30 days to return it", "January 19, 2027", True),
        ("2026-12-20, with 30 days to return it", "January 19, 2026", False),
        ("31/31/2024 to 2024-12-01", "400 days", False),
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


def said(text):
    """Each text here is "language: words"."""
    language, words = text.split(": ", 1)
    return read_values(words, language)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("zh: 保修期为五年", "zh: 保修期为5年"),
        ("zh: 两年", "en: 24 months"),
        ("zh: 一万二千三百零五元", "zh: 12,305元"),
        ("zh: 百分之五十", "en: 50%"),
        ("zh: 5千瓦时", "en: 5 kWh"),
        ("zh: 二〇二四年三月十五日", "en: March 15, 2024"),
        ("zh: 建于1962年", "en: in 1962"),
        ("ja: 1万円", "ja: 10,000円"),
        ("ja: 3億5000万円", "en: 350 million yen"),
        ("ja: 三ヶ月", "en: three months"),
        ("ja: 14時30分", "en: 2:30 pm"),
        ("ko: 3만 5천", "en: 35,000"),
        ("de: drei Monate", "de: 3 Monate"),
        ("de: ein Jahr", "en: 12 months"),
        ("de: innerhalb von 30 Tagen", "en: 30 days"),
        ("de: vierzehn Werktage", "en: two weeks"),
        ("de: zweihundertfünfundvierzig Euro", "en: €245"),
        ("de: 1.000 €", "en: €1,000"),
        ("de: 2,5 Mio. Euro", "en: €2.5 million"),
        ("de: eine Billion", "en: one trillion"),
        ("de: am 3. März 2024", "en: 2024-03-03"),
        ("fr: quatre-vingt-dix jours", "en: 90 days"),
        ("fr: vingt et un ans", "en: 21 years"),
        ("fr: 12 500 dollars", "en: $12,500"),
        ("fr: cinq millions d'euros", "en: €5m"),
        ("fr: à 14h30", "en: 2:30 pm"),
        ("fr: à 14 h", "en: 14:00"),
        ("fr: le 1er août 2020", "en: August 1, 2020"),
        ("fr: 01 42 68 53 00", "en: +33 1 42 68 53 00"),
        ("es: ciento treinta y cinco días", "en: 135 days"),
        ("es: veinte por ciento", "en: 20%"),
        ("es: 912 345 678", "en: +34 912 34 56 78"),
        ("it: duemilacinquecento metri", "en: 2.5 km"),
        ("ru: двадцать пять лет", "en: 25 years"),
        ("ru: 5 мая 2021 года", "en: May 5, 2021"),
        ("hi: पांच दिनों में", "en: five days"),
        ("hi: २ लाख ५० हज़ार", "hi: 2,50,000"),
        ("hi: १५ अगस्त १९४७", "en: 15 August 1947"),
        ("ar: ٣٠ يومًا", "en: 30 days"),
        ("ar: ٢٫٥ كيلومتر", "en: 2,500 m"),
        ("es: 2 mil millones de euros", "es: 2.000 millones de euros"),
        ("zh: 1.5万亿元", "zh: 15000亿元"),
        ("zh: 三点五公里", "en: 3.5 km"),
        ("zh: 三点五万", "en: 35,000"),
        ("de: drei Komma fünf Liter", "en: 3.5 l"),
        ("ko: 1억 2천 3백만", "en: 123 million"),
        ("ko: 1만 2,000원", "en: 12,000"),
        ("th: 3 ล้านบาท", "en: 3 million"),
        ("ja: １，９８０円", "en: ¥1,980"),
        ("de: CHF 1’250", "en: 1,250"),
        ("fr: 2,5 M€", "en: €2.5 million"),
        ("id: Rp1,5 juta", "id: Rp1.500.000"),
        ("en: ₹5 lakh", "en: ₹5,00,000"),
        ("en: 4h 50m", "en: 290 minutes"),
        ("ja: 令和6年4月1日", "en: 2024-04-01"),
        ("ja: 令和元年", "en: 2019"),
        ("th: พ.ศ. 2562", "en: 2019"),
        ("ko: 2025. 3. 24.", "en: March 24, 2025"),
        ("de: 04.03.25", "en: 2025-03-04"),
        ("it: alle 14.35", "en: 14:35"),
        ("ja: １４：３０", "en: 2:30 pm"),
        ("ru: в 7 часов вечера", "en: 19:00"),
        ("de: um 7 Uhr abends", "en: 7 pm"),
        ("es: a las cinco de la tarde", "en: 17:00"),
        ("hi: शाम पाँच बजे", "en: 17:00"),
        ("zh: 下午三点半", "en: 15:30"),
        ("zh: 晚上12点", "en: midnight"),
        ("zh: 上午十点十五分", "en: 10:15 am"),
        ("ko: 오후 3시 30분", "en: 15:30"),
        ("en: two hundred and fifty dollars", "en: $250"),
        ("en: +44 (0)20 7946 0958", "en: 020 7946 0958"),
    ],
)
def test_the_same_value_in_other_words(first, second):
    [one], [other] = said(first), said(second)
    assert backs(one, other)
    assert backs(other, one)


@pytest.mark.parametrize(
    ("known", "stated"),
    [
        ("zh: 两年", "zh: 五年"),
        ("de: drei Monate", "de: sieben Monate"),
        ("de: 30 Tage", "en: 30 hours"),
        ("de: 2 Milliarden", "en: 2 million"),
        ("ja: 1万円", "ja: 1,000円"),
        ("fr: 01 42 68 53 00", "fr: 01 42 68 53 01"),
        ("en: 2025-03-04", "de: 03.04.2025"),
        ("en: 15:00", "ko: 오후 2시"),
        ("en: 07:00", "ru: в 7 часов вечера"),
        ("th: 2,000,000 บาท", "th: 3 ล้านบาท"),
    ],
)
def test_another_value_in_other_words(known, stated):
    [one], [other] = said(known), said(stated)
    assert not backs(one, other)
    assert other.is_specific


@pytest.mark.parametrize(
    "text",
    [
        "en: Once an elf was sent to a sept, he sat on a mil spec otto",
        "de: Das ist ein Haus, und eines Tages ziehe ich ein",
        "fr: Un jour, un client a dit mille mercis",
        "es: Una vez más, mil gracias",
        "zh: 万一你们一起去四川，第二天千万要小心",
        "ja: 十分に注意して、一緒に行きます",
        "ko: 이 일은 사원이 합니다",
        "th: สามารถ",
    ],
)
def test_articles_and_idioms_are_not_specific(text):
    assert not [value.text for value in said(text) if value.is_specific]


@pytest.mark.parametrize("language", ["de", "fr", "es", "it", "pl", "ru", "hi", "zh", "ja", "th"])
def test_numbers_in_words_are_read_back(language):
    engine, draw = RbnfEngine.for_language(language), random.Random(0)
    for number in [draw.randrange(11, 10**digits) for digits in (2, 3, 4, 5, 6, 7) for _ in range(8)]:
        words = engine.format_number(number).text.replace("\u200b", "")
        assert [value.number for value in read_values(f"{words} km", language)] == [number], words


def test_a_phone_number_ends_before_the_next_number():
    texts = [value.text for value in read_values("Call +44 20 7946 0958 24 hours a day.")]
    assert texts == ["+44 20 7946 0958", "24 hours"]


@given(st.lists(st.tuples(st.sampled_from(["", "about ", "over ", "$", "-"]), _NUMBERS, _UNITS).map("".join)))
def test_the_index_finds_what_a_scan_finds(texts):
    values = [value for text in texts for value in read_values(text)]
    index = ValueIndex(values)
    for stated in values:
        assert index.backing(stated) == [known for known in values if backs(known, stated)]


@pytest.mark.parametrize(("stated", "expected"), [("$60", True), ("20", True), ("0.4 seconds", True), ("47", False)])
def test_aggregates_of_a_column(stated, expected):
    assert is_aggregate(read_values(stated)[0], [[10, 20, 30], [400]]) is expected


@pytest.mark.parametrize("text", ["de: 2 bis 4 Werktage", "es: de dos a cuatro días", "zh: 2到4天", "en: 2-4 days"])
def test_both_ends_of_a_range_have_its_unit(text):
    assert [value.number * value.size / 86400 for value in said(text)] == [2, 4]


@pytest.mark.parametrize(
    "text", ["en: $3–5 million", "en: between 3 and 5 million", "ja: 3〜5万円", "de: 3 bis 5 Mio."]
)
def test_both_ends_of_a_range_have_its_scale(text):
    low, high = said(text)
    assert (low.number / high.number, low.other_number) == (0.6, 3)


@pytest.mark.parametrize("text", ["ru: 3 дня", "vi: 2 đêm", "zh: 下午3小时", "zh: 下午3点一刻", "hi: सुबह 2 गोलियां"])
def test_a_number_beside_a_part_of_the_day_need_not_be_its_hour(text):
    assert "time" not in [value.kind for value in said(text)]


def test_a_total_of_debits_and_a_fall_are_derived_and_no_operand_counts_twice():
    def is_derived(stated, known):
        return derivable(read_values(stated)[0], read_values(known))

    assert is_derived("$133.50", "-62.4; -71.1")
    assert is_derived("-20%", "from 500 to 400")
    assert not is_derived("$60", "4 users; $12")
