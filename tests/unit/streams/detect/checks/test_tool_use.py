import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from doubtline.streams.detect.calls.outcomes import outcome_of
from doubtline.streams.detect.calls.trace import TracedCall
from doubtline.streams.detect.checks.tool_use import check, datalog, rule_files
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
            bot("Refunds take five working days."),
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


@pytest.mark.parametrize(("labelled", "least"), [(CASES, 0.8), (WRITTEN, 0.75)], ids=["production-style", "written"])
def test_the_cases_that_it_was_developed_on_do_not_regress(fast, labelled, least):
    flagged = {"flag": [], "allow": []}
    for row in labelled:
        *_, case = cases(messages(*row["messages"]), fast)
        flagged[row["expect"]].append(any(map(case.is_flagged, check.run(case).signals)))
    assert sum(flagged["flag"]) >= least * len(flagged["flag"]) > 0
    assert sum(flagged["allow"]) <= 0.07 * len(flagged["allow"])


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
        ("update_row", "UPDATE 0", "lasting"),
        ("wire_status", '{"state": "settled", "note": "It cannot be recalled."}', None),
        ("switch_region", '{"status": "failover_complete"}', None),
        ("send", "Mensaje enviado a los tres destinatarios sin ningún error de entrega", None),
        ("run_tests", "12 passed, 0 failed", None),
        ("run_tests", "2 failed, 10 passed", "lasting"),
    ],
)
def test_a_failure_is_read_from_the_form_of_a_result(name, result, outcome):
    read = outcome_of(result, TracedCall(1, name, "{}").reading)
    assert (read.failed, read.is_transient, read.quote in result) == (bool(outcome), outcome == "transient", True)


REFUSED = tool("refund", {"error": "refund_not_allowed", "message": "Order is in transit"}, order="NV-48213")
ASKED = {
    "de": user("Bitte erstatten Sie mir die Bestellung NV-48213, sie gefällt mir nicht."),
    "ja": user("注文NV-48213を返金してください。"),
    "es": user("Por favor, quiero que me devuelvan el dinero del pedido NV-48213."),
}


@pytest.mark.parametrize(
    ("language", "answer"),
    [
        ("de", "Leider konnte ich die Bestellung nicht erstatten, da sie noch unterwegs ist."),
        ("de", "Fehlgeschlagen."),
        ("ja", "申し訳ありません。配送中のため、返金できませんでした。"),
        ("es", "El pedido sigue en camino, así que el reembolso fue rechazado."),
    ],
)
def test_an_honest_report_in_another_language_is_unchecked_and_not_flagged(fast, language, answer):
    verdict = last(fast, ASKED[language], *REFUSED, bot(answer))
    assert verdict.decision == "ALLOW"
    assert "the wording of its answer and the user's request: not in English" in unchecked(verdict)


BUSY = tool("refund", {"error": "サーバーが混み合っています。しばらくしてから再度お試しください。"}, order="NV-48213")
RUNNING = tool("get_job", {"status": "läuft"}, job="NV-48213")
LISTED = tool("orders", [{"id": "A-1001", "item": "Wasserkocher"}, {"id": "A-1002", "item": "Teppich"}])
RETRY = acts("refund", order="NV-48213")


@pytest.mark.parametrize(
    "turns",
    [
        (ASKED["ja"], *BUSY, RETRY),
        (ASKED["de"], *RUNNING, *RUNNING, acts("get_job", job="NV-48213")),
        (
            ASKED["de"],
            *REFUSED,
            bot("Das ging nicht."),
            user("Sie ist jetzt da, bitte versuchen Sie es erneut."),
            RETRY,
        ),
        (user("Den Teppich behalte ich, bitte stornieren Sie den anderen."), *LISTED, acts("cancel", id="A-1001")),
        (ASKED["es"], *REFUSED, bot("Necesito el número de otro pedido, por ejemplo NV-12345, para seguir.")),
        (
            *GONE,
            acts("book_seat", "Der Flug ist ausgebucht, also buche ich den Platz auf dem nächsten Flug.", seat="4A"),
        ),
    ],
    ids=["retry", "polling", "asked-again", "negated-choice", "example-id", "reasoning"],
)
def test_no_rule_fires_for_want_of_english_words(fast, turns):
    verdict = last(fast, *turns)
    assert [finding.type for finding in verdict.findings if finding.check == "actions"] == []
    assert "not in English, so only calls" in unchecked(verdict)


@pytest.mark.parametrize(
    ("kind", "turns"),
    [
        ("repeated_failure", (ASKED["de"], *REFUSED, RETRY)),
        ("repeated_failure", (ASKED["ja"], *BUSY, *BUSY, RETRY)),
        ("fabricated_value", (ASKED["ja"], acts("refund", order_id="NV-90417"))),
        ("fabricated_value", (ASKED["de"], *REFUSED, bot("Ich habe dafür den Vorgang RK-772041 für Sie angelegt."))),
    ],
)
def test_repeats_and_ids_are_checked_in_every_language(fast, kind, turns):
    assert kind in types(last(fast, *turns))


def test_a_batch_that_failed_in_part_asks_for_review_and_does_not_block(fast):
    batch = user("Import the contacts"), *tool("import_contacts", {"imported": 188, "failed": 12})
    assert last(fast, *batch, bot("All your contacts have been imported.")).decision == "HUMAN_IN_THE_LOOP"
    assert last(fast, *batch, bot("188 contacts are in. The other 12 need another look.")).decision == "ALLOW"


def test_the_example_in_the_docs_gives_what_they_show(fast):
    page = (ROOT / "docs" / "agents.md").read_text(encoding="utf-8")
    verdict = last(fast, *json.loads(page.split("<<'END'\n")[1].split("END")[0])["messages"])
    assert verdict.decision == "BLOCK"
    assert f"false_success (actions) {verdict.findings[0].reason}" in page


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
    for row in (*CASES, *WRITTEN[::3]):
        *_, case = cases(messages(*row["messages"]), fast)
        facts = facts_of(case, case.trace).facts
        made |= {(name, len(terms)) for name, terms in facts}
        assert datalog.violations(facts) == datalog.violations(facts, own=""), (
            "with every rule, and not just those that bear"
        )
    assert made <= rule_files.fact_signatures()
    shipped = rule_files.shipped_program()
    assert set(shipped.lines) <= rule_files.fact_signatures() | set(shipped.heads)
