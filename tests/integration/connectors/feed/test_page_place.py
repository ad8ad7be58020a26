"""The page keeps the moderator's place, and what it shows means what it seems to."""

import json
import re
import time

from msgspec.structs import replace
from playwright.sync_api import expect

from helpers.browsing import DETAILS, LISTS, OVERFLOWS, PASSWORD, PHONE, all_saved, fees, log_in, press, shows
from helpers.live import embedded, requests
from helpers.moderation import TERMS, exchange, good
from helpers.talk import bot, user

DAY = 86400


def is_at(page, text):
    shows(page, text)
    expect(page.locator(".row[aria-selected=true]")).to_contain_text(text)
    expect(page.locator(".row[aria-selected=true]")).to_be_in_viewport()


def test_a_link_a_reload_the_overview_a_refill_and_a_failed_load_all_keep_the_row(feed, visit):
    verdicts = fees(feed, 120)
    page = visit(f"{feed.url}/?item={verdicts[110].id}")
    is_at(page, "$410")
    press(page, "o")
    expect(page.locator(".tile").first).to_contain_text("120 of 120")
    press(page, "q")
    is_at(page, "$410")
    press(page, "d")
    all_saved(page)  # or the list may be loaded before the server has the decision
    press(page, "r")
    expect(page.locator(".row", has_text="$410")).to_have_count(0)
    is_at(page, "$411")
    press(page, "u")
    is_at(page, "$410")
    all_saved(page)
    page.reload()
    is_at(page, "$410")

    for pattern in (LISTS, DETAILS):
        page.route(pattern, lambda route: route.abort())
    press(page, "kkr")
    expect(page.locator("#trouble")).to_contain_text("The list could not be loaded")
    expect(page.locator("#conversation")).to_contain_text("The rest could not be loaded")
    press(page, "k")
    page.unroute_all()
    expect(page.locator("#conversation")).to_contain_text("What is the late fee?")
    expect(page.locator("#trouble")).to_be_hidden()
    is_at(page, "$407")
    page.locator("#load-earlier").click()
    expect(page.locator(".row", has_text="$360")).to_be_in_viewport()

    page.keyboard.type("/$301\n")
    is_at(page, "$301")
    page.get_by_role("link", name="Clear").click()
    is_at(page, "$407")
    feed.review(verdicts[100], "dismissed")
    page.goto(f"{feed.url}/?item={verdicts[100].id}")
    is_at(page, "$400")


def test_on_a_phone_back_keeps_the_row_a_note_shows_and_a_mark_leads_to_its_reason(feed, visit):
    fees(feed, 20)
    transcript, verdict = exchange("long", "Thanks for waiting.\n\n" * 30 + "The late fee is $75." + "\n\nBye." * 60)
    feed.take(transcript, replace(verdict, risk=0.5))
    feed.accounts.set_password(name := "anastasia.konstantinopoulou@example.com", PASSWORD)
    page = log_in(visit(feed.url, *PHONE, has_touch=True), name)
    assert page.locator("#logout").evaluate("each => [each.innerText, each.scrollWidth <= each.clientWidth]") == [
        "Log out",
        True,
    ]
    for leave in (page.go_back, page.get_by_label("Back to the queue").tap):
        (row := page.locator(".row", has_text="$315")).scroll_into_view_if_needed()
        height = row.bounding_box()["y"]
        row.tap()
        shows(page, "$315")
        leave()
        expect(row).to_be_visible()
        assert abs(row.bounding_box()["y"] - height) < 100
    page.locator(".row").last.tap()
    page.locator(".answer mark[data-findings]").first.tap()
    expect(page.locator("#reason blockquote").first).to_be_in_viewport()
    expect(page.locator(".answer mark").first).to_be_in_viewport()
    expect(page.locator("#coverage")).to_be_in_viewport()
    page.locator("#coverage").tap()
    expect(page.locator("#reason").get_by_text("fast mode")).to_be_in_viewport()
    page.locator("#note").fill("Checked the terms")
    page.get_by_role("button", name="Save").tap()
    expect(page.locator("#done")).to_contain_text("Note saved")
    expect(page.locator("#done")).to_be_in_viewport()
    assert not page.evaluate(OVERFLOWS)


def test_a_finding_on_a_call_marks_its_argument_in_the_answer_and_in_the_row(feed, visit):
    for name, text in (("spoken", "Your order is on its way 🎉. I will look it up."), ("silent", None)):
        function = {"name": "get_order", "arguments": f'{{"remark": "{"🎉 " * 30}", "order_id": "ORD-88231"}}'}
        call = bot(text, tool_calls=[{"id": "call_1", "type": "function", "function": function}])
        transcripts = requests(name, user("Where is my order?"), call)
        feed.take(*transcripts, *embedded(transcripts).values())
    page = visit(feed.url)
    for row in page.locator(".row").nth(0), page.locator(".row").nth(1):
        row.click()
        expect(row.locator(".excerpt")).to_contain_text("get_order(")
        expect(row.locator("mark")).to_have_text("ORD-88231")
        expect(page.locator(".answer .call mark")).to_have_text("ORD-88231")
        expect(page.locator(".answer mark")).to_have_count(1)
        expect(page.locator(".finding blockquote", has_text="ORD-88231")).to_have_count(1)


def test_found_passages_reasoning_and_coverage_are_shown_in_plain_words(feed, visit):
    passages = f"[1] 🎉 Parking is free for members at all of our sites.\n\n[2] {TERMS[0]}"
    prompt = f"Answer from the context.\n\nContext:\n{passages}\n\nQuestion: What is the late fee?"
    transcripts = requests("found", user(prompt), bot("<think>It may be $10.</think>\n\nThe late fee is $75."))
    feed.take(*transcripts, *embedded(transcripts).values())
    feed.take(*good("fine"), *exchange("general", bot("Air scatters blue light.")))
    page = visit(f"{feed.url}/?status=all")
    expect(page.locator(".answer > .text")).to_have_text("The late fee is $75.")
    expect(page.locator(".answer .reasoning")).to_contain_text("It may be $10.")
    expect(page.locator(".row").first).not_to_contain_text("think")
    expect(page.locator(".turn.user .passage").last).to_contain_text(TERMS[0])
    expect(page.locator("aside summary")).to_contain_text("2 passages found")
    expect(page.locator("#mood")).to_contain_text("hand this conversation to a person")
    assert not re.search("(?i)embarrass|bias|defer|NLI|--fast|logprob", page.inner_text("main:visible"))
    expect(page.locator(".row", has_text="$40")).to_contain_text("Allowed1 of 1 claim checked")
    expect(row := page.locator(".row", has_text="Air")).to_contain_text("Not checkedNothing checked")
    row.click()
    page.locator(".answer .text .unchecked").click()
    expect(page.locator("#reason")).to_contain_text(feed.items(text="air")[0]["claims"][0]["reason"])


def test_the_overview_lists_every_model_keeps_its_period_and_focus_and_never_shows_stale_figures(feed, visit):
    bad, fine = exchange("c")[1], good("c")[1]
    name = "example-org/Llama-3.3-70B-Instruct-support-tuned-2026-11-checkpoint-{}".format
    for number in range(30):
        verdicts = [bad] * 6 if number == 29 else [bad, *[fine] * 9]
        feed.take(
            *(
                replace(each, conversation_id=f"{number}-{n}", id=f"{number}-{n}", model=name(number))
                for n, each in enumerate(verdicts)
            )
        )
    feed.take(*(old := exchange("old", model=name(29))), age=3 * DAY)
    feed.take(*(new := exchange("new")))
    for _, verdict in (old, new):
        feed.review(verdict, "confirmed")
    page = visit("about:blank")
    page.clock.install(time=time.time())
    page.goto(f"{feed.url}/?view=overview&type=unsupported")
    models = page.locator("section", has_text="Flag rate by model")
    expect(models.locator("li").first).to_have_text(f"{name(29)}6 of 6100%")
    assert models.locator(".name").first.evaluate("each => each.scrollWidth <= each.clientWidth")
    models.get_by_text("19 more models").click()
    models.get_by_role("link").last.focus()
    feed.take(*good("later"))
    page.clock.fast_forward(600_000)
    expect(page.locator(".tile").first).to_contain_text("36 of 298")
    expect(models.get_by_role("link").last).to_be_focused()
    with page.expect_download() as export:
        page.get_by_role("link", name="Export labels").click()
    assert json.loads(export.value.path().read_text())["group"] == "new"

    models.get_by_role("link").first.click()
    expect(page.locator("#total")).to_have_text("6 answers")
    page.go_back()
    expect(page.locator(".tile").first).to_contain_text("36 of 298")
    page.route("**/api/overview*", lambda route: route.abort())
    page.get_by_label("Period").select_option("168")
    expect(page.locator("#trouble")).to_contain_text("The overview could not be loaded")
    expect(page.locator("#overview")).to_have_text("No figures yet for these filters.")
    page.unroute_all()
    expect(page.locator(".tile").first).to_contain_text("37 of 299")
