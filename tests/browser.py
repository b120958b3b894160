"""A page in headless Chromium, which must raise no error and make no request."""

import shutil
from contextlib import contextmanager


@contextmanager
def opened(path):
    from playwright.sync_api import sync_playwright

    faults = []
    with sync_playwright() as driver:
        quiet = ["--disable-background-networking", "--disable-component-update"]
        page = driver.chromium.launch(
            executable_path=shutil.which("chromium"), args=quiet
        ).new_page()
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("request", lambda r: r.url.startswith(path.as_uri()) or faults.append(r.url))
        page.goto(path.as_uri())
        yield page
    assert faults == []
