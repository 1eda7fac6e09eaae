import shutil

import pytest

from corpus_assets.orchestration.server import HOST
from corpus_assets_tests.orchestration.serving import PATIENCE_SECONDS

OFFLINE = [
    *("--disable-gpu", "--disable-quic", "--no-first-run"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {HOST}",
]


@pytest.fixture
def expect():
    from playwright.sync_api import expect

    expect.set_options(timeout=PATIENCE_SECONDS * 1000)
    return expect


@pytest.fixture
def page():
    from playwright.sync_api import sync_playwright

    assert shutil.which("chromium"), "Install Chromium, so that `chromium` is on PATH."
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        opened = browser.new_page(viewport={"width": 1500, "height": 950})
        opened.set_default_timeout(PATIENCE_SECONDS * 1000)
        yield opened
        browser.close()
