"""Using the dashboard in a browser's tab, or in a frame of one."""

from tests.support.screenshot import settle


def follow(page, text):
    page.locator("a", has_text=text).first.click()
    settle(page)
    return words(page)


def press(page, text):
    page.get_by_role("button", name=text).first.click()
    settle(page)


def words(page):
    return " ".join(page.locator("main").inner_text().split())


def cells(page, column):
    return page.locator(f'td[data-label="{column}"]').all_inner_texts()


def headline(page):
    return page.locator(".banner").get_attribute("data-state"), page.locator("h1").inner_text()


def traces(page, chart=0):
    drawn = page.locator(".chart").nth(chart).evaluate("(chart) => chart.data")
    return {trace.get("name"): trace for trace in drawn}
