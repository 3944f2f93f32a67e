import pytest
from playwright.sync_api import expect, sync_playwright

PATIENCE_MS = 90_000  # a first run compiles the models
INKED = "map => map.getContext('2d').getImageData(0, 0, map.width, map.height).data.some(Boolean)"

expect.set_options(timeout=PATIENCE_MS)


def picture(canvas):
    return canvas.evaluate("canvas => canvas.toDataURL()")


@pytest.fixture(scope="module")  # Playwright keeps an event loop running, which other modules' tests must not meet
def browser(program):
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"))


@pytest.fixture
def new_page(browser):
    """Opens a page. The test fails if the page throws, breaks its security policy or asks another origin."""
    pages, faults = [], []

    def open_(url, origin=None, **options):
        page = browser.new_page(**{"viewport": {"width": 1280, "height": 800}} | options)
        page.set_default_timeout(PATIENCE_MS)
        origin = origin or url.partition("/#")[0], "data:"
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("console", lambda said: "Content Security Policy" in said.text and faults.append(said.text))
        page.on("request", lambda request: request.url.startswith(origin) or faults.append(request.url))
        pages.append(page)
        page.goto(url)
        return page

    yield open_
    for page in pages:
        page.context.close()
    assert faults == []
