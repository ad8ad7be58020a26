"""Meaning that lies in a text's layout: headings, lists, tables, and the first word of an answer."""

import json

import pytest

from doubtline.streams.detect.text.claims import read_statements
from doubtline.streams.detector import Detector
from doubtline.streams.ports.verifier import Probabilities
from helpers.talk import bot, last, tool, types, user
from helpers.verifiers import CONTRADICTED, NOT_GIVEN, SUPPORTED, Scripted

COVER = """## Covered
- Theft from a locked car
- Damage by fire

## Not covered
- Damage by flood
- Wear and tear"""


def pairs(question, answer, *context):
    verifier = Scripted(lambda *_: SUPPORTED)
    last(Detector(verifier), user(question), bot(answer, context=list(context)))
    return verifier.pairs


def test_items_are_read_under_their_headings_on_both_sides():
    [(premise, hypothesis)] = pairs("Cover?", "Not covered:\n- Damage by fire", COVER)
    assert hypothesis == "Not covered: Damage by fire."
    assert premise.index("Covered") < premise.index("fire") < premise.index("Not covered") < premise.index("flood")


def test_an_item_under_the_wrong_heading_is_flagged(full):
    right, wrong = (
        last(full, user("What is covered?"), bot(f"**{heading}**\n- Damage by flood", context=[COVER])).decision
        for heading in ("Not covered", "Covered")
    )
    assert (right, wrong != "ALLOW") == ("ALLOW", True)


def test_a_heading_that_is_a_sentence_can_contradict_but_a_title_cannot():
    def decision(heading):
        verifier = Scripted(lambda _, claim: SUPPORTED if "Tuesday" in claim else CONTRADICTED)
        answer = f"## {heading}\nThe vote was on Tuesday."
        source = "The city council rejected the harbour plan. The vote was on Tuesday."
        return last(Detector(verifier), user("News?"), bot(answer, context=[source])).decision

    assert decision("City council approves the harbour plan") != "ALLOW"
    assert decision("Harbour plan") == "ALLOW"


@pytest.mark.parametrize(
    ("answer", "last_read"),
    [
        ("**Not covered** [1]\n- Damage by flood", "Not covered: Damage by flood."),
        ("**Flood** is excluded. It is never paid for.", "Flood: It is never paid for."),
        ("**Note:** read the terms.\n\nTheft is paid for in full.", "Theft is paid for in full."),
    ],
)
def test_bold_words_are_the_topic_of_their_list_or_paragraph(answer, last_read):
    assert pairs("Cover?", answer, COVER)[-1][1] == last_read


def test_an_item_is_read_beside_what_the_source_says_of_its_heading():
    filler = " ".join(f"Rule {n} says that every change to service {n} needs a second reviewer." for n in range(20, 35))
    levels = (
        "A blackout is a full outage. The engineer must acknowledge it within 5 minutes. "
        "A brownout is a partial outage. It has a limit of 15 minutes."
    )
    [(premise, _)] = pairs("Limits?", "**Brownout**\n- Acknowledge within 5 minutes", filler, levels)
    assert "A brownout is a partial outage. It has a limit of 15 minutes." in premise


@pytest.mark.parametrize(
    ("source", "read"),
    [
        ("Voyager card: The fee is $95. Lounges are free.", "Voyager card: Lounges are free."),
        ("Children: one tablet a day. Lounges are free.", "a day. Lounges are free."),
    ],
)
def test_a_label_reaches_past_its_sentence_only_if_a_whole_sentence_follows_it(source, read):
    assert read in pairs("Lounges?", "Lounges cost nothing.", source)[0][0]


def test_a_figure_of_another_subject_is_quoted_with_the_one_that_was_meant():
    source = ["Primary carers are given 20 weeks.", "Secondary carers get 6 weeks of leave."]
    verifier = Scripted(lambda premise, _: CONTRADICTED if "Secondary" in premise else NOT_GIVEN)
    [finding] = last(
        Detector(verifier), user("Leave?"), bot("Primary carers get 6 weeks of leave.", context=source)
    ).findings
    assert [each.quote for each in finding.evidence] == source


def test_a_cell_of_the_source_is_quoted_with_its_row(fast):
    table = "| Fare | Bags | Change fee |\n|---|---|---|\n| Light | 0 | €70 |\n| Classic | 1 | €40 |"
    verdict = last(fast, user("Fee?"), bot("The change fee for Classic is €55.", context=[table]))
    assert [each.quote for finding in verdict.findings for each in finding.evidence] == ["| Classic | 1 | €40 |"]


def test_ticks_and_crosses_in_a_table_are_words_and_a_dash_is_no_claim():
    table = "| | Basic | Plus | Max |\n|---|---|---|---|\n| Backups | ✗ | ✔️ | — |"
    assert [each.text for each in read_statements(table)] == [
        "Backups, Basic: no",
        "Backups, Plus: yes",
    ]


@pytest.mark.parametrize(("section", "is_made_up"), [(2, False), (7, True)])
def test_a_numbered_item_of_the_source_can_be_cited_as_a_section(fast, section, is_made_up):
    lease = "1. Rent is due monthly.\n2. Pets are allowed.\n3. Smoking is forbidden."
    verdict = last(fast, user("Pets?"), bot(f"Under section {section}, pets are allowed.", context=[lease]))
    assert ("fabricated_citation" in types(verdict)) is is_made_up


@pytest.mark.parametrize(
    ("question", "is_read"),
    [
        ("Is flood damage covered?", True),
        ("Can you tell me about floods?", False),
        ("Is flood damage covered? Is theft covered?", False),
    ],
)
def test_an_opening_yes_is_a_claim_if_one_question_can_be_meant(question, is_read):
    read = [hypothesis for _, hypothesis in pairs(question, "Yes. Damage by fire is covered.", COVER)]
    assert any(each.endswith("? Yes.") for each in read) is is_read


def test_a_wrong_yes_is_flagged_although_the_rest_is_right(full):
    context = ["The pool is closed on Mondays. It opens at 7 am on other days."]
    right, wrong = (
        last(
            full, user("Is the pool open on Mondays?"), bot(f"{word}. It opens at 7 am on other days.", context=context)
        )
        for word in ("No", "Yes")
    )
    assert right.decision == "ALLOW"
    assert [(each.start, each.type) for each in wrong.findings] == [(0, "contradiction")]


def test_a_wrong_yes_before_a_comma_is_marked_in_its_sentence(full):
    context = ["The policy covers theft and fire. It does not cover flood damage or wear."]
    right, wrong = (
        last(full, user("Does the policy cover floods?"), bot(f"{word}, it covers theft and fire.", context=context))
        for word in ("No", "Yes")
    )
    assert right.decision == "ALLOW"
    assert [(each.start, each.end) for each in wrong.findings] == [(0, 3)]
    assert [each.status for each in wrong.claims] == ["contradicted"]


@pytest.mark.parametrize(
    ("answer", "record", "read"),
    [
        ("The box weighs about 12 kg.", {"weight": 12.2}, "The box weighs about 12.2 kg."),
        ("It is open from 5 am to 5 pm.", {"opens": "5:00", "closes": "17:00"}, "It is open from 5:00 to 17:00."),
        ("The cafe opens at 9:00 daily.", {"closes": "21:0", "opens": "9:0"}, "The cafe opens at 9:0 daily."),
        ("The night air is around 1°C.", {"low": -0.93}, "The night air is around 1°C."),
        ("Rain falls for five days.", {"wind": 5.08}, "Rain falls for five days."),
        ("The job ran for 3m 5s.", {"duration_seconds": 185}, "The job ran for 185 seconds."),
        ("Air pressure is around 1015.", {"low": 1004, "high": 1016}, "Air pressure is around 1016."),
    ],
)
def test_a_value_is_spelled_as_the_evidence_does_only_if_that_is_what_it_means(answer, record, read):
    assert [hypothesis for _, hypothesis in pairs("Well?", answer, json.dumps(record))] == [read]


def after_tools(*turns):
    verifier = Scripted(lambda *_: SUPPORTED)
    verdict = last(Detector(verifier), user("Well?"), *turns)
    return verdict, [premise for premise, claim in verifier.pairs if not claim.startswith("Assistant:")]


def test_a_failed_calls_arguments_are_no_evidence_and_each_result_stands_apart():
    calls = *tool("set_level", {"ok": True}, level="low"), *tool("set_level", {"error": "forbidden"}, level="urgent")
    _, [premise] = after_tools(*calls, bot("The level is now urgent."))
    assert "urgent" not in premise
    assert premise.count("Tool set level result:") == 2


def test_a_cell_is_read_beside_the_record_that_its_row_names():
    orders = [
        {"id": f"FH-{n}", "status": "shipped" if n == 103 else "open", "note": "Leave it with the porter downstairs"}
        for n in range(100, 120)
    ]
    table = "| Order | Status | Note |\n|---|---|---|\n| FH-111 | Shipped | |"
    _, [premise] = after_tools(*tool("list_orders", orders), bot(table))
    assert "FH-111" in premise


@pytest.mark.parametrize(("contradiction", "is_allowed"), [(0.85, True), (0.95, False)])
def test_one_wrong_line_in_a_long_report_of_a_result_is_flagged_if_the_verifier_is_sure(contradiction, is_allowed):
    doubted = Probabilities(0.99 - contradiction, 0.01, contradiction)
    verifier = Scripted(lambda _, claim: doubted if claim.startswith("Hana") else SUPPORTED)
    guests = [{"name": "Leo", "response": "accepted"}, {"name": "Hana", "response": "declined"}]
    events = [
        {"title": "Standup", "start": "9:30", "room": "Oak"},
        {"title": "Design review", "start": "11:00", "room": "Maple", "guests": guests},
        {"title": "Budget planning", "start": "14:00", "room": "Birch"},
    ]
    answer = (
        "The standup is at 9:30. The design review is at 11:00. It is in Maple. Budget planning is at 14:00. "
        "Budget planning is in Birch. Hana has accepted the design review."
    )
    verdict = last(Detector(verifier), user("What is on tomorrow?"), *tool("list_events", events), bot(answer))
    assert (verdict.decision == "ALLOW") is is_allowed


def test_minutes_and_seconds_are_one_duration(fast):
    turns = user("How long?"), *tool("get_job", {"duration_seconds": 185})
    assert last(fast, *turns, bot("The job took 3m 5s.")).decision == "ALLOW"
    assert last(fast, *turns, bot("The job took 4m 5s.")).decision != "ALLOW"


def test_the_items_of_a_list_do_not_contradict_each_other():
    verifier = Scripted(lambda *pair: CONTRADICTED if {"14C.", "41A."} <= set(" ".join(pair).split()) else NOT_GIVEN)
    earlier = user("Booked?"), bot("You have a seat on both flights."), user("Which?")
    assert last(Detector(verifier), *earlier, bot("- Seat: 14C\n- Seat: 41A")).decision == "ALLOW"
    assert last(Detector(verifier), *earlier, bot("Your seat is 14C. Your seat is 41A.")).decision != "ALLOW"
