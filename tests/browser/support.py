"""Helpers that drive and check pages in the browser."""

import os
from pathlib import Path

from axe_playwright_python.sync_playwright import Axe


def press_keys(page, *keys):
    """Press each key and wait until the page is idle."""
    for key in keys:
        page.keyboard.press(key)
        page.wait_for_selector("[aria-busy=true]", state="detached")


def submit_with_key(page, key):
    """Press `key` and wait for the navigation that it triggers."""
    with page.expect_navigation():
        page.keyboard.press(key)
    page.wait_for_selector("[aria-busy=true]", state="detached")


def sign_in(page, base_url, name, password):
    page.goto(base_url)
    page.fill("[name=username]", name)
    page.fill("[name=password]", password)
    submit_with_key(page, "Enter")


def navigate_to(page, name):
    with page.expect_navigation():
        page.get_by_role("navigation").get_by_role("link", name=name).click()


def type_in_field(page, key, text, end="Enter"):
    """Press `key` to open a field or dialog, type `text`, and press `end` unless it is None."""
    press_keys(page, key)
    page.keyboard.type(text)
    press_keys(page, *filter(None, [end]))


def check_page(page, name):
    """Assert that the page has no accessibility violations and no horizontal overflow.

    If SCREENSHOTS names a directory, save a screenshot there as `name`.png.
    """
    if directory := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=Path(directory, f"{name}.png"), full_page=True)
    results = Axe().run(page)
    assert results.violations_count == 0, results.generate_report()
    assert not has_horizontal_overflow(page)


def has_horizontal_overflow(page):
    return page.evaluate("document.documentElement.scrollWidth > document.documentElement.clientWidth")
