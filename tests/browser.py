"""Headless Chromium for the tests of pages."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

LAPTOP = {"width": 1366, "height": 768}
PHONE = {"width": 390, "height": 844}
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@contextmanager
def open_page(url, size=LAPTOP):
    """A Playwright page. A script error, or a request to anywhere but `url`'s own server, fails the test."""
    chromium = shutil.which("chromium") or pytest.skip("chromium is not on PATH")
    own = ("/".join(url.split("/")[:3]), "data:", "blob:")
    problems = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        page = browser.new_page(viewport=size)
        page.set_default_timeout(90_000)
        page.on("pageerror", problems.append)
        page.on("request", lambda request: request.url.startswith(own) or problems.append(request.url))
        page.goto(url)
        yield page
        browser.close()
    assert not problems


def fits(page):
    """Whether the page needs no sideways scrolling."""
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")
