import json

from hypothesis import given
from hypothesis import strategies as st

from doubtline.streams.detect.evidence.index import EvidenceIndex, excerpts_of, length
from doubtline.streams.detect.evidence.premise import Languages, PremiseBuilder
from doubtline.streams.detect.text.claims import read_statements

PLAYERS = ["Abara", "Brandt", "Costa", "Dimov", "Eriksen", "Farouk", "Gallo", "Horvat", "Ito", "Jansen"]


def premise(evidence, claim, language="en"):
    index = EvidenceIndex(excerpts_of(evidence, "context 1", "context", 0))
    return PremiseBuilder(index, index.excerpts, "", Languages(language, language)).build(
        read_statements(claim)[0], frozenset()
    )


def event(minute, player):
    team = {"id": 650, "name": "Dunwick", "logo": "https://media.example.com/football/teams/650.png"}
    assist = {"id": None, "name": None}
    return {
        "time": {"elapsed": minute},
        "team": team,
        "player": {"id": 53603, "name": player},
        "assist": assist,
        "type": "Goal",
        "detail": "Normal Goal",
        "comments": None,
    }


def test_a_nested_record_stays_whole_with_its_path_and_without_its_links():
    events = [event(7 * number + 3, player) for number, player in enumerate(PLAYERS)]
    found = premise(json.dumps({"events": events}), "Dimov scored for Dunwick in minute 25.")
    assert "events: time elapsed: 24; team name: Dunwick; player name: Dimov; type: Goal" in found.text
    assert "https" not in found.text
    assert json.loads(found.spans[0].passage.quote) == events[3]


def test_small_data_is_read_whole_although_it_shares_no_word():
    assert premise('{"sky": "sunny", "wind": "calm"}', "It is snowing.").text == "Source: sky: sunny; wind: calm."


def test_a_compound_finds_its_parts_in_another_language():
    filler = " ".join(f"Der Bus nach {name} fährt am Marktplatz ab und hält überall." for name in PLAYERS * 6)
    found = premise(f"{filler} Die Frist für eine Kündigung ist lang. {filler}", "Es gibt keine Kündigungsfrist.", "de")
    assert found.spans[0].passage.quote == "Die Frist für eine Kündigung ist lang."


leaves = st.none() | st.booleans() | st.integers(0, 99) | st.sampled_from([*PLAYERS, "a long remark. " * 9, ""])
trees = st.recursive(
    leaves,
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["id", "name", "value", "goal", ""]), inner),
    max_leaves=40,
)


@given(st.lists(trees, min_size=1, max_size=6))
def test_any_json_gives_a_short_premise_and_verbatim_quotes(tree):
    text = json.dumps(tree)
    found = premise(text, "Costa scored goal 17.")
    assert length(found.text) < 320
    assert all(each.passage.quote in text for each in found.spans)
