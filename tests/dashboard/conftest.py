import shutil
import threading

import pytest
from playwright.sync_api import expect, sync_playwright

from tuner.dashboard.server import Dashboard

PATIENCE_MS = 60_000


@pytest.fixture(scope="module")
def browser():
    names = ("chromium", "chromium-browser", "google-chrome")
    path = next(filter(None, map(shutil.which, names)), None)
    assert path, "These tests need Chromium on PATH. `make test` installs it where it can."
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def new_page(browser):
    """Makes pages, and fails the test if one logs an error or runs a user's text."""
    contexts, problems = [], []

    def make(**options):
        options = {"viewport": {"width": 1300, "height": 900}, **options}
        contexts.append(browser.new_context(permissions=["clipboard-read", "clipboard-write"], **options))
        page = contexts[-1].new_page()
        page.problems = problems
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(str(error)))
        return page

    yield make
    for context in contexts:
        assert [page.evaluate("window.injected") for page in context.pages] == [None]
        context.close()
    assert problems == []


@pytest.fixture
def page(new_page):
    return new_page()


@pytest.fixture
def serve():
    servers = []

    def start(folder):
        servers.append(server := Dashboard(str(folder), 0))
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        return server

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()
