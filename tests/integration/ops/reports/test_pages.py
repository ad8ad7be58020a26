import shutil

import pytest
from playwright.sync_api import sync_playwright

from doubtline.connectors.logs import Logs
from doubtline.ops.commands.replay import Outputs, replay
from doubtline.ops.evaluation.evaluate import evaluate
from doubtline.ops.settings import Settings
from helpers.talk import bot, user

MARKUP = '"><img src=x onerror=alert()></style>{{ x }}\u202e'
WRONG = [user(MARKUP), bot(f"😀 Returns take 60 days.\n\n{MARKUP}", context=["Returns take 30 days."])]
FINE = [user("Returns?"), bot("Returns take 30 days.", context=["Returns take 30 days."])]
RECALLED = [user("Capital?"), bot("Canberra is the capital of Australia.")]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium") or shutil.which("chromium-browser"))


@pytest.fixture
def page_of(browser, log, tmp_path):
    """Also holds every page to being whole in itself, and to showing users' text as text."""

    def opened(command, *rows, state=None):
        file, report, settings = log(*rows), tmp_path / "report.html", Settings.load(fast=True, state=state)
        if command == "replay":
            replay(Logs([file]), Outputs(report=report), False, 1, settings)
        else:
            evaluate([file], settings, False, 5, False, report)
        page, asked = browser.new_page(viewport={"width": 390, "height": 800}), []
        page.on("request", lambda request: asked.append(request.url))
        page.goto(report.as_uri())
        assert asked == [report.as_uri()]
        assert not page.locator("script, img, link").count()
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        assert not [each for each in ("\u202e", str(tmp_path), "nan") if each in report.read_text("utf-8")]
        return page

    return opened


def cells(page, heading):
    return [" ".join(each.split()) for each in page.locator(f"section:has-text('{heading}') tr").all_text_contents()]


def test_replays_page_counts_by_model_type_and_day_and_shows_the_evidence(page_of):
    page = page_of(
        "replay",
        {"id": MARKUP, "model": MARKUP, "time": "2026-03-01T23:59Z", "messages": WRONG},
        {"id": "b", "model": "big", "time": "2026-03-03T00:00Z", "messages": FINE},
        {"id": "c", "model": "big", "time": "2026-03-01T01:00Z", "messages": RECALLED},
        {"id": "d", "model": "big", "messages": FINE},
        "{oops",
    )
    assert page.locator(".tile b").all_inner_texts()[::2] == ["25.0%", "50.0%"]
    assert page.locator(".tile b").last.inner_text() == "25.0%"
    days = [each.get_attribute("title") for each in page.locator(".column").all()]
    assert days == ["2026-03-01: 1 of 2 flagged", "2026-03-02: 0 of 0 flagged", "2026-03-03: 0 of 1 flagged"]
    assert cells(page, "By model")[2].startswith("big30%"), "the highest rate comes first"
    assert "contradiction125.0%" in cells(page, "By type")
    assert "60 days" in page.locator("article mark").all_inner_texts()
    for expected in ("Returns take 30 days.", MARKUP[:-1], "1 record rejected", "tokens: no logprobs", "with no time"):
        assert expected in page.inner_text("body")


def test_a_long_log_is_drawn_by_week(page_of):
    page = page_of("replay", *({"id": day, "time": 1.772e9 + day * 86400, "messages": FINE} for day in range(140)))
    assert (page.locator(".column").count(), page.get_by_text("By week").count()) == (21, 1)


def test_with_nothing_judged_no_page_claims_a_clean_log(page_of, tmp_path):
    _, page = (page_of("replay", {"messages": WRONG}, state=tmp_path / "state") for _ in range(2))
    assert "1 answer skipped" in page.inner_text("main")
    assert "No answer was judged" in page.inner_text("main")
    assert "%" not in page.inner_text("main")
    assert "The curves need" in page_of("eval", {"messages": FINE}).inner_text("main")


def test_evals_page_draws_the_policy_the_calibration_and_each_checks_part(page_of):
    labelled = [("flag", WRONG)] * 3 + [("flag", FINE), ("allow", WRONG)] + [("allow", FINE)] * 3
    rows = ({"id": n, "kind": MARKUP, "expect": e, "messages": m} for n, (e, m) in enumerate(labelled))
    page = page_of("eval", *rows)
    chosen, low, high = page.locator("circle title").all_text_contents()
    assert chosen == "all: recall 75.0%, precision 75.0%"
    assert (low.endswith("25.0% bad"), high.endswith("75.0% bad")) == (True, True)
    assert cells(page, "By it alone")[1].split()[:5] == ["grounding", "3", "3", "1", "1"]
    assert page.locator("article").count() == 2
