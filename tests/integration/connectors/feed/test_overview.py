import json
import random
import time
from contextlib import closing

import msgspec
import pytest
from msgspec.structs import replace

from doubtline.connectors.feed import tallies
from doubtline.connectors.feed.overview import overview
from doubtline.connectors.feed.queue import Filters
from doubtline.schemas.events import Forget
from helpers.moderation import Feed, exchange, good, warning_for
from helpers.talk import review_of

DAY = 86400


def copy(verdict, name, **fields):
    return replace(verdict, conversation_id=name, id=name, **fields)


@pytest.mark.parametrize("seed", range(3))
def test_the_running_counts_equal_a_scan_through_reviews_forgetting_and_retention(feed, seed, monkeypatch):
    monkeypatch.setattr(tallies, "_FOLDED", 7)
    draw, kinds, stored = random.Random(seed), [exchange("c")[1], good("c")[1]], []
    feed.intake.sample = 0.5
    for number in range(120):
        age = draw.choice([10, 3000, 20_000, 80_000, 6 * DAY, 29.5 * DAY]) * draw.uniform(0.1, 1)
        fields = {"model": draw.choice([None, "a", "b"]), "origin": draw.choice(["live", "replay"])}
        verdict = copy(draw.choice(kinds), f"c{number}", time=time.time() - age - draw.random(), **fields)
        feed.take(
            *draw.choice([[verdict], [verdict], [warning_for(verdict)], [warning_for(verdict), verdict]]), age=age
        )
        stored.append(verdict)
        match draw.randrange(8):
            case 0 | 1 | 2:
                feed.take(review_of(draw.choice(stored), draw.choice(["confirmed", "dismissed", "open"]), number + 2))
            case 3:
                feed.take(Forget(stored.pop(draw.randrange(len(stored))).conversation_id, time.time()))
            case 4 if number < 110:
                feed.intake.retention_days = draw.choice([30, 10])
                feed.intake.sweep(time.time())
    now = time.time()
    with feed.database.read() as db:
        for hours in tallies.HOURS:
            for filters in ({}, {"model": "a"}, {"origin": "live"}, {"model": "b", "origin": "replay"}):
                counted, scanned = (
                    overview(db, Filters(**filters, since=each), hours * 3600, now) for each in (None, 1)
                )
                assert msgspec.to_builtins(counted) == msgspec.to_builtins(scanned)
        answers = db.execute("SELECT count(*) FROM items WHERE NOT warning").fetchone()[0]
        assert overview(db, Filters(), 30 * DAY, now).total.answers == answers > 50


def test_the_overview_does_the_same_work_for_ten_times_the_answers(tmp_path):
    def steps(answers):
        with closing(Feed(tmp_path / f"{answers}.db")) as feed:
            verdict, taken = exchange("c", origin="replay")[1], []
            feed.take(*(copy(verdict, f"c{n}", model=f"m{n % 30}") for n in range(answers)), age=DAY)
            feed.intake.sweep(time.time())
            with feed.database.read() as db:
                db.set_progress_handler(lambda: taken.append(1), 10)
                assert overview(db, Filters(), 30 * DAY, time.time()).total.answers == answers
            return len(taken)

    assert steps(1000) == steps(100)


def test_a_rare_model_that_is_always_flagged_comes_first_and_a_cut_is_counted(feed):
    bad, fine = exchange("c")[1], good("c")[1]
    feed.take(*(copy(bad if n < 510 else fine, f"c{n}", model=f"busy{n % 510}") for n in range(1020)))
    feed.take(copy(bad, "rare", model="rare"))
    figures = feed.get("overview")
    assert (next(iter(figures["models"])), len(figures["models"]), figures["more_models"]) == ("rare", 500, 11)


def test_since_gives_the_list_and_the_export_of_the_overviews_period(feed):
    for name, age in (("old", 2 * DAY), ("new", 0)):
        feed.take(*(answer := exchange(name)), age=age)
        feed.review(answer[1], "confirmed")
    since = feed.get("overview")["periods"][0]["start"]
    assert (feed.names(since=since), feed.names()) == (["new"], ["new", "old"])
    assert json.loads(feed.http.get("/api/labels", params={"since": since}).text)["group"] == "new"


def test_a_forgotten_answers_model_leaves_the_file(feed):
    feed.take(*exchange("gone", model="zebulon-tuned"))
    feed.intake.sweep(time.time())
    feed.take(Forget("gone", time.time()))
    feed.database.scrub()
    assert not [each for each in feed.database.path.parent.iterdir() if b"zebulon" in each.read_bytes()]
