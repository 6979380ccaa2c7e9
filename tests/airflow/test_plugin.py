"""The dashboard inside a real Airflow API server."""

import contextlib
import json
import os
import socket

import httpx
import pytest

from raiden_perf.airflow.processes import running
from raiden_perf.report.contents import DETAILED_RUNS
from raiden_perf.store import open_store
from raiden_perf.store.runs import start_run
from raiden_perf.store.triage import read_decisions
from tests.report import large_history
from tests.report.histories import Nights
from tests.report.pages import follow, headline, press, traces, words
from tests.support.needs import missing
from tests.support.screenshot import chromium, find_chromium, settle
from tests.support.waiting import wait_for

pytestmark = pytest.mark.full

PASSWORD = "only-for-this-test"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("airflow")


@pytest.fixture
def served_store(folder):
    """A new database where the server looks for one. Each request opens it anew."""
    for old in folder.glob("telemetry.db*"):
        old.unlink()
    with open_store(f"sqlite:///{folder}/telemetry.db") as store:
        yield store


@pytest.fixture(scope="module")
def airflow_url(folder):
    """Under a path of its own, as it is behind many a proxy."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url, log = f"http://127.0.0.1:{port}/team", folder / "airflow.log"
    (folder / "passwords.json").write_text(json.dumps({"reader": PASSWORD, "editor": PASSWORD}))
    environment = os.environ | {
        "RAIDEN_PERF_HOME": str(folder),
        "AIRFLOW_HOME": str(folder / "airflow"),
        "AIRFLOW__API__HOST": "127.0.0.1",
        "AIRFLOW__API__PORT": str(port),
        "AIRFLOW__API__BASE_URL": url,
        "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS": "reader:viewer,editor:user",
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(folder / "passwords.json"),
    }
    with running(["airflow", "db", "migrate"], environment, log, ()) as migration:
        assert migration.wait() == 0, log.read_text()
    with running(["airflow", "api-server", "--apps", "core"], environment, log, ()) as server:

        def answers():
            assert server.poll() is None, log.read_text()
            with contextlib.suppress(httpx.TransportError):
                return httpx.get(f"{url}/api/v2/version", trust_env=False).is_success
            return False

        wait_for(answers, "the API server", timeout_s=400)
        yield url


def sign_in(browser, airflow_url, user):
    page = browser.new_page(locale="en-US")
    page.set_default_timeout(240_000)
    page.goto(f"{airflow_url}/")
    page.fill("[name=username]", user)
    page.fill("[name=password]", PASSWORD)
    page.click("[type=submit]")
    page.get_by_role("link", name="Raiden", exact=True).click()
    return page


def dashboard_in(page):
    page.frame_locator("iframe").locator("h1").wait_for()
    settle(page.frames[1])
    return page.frames[1]


def test_the_pages_are_in_airflows_menu_and_behind_its_login(served_store, airflow_url):
    if not find_chromium():
        missing("Chromium")
    old_run = Nights(served_store, 1).add()
    with served_store.write() as connection:
        for number in range(DETAILED_RUNS):
            start_run(connection, f"check-{number}", "build_check")
    nights = Nights(served_store, 1)
    nights.added = 1
    nights.add()

    with httpx.Client(
        base_url=f"{airflow_url}/raiden-perf/", trust_env=False, timeout=120
    ) as client:
        for path in ("", f"run?id={old_run}"):
            assert client.get(path).status_code == 401
            assert client.get(path, headers={"Authorization": "Bearer wrong"}).status_code == 403
        assert "Sign in to Airflow" in client.get("").text
        assert client.get("openapi.json").status_code == 404

    with chromium() as browser:
        page = sign_in(browser, airflow_url, "reader")
        assert page.frame_locator("iframe").locator("h1").inner_text() == "No baseline yet"
        frame = page.frames[1]
        with page.expect_response(f"**/run?id={old_run}"):
            frame.locator(".strip a").first.click()
        frame.get_by_role("button", name="15 samples").first.click()
        settle(frame)
        assert frame.locator(".chart .point").count() == 15


@pytest.mark.slow
def test_an_editor_decides_from_the_page_and_nobody_else_can(served_store, airflow_url):
    if not find_chromium():
        missing("Chromium")
    number = large_history.fill(served_store)["open"]

    def decisions():
        with served_store.read() as connection:
            return read_decisions(connection)

    def decide(page, button, reason):
        frame = dashboard_in(page)
        frame.fill("[name=reason]", reason)
        with frame.expect_navigation():
            frame.get_by_role("button", name=button, exact=True).click()
        return dashboard_in(page)

    before, url = decisions(), f"{airflow_url}/raiden-perf/decide"
    asked = {"action": "accept", "number": number, "incident": True, "reason": "r"}
    with chromium() as browser:
        page = sign_in(browser, airflow_url, "reader")
        text = follow(dashboard_in(page), f"Incident {number}")
        assert f"raiden-perf alerts accept {number} --incident" in text
        assert page.frames[1].get_by_role("button", name="Accept", exact=True).count() == 0
        assert page.request.post(url, data=asked).status == 403
        page.close()

        page = sign_in(browser, airflow_url, "editor")
        for foreign in (
            {"Sec-Fetch-Site": "cross-site"},
            {"Sec-Fetch-Site": "same-site"},
            {"Origin": "https://elsewhere.example"},
            {"Origin": "null"},
        ):
            answer = page.request.post(url, data=asked, headers=foreign)
            assert (answer.status, "own page" in answer.text()) == (400, True)
        answer = page.request.post(url, data=asked | {"reason": " "})
        assert (answer.status, "say why" in answer.text()) == (400, True)
        assert decisions() == before

        follow(dashboard_in(page), f"Incident {number}")
        assert headline(decide(page, "Mute", "until Monday"))[0] == "muted"
        assert headline(decide(page, "Accept", "by design"))[0] == "accepted"
        frame = decide(page, "Undo editor's accept", "it is not")
        assert headline(frame)[0] == "muted"
        assert "by editor: it is not" in words(frame)
        new = decisions()[len(before) :]
        assert (len(new), {each.author for each in new}) == (46, {"editor"})

        # Airflow's own address is the link that people send.
        press(frame, "30 nights")
        page.wait_for_url(f"**#/incidents/{number}?nights=30")
        page.reload()
        frame = dashboard_in(page)
        frame.locator(".chart").scroll_into_view_if_needed()
        settle(frame)
        assert len(traces(frame)["Night's median"]["x"]) == 30
        follow(frame, "Runs")
        page.evaluate("history.back()")
        page.wait_for_url(f"**#/incidents/{number}?nights=30")
        assert headline(dashboard_in(page))[0] == "muted"
