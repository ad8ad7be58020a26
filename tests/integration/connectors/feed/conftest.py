import shutil

import pytest
from playwright.sync_api import sync_playwright


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    assert path, "Chromium is not on PATH; `make test` installs it"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-quic"])


@pytest.fixture
def visit(browser):
    """Each visit is a moderator of its own. A script error or a breach of the CSP fails the test."""
    contexts, errors = [], []

    def open_page(url, width=1280, height=720, **options):
        contexts.append(context := browser.new_context(viewport={"width": width, "height": height}, **options))
        context.on("weberror", lambda error: errors.append(error.error))
        context.on("console", lambda said: "Failed to load resource" in said.text or errors.append(said.text))
        page = context.new_page()
        page.goto(url)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert errors == []
