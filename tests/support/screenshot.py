"""Open a report in Chromium. As a command, it takes the README's picture.

python -m tests.support.screenshot report.html picture.png [--page '#/series']
"""

import argparse
import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path

from playwright.sync_api import Browser, Page, sync_playwright

SETTLED = """() => !document.querySelector('[aria-busy=true]')
    && [...document.querySelectorAll('.spark')].every((spark) => spark.firstChild)
    && [...document.querySelectorAll('.chart')].every(
        (each) => each.querySelector('svg') || each.getBoundingClientRect().top > innerHeight)
"""


def find_chromium() -> str | None:
    names = ("chromium", "chromium-browser", "google-chrome")
    return next(filter(None, map(shutil.which, names)), None)


@contextlib.contextmanager
def chromium() -> Iterator[Browser]:
    # Chromium calls home unless it can resolve no name but this machine's.
    only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_chromium(), args=[only_loopback])
        with contextlib.closing(browser):
            yield browser


def settle(page: Page) -> None:
    """Wait until all that is in view is drawn. The page's policy forbids Playwright's own wait."""
    page.evaluate(
        f"""() => new Promise((done, fail) => {{
            const settled = {SETTLED}, deadline = Date.now() + 120000;
            const poll = () => settled() ? done()
                : Date.now() > deadline ? fail(new Error('not drawn')) : setTimeout(poll, 20);
            setTimeout(poll, 20);
        }})"""
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Take a picture of a report.")
    parser.add_argument("report", type=Path)
    parser.add_argument("picture", type=Path)
    parser.add_argument("--page", default="#/", help="the end of the page's address")
    parser.add_argument("--height", type=int, default=860)
    options = parser.parse_args()
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1280, "height": options.height})
        page.goto(options.report.resolve().as_uri() + options.page)
        settle(page)
        page.screenshot(path=options.picture)


if __name__ == "__main__":
    main()
