"""Notifications, against HTTP and SMTP servers on loopback."""

import contextlib
import email
import email.policy
import logging
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import apprise
import pytest
from aiosmtpd.controller import Controller
from apprise.plugins.slack import NotifySlack

from raiden_perf.analysis import triage
from raiden_perf.errors import UsageError
from raiden_perf.model.base import parse
from raiden_perf.model.config import Config
from raiden_perf.model.limits import Limits
from raiden_perf.notify import messages
from raiden_perf.notify.direct import send_directly
from raiden_perf.notify.events import destination_problems, note, note_stale_pool, notify
from raiden_perf.store import outbox
from raiden_perf.store.alerts import save_incident
from raiden_perf.store.runs import finish_run, get_run
from tests.pipeline.webhook import SECRET, titles, webhook
from tests.report.histories import CASES, HOSTILE, Nights, failing, measure, slow_wire

#: It sends mail as HTML too, and Slack's text as Markdown, and escapes both.
IS_APPRISE_1 = apprise.__version__.startswith("1.")
DASHBOARD = "https://airflow.example/raiden-perf/"


@pytest.fixture
def new_hook():
    with contextlib.ExitStack() as stack:
        yield lambda: stack.enter_context(webhook())


@pytest.fixture
def hook(new_hook):
    return new_hook()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def configured(**destinations):
    tables = {name: {"url": to} if isinstance(to, str) else to for name, to in destinations.items()}
    settings = {"notifications": {"dashboard_url": DASHBOARD, "destinations": tables}}
    return parse(Config, settings, "config")


def fail_a_night(store, reason="the sender was killed", pool="local"):
    return Nights(store, 1).add(failing(measure(CASES[1:2]), reason), pool=pool)


def test_an_incident_and_its_recovery_are_each_sent_once_over_many_nights(store, hook):
    config, nights = configured(chat=hook.url), Nights(store, 19)
    for wire in [1] * 8 + [0.8] * 6 + [1] * 5:
        nights.add(measure(CASES[1::3], wire=wire, noise=0))
        assert notify(store, config) == []
    assert titles(hook) == [
        "Regression on local: 2 series, up to -20.0%",
        "Recovered on local: 2 series",
    ]
    opening, ending = (message["message"].splitlines() for message in hook.messages)
    name = "h2h/256KiBx8-L4-P1/bandwidth/native/-/pair/warm/local/cpu-x86_64/loopback/v1"
    for lines in (opening, ending):
        assert f"-20.0% (4.00 GB/s -> 3.20 GB/s) {name}" in lines
        assert {"Build: b1 (unchanged)", "Hop: wire", f"{DASHBOARD}#/incidents/1"} <= set(lines)
        assert "Cause: environment (the machine or network, not the build)" in lines


def test_an_incident_that_reopens_after_its_recovery_is_news_again(store, hook):
    config, nights = configured(chat=hook.url), slow_wire(store)
    notify(store, config)
    good = [nights.add() for _ in range(4)]
    notify(store, config)
    for run_id in good:
        triage.exclude(store, Limits(), run_id, "measured on the wrong link")
    for _ in range(2):
        notify(store, config)
    nights.add_many(4)
    for _ in range(2):
        notify(store, config)
    news = [title.partition(" on ")[0] for title in titles(hook)]
    assert news == ["Regression", "Recovered", "Regression reopened", "Recovered"]


def test_series_that_join_an_open_incident_are_sent_once(store, hook):
    config, nights = configured(chat=hook.url), Nights(store, 19)
    for wires in [(1, 1, 1)] * 8 + [(0.1, 1, 1), (0.1, 0.2, 1)] + [(0.1, 0.2, 0.2)] * 3:
        pairs = zip(CASES[1:4], wires, strict=True)
        nights.add([measure([case], wire=wire, noise=0)[0] for case, wire in pairs])
        notify(store, config)
    for _ in range(4):
        nights.add(measure(CASES[1:4], noise=0))
    notify(store, config)
    assert titles(hook) == [
        "Regression on local: 1 series, -90.0%",
        *["Regression worsened on local: 1 series, -80.0%"] * 2,
        "Recovered on local: 3 series",
    ]
    opening, only, following = hook.messages[1]["message"].splitlines()[:3]
    assert opening == "Incident 1 has gained 1 alert, and has 2 open."
    assert "h2h/256KiBx8-L4-P2/" in only
    assert following.startswith("First bad night")


def test_incidents_go_out_by_software_first_and_then_by_size(sqlite_store, hook):
    nights = Nights(sqlite_store, 21)
    for pool, wire, build in (("small", 0.2, "b1"), ("large", 0.1, "b1"), ("built", 0.3, "b2")):
        for _ in range(6):
            nights.add(measure(CASES[1:2], noise=0), pool=pool)
        nights.add(measure(CASES[1:2], noise=0, wire=wire), pool=pool, build=build)
    with sqlite_store.write() as connection:
        save_incident(connection, 3, {"cause": "build"})
    notify(sqlite_store, configured(chat=hook.url))
    assert [title.split()[2] for title in titles(hook)] == ["built:", "large:", "small:"]


def test_a_regression_names_only_the_series_that_are_still_slow(sqlite_store, hook):
    slow_wire(sqlite_store)
    triage.accept(sqlite_store, Limits(), 1, "smaller on purpose", incident=False)
    notify(sqlite_store, configured(chat=hook.url))
    assert titles(hook)[0].startswith("Regression on local: 3 series")
    assert hook.messages[0]["message"].count("GB/s -> ") == 3


def test_a_recovery_waits_for_the_end_of_its_night(sqlite_store, hook):
    config, nights = configured(chat=hook.url), slow_wire(sqlite_store)
    notify(sqlite_store, config)
    nights.add_many(3)
    run_id = nights.add(finish=False)
    notify(sqlite_store, config)
    assert len(hook.messages) == 1
    with sqlite_store.write() as connection:
        finish_run(connection, run_id, 0)
    notify(sqlite_store, config)
    assert titles(hook)[1] == "Recovered on local: 4 series"


def test_a_failed_night_is_sent_once_with_its_cause_and_a_link(store, hook):
    run_id = fail_a_night(store)
    for _ in range(2):
        notify(store, configured(chat=hook.url))
    assert titles(hook) == ["Failed night on local"]
    assert "Cause: local: 1 result failed (the sender was killed)" in hook.messages[0]["message"]
    assert hook.messages[0]["message"].endswith(f"{DASHBOARD}#/runs/{run_id}")


def test_each_silence_of_a_pool_is_sent_once(sqlite_store, hook):
    config, moment = configured(chat=hook.url), datetime(2025, 3, 1, tzinfo=UTC)
    for last_fresh_at in (None, None, moment, moment, moment + timedelta(days=9)):
        note_stale_pool(sqlite_store, config, "v6e", last_fresh_at)
        notify(sqlite_store, config)
    assert titles(hook) == ["No fresh data from v6e"] * 3
    assert "since 2025-03-01 00:00 UTC" in hook.messages[1]["message"]


def test_a_failed_delivery_is_retried_in_order_and_only_where_it_failed(store, new_hook):
    steady, flaky = new_hook(), new_hook()
    config = configured(flaky=flaky.url, steady=steady.url)
    flaky.status = 500
    nights = slow_wire(store)
    (failure,) = notify(store, config)
    assert failure.startswith("cannot notify flaky: ")
    assert "500" in failure
    nights.add_many(4)
    notify(store, config)
    with store.read() as connection:
        assert get_run(connection, "night-11").exit_status == 1
        assert get_run(connection, "night-15").exit_status == 0
        assert [name for name, *_ in outbox.undelivered(connection)] == ["flaky"]
    flaky.status = 200
    assert notify(store, config) == notify(store, config) == []
    assert [title.split()[0] for title in titles(flaky)] == ["Regression", "Recovered"]
    assert flaky.messages == steady.messages


def test_a_message_that_is_being_sent_is_not_sent_by_a_second_process(store, hook):
    config = configured(chat=hook.url)
    arrived, may_answer = threading.Event(), threading.Event()
    hook.on_request = lambda: arrived.is_set() or arrived.set() or may_answer.wait(60)
    fail_a_night(store)
    with ThreadPoolExecutor() as pool:
        first = pool.submit(notify, store, config)
        assert arrived.wait(60)
        second = notify(store, config)
        may_answer.set()
    assert (first.result(), second, len(hook.messages)) == ([], [], 1)


def test_a_message_whose_sender_died_is_sent_when_its_claim_runs_out(sqlite_store, hook):
    config = configured(chat=hook.url)
    note_stale_pool(sqlite_store, config, "v6e", None)
    with sqlite_store.write() as connection:
        assert outbox.claim_next(connection, "chat", datetime.now(UTC) - outbox.CLAIM)
    notify(sqlite_store, config)
    assert len(hook.messages) == 1


def test_a_destination_gets_only_its_kinds_of_event_and_none_from_before_it(sqlite_store, new_hook):
    early, late = new_hook(), new_hook()
    pager = {"url": early.url, "events": ["stale_pool"]}
    fail_a_night(sqlite_store)
    notify(sqlite_store, configured(pager=pager))
    config = configured(pager=pager, chat=late.url)
    note_stale_pool(sqlite_store, config, "v6e", None)
    notify(sqlite_store, config)
    assert titles(early) == titles(late) == ["No fresh data from v6e"]


def test_a_muted_incident_waits_and_an_accepted_one_is_no_recovery(sqlite_store, hook):
    config = configured(chat=hook.url)
    slow_wire(sqlite_store)
    until = datetime.now(UTC) + timedelta(days=1)
    mutes = triage.mute(sqlite_store, 1, until, "known", incident=True)
    notify(sqlite_store, config)
    assert hook.messages == []
    triage.undo(sqlite_store, Limits(), mutes[0], "not known after all")
    notify(sqlite_store, config)
    triage.accept(sqlite_store, Limits(), 1, "a new switch", incident=True)
    notify(sqlite_store, config)
    assert [title.split()[0] for title in titles(hook)] == ["Regression"]


def test_an_incident_that_ended_unannounced_sends_nothing(sqlite_store, hook):
    slow_wire(sqlite_store).add_many(4)
    notify(sqlite_store, configured(chat=hook.url))
    assert hook.messages == []


def test_an_incident_waits_for_the_night_that_is_still_finding_its_cause(sqlite_store, hook):
    nights = Nights(sqlite_store, 11)
    nights.add_many(8)
    nights.add_many(2, wire=0.8)
    run_id = nights.add(wire=0.8, finish=False)
    notify(sqlite_store, configured(chat=hook.url))
    assert hook.messages == []
    with sqlite_store.write() as connection:
        finish_run(connection, run_id, 1)
    notify(sqlite_store, configured(chat=hook.url))
    assert len(hook.messages) == 1


def test_no_part_of_a_url_reaches_a_log_a_message_or_the_database(
    sqlite_store, hook, home, caplog, capfd, monkeypatch
):
    caplog.set_level(logging.DEBUG)
    hook.status = 403
    monkeypatch.setenv("HOOK_URL", hook.url)
    config = configured(
        refusing={"url_env": "HOOK_URL"},
        down=f"json://127.0.0.1:{free_port()}/{SECRET}",
        mail=f"mailto://me:{SECRET}@127.0.0.1:{free_port()}?from=a@example.org&to=b@example.org",
        unknown=f"nosuchservice://{SECRET}",
    )
    fail_a_night(sqlite_store)
    failures = notify(sqlite_store, config)
    assert len(failures) == 4
    stored = b"".join(path.read_bytes() for path in home.glob("telemetry.db*")).decode("latin-1")
    assert failures[0].split(": ", 1)[1][:30] in stored
    assert SECRET not in "".join(
        [*failures, caplog.text, *capfd.readouterr(), stored, repr(config)]
    )


def test_mail_keeps_users_text_out_of_its_headers(sqlite_store):
    received = []

    class Mailbox:
        async def handle_DATA(self, server, session, envelope):
            received.append(envelope)
            return "250 OK"

    server = Controller(
        Mailbox(), "127.0.0.1", free_port(), ready_timeout=60, server_hostname="test"
    )
    server.start()
    try:
        fail_a_night(sqlite_store, HOSTILE, pool="a\r\nBcc: eve@example.org")
        url = f"mailto://127.0.0.1:{server.port}?from=perf@example.org&to=oncall@example.org"
        assert notify(sqlite_store, configured(mail=url)) == []
    finally:
        server.stop()
    (envelope,) = received
    mail = email.message_from_bytes(envelope.content, policy=email.policy.default)
    assert (envelope.rcpt_tos, mail["Bcc"]) == (["oncall@example.org"], None)
    assert mail["Subject"] == "raiden-perf: Failed night on a Bcc: eve@example.org"
    if IS_APPRISE_1:
        assert "<img" not in mail.get_body(["html"]).get_content()
        mail = mail.get_body(["plain"])
    assert mail.get_content_type() == "text/plain"
    assert "</script><img src=x" in mail.get_content()


def test_slack_gets_no_markup_and_no_mention(sqlite_store, hook, monkeypatch):
    monkeypatch.setattr(NotifySlack, "webhook_url", f"http://127.0.0.1:{hook.server_port}")
    fail_a_night(sqlite_store, HOSTILE)
    assert notify(sqlite_store, configured(slack=f"slack://T0000/B0000/{SECRET}")) == []
    (message,) = hook.messages
    text = message["attachments"][0]["text"]
    assert message["mrkdwn"] is IS_APPRISE_1
    assert "!channel" not in text
    if IS_APPRISE_1:
        # It puts these brackets back, around what is no longer a mention.
        text = text.replace("<!\u200bchannel>", "&lt;!channel&gt;")
    assert "&lt;!channel&gt;" in text.replace("\u200b", "")
    assert "<" not in text
    assert "@everyone" not in text


@pytest.mark.parametrize(
    "markup",
    [
        "<!channel>",
        "<!here|now>",
        "<!subteam^S012>",
        "<@U012>",
        "<#C012>",
        "<https://example.org|the fix>",
        "<mailto:eve@example.org>",
        "@everyone",
    ],
)
def test_a_webhook_gets_chat_markup_as_text(markup, sqlite_store, hook):
    fail_a_night(sqlite_store, f"it said {markup}", pool=markup)
    notify(sqlite_store, configured(chat=hook.url))
    (message,) = hook.messages
    for text in (message["title"], message["message"]):
        assert markup[:3] not in text
        assert markup in text.replace("\u200b", "")
    assert message["message"].endswith(f"\n{DASHBOARD}#/runs/night-0")


@pytest.mark.parametrize("limit", [1024, 160])
def test_a_message_that_is_too_long_is_shortened_and_blocks_no_other(limit, sqlite_store, hook):
    hook.longest_message = limit
    config = configured(pager=hook.url)
    note(sqlite_store, config, messages.watchdog_trouble("its work", ["word " * 60] * 5))
    fail_a_night(sqlite_store)
    assert notify(sqlite_store, config) == []
    long, later = (message["message"] for message in hook.messages)
    assert long.startswith("word word")
    assert "..." in long
    assert later.endswith(f"{DASHBOARD}#/runs/night-0")


def test_a_service_that_never_answers_is_given_up(sqlite_store, hook, monkeypatch):
    monkeypatch.setattr("raiden_perf.notify.delivery.TIMEOUT_S", 0.2)
    may_answer = threading.Event()
    hook.on_request = lambda: may_answer.wait(60)
    fail_a_night(sqlite_store)
    [failure] = notify(sqlite_store, configured(chat=f"{hook.url}?rto=60"))
    may_answer.set()
    assert "no answer within 0.2 s" in failure


@pytest.mark.parametrize(
    "mistake",
    [
        "[shedule]",
        "[pools.a]\nframeworks = [",
        "owner = unquoted",
        "[notifications.destinations.other]\nuri = 'json://127.0.0.1'",
        "[notifications.destinations.other]\nurl = 'unclosed",
    ],
)
@pytest.mark.parametrize("is_first", [True, False])
def test_a_direct_message_is_sent_once_despite_a_mistake_elsewhere(
    mistake, is_first, tmp_path, home, hook
):
    tables = [
        f"[notifications.destinations.chat]\nurl = '{hook.url}'",
        f"[notifications.destinations.quiet]\nurl = '{hook.url}'\nevents = [\n'incident',\n]",
    ]
    path = tmp_path / "config.toml"
    path.write_text("\n".join([mistake, *tables] if is_first else [*tables, mistake]))
    for _ in range(2):
        assert send_directly(messages.failed_dag_run("perf", "manual_1", "why"), path) == []
    assert titles(hook) == ["Failure in perf"]
    assert list(home.glob("*.db")) == []


def test_a_direct_message_that_failed_is_still_owed(tmp_path, hook):
    path = tmp_path / "config.toml"
    path.write_text(f"notifications.destinations.chat.url = '{hook.url}'")
    event = messages.failed_dag_run("perf", "manual_1", "why")
    hook.status = 500
    assert "cannot notify chat" in send_directly(event, path)[0]
    hook.status = 200
    assert (send_directly(event, path), len(hook.messages)) == ([], 1)


def test_unusable_destinations_are_found_without_sending(hook):
    config = configured(good=hook.url, unset={"url_env": "NO_SUCH_URL"}, bad="example.org/hook")
    unset, bad = destination_problems(config)
    assert unset.startswith("cannot notify unset: $NO_SUCH_URL is not set")
    assert bad.startswith("cannot notify bad: its URL is not one that Apprise knows")
    assert hook.messages == []


@pytest.mark.parametrize(
    ("destinations", "cause"),
    [
        ({"chat": {}}, "give either url or url_env"),
        ({"chat": {"url": SECRET, "url_env": "URL"}}, "give either url or url_env"),
        ({"chat": {"url_env": f"slack://{SECRET}"}}, "a URL goes in 'url'"),
        ({"chat": f"slack://{SECRET}"}, "must be a table"),
        (f"slack://{SECRET}", "must be a table"),
        ({"chat": {"uri": SECRET}}, "did you mean 'url'"),
        ({"chat": {"url": SECRET, "events": ["regression"]}}, "'incident', 'culprit'"),
    ],
)
def test_a_bad_destination_is_explained_without_its_url(destinations, cause):
    with pytest.raises(UsageError, match=cause) as refusal:
        parse(Config, {"notifications": {"destinations": destinations}}, "config")
    assert SECRET not in str(refusal.value)
