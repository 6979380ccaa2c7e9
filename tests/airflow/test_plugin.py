"""The dashboard inside a real Airflow API server."""

import contextlib
import json
import os
import socket

import httpx
import pytest

from raiden_perf.airflow.processes import running
from raiden_perf.report.contents import DETAILED_RUNS
from raiden_perf.store.runs import start_run
from tests.report.histories import Nights
from tests.support.needs import missing
from tests.support.screenshot import chromium, find_chromium, settle
from tests.support.waiting import wait_for

pytestmark = pytest.mark.full

PASSWORD = "only-for-this-test"


@pytest.fixture
def airflow_url(tmp_path):
    """Under a path of its own, as it is behind many a proxy."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url, log = f"http://127.0.0.1:{port}/team", tmp_path / "airflow.log"
    (tmp_path / "passwords.json").write_text(json.dumps({"reader": PASSWORD}))
    environment = os.environ | {
        "AIRFLOW_HOME": str(tmp_path / "airflow"),
        "AIRFLOW__API__HOST": "127.0.0.1",
        "AIRFLOW__API__PORT": str(port),
        "AIRFLOW__API__BASE_URL": url,
        "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS": "reader:viewer",
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(tmp_path / "passwords.json"),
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


def test_the_pages_are_in_airflows_menu_and_behind_its_login(sqlite_store, airflow_url):
    if not find_chromium():
        missing("Chromium")
    old_run = Nights(sqlite_store, 1).add()
    with sqlite_store.write() as connection:
        for number in range(DETAILED_RUNS):
            start_run(connection, f"check-{number}", "build_check")
    nights = Nights(sqlite_store, 1)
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
        page = browser.new_page(locale="en-US")
        page.set_default_timeout(240_000)
        page.goto(f"{airflow_url}/")
        page.fill("[name=username]", "reader")
        page.fill("[name=password]", PASSWORD)
        page.click("[type=submit]")
        page.get_by_role("link", name="Raiden", exact=True).click()
        assert page.frame_locator("iframe").locator("h1").inner_text() == "No baseline yet"
        frame = page.frames[1]
        with page.expect_response(f"**/run?id={old_run}"):
            frame.locator(".strip a").first.click()
        frame.get_by_role("button", name="15 samples").first.click()
        settle(frame)
        assert frame.locator(".chart .point").count() == 15
