import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=30_000)
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture
def page():
    """A page in real Chromium. A console error, or a request to another host, fails the test."""
    path = (
        os.environ.get("AILAB_TEST_CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    )
    if not path:
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=path, args=QUIET).new_page()
        problems = []
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.on("pageerror", problems.append)
        page.on(
            "request",
            lambda request: (
                request.url.startswith(("http://127.", "http://localhost:", "data:"))
                or problems.append(request.url)
            ),
        )
        yield page
        assert problems == []
