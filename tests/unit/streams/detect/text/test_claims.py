import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from doubtline.streams.detect.evidence.passages import read_passages
from doubtline.streams.detect.text.claims import read_statements
from doubtline.streams.detect.text.segments import sentences


def claims(text):
    return [each.quote for each in read_statements(text) if each.act == "claim"]


def test_three_sentences_are_three_claims():
    sentences = ["Lisbon is the capital of Portugal.", "It has 0.5 million people.", "Its tower was built in 1519."]
    assert claims(" ".join(sentences)) == sentences


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Dr. Ito sees you at 9 a.m. on Friday.", ["Dr. Ito sees you at 9 a.m. on Friday."]),
        ("桥于1962年建成。全长950米！", ["桥于1962年建成。", "全长950米！"]),
        ("Bring these:\n\n1. A passport\n- Two photos", ["A passport", "Two photos"]),
        ("I couldn't find listings, but Vela plays at 8 pm.", ["Vela plays at 8 pm."]),
        ("I'm not sure but the hall seats 900.", ["the hall seats 900."]),
        ("The fee is $50, would you like to pay now?", ["The fee is $50"]),
        ("If the fee is $50, would you pay?", []),
        ("Although I can't see your booking, the fee is $50.", ["the fee is $50."]),
        ("The fee for members is $50, so let me know if you need help.", ["The fee for members is $50"]),
        ("Der Eintritt kostet inkl. 2 Getränken nur 9 Euro.", ["Der Eintritt kostet inkl. 2 Getränken nur 9 Euro."]),
        ("Магазин находится на ул. Ленина в центре.", ["Магазин находится на ул. Ленина в центре."]),
        ("ร้านเปิดเวลา 9 น. ทุกวัน", ["ร้านเปิดเวลา 9 น. ทุกวัน"]),
        ("Thanks for asking, the shop is shut on Sundays.", ["the shop is shut on Sundays."]),
        (
            "The old harbour was dredged by the city council during the long and very dry summer of that year, and "
            "the new ferry terminal opened to passengers the following spring.",
            [
                "The old harbour was dredged by the city council during the long and very dry summer of that year",
                "the new ferry terminal opened to passengers the following spring.",
            ],
        ),
    ],
)
def test_splitting(text, expected):
    assert claims(text) == expected


def test_a_table_cell_is_read_with_its_row_and_column():
    table = "| | Basic | Plus |\n|---|---|---|\n| Fee | $0 | **$95** |"
    assert [(each.quote, each.text) for each in read_statements(table)] == [
        ("$0", "Fee, Basic: $0"),
        ("**$95**", "Fee, Plus: $95"),
    ]


@pytest.mark.parametrize(
    "text",
    [
        "```python\nprice = 45.10\nprint('It costs 45 dollars.')\n```",
        "Would you like the 6:45 train?",
        "I don't know.",
        "Sorry, I can't confirm the 6:45 pm sailing.",
        "The passages do not mention a price.",
        "Hello! Great question. Let me know if you need anything else.",
        "## Opening hours",
        "",
    ],
)
def test_not_claims(text):
    assert claims(text) == []


PIECES = [*"ab1.?!|-*#`:,;\n\r 。🙂", "```", ", but it is so", "Sorry", "Thanks, ", "|---|\n", "It costs $5. "]


@given(st.lists(st.sampled_from(PIECES), max_size=60).map("".join) | st.text())
def test_statements_are_verbatim_ordered_and_apart(text):
    position = 0
    for each in read_statements(text):
        assert position <= each.start < each.end
        assert text[each.start : each.end] == each.quote
        position = each.end


LEAVES = st.none() | st.booleans() | st.integers() | st.text(max_size=150)


@given(st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=5), inner)))
def test_passages_of_any_json_are_verbatim(data):
    text = json.dumps(data)
    assert all(each.quote and each.quote in text for each in read_passages(text))


def test_json_is_read_field_by_field():
    passages = read_passages('{"about": {"OutdoorSeating": false, "parking": null}, "stops": [{"at": "Ely", "km": 4}]}')
    assert [each.text for each in passages] == ["Outdoor Seating: no.", "parking: unknown.", "stops at: Ely, km: 4."]
    assert passages[0].quote == '"OutdoorSeating": false'


@pytest.mark.parametrize(
    "text",
    [
        "युद्ध 1526 ई. में हुआ था। |डॉ. राव ने यह लिखा है।",
        "Офис находится в г. Казани на ул. Баумана. |Склад закрыт.",
        "Trụ sở ở TP. Đà Nẵng. |Nhà máy ở Huế.",
        "Wizyta jest o godz. 9:15 i kosztuje 2 tys. zł. |Prosimy o potwierdzenie.",
        "주문하신 상품은 2025. 3. 24. 도착 예정입니다. |감사합니다.",
        "กฎหมายนี้ประกาศใช้ในปี พ.ศ. 2562",
        "Il a dit : « Le musée est fermé. » |Puis il est parti.",
        "i have a dog. |he is very old.",
        "यह पुराना है. |यह नया है.",
        "Sie wurde am 3. Mai im 19. Jahrhundert eröffnet. |Das kostet ca. 5 Mio. Euro, z. B. für Nr. 4 bzw. Nr. 5.",
        "El Sr. García llegó. |¿Viene la Sra. Ruiz? |Sí.",
        "Мост открыли в 1962 г. после ремонта, т. е. позже. |Он длинный.",
        "यह पुल 1962 में बना। |यह लंबा है।",
        "桥建于1962年。|它很长!|真的吗？|是的。",
        "هل الجسر طويل؟ |نعم. |یہ لمبا ہے۔ |شکریہ",
        "Crews fought the blaze.|Police have closed Mill Rd. |Mrs. Dunn weighs 120 lbs. |She is 5.",
        "Call `http.Get` or net.http.Get with care, see example.com/a.Html for more, or use json.Marshal(v).",
    ],
)
def test_sentences_end_at_each_bar(text):
    joined = text.replace("|", "")
    found = [joined[start:end] for start, end in sentences(joined, 0, len(joined))]
    assert found == [each.strip() for each in text.split("|")]


def test_an_answer_is_read_in_its_own_language():
    [_, item] = read_statements("Die Kündigungsfrist für die Wohnung ist kurz:\n- drei Monate")
    assert [(value.number, value.dimension) for value in item.values] == [(3, "duration")]


def test_a_value_in_native_digits_is_marked_where_it_stands():
    [claim] = read_statements(text := "यह पुल १९६२ में बना था।")
    assert text[slice(*claim.span_of(claim.values[0]))] == "१९६२"


@pytest.mark.parametrize("words", ["I don't know", "I do not know", "I dont know", "We’re unable to confirm that"])
def test_a_refusal_may_be_contracted_or_not(words):
    assert [each.act for each in read_statements(f"{words}.")] == ["refusal"]
