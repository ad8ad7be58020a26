"""The page in real Chromium: the main jobs."""

import re
import time

from msgspec.structs import replace
from playwright.sync_api import expect

from doubtline.connectors.kafka.lag import Lag
from doubtline.schemas.events import Forget
from helpers.browsing import OVERFLOWS, all_saved, fees, shows
from helpers.live import embedded, eventually, issued, requests, send
from helpers.moderation import TERMS, exchange, good, warning_for
from helpers.talk import bot, sampled, user

MARKUP = '<img src=x onerror="document.title=1"><b>hi</b>'


def test_from_a_message_on_kafka_to_a_dismissed_item_and_its_revised_verdict_by_keyboard(
    cluster, workers, feeds, visit
):
    workers.start()
    feed = feeds.start().ready()
    page = visit(feed.url)
    expect(page.locator("#list-empty")).to_contain_text("Nothing to review")
    answer = f"👩‍👩‍👧 {MARKUP} 🎉 The late fee is $75."
    turns = user(MARKUP), bot(answer, context=[f"🎉 The late fee is $40. {MARKUP}"]), user("Thanks"), bot("Any time.")
    first, second = requests(MARKUP, *turns, began=time.time())
    send(cluster, [first])
    expect(page.locator(".answer > .text")).to_have_text(answer)
    expect(page.locator(".answer mark").last).to_have_text("$75")
    expect(page.locator(".finding blockquote").first).to_contain_text("The late fee is $40.")
    page.keyboard.press("n")
    page.keyboard.type(MARKUP)
    page.keyboard.press("Enter")
    expect(page.locator("#reviews")).to_contain_text(MARKUP)
    assert page.locator("main img, main b:text-is('hi')").count() == 0
    page.keyboard.press("d")
    expect(page.locator(".row")).to_contain_text("Dismissed")

    eventually(lambda: len(issued(cluster)) == 3, "the revised verdict")
    flagged, _, revised = sorted(issued(cluster).values(), key=lambda each: each.revision)
    assert (revised.stage, revised.revision, revised.decision, revised.risk) == ("moderator", 3, "ALLOW", flagged.risk)
    eventually(lambda: revised.id in feed.get("/api/verdicts")[1], "the feed show it")
    send(cluster, [second])
    [later] = eventually(lambda: [each for each in issued(cluster).values() if each.turn == 3], "the next verdict")
    assert (flagged.emotion.bias < -0.1, later.emotion.bias) == (True, 0)
    page.keyboard.press("u")
    expect(page.locator("#head .tag")).to_have_text("Block")
    page.keyboard.press("o")
    expect(page.locator("#overview")).to_contain_text("1 of 2 answers")
    expect(page.locator("section", has_text="Lag now")).to_contain_text("Claims")


def test_new_items_wait_and_a_warning_is_replaced_where_it_stands(feed, visit):
    fees(feed, 12)
    transcript, verdict = exchange("warned", "The late fee is $999.")
    feed.take(warning_for(verdict))
    page = visit(feed.url)
    expect(page.locator(".row").first).to_contain_text("Early warning")
    expect(page.locator("#dismiss")).to_be_disabled()
    page.keyboard.press("c")
    expect(page.locator("#clash")).to_contain_text("Nothing was confirmed. This is an early warning.")
    for _ in range(9):
        page.keyboard.press("j")
    shows(page, "$308")
    expect(page.locator("#conversation")).to_contain_text("What is the late fee?")  # its history has come too
    layout = "[...document.querySelectorAll('.row, .answer')].map((each) => [each.id, each.getBoundingClientRect().y])"
    before = page.evaluate(layout)
    newcomer = exchange("new", "The late fee is $555.")
    feed.take(newcomer[0], replace(newcomer[1], risk=1.0), transcript, replace(verdict, risk=0.6))
    expect(page.locator("#show-new")).to_contain_text("1 new")
    expect(page.locator(".row").first).to_contain_text("$999")
    assert page.evaluate(layout) == before
    chosen = page.locator(".row[aria-selected=true]")
    height = chosen.bounding_box()["y"]
    page.keyboard.press("r")
    expect(page.locator(".row").first).to_contain_text("$555")
    shows(page, "$308")
    assert chosen.bounding_box()["y"] == height
    page.keyboard.press("Home")
    shows(page, "$555")


def test_a_long_queue_is_cleared_by_one_key_and_undone_in_reverse(feed, visit):
    fees(feed, 53)
    page = visit(feed.url)
    for number in range(53):
        shows(page, f"${300 + number}")
        page.keyboard.press("Control+c")
        page.keyboard.press("d")
    expect(page.locator("#detail")).to_contain_text("The queue is clear")
    for number in (52, 51):
        page.keyboard.press("u")
        shows(page, f"${300 + number}")
        expect(page.locator("#head .tag")).not_to_contain_text("Dismissed")
    all_saved(page)
    assert (feed.names(status="open", sort="risk"), feed.names(status="confirmed")) == (["c51", "c52"], [])


def test_filters_and_the_chosen_answer_live_in_the_url(feed, visit):
    fees(feed, 3)
    feed.take(*exchange("other", model="small", labels={"tenant": "a&b"}), *good("fine", model="small"))
    page = visit(feed.url)
    expect(page.locator(".row")).to_have_count(4)
    page.keyboard.press("/")
    page.keyboard.type("$302")
    expect(page.locator(".row")).to_have_count(1)
    shows(page, "$302")
    shows(visit(page.url), "$302")
    page.go_back()
    expect(page.locator(".row")).to_have_count(4)
    page.get_by_label("Model").select_option("small")
    page.get_by_label("Status").select_option("all")
    expect(page.locator(".row")).to_have_count(2)
    page.get_by_role("link", name="tenant=a&b").click()
    expect(page).to_have_url(re.compile(r"model=small&status=all&label=tenant%3Da%26b&item=\w+"))
    expect(page.locator(".row")).to_have_count(1)
    feed.take(Forget("other", time.time()))
    expect(page.locator("#detail")).to_have_text(re.compile("^This conversation was forgotten"))


def test_the_page_catches_up_after_a_break(feed, visit):
    [verdict] = fees(feed, 1)
    page = visit(feed.url)
    expect(page.locator("#connection")).to_have_text("Live")
    page.route("**/api/events*", lambda route: route.abort())
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    expect(page.locator("#connection")).to_have_text("Reconnecting")
    feed.review(verdict, "confirmed")
    feed.take(*exchange("missed"))
    page.unroute("**/api/events*")
    expect(page.locator("#show-new")).to_contain_text("1 new")
    expect(page.locator(".row")).to_contain_text("Confirmed")


def test_on_a_phone_the_detail_has_shades_what_went_unchecked_and_the_conversations_chart(feed, visit):
    unsure = sampled("🎉", " The late fee is", (" $75", 0.2, {}), ". " + "W" * 200) | {"context": TERMS}
    transcripts = requests("c" * 200, user("Hi"), bot("Hello."), user("Fee?"), unsure)
    feed.take(*transcripts, *embedded(transcripts).values())
    page = visit(feed.url, 360, 700)
    page.locator(".row").click()
    expect(page.locator(".answer .text .shade-4")).to_have_text("$75")
    expect(page.locator("aside")).to_contain_text("The model answered only once")
    expect(page.locator("#story circle")).to_have_count(4)
    assert not page.evaluate(OVERFLOWS)
    page.go_back()
    expect(page.locator(".row")).to_be_visible()
    page.get_by_role("link", name="Overview").click()
    expect(page.locator(".tile").first).to_contain_text("50%")
    assert not page.evaluate(OVERFLOWS)


def test_undo_takes_back_ones_own_last_decision_and_a_note_never_runs_as_keys(feed, visit):
    for verdict in fees(feed, 2):
        feed.review(verdict, "confirmed")
    page = visit(f"{feed.url}/?status=confirmed")
    shows(page, "$300")
    page.keyboard.press("d")
    shows(page, "$301")
    page.keyboard.press("u")
    shows(page, "$300")
    all_saved(page)
    assert feed.names(status="confirmed", sort="risk") == ["c0", "c1"]

    feed.take(*exchange("last"))
    page = visit(feed.url)
    shows(page, "$75")
    page.keyboard.press("d")
    expect(page.locator("#detail")).to_contain_text("The queue is clear")
    page.keyboard.type("nuc")
    expect(page.locator("#note")).to_be_focused()
    all_saved(page)
    assert [each["action"] for each in feed.items(conversation_id="last")[0]["feed"]["reviews"]] == ["dismissed"]


def test_the_evidence_stays_beside_a_mark_far_down_and_a_stalled_pipeline_shows(feed, visit):
    feed.take(*exchange("long", "Thanks for waiting.\n\n" * 40 + "The late fee is $75."))
    feed.lag = {"claims": Lag(5, 600)}
    page = visit(feed.url)
    expect(page.locator(".answer mark")).to_be_in_viewport()
    expect(page.locator(".finding").first).to_be_in_viewport()
    expect(page.locator("#stalled")).to_contain_text("claims consumer is 10 min behind")
