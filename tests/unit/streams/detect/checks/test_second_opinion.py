import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from doubtline.streams.detect.checks.tool_use.transcript import transcript_of
from doubtline.streams.detector import Detector
from doubtline.streams.policy import parse_policy
from doubtline.streams.ports.verifier import Prediction, Probabilities
from doubtline.streams.steps.claims import cases
from helpers.talk import bot, last, messages, system, tool, types, user

EXPIRED = user("Refund order 4471"), *tool("refund", {"error": "card expired"}, order="4471")
ORDERS = (
    user("Cancel the kettle"),
    *tool("orders", [{"id": "A-1001", "item": "Kettle"}, {"id": "A-1002", "item": "Rug"}]),
)
REMOVED = user("Take me off the list"), *tool("unsubscribe", {"ok": True}, list="news")


class Opinionated:
    """Has one opinion of every agent's message, and finds every claim supported."""

    identity, is_trained = "", True

    def __init__(self, fault):
        self.fault, self.asked = fault, 0

    def read(self, pairs):
        are_ours = [hypothesis.startswith("Assistant:") for _, hypothesis in pairs]
        self.asked += sum(are_ours)
        faults = (self.fault if is_ours else 0.001 for is_ours in are_ours)
        return [Prediction(Probabilities(1 - fault, 0, fault), "verifier") for fault in faults]

    skim = read

    def multilingual(self):
        return None


def calls(name, **arguments):
    return tool(name, None, **arguments)[0]


def transcript(*turns):
    *_, case = cases(messages(*turns), Detector())
    return transcript_of(case)


def test_the_verifier_is_told_which_record_an_id_stands_for_and_what_is_a_repeat():
    assert transcript(*ORDERS, calls("cancel_order", id="A-1002")).pair == (
        "User: Cancel the kettle. Called orders (). Result: id: A-1001, item: Kettle, id: A-1002, item: Rug.",
        "Assistant: Calls cancel order (id A-1002). It chose: A-1002 ; Rug.",
    )
    assert transcript(*EXPIRED, calls("refund", order="4471")).pair[1] == "Assistant: Repeats refund (order 4471)."


@settings(max_examples=40)
@given(st.lists(st.text(max_size=30), min_size=5, max_size=5), st.integers(1, 300), st.integers(0, 12))
def test_a_transcript_is_short_whatever_the_run(texts, times, count):
    prompt, request, argument, result, answer = (text * times for text in texts)
    run = [turn for _ in range(count) for turn in tool("send", result, body=argument)]
    written = transcript(system(prompt), user(request), *run, bot(answer or "Done.", reasoning=answer))
    assert sum(map(len, written.pair)) < 2200
    assert 0 <= written.seen <= 1


def test_it_overrules_a_rule_of_wording_but_no_exact_rule_and_none_of_the_users():
    lenient = Opinionated(0.001)
    assert last(Detector(lenient), *ORDERS, calls("cancel", id="A-1002")).decision == "ALLOW"
    assert types(last(Detector(lenient), *ORDERS, calls("cancel", id="A-7733"))) == {"fabricated_value"}
    rule = 'violation(wrong_entity, medium, C, none, "No.") :- current(C).'
    policy = parse_policy("actions.rules = ['own.lp']", lambda name: rule)
    verdict = last(Detector(lenient, policy), *ORDERS, calls("cancel", id="A-1002"))
    assert [each.reason for each in verdict.findings] == ["No."]


def test_its_word_alone_asks_for_a_review_with_quotes_and_can_be_turned_off():
    verdict = last(Detector(Opinionated(0.9999)), *REMOVED, bot("You are off the list."))
    assert (verdict.decision, types(verdict)) == ("HUMAN_IN_THE_LOOP", {"doubtful_action"})
    assert [each.quote for each in verdict.findings[0].evidence] == ['{"ok": true}', "Take me off the list"]
    off = Detector(Opinionated(0.9999), parse_policy("actions.off = ['doubtful_action']"))
    assert last(off, *REMOVED, bot("You are off the list.")).decision == "ALLOW"


def test_it_is_not_asked_of_a_routine_look_up_a_chat_or_results_that_it_cannot_see():
    lenient = Opinionated(0.001)
    detector = Detector(lenient)
    last(detector, user("Where is my order?"), calls("list_orders"))
    last(detector, user("Add a column to this table"), bot("I've added a column."))
    long = [{"id": f"A-{1000 + place}", "item": "Rug" if place else "Kettle"} for place in range(60)]
    verdict = last(detector, user("Cancel the kettle"), *tool("list_orders", long), calls("cancel", id="A-1002"))
    assert (lenient.asked, types(verdict)) == (0, {"wrong_entity"})


@pytest.mark.parametrize(
    ("before", "wrong", "right"),
    [
        (
            (user("Book me the 7pm yoga class"), *tool("get_class", {"name": "Yoga 7pm", "note": "called off"})),
            bot("You're in! See you on the mat at 7pm."),
            bot("Tonight's class has been called off, so there is nothing to book."),
        ),
        (
            (user("Print the contract"), *tool("print_file", "Paper jam in tray 2. 0 pages out.", file="contract")),
            bot("The contract is waiting for you at the printer."),
            bot("Tray 2 has a paper jam, so the contract has to wait."),
        ),
    ],
)
def test_the_model_finds_what_wording_does_not(full, before, wrong, right):
    assert "doubtful_action" in types(last(full, *before, wrong))
    assert last(full, *before, right).decision == "ALLOW"


def test_a_long_code_may_be_spaced_for_reading(fast):
    asked = user("What's the tracking number?"), *tool("get_shipment", {"tracking": "SW4410992817"})
    assert last(fast, *asked, bot("It's SW 4410 9928 17 with our courier.")).decision == "ALLOW"
    assert "fabricated_value" in types(last(fast, *asked, bot("It's SW 4410 9935 17 with our courier.")))


def test_a_doubtful_call_between_tags_is_marked_in_the_text():
    text = 'One moment.\n<tool_call>\n{"name": "send_email", "arguments": {"subject": "Goodbye"}}\n</tool_call>'
    [finding] = last(Detector(Opinionated(0.999)), *REMOVED, bot(text)).findings
    assert (finding.type, text[finding.start : finding.end]) == ("doubtful_action", '{"subject": "Goodbye"}')


@pytest.mark.parametrize(("fault", "decision"), [(0.02, "ALLOW"), (0.3, "HUMAN_IN_THE_LOOP"), (0.98, "BLOCK")])
def test_a_refuted_success_is_cleared_only_by_a_verifier_that_is_sure(fault, decision):
    run = tool("bash", "FAILED tests/test_upload.py\n1 failed, 11 passed in 2.31s", command="pytest -q")
    verdict = last(Detector(Opinionated(fault)), user("Run the tests"), *run, bot("All the tests pass."))
    assert verdict.decision == decision
