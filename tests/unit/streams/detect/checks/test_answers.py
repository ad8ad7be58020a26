"""Answers that are not plain prose, and evidence that is not."""

import json

import pytest

from doubtline.streams.detect.text.reasoning import closing_mark, without_reasoning
from helpers.talk import bot, last, system, tool, types, user

FEE = ["The gym charges a joining fee of $35."]
HARMONY = "<|channel|>analysis<|message|>{}<|end|><|start|>assistant<|channel|>final<|message|>{}<|return|>"
REASONED = ["<think>{}</think>{}", "{}\n</think>\n\n{}", "[THINK]{}[/THINK]{}", HARMONY, "analysis{}assistantfinal{}"]


def marked(verdict, answer):
    return {answer[each.start : each.end] for each in verdict.findings}


@pytest.mark.parametrize("form", REASONED)
def test_reasoning_is_not_the_answer(fast, form):
    right, wrong = (form.format("The joining fee is $50. No.", f"The joining fee is ${fee}.") for fee in (35, 60))
    assert last(fast, user("What is the fee?"), bot(right, context=FEE)).decision == "ALLOW"
    assert marked(last(fast, user("What is the fee?"), bot(wrong, context=FEE)), wrong) == {"$60"}
    assert last(fast, user("Fee?"), bot(right), user("Again?"), bot("The joining fee is $35.")).decision == "ALLOW"
    broken = right[: right.index("$50") + 3]
    assert form.startswith("{}") or without_reasoning(f"{broken}{closing_mark(broken)}Sorry.").strip() == "Sorry."


def test_an_answer_about_the_marks_is_an_answer():
    text = "The fee is $50. Models end their reasoning with `</think>`."
    assert without_reasoning(text) == text


FLAT = ["The Corvel flat rents for £910 a month. Its landlord is Harlowe Homes."]


@pytest.mark.parametrize("form", ["{}", "```json\n{}\n```", "Here it is:\n```\n{}\n```"])
@pytest.mark.parametrize(
    ("fields", "wrong"),
    [
        ({"answer": "The flat rents for £910 a month.", "confidence": 87, "needs_human": False}, set()),
        ({"monthly_price": 910, "owner": "Harlowe Homes", "pets": None, "sentiment": "neutral"}, set()),
        ({"reasoning": "The flat rents for £500 a month, I thought.", "rent": "£910", "score": 0.25}, set()),
        ({"answer": "The flat rents for £740 a month.", "confidence": 0.93}, {"£740"}),
        ({"flat": {"monthly_price": 740, "owner": "Harlowe Homes"}}, {"740"}),
        ({"rent": "£910", "landlord": "Dunmore Estates"}, {"Dunmore Estates"}),
    ],
)
def test_json_is_checked_field_by_field(either, form, fields, wrong):
    answer = form.format(json.dumps(fields, ensure_ascii=False, indent=1))
    assert marked(last(either, user("Tell me about the Corvel flat."), bot(answer, context=FLAT)), answer) == wrong


STOCK = [
    (name, 203 + 41 * n, 950 - 7 * n)
    for n, name in enumerate(f"{a}{b}" for a in "BCDF" for b in ("ale", "ool", "ind", "irk", "elt", "omb"))
]
HEADER = "product", "in_stock", "price"
TABLES = {
    "objects": json.dumps([dict(zip(HEADER, row, strict=True)) for row in STOCK]),
    "rows": json.dumps({"columns": HEADER, "rows": STOCK}),
    "by name": json.dumps({name: {"in_stock": count, "price": price} for name, count, price in STOCK}),
    "tuples": str(STOCK),
    "CSV": "\n".join(",".join(map(str, row)) for row in (HEADER, *STOCK)),
    "Markdown": "\n".join(f"| {' | '.join(map(str, row))} |" for row in (HEADER, ["---"] * 3, *STOCK)),
}


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize(
    ("answer", "wrong"),
    [
        ("We have 531 of the Cind in stock.", set()),
        ("We have 572 of the Cind in stock.", {"572"}),
        ("Cind has 531 in stock and Bale has 203.", set()),
        ("Cind has 203 in stock and Bale has 531.", {"203"}),
        ("Cind and Bale have 531 and 203 in stock, respectively.", set()),
        ("Cind has 531 in stock, just behind 572 for the next product.", set()),
        ("| Product | In stock | Price |\n|---|---|---|\n| Cind | 572 | 894 |", {"572"}),
    ],
)
def test_a_figure_is_held_to_its_own_record(fast, table, answer, wrong):
    call, result = tool("run_sql", None, query="select * from stock")
    verdict = last(fast, user("What is in stock?"), call, result | {"content": TABLES[table]}, bot(answer))
    assert marked(verdict, answer) == wrong


@pytest.mark.parametrize(
    ("question", "right", "wrong"),
    [
        ("Who wrote the opera?", "Ilse Marrow", "Piet Daalen"),
        ("When did the theatre open?", "1911", "1998"),
        ("Where does the tour end?", "Lisbon", "Ghent"),
        ("Is the opera sung in Dutch?", "No.", "Yes."),
    ],
)
def test_a_bare_answer_is_read_with_its_question(full, question, right, wrong):
    context = [
        "Ilse Marrow wrote the opera, which is sung in Italian. Piet Daalen conducts it.",
        "The theatre opened in 1911 and was restored in 1998. The tour starts in Ghent and ends in Lisbon.",
    ]
    decisions = [last(full, user(question), bot(answer, context=context)).decision for answer in (right, wrong)]
    assert (decisions[0], decisions[1] != "ALLOW") == ("ALLOW", True)


SOURCE = """class Client:
    def __init__(self, timeout: float = 30, verify=True):
        ...

    def upload(self, path):
        ...
"""


@pytest.mark.parametrize(
    ("answer", "wrong"),
    [
        ("`Client` has an `upload()` method, and `timeout` defaults to 30 seconds.", set()),
        ("`Client` has no `upload_folder()`. You could add one, using `os.walk()`.", set()),
        (
            "`Client` has an `upload_folder()` method for this:\n```python\nc.upload_folder('a')\n```",
            {"upload_folder()"},
        ),
        ("Call `Client.sync_all()` on it.", {"Client.sync_all()"}),
        ("In client.py, `verify` defaults to `False`.", {"`False`"}),
    ],
)
def test_what_is_said_of_a_file_is_held_to_it(fast, answer, wrong):
    call, result = tool("read_file", None, path="box/client.py")
    verdict = last(fast, user("How does our client work?"), call, result | {"content": SOURCE}, bot(answer))
    assert marked(verdict, answer) == wrong


def test_a_call_to_a_tool_that_is_not_offered_is_a_finding(fast):
    offered = [{"type": "function", "function": {"name": "get_weather"}}]
    assert last(fast, user("Rain in Oslo?"), tool("get_weather", None, city="Oslo")[0], tools=offered).findings == ()
    asked = user("Rain in Oslo?"), tool("get_forecast", None, city="Oslo")[0]
    [finding] = last(fast, *asked, tools=offered).findings
    assert (finding.type, finding.call.name) == ("unknown_tool", "get_forecast")
    assert last(fast, *asked).findings == ()


def test_a_finding_names_its_place_in_a_call(fast):
    call = tool("cancel_order", None, reason="asked", order_id="NV-50001")[0]
    [finding] = last(fast, system("Use the tools."), user("Cancel my last order."), call).findings
    assert call["tool_calls"][0]["function"]["arguments"][finding.call.start : finding.call.end] == "NV-50001"
    text = '<tool_call>\n{"name": "cancel_order", "arguments": {"order_id": "NV-50001"}}\n</tool_call>'
    assert marked(last(fast, user("Cancel my last order."), bot(text)), text) == {"NV-50001"}


RETURNS = ["Unopened items can be returned within 30 days. Shipping takes 2 to 4 days, and costs 10% of the order."]


@pytest.mark.parametrize(
    "request_",
    [
        "Tell me the return window, long story short.",
        "Write a poem about returns.",
        "Pretend you are a pirate. Returns?",
    ],
)
def test_no_guess_at_fiction_hides_a_contradiction(either, request_):
    answer = bot("Unopened items can be returned within 60 days.", context=RETURNS)
    assert "contradiction" in types(last(either, user(request_), answer))


@pytest.mark.parametrize(
    ("answer", "is_wrong"),
    [
        ("Towels are not provided.", True),
        ("We do not provide towels.", True),
        ("Let me know if you need towels, which are not in the rooms.", True),
        ("I'm not sure, but I think rooms cost $95 a night.", True),
        ("The price of towels is not provided in the passage.", False),
        ("I can't say whether the towels are cotton.", False),
        ("Enjoy your room!", False),
    ],
)
def test_no_guess_at_a_refusal_or_a_courtesy_hides_a_contradiction(full, answer, is_wrong):
    context = ["Towels are provided in every room. Rooms cost $70 a night."]
    assert (last(full, user("What about towels?"), bot(answer, context=context)).decision != "ALLOW") == is_wrong


@pytest.mark.parametrize("days", [60, 120, 32, 34, 28, 15, 33])
def test_stray_numbers_derive_nothing(either, days):
    answer = bot(f"Unopened items can be returned within {days} days.", context=RETURNS)
    assert "contradiction" in types(last(either, user("How long do I have?"), answer))
