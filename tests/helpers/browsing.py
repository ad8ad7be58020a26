"""Drives the feed's page, over a link that a test can slow down or break."""

import time

from msgspec.structs import replace
from playwright.sync_api import expect

from helpers.live import eventually
from helpers.moderation import exchange

PASSWORD = "correct horse"
PHONE = 360, 700
OVERFLOWS = "[document.documentElement, detail, overview].some((each) => each.scrollWidth > each.clientWidth)"
REVIEWS, DETAILS, LISTS = "**/api/verdicts/*/review", "**/api/verdicts/*", "**/api/verdicts?*"
expect.set_options(timeout=60_000)


def fees(feed, count):
    """Flagged answers, from the riskiest down: conversation cN says that the fee is $300 + N."""
    answers = [exchange(f"c{number}", f"The late fee is ${300 + number}.") for number in range(count)]
    answers = [(transcript, replace(verdict, risk=0.9 - n / 1000)) for n, (transcript, verdict) in enumerate(answers)]
    feed.take(*(each for pair in answers for each in pair))
    return [verdict for _, verdict in answers]


def reviews(feed):
    """Who did what, with which note, in each conversation that has any review."""
    with feed.database.read() as db:
        query = "SELECT conversation_id, reviewer, action, note FROM reviews JOIN items ON number = item"
        return [" ".join(filter(None, row)) for row in db.execute(f"{query} ORDER BY reviews.rowid")]


def shows(page, text):
    expect(page.locator(".answer")).to_contain_text(text)


def press(page, keys):
    for key in keys:
        page.keyboard.press(key)


def all_saved(page):
    expect(page.locator("#connection")).to_have_text("Live")


def log_in(page, name):
    page.get_by_label("Name").fill(name)
    page.get_by_label("Password").fill(PASSWORD)
    page.keyboard.press("Enter")
    expect(page.locator("#user")).to_have_text(name)
    expect(page.locator("#app")).to_be_visible()
    return page


class Held:
    """Keeps the page's requests to these addresses from the feed, until they are released."""

    def __init__(self, page, pattern):
        self._page, self._routes, self._is_holding = page, [], True
        page.route(pattern, lambda route: self._routes.append(route) if self._is_holding else route.fallback())
        # Chromium starts to intercept a moment after it is told to, so wait until it does.
        page.route("**/probe", lambda route: route.fulfill(status=204))
        eventually(lambda: page.evaluate("fetch('probe').then((reply) => reply.status)") == 204, "the probe")

    def take(self):
        deadline = time.monotonic() + 30
        while not self._routes:
            assert time.monotonic() < deadline, (
                f"no such request came: {self._page.locator('#done, #clash').all_inner_texts()}"
            )
            self._page.wait_for_timeout(20)
        return self._routes.pop(0)

    def release(self):
        self._is_holding = False
        while self._routes:
            self._routes.pop(0).fallback()
