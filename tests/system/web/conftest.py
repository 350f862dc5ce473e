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
    """A page on which no script may fail or break the policy. `urls` has what it asked for.

    `page.context.new_page()` opens a second tab.
    """
    context, faults = browser.new_context(), []
    context.set_default_timeout(PATIENCE_S * 1000)
    context.on("weberror", lambda event: faults.append(event.error.stack))
    context.on("console", lambda message: "Policy" in message.text and faults.append(message.text))
    page = context.new_page()
    page.urls = []
    page.on("request", lambda request: page.urls.append(request.url))
    yield page
    context.close()
    assert faults == []


@pytest.fixture
def expect(browser):
    from playwright.sync_api import expect

    return expect
