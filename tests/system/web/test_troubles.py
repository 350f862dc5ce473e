"""What an open page says when the daemon, a host or a file fails it, or its user signs out."""

import re
import signal

import pytest

from tests.support.processes import Cluster, free_address, group_of
from tests.support.served_pages import TOKENS, job_with_a_slow_rank, sign_in
from tests.support.waiting import wait_for

pytestmark = pytest.mark.heavy

STATUS_MS = 3000


@pytest.fixture(scope="module")
def agents(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("job")) as cluster:
        yield job_with_a_slow_rank(cluster)


def stop_the_clock(page):
    page.clock.install(time=0)
    page.clock.pause_at(3600)


def test_signing_out_reaches_a_tab_that_is_open_and_one_that_is_away(cluster, page, expect):
    url = cluster.daemon(group_of(free_address()), env=TOKENS).url
    second, away = page.context.new_page(), page.context.new_page()
    for tab in page, second, away:
        tab.goto(url)
        sign_in(tab, "full-secret")
        expect(tab.get_by_text("No sessions yet")).to_be_visible()
    away.goto("about:blank")
    page.get_by_role("button", name="Sign out").click()
    expect(second.get_by_role("heading", name="Sign in")).to_be_visible()
    away.go_back()
    expect(away.get_by_role("heading", name="Sign in")).to_be_visible()

    sign_in(second, "read-secret")
    expect(second.get_by_text("read only")).to_be_visible()
    second.reload()
    expect(second.get_by_text("read only")).to_be_visible()


def test_a_stall_gets_a_notice_and_polling_resumes_within_seconds(cluster, page, expect):
    daemon, held = cluster.daemon(group_of(free_address())), []
    stop_the_clock(page)
    page.goto(daemon.url)
    expect(page.get_by_text("No sessions yet")).to_be_visible()
    page.route("**/api/v1/**", lambda route: held.append(route), times=2)  # noqa: PLW0108
    page.clock.run_for(STATUS_MS)
    wait_for(lambda: page.title() and len(held) == 2)
    page.clock.run_for(15_000)
    expect(page.get_by_role("alert")).to_contain_text("The daemon does not answer")

    first = daemon.start()
    for route in held:
        route.continue_()
    expect(page.get_by_role("link", name=first)).to_be_visible()
    expect(page.get_by_role("alert")).to_have_count(0)
    second = daemon.start()
    page.clock.run_for(5000)
    expect(page.get_by_role("link", name=second)).to_be_visible()


def test_a_connection_that_has_died_silently_is_given_up(cluster, page, expect):
    daemon, held = cluster.daemon(group_of(free_address())), []
    stop_the_clock(page)
    page.route("**/status", lambda route: held.append(route), times=1)  # noqa: PLW0108
    page.goto(daemon.url)
    wait_for(lambda: page.title() and held)
    with page.expect_event("requestfailed"):
        page.clock.run_for(20_000)
    expect(page.get_by_role("alert")).to_contain_text("The daemon does not answer")
    page.clock.run_for(1000)
    expect(page.get_by_text("No sessions yet")).to_be_visible()
    expect(page.get_by_role("alert")).to_have_count(0)
    held[0].abort()


def test_a_warning_about_the_configuration_comes_and_goes_with_its_fault(cluster, page, expect):
    daemon = cluster.daemon(group_of(free_address()))
    stop_the_clock(page)
    page.goto(f"{daemon.url}/#/new")
    page.get_by_label("Labels").fill("kept=yes")
    good = daemon.config.read_text()

    def reload_with(text, *, is_refused):
        daemon.config.write_text(text)
        daemon.process.send_signal(signal.SIGHUP)
        wait_for(lambda: bool(daemon.get("status")["config_error"]) == is_refused)
        page.clock.run_for(STATUS_MS)

    reload_with(f"{good}\nretension: 1", is_refused=True)
    expect(page.get_by_text("configuration is refused")).to_contain_text("retension")
    reload_with(good, is_refused=False)
    expect(page.get_by_text("configuration is refused")).to_have_count(0)
    expect(page.get_by_label("Labels")).to_have_value("kept=yes")


def test_a_session_is_followed_through_its_wait_and_a_restart(cluster, agents, page, expect):
    config = group_of(*agents) | {"listen": free_address()}
    daemon = cluster.daemon(config)
    running, queued = daemon.start(0), daemon.start(0, steps=2, first_step=10**6)
    page.goto(f"{daemon.url}/#/sessions/{queued}")
    progress = page.get_by_label("Progress")
    expect(progress).to_contain_text(f"Session {running} goes first")
    progress.get_by_role("link", name=running).click()
    expect(progress).to_contain_text("2 recording")

    daemon.kill()
    expect(page.get_by_role("alert")).to_contain_text("The daemon does not answer")
    cluster.daemon(config)
    expect(page.get_by_role("alert")).to_have_count(0)
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Abandon").click()  # Its agents stay busy for a moment.
    expect(progress).to_have_count(0)

    page.go_back()
    expect(progress).to_contain_text(re.compile(r"Waiting for step 1,?000,?000, now at \d"))
    page.get_by_role("button", name="Cancel").click()
    expect(page.get_by_label("Verdict")).to_contain_text("It ended before anything was recorded")


def test_an_abandoned_session_is_gathered_and_a_file_that_is_gone_gets_its_reason(
    cluster, agents, page, expect
):
    daemon, asked = cluster.daemon(group_of(*agents)), []
    session_id = daemon.start(60_000)
    page.goto(f"{daemon.url}/#/sessions/{session_id}")
    expect(page.get_by_role("row", name="w1")).to_contain_text(re.compile(r"[1-9]\.\d s of"))
    page.once("dialog", lambda dialog: (asked.append(dialog.message), dialog.accept()))
    page.get_by_role("button", name="Abandon").click()
    expect(page.get_by_label("Verdict")).to_contain_text("2 agents may still hold more")
    assert "you can gather them later" in asked[0]
    expect(page.get_by_role("row", name="w1")).to_contain_text("Abandoned")
    expect(page.get_by_text(re.compile("^(Failed|Lost|Error)$"))).to_have_count(0)

    page.get_by_role("button", name="Gather again").click()
    expect(page.get_by_text(re.compile(r"Gathering again brought \d more sources"))).to_be_visible()
    manifest = daemon.get(f"sessions/{session_id}")
    assert manifest["state"] == "complete"
    stops_ns = [source["stop_ns"] for host in manifest["hosts"] for source in host["sources"]]
    assert max(stops_ns) < manifest["start_ns"] + 60 * 10**9  # The agents had been stopped.

    next(daemon.data.rglob("merged.xplane.pb")).unlink()
    page.get_by_role("button", name="merged.xplane.pb").click()
    expect(page.get_by_role("alert")).to_contain_text("is gone from the daemon's data folder")
    expect(page.get_by_role("alert")).to_be_in_viewport()
    page.get_by_role("button", name="Dismiss").click()
    expect(page.get_by_role("alert")).to_have_count(0)


def test_a_lost_host_has_its_cause_at_once_and_when_gathering_fails(cluster, agents, page, expect):
    doomed = cluster.agent(name="w2")
    daemon = cluster.daemon(group_of(*agents, doomed) | {"agents": {"timeout": "3s"}})
    page.goto(f"{daemon.url}/#/sessions/{daemon.start(0)}")
    expect(page.get_by_label("Progress")).to_contain_text("3 recording")
    doomed.should_stay = False
    doomed.process.kill()
    expect(page.locator(".notice.bad")).to_contain_text(re.compile("w2: .*connect"))
    expect(page.get_by_label("Progress")).to_contain_text("2 recording")
    page.get_by_role("button", name="Stop").click()
    expect(page.get_by_text("The findings lack data from 1 of 3 hosts")).to_be_visible()

    page.get_by_role("button", name="Gather again").click()
    outcome = page.get_by_text("Gathering again brought nothing new")
    expect(outcome).to_contain_text("It failed on 1 host")
    expect(page.locator(".notice.bad")).to_contain_text(re.compile("w2: .*connect"))
