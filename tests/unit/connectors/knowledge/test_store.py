import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from doubtline.connectors.knowledge.embedding import MiniLm
from doubtline.connectors.knowledge.feedback import consolidate, log_feedback, standings
from doubtline.connectors.knowledge.files import Chunk
from doubtline.connectors.knowledge.store import KnowledgeStore
from doubtline.streams.policy import parse_policy
from helpers.talk import bot, last, review_of, tool, types, unchecked, user

CHUNKS = [
    Chunk("returns", "Returns", "Clothing can be returned within 30 days of delivery."),
    Chunk("basic", "Plans > Basic", "The monthly price is $5."),
    Chunk("team", "Plans > Team", "The monthly price is $9."),
    Chunk("pets", "", "Are dogs allowed? No, animals may not enter the shop."),
    Chunk("雨", "", "雨天时商店照常营业。"),
]
ASK = user("Can I send clothing back?")
FEES = [{"id": "fees", "text": "The late fee is $40."}, {"id": "idle", "text": "Parking lies behind the shop."}]


@pytest.fixture(scope="module")
def embedder():
    return MiniLm()


def store_of(folder, embedder=None):
    store = KnowledgeStore(folder / "store.db", embedder)
    store.put("shop.md", CHUNKS)
    list(store.embed(store.lacking_vectors(embedder), embedder) if embedder else ())
    return store


@pytest.fixture
def informed(either, embedder, tmp_path):
    return replace(either, knowledge=store_of(tmp_path, either.verifier and embedder))


def found(store, query):
    with store.snapshot() as snapshot:
        return [each.id for each in snapshot.search([query], 3)[0]]


def values_after(store, *events):
    with store.database.write() as db:
        for event in events:
            log_feedback(db, event)
    consolidate(store.database)
    with store.database.read() as db:
        return {name: each.q_value for name, each in standings(db).items() if each.answers}


def test_a_claim_is_checked_against_the_chunk_on_its_subject_which_is_cited(informed):
    wrong = last(informed, ASK, bot("Clothing can be returned within 60 days of delivery."), may_quote=CHUNKS)
    [evidence] = wrong.findings[0].evidence
    assert (wrong.decision, evidence.source, evidence.quote) == ("BLOCK", "knowledge returns", CHUNKS[0].text)
    assert [(each.id, each.relation) for each in wrong.sources] == [("returns", "contradicts")]
    right = last(informed, user("How much is Team?"), bot("The monthly price of Team is $9."))
    assert (right.decision, right.claims[0].status, right.sources[0].id) == ("ALLOW", "supported", "team")


def test_a_figure_is_not_borne_out_by_those_of_other_things(fast, tmp_path):
    months = {"Coupons": 3, "Vouchers": 6, "Loyalty points": 18}
    chunks = [Chunk(name, "", f"{name} expire after {count} months.") for name, count in months.items()]
    (store := KnowledgeStore(tmp_path / "store.db")).put("terms.md", chunks)
    answers = {count: bot(f"Coupons expire after {count} months.") for count in (3, 6, 9, 18)}
    verdicts = {n: last(replace(fast, knowledge=store), ASK, each, may_quote=chunks) for n, each in answers.items()}
    assert [count for count, each in verdicts.items() if each.decision == "ALLOW"] == [3]


def test_what_the_store_is_silent_on_is_unchecked_unless_it_is_called_complete(informed):
    turns = user("How many live in Atlantis?"), bot("Atlantis has 50,000 inhabitants.")
    verdict = last(informed, *turns)
    assert (verdict.decision, verdict.sources, "general knowledge" in unchecked(verdict)) == ("ALLOW", (), True)
    assert types(last(replace(informed, policy=parse_policy("knowledge.complete = true")), *turns)) == {"unsupported"}


def test_the_answer_s_own_data_outranks_the_store_and_the_store_makes_up_for_an_empty_search(informed):
    said = "Clothing can be returned within 60 days of delivery."
    assert last(informed, ASK, bot(said, context=[said])).decision == "ALLOW"
    assert last(informed, ASK, *tool("policy", said), bot(said)).decision == "ALLOW"
    assert last(informed, ASK, bot(CHUNKS[0].text, context=[])).decision == "ALLOW"


def test_search_goes_by_meaning_with_the_model_and_by_stems_without(tmp_path, embedder):
    store, words = store_of(tmp_path, embedder), KnowledgeStore(tmp_path / "store.db")
    assert (found(store, "bring my puppy")[0], found(words, "bring my puppy")) == ("pets", [])
    assert (found(words, "RETURNING"), found(words, "商店")) == (["returns"], ["雨"])


def test_no_query_is_taken_for_syntax(tmp_path):
    store = store_of(tmp_path)

    @given(st.lists(st.sampled_from([*'"*^:-+(){}, \0²_', "NEAR", " AND ", "text"])).map("".join))
    def holds(noise):
        assert found(store, f"{noise} NOT (clothing")[0] == "returns"

    holds()


def test_a_running_detector_sees_changes_and_its_digest_says_so(tmp_path, fast):
    detector, other = replace(fast, knowledge=store_of(tmp_path)), KnowledgeStore(tmp_path / "store.db")
    turns = ASK, bot(said := "Clothing can be returned within 60 days of delivery.")
    before = last(detector, *turns, may_quote=CHUNKS)
    assert not other.put("shop.md", CHUNKS)
    assert last(detector, *turns, may_quote=CHUNKS) == before
    other.put("shop.md", [Chunk("new", "", said)])
    after = last(detector, *turns)
    assert (before.decision, after.decision, len({before.policy, after.policy, fast.digest})) == ("BLOCK", "ALLOW", 3)
    other.remove(["shop.md"])
    assert (found(other, "clothing"), b"lothing" in (tmp_path / "store.db").read_bytes()) == ([], False)


@pytest.mark.parametrize("table", ["chunks", "versions"])
def test_a_damaged_store_costs_only_its_own_part(tmp_path, fast, table):
    detector = replace(fast, knowledge=store_of(tmp_path))
    with closing(sqlite3.connect(tmp_path / "store.db")) as db:
        db.execute(f"DROP TABLE {table}")
    verdict = last(detector, ASK, bot("The late fee is $75.", context=FEES), may_fail=True)
    assert (verdict.decision, "knowledge store cannot be read" in unchecked(verdict)) == ("BLOCK", True)


def test_verdicts_and_reviews_move_a_chunk_once_each(tmp_path, fast):
    store = KnowledgeStore(tmp_path / "store.db")
    good = last(fast, ASK, bot("The late fee is $40.", context=FEES))
    assert values_after(store, good, good) == {"fees": 0.55}
    again = last(replace(fast, knowledge=store), ASK, bot("The late fee is $40.", context=FEES))
    assert (again.id != good.id, values_after(store, again)) == (True, {"fees": 0.55})
    confirmed = review_of(good, "confirmed")
    assert values_after(store, confirmed, confirmed) == {"fees": 0.425}, "it bore a wrong answer out"
    assert values_after(store, review_of(good, "open", 3), confirmed) == {"fees": 0.55}, "an undo leaves no trace"


@pytest.mark.parametrize(("outcome", "value"), [("open", 0.45), ("confirmed", 0.3825), ("dismissed", 0.55)])
def test_the_chunk_behind_a_flagged_claim_is_blamed_and_one_that_contradicted_it_is_not(tmp_path, fast, outcome, value):
    store = KnowledgeStore(tmp_path / "store.db")
    answer = "The late fee is $75. Parking costs $12 an hour on Sundays at Marlow Yard."
    verdict = last(fast, ASK, bot(answer, context=FEES))
    assert types(verdict) == {"contradiction", "unsupported"}
    assert values_after(store, review_of(verdict, outcome), verdict) == {"idle": value}


def test_feedback_changes_nothing_until_it_is_consolidated_and_old_versions_stay(tmp_path, fast):
    store = store_of(tmp_path)
    detector = replace(fast, knowledge=store)
    digest, verdict = detector.digest, last(fast, ASK, bot("The monthly price is $5.", context=[CHUNKS[1]._asdict()]))
    with store.database.write() as db:
        log_feedback(db, review_of(verdict, "confirmed"))
    assert (found(store, "monthly price"), detector.digest) == (["basic", "team"], digest)
    assert consolidate(store.database) == (1, 1, {"basic": (0.5, 0.425)})
    assert (found(store, "monthly price"), detector.digest == digest) == (["team", "basic"], False)
    assert consolidate(store.database) == (1, 0, {})
    pinned = KnowledgeStore(tmp_path / "store.db", version=0)
    assert (found(pinned, "monthly price"), replace(fast, knowledge=pinned).digest) == (["basic", "team"], digest)
