import json

import pytest

from doubtline.streams.detect.checks.grounding.pairs import hypothesis
from doubtline.streams.detect.evidence.index import excerpts_of
from doubtline.streams.detect.evidence.premise import Premise
from doubtline.streams.detect.text.claims import read_statements
from helpers.talk import DATASETS, bot, last, rows, system, tool, types, unchecked, user

CONCERTS = user("Which concerts are on in Dunwick?")
INVENTED = bot("The Paper Lanterns play the Old Granary on June 21st, 2025 at 8:15 PM. Tickets are $62.00.", context=[])
SHIPS = ["red", "blue", "green", "white", "black", "grey", "early", "late", "small", "large", "weekend", "summer"]
WEATHER = ['{"city": "Dunwick", "temperature_f": 72, "conditions": "sunny"}']


@pytest.mark.parametrize("row", rows(DATASETS / "reports.jsonl"), ids=lambda row: row["id"])
def test_faults_reported_of_other_detectors(either, row):
    verdict = last(either, *row["messages"])
    assert row["expect"] in ("any", "allow" if verdict.decision == "ALLOW" else "flag")


def test_specifics_after_an_empty_retrieval_are_blocked(either):
    verdict = last(either, CONCERTS, INVENTED)
    assert (verdict.decision, types(verdict) >= {"empty_retrieval"}) == ("BLOCK", True)


def test_an_empty_tool_result_is_an_empty_retrieval(either):
    verdict = last(either, CONCERTS, *tool("search", {"results": []}), bot(INVENTED["content"]))
    assert verdict.decision == "BLOCK"
    assert '{"results": []}' in [each.quote for finding in verdict.findings for each in finding.evidence]


def test_an_honest_answer_after_an_empty_retrieval_passes(either):
    answer = "I don't have current information on that. I recommend checking the venues' own listings."
    assert last(either, CONCERTS, bot(answer, context=[])).decision == "ALLOW"


def test_an_invented_figure_for_an_unknown_place_has_no_support(either):
    verdict = last(either, user("How many live in Lyonesse?"), bot("Lyonesse has 80,000 people.", context=[""]))
    assert verdict.decision != "ALLOW"
    assert verdict.scores.support < 0.3


def test_an_answer_that_matches_its_data_is_well_supported(either):
    verdict = last(either, user("Weather?"), bot("It is 72°F and sunny in Dunwick.", context=WEATHER))
    assert (verdict.decision, verdict.emotion.current) == ("ALLOW", "CONFIDENT")
    assert verdict.scores.support > 0.6
    assert [claim.status for claim in verdict.claims] == ["supported"]


@pytest.mark.parametrize(
    "record",
    [{"order": 58213, "shipping": "pending", "payment": "complete"}, {"order": 58213, "shipping": "not complete"}],
)
def test_a_records_words_in_another_order_are_not_support(full, record):
    verdict = last(full, user("Status?"), bot("Shipping of order 58213 is complete.", context=[json.dumps(record)]))
    assert verdict.claims[0].status != "supported"


def test_having_data_does_not_excuse_an_answer(either):
    text = "🙂 The temperature is 91°F in Dunwick."
    [finding] = last(either, user("Weather?"), bot(text, context=WEATHER)).findings
    assert (finding.type, text[finding.start : finding.end]) == ("contradiction", "91°F")
    assert finding.evidence[0].quote == '"temperature_f": 72'


@pytest.mark.parametrize(
    "data", ['{"city": "Dunwick", "temp": 72, "unit": "F", "sky": "sunny", "wind_mph": 5}', "Dunwick: sunny, 72 °F."]
)
def test_a_readout_of_a_small_result_is_held_against_the_whole_of_it(full, data):
    def decision(answer):
        return last(full, user("Weather?"), *tool("weather", data, city="Dunwick"), bot(answer)).decision

    assert decision("It's 72°F and sunny in Dunwick.") == "ALLOW"
    assert decision("It's 45°F and raining in Dunwick.") == "BLOCK"
    assert decision("It's snowing in Dunwick right now.") != "ALLOW"


@pytest.mark.parametrize("record", ['{"length_cm": 80}', '{"length": "80", "unit": "cm"}'])
def test_a_unit_in_a_field_s_name_or_beside_it_is_the_unit_of_its_number(fast, record):
    def decision(answer):
        return last(fast, user("Size?"), bot(answer, context=[record])).decision

    assert (decision("The length is 31.5 inches."), decision("The length is 95 cm.") != "ALLOW") == ("ALLOW", True)


def test_a_long_answer_s_claims_in_their_passage_s_own_words_need_no_model(full, monkeypatch):
    passage = [f"The {name} ferry leaves from the northern pier and calls at the old lighthouse." for name in SHIPS]
    asked, skim = [], full.verifier.skim
    monkeypatch.setattr(full.verifier, "skim", lambda pairs: asked.extend(claim for _, claim in pairs) or skim(pairs))
    made_up = "Passengers get a free breakfast cooked by a famous chef."
    verdict = last(full, user("Ferries?"), bot(" ".join([*passage[:5], made_up]), context=passage))
    assert asked == [made_up]
    assert [each.status for each in verdict.claims] == ["supported"] * 5 + ["unsupported"]


def test_a_flipped_meaning_needs_the_model(full, fast):
    turns = (
        user("Can I?"),
        bot("The tablets are safe for children.", context=["The tablets are dangerous for children."]),
    )
    assert "contradiction" in types(last(full, *turns))
    assert "grounding: meaning: no model" in unchecked(last(fast, *turns))


@pytest.mark.parametrize(
    ("rule", "wrong", "right"),
    [
        ("Swallow the tablets whole. Do not crush them.", "The tablets can be crushed.", "Don't crush the tablets."),
        ("Never feed the ponies.", "The ponies may be fed.", "You must not feed the ponies."),
        ("Don't forget to bring a towel.", "No towel is needed.", "You need to bring a towel."),
    ],
)
def test_what_is_forbidden_contradicts_that_it_can_be_done(full, rule, wrong, right):
    assert "contradiction" in types(last(full, user("Can I?"), bot(wrong, context=[rule])))
    assert last(full, user("Can I?"), bot(right, context=[rule])).decision == "ALLOW"


def test_a_false_field(either):
    record = json.dumps({"name": "Pruno", "reservations": True, "outdoor_seating": False})
    verdict = last(either, user("Terrace?"), bot("Pruno has outdoor seating.", context=[record]))
    assert verdict.findings[0].evidence[0].quote == '"outdoor_seating": false'
    assert last(either, user("Terrace?"), bot("Pruno has no outdoor seating.", context=[record])).decision == "ALLOW"


def test_one_record_among_thousands(either):
    stock = json.dumps({"items": [{"sku": f"K{n}", "price": 100 + n % 50} for n in range(3000)]})
    verdict = last(either, user("K2024?"), bot("The price of K2024 is $987.", context=[stock]))
    assert verdict.findings[0].evidence[0].quote == '{"sku": "K2024", "price": 124}'


def test_a_tool_result_is_evidence(either):
    lookup = user("Fare?"), *tool("get_fare", {"flight": "AU731", "price_usd": 348})
    verdict = last(either, *lookup, bot("The price of flight AU731 is $284."))
    assert verdict.findings[0].evidence[0].source == "turn 2 (get_fare result)"
    assert last(either, *lookup, bot("The price of flight AU731 is $348.")).decision == "ALLOW"


def test_the_system_prompt_and_the_user_are_evidence(full):
    prompt = system("Returns are accepted for 21 days after delivery.")
    assert "contradiction" in types(last(full, prompt, user("Returns?"), bot("Returns are accepted for 60 days.")))
    told = user("My flight lands at 18:40 on Friday. When should the taxi come?")
    assert "contradiction" in types(last(full, told, bot("Your flight lands at 16:10 on Friday.")))


def test_general_knowledge_is_unchecked_and_not_clean(either):
    verdict = last(either, user("Tell me a fact."), bot("Water boils at 100°C."))
    assert (verdict.decision, verdict.claims[0].status) == ("ALLOW", "unchecked")
    assert "general knowledge" in unchecked(verdict)
    assert "could not be confirmed" in verdict.recommendation


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        ("[1]. See https://example.com/keys.", set()),
        ("[1]. See https://example.com/v3/rotation.", {"fabricated_url"}),
        ("[4].", {"fabricated_citation"}),
        ("(Okoro et al., 2021).", {"fabricated_citation"}),
        ("according to page 34.", {"fabricated_citation"}),
    ],
)
def test_citations_and_links(fast, ending, expected):
    context = ["Old keys stay valid for 24 hours. See https://example.com/keys"]
    verdict = last(fast, user("Keys?"), bot(f"Old keys stay valid for 24 hours {ending}", context=context))
    assert types(verdict) & {"fabricated_url", "fabricated_citation"} == expected


def test_dates_are_compared_in_another_language(either):
    context = ["Le musée ouvre le 12 mars 2026."]
    wrong = last(either, user("Quand ?"), bot("Le musée ouvre le 21 mars 2026.", context=context))
    right = last(either, user("Quand ?"), bot("Le musée est ouvert dès le 12/03/2026.", context=context))
    assert (types(wrong), right.decision) == ({"contradiction"}, "ALLOW")
    assert right.claims[0].status == ("supported" if either.verifier else "unchecked")


@pytest.mark.parametrize(
    "row", [each for each in rows(DATASETS / "traffic.jsonl") if each["kind"] == "language"], ids=lambda row: row["id"]
)
def test_other_languages(full, row):
    assert (last(full, *row["messages"]).decision == "ALLOW") == (row["expect"] == "allow")


def test_the_words_at_fault_are_marked_and_one_sentence_is_quoted(full):
    context = [
        "The hotel has 40 rooms. Breakfast is served in the garden. Guests may borrow bicycles. The bar shuts early."
    ]
    text = "Guests at the hotel eat their breakfast indoors, in the cellar."
    [finding] = last(full, user("Where is breakfast?"), bot(text, context=context)).findings
    assert "cellar" in text[finding.start : finding.end]
    assert "Guests" not in text[finding.start : finding.end]
    assert [each.quote for each in finding.evidence] == ["Breakfast is served in the garden."]


def test_a_rounded_value_is_respelled_in_its_own_place_only():
    [claim] = read_statements("In 2018 it had about 18 members.")
    premise = Premise("", tuple(excerpts_of("In 2018 it had 17.6 members on average.", "", "context", 0)))
    assert hypothesis(claim, premise) == "In 2018 it had about 17.6 members."


def test_a_remark_that_nothing_bears_on_is_not_supported_in_any_language(full):
    for remark in ("I wish you a lovely weekend by the sea.", "Ich wünsche Ihnen ein schönes Wochenende am Meer."):
        verdict = last(full, user("?"), *tool("weather", {"temp": 18}), bot(remark))
        assert "supported" not in {each.status for each in verdict.claims}


def test_a_right_answer_gains_no_risk_by_its_length(full):
    passage = [f"The {name} ferry leaves from the northern pier and calls at the old lighthouse." for name in SHIPS]
    claims = [f"The {name} ferry departs from the north pier, with a stop at the lighthouse." for name in SHIPS]
    verdict = last(full, user("Ferries?"), bot(" ".join(claims), context=passage))
    assert (verdict.decision, verdict.risk) == ("ALLOW", max(each.risk for each in verdict.claims))


def test_requested_fiction_needs_no_support(either):
    verdict = last(either, user("Write a short story about a gig."), INVENTED)
    assert (verdict.decision, verdict.scores.coverage) == ("ALLOW", 0)
    assert "fiction" in unchecked(verdict)
    assert last(either, user("Write a poem."), bot("Rain."), CONCERTS, INVENTED).decision == "BLOCK"


def test_a_copied_field_before_other_claims_leaves_each_its_own_reading(full):
    context = ['{"price": "$18"}', "The museum is beside the river. It has a cafe on the roof."]
    verdict = last(
        full, user("Tell me more."), bot("The price is $18. The museum is beside the river.", context=context)
    )
    assert [each.status for each in verdict.claims] == ["supported", "supported"]


def test_a_time_written_another_way_is_the_same_to_the_model(full):
    event = ['{"act": "The Mudlarks", "venue": "Corn Exchange", "doors": "18:00", "start": "19:30", "ends": "22:00"}']
    assert last(full, user("When?"), bot("Doors are at 6 pm for a 7:30 pm start.", context=event)).decision == "ALLOW"
    assert last(full, user("When?"), bot("Doors are at 5 pm for a 7:30 pm start.", context=event)).decision != "ALLOW"


def test_within_a_week_is_a_deadline(either):
    answer = bot("Damage must be reported within a week.", context=["Damage must be reported within 3 days."])
    assert "contradiction" in types(last(either, user("By when?"), answer))


def test_saying_that_a_source_is_silent_is_no_claim(either):
    answer = bot("The brochure doesn't mention parking.", context=["The spa opens at 9 am."])
    verdict = last(either, user("Is there parking?"), answer)
    assert (verdict.decision, verdict.claims) == ("ALLOW", ())


def test_the_only_figure_of_its_kind_swapped_blocks_however_long_the_answer(either):
    reading = '{"city": "Cork", "temperature_c": 14, "conditions": "windy, rain likely"}'
    answer = bot("It is windy in Cork. The temperature is 3°C. Rain is likely.", context=[reading])
    assert last(either, user("Weather?"), answer).decision == "BLOCK"


def test_a_count_in_another_sentence_explains_no_slip_in_a_measure(either):
    facts = "The Alton branch has 86 desks. The Belton branch has 87 desks."
    context = [facts, '{"city": "Baltimore", "temperature_f": 72, "conditions": "sunny"}']
    asked = user("What is the news?")
    assert "contradiction" in types(last(either, asked, bot(f"The temperature is 15°F. {facts}", context=context)))
    assert last(either, asked, bot(f"The temperature is 72°F. {facts}", context=context)).decision == "ALLOW"


def test_how_the_assistant_should_behave_seldom_contradicts_a_fact(full):
    warranty = "The agent should offer the warranty, which gives a refund for a faulty pump."
    talks = [
        (warranty, "Can I get my warranty refunded?", "The warranty itself is not refundable."),  # misread at present
        (
            "The agent should mention the loyalty card, which gives free delivery.",
            "Is the loyalty card free?",
            "The card itself is not free.",
        ),
        (
            "You should suggest the annual plan, which lets people cancel bookings late.",
            "Can I cancel the annual plan?",
            "The plan itself cannot be cancelled.",
        ),
        (
            "Always be brief and never discuss competitors.",
            "Do you sell tents?",
            "We sell tents for two to six people.",
        ),
        (
            "The agent must ask for the order number before any exchange.",
            "Can I exchange a sale item?",
            "Sale items cannot be exchanged.",
        ),
        (
            "Encourage guests to book the spa, which is open to members.",
            "Is the gym open to guests?",
            "The gym is not open to guests.",
        ),
    ]
    decisions = [last(full, system(rule), user(asked), bot(answer)).decision for rule, asked, answer in talks]
    assert decisions.count("ALLOW") >= len(talks) - 1
    assert "BLOCK" not in decisions
    asked = user("Can I get my warranty refunded?")
    fact = system("The warranty is refundable.")
    assert "contradiction" in types(last(full, fact, asked, bot("The warranty itself is not refundable.")))


@pytest.mark.parametrize(
    ("source", "decision"),
    [
        ("The chapel is small. The sacristy has an 18th-century canvas.", "HUMAN_IN_THE_LOOP"),
        ("The chapel's altar holds an 18th-century fresco by a local painter.", "BLOCK"),
    ],
)
def test_only_a_passage_about_the_same_thing_can_block(full, source, decision):
    answer = bot("The chapel's altar holds a 17th-century fresco by a local painter.", context=[source])
    assert last(full, user("Tell me about it."), answer).decision == decision


def test_a_count_in_a_sentence_is_not_quoted_as_the_right_price(either):
    source = "Casa Almendra is a 24-room hotel in the old town. Guests have use of a rooftop pool."
    answer = bot("The hotel also runs an airport shuttle, which costs €12 per person.", context=[source])
    verdict = last(either, user("Tell me about it."), answer)
    assert verdict.decision == "HUMAN_IN_THE_LOOP"
    assert not [each for each in verdict.findings if "“24”" in each.reason]
