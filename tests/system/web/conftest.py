import pytest

from tests.support.waiting import PATIENCE_S

# No name resolves and nothing runs in the background, so nothing leaves loopback.
FLAGS = [
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def browser(program):
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=PATIENCE_S * 1000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=FLAGS)
        yield browser
        browser.close()


@pytest.fixture
def page(browser):
    """A page on which no script may fail or break the policy. `urls` has what it asked for."""
    page, faults = browser.new_page(), []
    page.urls = []
    page.set_default_timeout(PATIENCE_S * 1000)
    page.on("request", lambda request: page.urls.append(request.url))
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on("console", lambda message: "Policy" in message.text and faults.append(message.text))
    yield page
    page.close()
    assert faults == []


@pytest.fixture
def expect(browser):
    from playwright.sync_api import expect

    return expect
