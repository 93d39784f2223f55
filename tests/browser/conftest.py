import os

import pytest


@pytest.fixture(scope="session")
def browser():
    from tests.browser.driver import CHROMIUM, chromium

    if CHROMIUM is None:
        reason = "no Chromium: put one on PATH, or name it in the CHROMIUM variable"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    with chromium() as instance:
        yield instance


@pytest.fixture(scope="session")
def server(browser):
    from tests.browser.driver import serve

    with serve() as process:
        yield process


@pytest.fixture
def visit(browser, server):
    """Open a path in a fresh browser. Any traceback, script error or outside request fails."""
    from playwright.sync_api import expect

    from tests.browser.driver import settle

    expect.set_options(timeout=30_000)
    pages, faults = [], []

    def check_request(request):
        if not request.url.startswith(("http://127.0.0.1:", "data:", "blob:")):
            faults.append(request.url)

    def open_page(path="/", *, at=server.url, **options):
        options = {"viewport": {"width": 1280, "height": 1300}} | options
        page = browser.new_context(**options).new_page()
        pages.append(page)
        page.on("pageerror", faults.append)
        page.on("request", check_request)
        page.goto(at + path)
        settle(page)
        return page

    yield open_page
    for page in pages:
        faults += page.get_by_test_id("stException").all_inner_texts()
        page.context.close()
    assert not faults
