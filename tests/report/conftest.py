import pytest

from tests.support.needs import missing


@pytest.fixture(scope="module")
def browser():
    from tests.support.screenshot import chromium, find_chromium

    if not find_chromium():
        missing("Chromium")
    with chromium() as opened:
        yield opened


@pytest.fixture
def page(browser):
    """A tab whose test fails on a script's error, or on anything that the page's policy blocks."""
    tab, complaints = browser.new_page(viewport={"width": 1280, "height": 1600}), []
    tab.set_default_timeout(120_000)
    tab.on("pageerror", lambda error: complaints.append(error.stack))
    tab.on("console", lambda said: "Content Security" in said.text and complaints.append(said.text))
    yield tab
    tab.close()
    assert complaints == []
