"""Reports as headless Chromium shows them, wide and narrow, with the network off."""

import shutil

import pytest

import inversa as iv
from tests.plot.problems import AWKWARD, Y, sounder, soundings, square_posterior

playwright = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed")
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on the PATH")

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-pings"]
MARKUP = f'"><img src=x>{AWKWARD}{{{{ 7 * 7 }}}}' + "w" * 80


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        yield (browser := driver.chromium.launch(executable_path=CHROMIUM, args=QUIET))
        browser.close()


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reports")
    single = iv.infer(sounder(AWKWARD, MARKUP, AWKWARD), Y, ess=200)
    batch = soundings(100_000, failed=range(0, 100_000, 50))
    return {
        "single": iv.write_report(folder / "single.html", single, title=MARKUP, notes=[MARKUP]),
        "batch": iv.write_report(folder / "batch.html", batch, details={MARKUP: square_posterior()}),
    }


def visit(browser, path, width):
    page, events = browser.new_context(viewport={"width": width, "height": 800}, offline=True).new_page(), []
    page.on("request", lambda request: request.url.startswith("data:") or events.append(request.url))
    page.on("console", lambda message: events.append(message.text))
    page.goto(path.as_uri())
    return page, events


@pytest.mark.parametrize("width", [1280, 360])
@pytest.mark.parametrize("kind", ["single", "batch"])
def test_the_page_fits_the_window_and_fetches_nothing(browser, reports, kind, width):
    page, events = visit(browser, reports[kind], width)
    for closed in page.locator(".detail > summary").all():
        closed.click()
    assert events == [reports[kind].as_uri()]
    assert page.evaluate("document.documentElement.scrollWidth") == width
    headline = page.locator(".headline").first.bounding_box()
    assert headline["y"] + headline["height"] < min(800, page.locator("img").first.bounding_box()["y"])
    # Each picture has decoded, and is shown at no less than two thirds of its own size, so that it can be read.
    scales = page.evaluate("[...document.images].map(image => image.naturalWidth && image.width / image.naturalWidth)")
    assert len(scales) >= 5 and min(scales) > 2 / 3
    page.screenshot(path=reports[kind].with_name(f"{kind}-{width}.png"))


def test_users_text_stays_text(browser, reports):
    page, _ = visit(browser, reports["single"], 1280)
    assert page.title() == page.inner_text("h1") == page.inner_text(".note") == MARKUP
    assert page.inner_text("dt") == page.locator("tr:last-child td").first.inner_text() == MARKUP
    assert page.locator("script, img:not([src^='data:'])").count() == 0
    page.goto(page.locator("img").first.get_attribute("src"))
    assert any(each.endswith(f"({AWKWARD})") for each in page.locator("text").all_text_contents())
