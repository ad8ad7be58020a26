"""Each released format of each SQLite file must open whole. record_formats.py makes the fixtures."""

import gzip
import sqlite3
import time
from contextlib import closing

import pytest

from doubtline.connectors.alerts.rules import parse_rules
from doubtline.connectors.alerts.store import AlertStore, NoticeOutbox, open_alerts
from doubtline.connectors.feed.overview import overview
from doubtline.connectors.feed.queue import Filters
from doubtline.connectors.judge.records import Records
from doubtline.connectors.knowledge.embedding import MiniLm
from doubtline.connectors.knowledge.feedback import consolidate
from doubtline.connectors.knowledge.store import KnowledgeStore
from doubtline.streams.engines.cipher import Cipher
from helpers.judging import fine
from helpers.moderation import Feed, exchange
from helpers.talk import FIXTURES
from record_formats import KEY, PASSWORD, RULES


@pytest.fixture
def unpack(tmp_path):
    def copy(name):
        (tmp_path / name).write_bytes(gzip.decompress((FIXTURES / f"{name}.gz").read_bytes()))
        return tmp_path / name

    return copy


@pytest.mark.parametrize("name", ["feed-1.db", "feed-2.db"])
def test_the_feed_keeps_its_verdicts_conversations_reviews_and_users(unpack, name):
    with closing(Feed(unpack(name))) as feed:
        assert feed.accounts.verify("moderator", PASSWORD)
        feed.http.headers["Authorization"] = f"Bearer {feed.accounts.issue('moderator', 'token')}"
        assert sorted(feed.names()) == ["heard", "kept", "kept", "streaming"]
        [confirmed] = feed.items(status="confirmed")
        assert (confirmed["stage"], confirmed["revision"]) == ("moderator", 2)
        detail = str(feed.get(f"verdicts/{confirmed['id']}"))
        assert ("It is $500." in detail, "How much is the deposit?" in detail) == (True, True)
        now = confirmed["feed"]["received"] + 60
        for _ in range(2):  # before and after its answers are counted
            with feed.database.read() as db:
                total = overview(db, Filters(), 86400, now).total
            assert (total.answers, total.confirmed) == (3, 1)
            feed.intake.sweep(now)
        feed.accounts.remove("moderator")
        assert feed.http.get("/api/verdicts").status_code == 401


def test_the_alerts_keep_what_is_firing_and_what_is_undelivered(unpack):
    database = open_alerts(unpack("alerts-1.db"))
    AlertStore(database, parse_rules(RULES), {"new": "webhook"}, time.time())
    [alert] = NoticeOutbox(database, "new").next_batch(10, 0).alerts
    assert (alert.rule, alert.status) == ("Severe", "firing")


def test_the_judge_keeps_its_replies(unpack):
    with closing(sqlite3.connect(path := unpack("judge-1.db"))) as db:
        [(key,)] = db.execute("SELECT key FROM replies")
    assert Records(path, Cipher(KEY)).reply_to(key) == fine()


def test_a_knowledge_store_keeps_its_chunks_vectors_values_and_feedback(unpack):
    store = KnowledgeStore(unpack("knowledge-1.db"), embedder := MiniLm())
    with store.snapshot() as snapshot:
        [by_word], [by_meaning] = snapshot.search(["deposits", "money up front"], 3)
    assert (by_word.text, by_word.q_value, by_meaning.id) == ("The deposit is $500.", 0.55, "deposit")
    assert (store.lacking_vectors(embedder), consolidate(store.database)) == ([], (2, 1, {"deposit": (0.55, 0.595)}))


def test_what_a_feed_of_format_1_had_forgotten_stays_forgotten(unpack):
    with closing(Feed(unpack("feed-1.db"))) as feed:
        feed.take(*exchange("forgotten", began=1e9))
        with feed.database.read() as db:
            assert not db.execute("SELECT 1 FROM items WHERE conversation_id = 'forgotten'").fetchall()
