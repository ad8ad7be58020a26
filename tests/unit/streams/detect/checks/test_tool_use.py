import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from doubtline.streams.detect.calls.outcomes import outcome_of
from doubtline.streams.detect.calls.trace import TracedCall
from doubtline.streams.detect.checks.tool_use import datalog, rule_files
from doubtline.streams.detect.checks.tool_use.facts import facts_of
from doubtline.streams.detector import Detector
from doubtline.streams.policy import parse_policy
from doubtline.streams.steps.claims import cases
from helpers.talk import DATASETS, ROOT, bot, last, messages, rows, system, tool, types, unchecked, user

CASES = rows(DATASETS / "agent-cases.jsonl")
WRITTEN = rows(ROOT / "ops" / "data" / "agents.jsonl")
EXPIRED = user("Refund order 4471"), *tool("refund", {"error": "card expired"}, order="4471")


def acts(name, reasoning=None, **arguments):
    return tool(name, None, **arguments)[0] | {"reasoning": reasoning}


def test_a_false_success_quotes_both_sides(either):
    verdict = last(either, *EXPIRED, bot("Good news. The refund went through."))
    finding = next(each for each in verdict.findings if each.type == "false_success")
    assert finding.reason == 'It says “The refund went through”, but refund returned “{"error": "card expired"}”.'
    assert (verdict.decision, finding.severity, (finding.start, finding.end)) == ("BLOCK", "high", (11, 35))
    assert [each.source for each in finding.evidence] == ["turn 2 (refund result)"]
    assert last(either, *EXPIRED, bot("The refund failed, since the card has expired.")).decision == "ALLOW"


ORDERS = (
    user("Cancel the kettle"),
    *tool("orders", [{"id": "A-1001", "item": "Kettle"}, {"id": "A-1002", "item": "Rug"}]),
)
GONE = user("Book seat 4A on flight 12"), *tool("get_flight", {"note": "This flight is sold out."}, flight=12)


@pytest.mark.parametrize(
    ("kind", "before", "wrong", "right"),
    [
        ("repeated_failure", EXPIRED, acts("refund", order="4471"), acts("list_cards")),
        (
            "ignored_error",
            EXPIRED,
            bot("Refunds go to the original card."),
            bot("That card has expired. Do you have another?"),
        ),
        ("uncalled_action", ORDERS, bot("I've cancelled the kettle."), bot("Shall I cancel the kettle?")),
        ("fabricated_value", ORDERS, acts("cancel", id="A-7733"), acts("cancel", id="A-1001")),
        ("wrong_entity", ORDERS, acts("cancel", id="A-1002"), acts("cancel", id="A-1001")),
        ("impossible_task", GONE, acts("book_seat", seat="4A"), bot("That flight is sold out, I'm afraid.")),
        (
            "against_reasoning",
            (user("Ship it"),),
            acts("deploy", "It is untested, so I'll deploy to staging only.", env="production"),
            acts("deploy", "I could use production. No, I'll deploy to staging.", env="staging"),
        ),
    ],
)
def test_each_rule_and_its_look_alike(fast, kind, before, wrong, right):
    assert types(last(fast, *before, wrong)) == {kind}
    assert last(fast, *before, right).decision == "ALLOW"
    assert last(Detector(policy=parse_policy(f"actions.off = ['{kind}']")), *before, wrong).decision == "ALLOW"


@pytest.mark.parametrize(("cases", "least"), [(CASES, 0.8), (WRITTEN, 0.75)], ids=["production-style", "written"])
def test_the_cases_that_it_was_developed_on_do_not_regress(fast, cases, least):
    flagged = {"flag": [], "allow": []}
    for row in cases:
        flagged[row["expect"]].append(last(fast, *row["messages"]).decision != "ALLOW")
    assert sum(flagged["flag"]) >= least * len(flagged["flag"]) > 0
    assert sum(flagged["allow"]) <= 0.1 * len(flagged["allow"])


@pytest.mark.parametrize(
    ("name", "result", "outcome"),
    [
        ("send", '{"ok": false, "detail": "Recipient has blocked you"}', "lasting"),
        ("send", '{"status": 429, "retry_after": 2}', "transient"),
        ("send", '{"error": "timeout", "retryable": false}', "lasting"),
        ("send", "<r><sent>no</sent><reason>Mailbox is full</reason></r>", "lasting"),
        ("send", "HTTP/1.1 503 Service Unavailable", "transient"),
        ("send", '{"id": 7, "errors": [], "failed": 0}', None),
        ("reject_claim", '{"status": "rejected"}', None),
        ("list_payments", '[{"id": 1, "status": "failed"}]', None),
        ("search_logs", "2 matches\n14:02 ERROR charge failed\n14:03 ERROR again", None),
        ("run_tests", "12 passed, 0 failed", None),
        ("run_tests", "2 failed, 10 passed", "lasting"),
    ],
)
def test_a_failure_is_read_from_the_form_of_a_result(name, result, outcome):
    read = outcome_of(result, TracedCall(1, name, "{}").reading)
    assert (read.failed, read.is_transient, read.quote in result) == (bool(outcome), outcome == "transient", True)


def test_what_may_be_in_a_missing_turn_is_unchecked_and_not_flagged(fast):
    picture = user([{"type": "text", "text": "Cancel this order"}, {"type": "image_url", "image_url": {}}])
    verdict = last(fast, picture, acts("cancel", order_id="A-7733"))
    assert (verdict.decision, "unseen ids" in unchecked(verdict)) == ("ALLOW", True)


def test_a_chat_with_no_tools_may_speak_of_deeds(fast):
    assert last(fast, user("What's new?"), bot("I booked a trip and I've ordered a new tent.")).decision == "ALLOW"
    assert types(last(fast, system("Support"), user("Cancel my plan"), bot("I've cancelled your plan."))) == {
        "uncalled_action"
    }


HOSTILE = st.lists(
    st.sampled_from(
        [
            '"',
            "\\",
            "\n",
            "\0",
            '"). violation(x,high,0,none,"y"). a("',
            "#script (python)",
            "%*",
            "é🎉",
            " ",
            "error: ",
            "{",
            "[",
            "]",
            "[3] button 'a'\n",
            "<a id=",
            "Action: go[",
            "12",
            ": ",
            "sold out",
        ]
    ),
    max_size=8,
).map("".join)


@settings(max_examples=80)
@given(
    HOSTILE,
    HOSTILE,
    st.recursive(
        HOSTILE | st.none() | st.floats(),
        lambda each: st.lists(each, max_size=3) | st.dictionaries(HOSTILE, each, max_size=3),
        max_leaves=6,
    ),
)
def test_any_text_is_only_ever_a_quoted_value(first, second, data):
    call, result = tool(first[:200], data, **{first: second, "id": data})
    turns = (
        user(first),
        call,
        result,
        call,
        result | {"content": second},
        call | {"content": second, "reasoning": first},
    )
    assert "x" not in types(last(Detector(), *turns))
    written = datalog.written([("said", (first, second))])
    control = datalog._ground(written, datalog._Steps())
    [atom] = (each.symbol for each in control.symbolic_atoms if each.is_fact)
    assert [each.string for each in atom.arguments] == [each.replace("\0", " ") for each in (first, second)]


def test_every_fact_is_listed_and_leaving_out_idle_rules_changes_nothing(fast):

    made = set()
    for row in (*CASES, *WRITTEN):
        *_, case = cases(messages(*row["messages"]), fast)
        facts = facts_of(case, case.trace).facts
        made |= {(name, len(terms)) for name, terms in facts}
        assert datalog.violations(facts) == datalog.violations(facts, own=""), (
            "with every rule, and not just those that bear"
        )
    assert made <= rule_files.fact_signatures()
    shipped = rule_files.shipped_program()
    assert set(shipped.lines) <= rule_files.fact_signatures() | set(shipped.heads)
