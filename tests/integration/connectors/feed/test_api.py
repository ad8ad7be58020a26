import json
import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from doubtline.connectors.feed.gaps import explain
from doubtline.connectors.llm.chat import read_conversation
from doubtline.schemas.events import Forget, Unchecked
from doubtline.streams.detect.checks import CHECKS
from doubtline.streams.engines.embedded.engine import verdicts_of
from helpers.live import requests
from helpers.moderation import TERMS, exchange, good
from helpers.talk import bot, sampled, tool, user


def test_filters(feed):
    feed.take(
        *exchange("a", "The late fee is $75, à 100%.", model="small", labels={"tenant": "a=b", "tier": "free"}),
        *exchange("b", bot("The show is on 3 May at 8 pm.", context=[]), model="large", origin="replay"),
        *good("c", model="small", labels={"tier": "free"}),
    )
    assert feed.names(status="open", sort="oldest") == ["a", "b"]
    assert feed.names(decision="ALLOW") == feed.names(status="unqueued") == ["c"]
    assert feed.names(type="empty_retrieval") == feed.names(origin="replay") == feed.names(model="large") == ["b"]
    assert feed.names(label="tier=free") == ["c", "a"]
    assert feed.names(label=["tier=free", "tenant=a=b"], model="small") == ["a"]
    assert feed.names(text="À  100%") == feed.names(text="%") == ["a"]
    assert feed.names(text="what is the LATE fee") == ["c", "b", "a"]
    assert feed.names(text="' OR 1=1 --") == feed.names(type="empty") == []
    assert feed.get("choices")["label"] == ["tenant=a=b", "tier=free"]


@pytest.mark.parametrize("sort", ["risk", "newest", "oldest"])
def test_pages_hold_each_item_once_while_others_arrive(feed, sort):
    _, verdict = exchange("c")
    copies = [replace(verdict, conversation_id=f"c{n}", id=str(n), risk=n % 3 * 1e-7) for n in range(40)]
    feed.take(*copies[:25])
    page = feed.get("verdicts", sort=sort, limit=10)
    seen = page["items"]
    assert page["total"] == 25
    feed.take(*copies[25:])
    while page["next"]:
        page = feed.get("verdicts", sort=sort, limit=10, after=page["next"])
        seen += page["items"]
    names = [int(each["id"]) for each in seen]
    assert (len(set(names)), set(range(25)) <= set(names)) == (len(names), True)
    keys = [each["risk"] if sort == "risk" else each["feed"]["received"] for each in seen]
    assert keys == sorted(keys, reverse=sort != "oldest")


def test_an_undo_goes_back_one_decision_and_a_note_none(feed):
    feed.take(*(answer := exchange("c")))
    actions = ("confirmed", "dismissed", "note", "undo", "undo")
    items = [feed.review(answer[1], action, note="Why", seen=seen).json() for seen, action in enumerate(actions, 1)]
    assert [each["feed"]["status"] for each in items] == ["confirmed", "dismissed", "dismissed", "confirmed", "open"]
    reviews = items[-1]["feed"]["reviews"]
    assert [(each["revision"], each["action"], each["reviewer"]) for each in reviews] == [
        (number, action, "local") for number, action in enumerate(actions, 2)
    ]
    assert reviews[0]["time"] == pytest.approx(time.time(), abs=60)
    assert feed.review(answer[1], "undo").status_code == 409


def test_an_undo_that_is_sent_twice_takes_back_one_decision(feed):
    feed.take(*(answer := exchange("c")))
    feed.review(answer[1], "dismissed")
    feed.review(answer[1], "confirmed", seen=2)
    assert [feed.review(answer[1], "undo").status_code for _ in range(2)] == [200, 409]
    assert feed.names(status="dismissed") == ["c"]


def test_of_two_decisions_at_once_one_stands_and_the_other_is_told(feed):
    feed.take(*(answer := exchange("c")))
    with ThreadPoolExecutor() as pool:
        responses = pool.map(lambda outcome: feed.review(answer[1], outcome), ["confirmed", "dismissed"])
    won, lost = sorted(responses, key=lambda each: each.status_code)
    assert (won.status_code, lost.status_code, lost.json()["item"]) == (200, 409, won.json())
    assert feed.review(answer[1], won.json()["feed"]["status"]).json() == won.json(), "a repeat is no second review"
    assert feed.review(answer[1], "note", note="A note overwrites nothing.").status_code == 200


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ('{"outcome": "maybe"}', 422, "outcome"),
        ("{}", 422, "an outcome or a note"),
        ('{"outcome": "dismissed", "reviewer": "another"}', 422, "reviewer"),
        ('{"note": "\\ud800"}', 422, "note"),
        ("{", 422, "JSON"),
        ("[" * 60_000, 400, "body"),
        (json.dumps({"note": "x" * 70_000}), 413, "64 KB"),
    ],
    ids=range(7),
)
def test_a_bad_review_is_explained_and_stores_nothing(feed, body, status, cause):
    feed.take(*(answer := exchange("c")))
    headers = {"Content-Type": "application/json"}
    response = feed.http.post(f"/api/verdicts/{answer[1].id}/review", content=body, headers=headers)
    assert (response.status_code, cause in response.json()["detail"]) == (status, True), response.text
    assert feed.items()[0]["feed"]["reviews"] == []


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from(["verdicts", "overview", "labels", "verdicts/none"]),
    st.dictionaries(
        st.sampled_from(["text", "label", "after", "hours", "limit", "model", "type", "status", "stauts"]),
        st.text(max_size=8) | st.sampled_from(["nan", "1e999_1", "0.5_1", "9" * 30, 'a"=\0', "=", "-1"]),
        max_size=2,
    ),
)
def test_any_query_gets_an_answer_or_a_cause(feed, path, query):
    feed.take(*exchange("c", began=1.8e9, labels={"a": "b"}))
    response = feed.http.get(f"/api/{path}", params=query)
    assert response.status_code == 200 or (response.status_code in (404, 422) and response.json()["detail"])


def events(feed, count, headers=None, **query):
    found = []
    with feed.http.stream("GET", "/api/events", params=query, headers=headers) as response:
        text = ""
        for piece in response.iter_text():
            text += piece
            found = re.findall(r"id: (\d+)\nevent: (?!status)(\w+)\ndata: (.*)\n\n", text)
            if len(found) >= count:
                break
    return [(number, name, json.loads(data)) for number, name, data in found]


def test_the_event_stream_resumes_where_it_broke_off(feed):
    feed.take(*exchange("before"))
    start = feed.get("verdicts")["change"]
    feed.take(*(first := exchange("first")), *good("allowed"))
    [(last, _, change)] = events(feed, 1, after=start, status="open")
    assert (change["item"]["id"], change["matches"]) == (first[1].id, True)
    feed.take(*exchange("second"), Forget("before", time.time()))
    feed.review(first[1], "dismissed")
    missed = events(feed, 3, {"Last-Event-ID": last}, after=start, status="open")
    assert [(name, data.get("item", data)["conversation_id"], data.get("matches")) for _, name, data in missed] == [
        ("item", "second", True),
        ("forget", "before", None),
        ("item", "first", False),
    ]
    assert events(feed, 1, after=10**6)[0][1] == "reset"


def test_a_long_absence_loses_no_event(feed):
    _, verdict = exchange("c")
    feed.take(*(replace(verdict, conversation_id=f"c{n}", id=str(n)) for n in range(600)))
    assert [data["item"]["id"] for *_, data in events(feed, 600, after=0)] == list(map(str, range(600)))


def test_the_overview_takes_misses_from_the_random_sample_alone(feed):
    flagged = [exchange(f"bad{n}", model="small") for n in range(4)]
    unsampled = [good(f"fine{n}", model="large") for n in range(13)]
    feed.take(*(each for pair in (*flagged, *unsampled) for each in pair))
    feed.take(*exchange("general", bot("Air scatters blue light.")), *exchange("yesterday"), age=0)
    feed.take(*exchange("last week"), age=7 * 86400)
    feed.intake.sample = 1
    samples = [good(f"sample{n}", model="large") for n in range(6)]
    feed.take(*(each for pair in samples for each in pair))
    for (_, verdict), outcome in zip(
        [*flagged, *samples[:4], unsampled[0]], ["confirmed"] * 3 + ["dismissed"] * 4 + ["confirmed"] * 2, strict=True
    ):
        feed.review(verdict, outcome)
    figures = feed.get("overview")
    assert figures["total"] == {
        "answers": 25,
        "flagged": 5,
        "confirmed": 3,
        "dismissed": 1,
        "disputed": 0,
        "unchecked": 1,
    }
    assert (figures["precision"]["value"], figures["misses"]["value"], figures["misses"]["reviews"]) == (0.75, 5, 4)
    assert figures["misses"]["low"] < 5 < figures["misses"]["high"]
    assert (figures["models"]["small"]["flagged"], figures["types"]["contradiction"]["confirmed"]) == (4, 3)
    assert sum(each["tally"]["answers"] for each in figures["periods"]) == sum(figures["emotions"].values()) == 25
    assert 1 <= figures["latency"]["p50"] <= figures["latency"]["p95"] <= figures["latency"]["p99"] < 60
    assert feed.get("overview", hours=720, model="small")["total"]["answers"] == 4


def test_exported_labels_give_the_same_verdicts_and_eval_reads_them(feed, fast, doubtline, tmp_path):
    unsure = sampled("The late fee is", (" $75", 0.2, {" $40": 0.3}), ".") | {"context": TERMS, "alternatives": ["$9."]}
    picture = user([{"type": "text", "text": "Fee?"}, {"type": "image_url", "image_url": {}}])
    chats = {"confirmed": (picture, *tool("fees", {"late": 40}), unsure), "dismissed": (user("Hi"), bot("Hello."))}
    expected = []
    for outcome, turns in chats.items():
        transcript = requests(outcome, *turns)[-1]
        expected += verdicts_of(transcript.messages, fast)
        feed.take(transcript, expected[-1], *exchange("unreviewed"))
        feed.review(expected[-1], outcome)
    (tmp_path / "labels.jsonl").write_bytes(exported := feed.http.get("/api/labels").content)
    for line, verdict in zip(exported.splitlines(), expected, strict=True):
        *_, again = verdicts_of(read_conversation(json.loads(line), ""), fast)
        assert (again.risk, again.findings, again.unchecked) == (verdict.risk, verdict.findings, verdict.unchecked)
    run = doubtline("eval", "--fast", "--json", "labels.jsonl")
    assert (run.returncode, json.loads(run.stdout)["kinds"]["all"]["accuracy"]["value"]) == (0, 1)


def test_the_api_is_described_and_the_page_loads_nothing_from_elsewhere(feed):
    described = feed.get("openapi.json")
    assert {"/api/verdicts", "/api/verdicts/{verdict_id}/review", "/api/events"} <= set(described["paths"])
    named = set(re.findall(r'#/components/schemas/([^"]+)', json.dumps(described)))
    assert {"Page", "Item", "Overview"} <= named <= set(described["components"]["schemas"])
    page = feed.http.get("/")
    policy = page.headers["content-security-policy"]
    assert ("default-src 'none'" in policy, "unsafe" in policy, "//" in page.text) == (True, False, False)
    assert [feed.http.get(each).status_code for each in ("/docs", "/..%2fapi.py")] == [404, 404]


def test_a_page_around_an_answer_goes_on_both_ways_and_holds_it_even_if_it_does_not_match(feed):
    _, verdict = exchange("c")
    feed.take(
        *(copies := [replace(verdict, conversation_id=f"c{n}", id=str(n), risk=1 - n // 2 / 99) for n in range(20)])
    )
    query = {"status": "open", "sort": "risk", "limit": 3}
    order = [each["id"] for each in feed.items(status="open", sort="risk")]
    feed.review(copies[10], "dismissed")
    page = back = on = feed.get("verdicts", around="10", **query)
    seen = page["items"]
    assert (len(seen), page["around"], page["total"]) == (7, {"item": seen[3], "matches": False}, 19)
    while back["previous"]:
        back = feed.get("verdicts", before=back["previous"], **query)
        seen = back["items"] + seen
    while on["next"]:
        on = feed.get("verdicts", after=on["next"], **query)
        seen = seen + on["items"]
    assert [each["id"] for each in seen] == order
    assert feed.get("verdicts", around="forgotten", **query) == feed.get("verdicts", **query)


def test_a_review_with_an_id_counts_once_and_an_undo_takes_back_only_the_decision_that_it_names(feed):
    feed.take(*(answer := exchange("c")), *(other := exchange("d")))
    first, second, note, undo = (f"{n:032x}" for n in range(4))
    for _ in range(2):
        assert feed.review(answer[1], "confirmed", id=first, seen=1).status_code == 200
        assert feed.review(answer[1], "dismissed", id=second, seen=2).status_code == 200
        assert feed.review(answer[1], "note", id=note, note="Why").status_code == 200
        assert feed.review(answer[1], "undo", id=undo, undoes=second).status_code == 200
    assert feed.review(answer[1], "undo", undoes=second).status_code == 409
    assert feed.review(other[1], "confirmed", id=first).status_code == 409
    [item] = feed.items(status="confirmed")
    assert [each["id"] for each in item["feed"]["reviews"]] == [first, second, note, undo]
    assert item["feed"]["decision"]["id"] == first


def test_every_check_and_reason_that_a_plain_answer_meets_is_put_in_plain_words(feed):
    feed.take(*(answer := exchange("c", "The late fee is $75. Paris is in France.")))
    gaps = feed.get(f"verdicts/{answer[1].id}")["gaps"]
    assert sorted(each["reason"] for each in gaps) == sorted({each.reason for each in answer[1].unchecked})
    assert "fast mode" in str(gaps)
    assert not re.search("NLI|--|logprob|alternatives", " ".join(each["explanation"] for each in gaps))
    assert not [name for name in CHECKS if explain(Unchecked(name, "why")).subject == name]
