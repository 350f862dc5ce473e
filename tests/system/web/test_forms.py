"""The capture form, the list's filters and ticks, and Run now, in Chromium."""

import re
import sys

import pytest

from tests.support.processes import Cluster, free_address, group_of
from tests.support.waiting import wait_for

pytestmark = pytest.mark.heavy

SESSION_PAGE = re.compile("#/sessions/")


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    """Its group `train` has a job. Sessions of `gone` fail at once, which suits most tests."""
    with Cluster(tmp_path_factory.mktemp("forms")) as cluster:
        agent = cluster.agent()
        command = sys.executable, "-m", "xbaton._demo.plain_job", 0, 1, free_address(), 20
        cluster.run(*command, socket=agent.socket).wait_until_ready()
        groups = group_of(agent)["groups"] | {"gone": {"service_addresses": [free_address()]}}
        schedules = [{"name": name, "group": name, "every_steps": 10**6} for name in groups]
        yield cluster.daemon({"groups": groups, "schedules": schedules})


def start(page, daemon, typed, length="For a time"):
    page.goto(f"{daemon.url}/#/new?group=gone")
    page.get_by_role("button", name=length).click()
    for label, text in typed.items():
        page.get_by_label(label).fill(text)
    page.get_by_role("button", name="Start capture").click()


def opened(page, daemon):
    page.wait_for_url(SESSION_PAGE)
    return daemon.get(f"sessions/{page.url.rpartition('/')[2]}")


def ids(daemon, query=""):
    return [each["id"] for each in daemon.get(f"sessions?{query}")["sessions"]]


def lose_the_first_answer(page, url):
    def lose(route):
        assert route.fetch().status == 202
        route.abort()

    page.route(url, lose, times=1)


def test_what_could_be_misread_is_refused_at_its_field(daemon, page, expect):
    before = ids(daemon)
    page.goto(f"{daemon.url}/#/new?group=gone")
    for label, text, error in [
        ("Duration", "2", "Add a unit: 2s, or 2ms?"),
        ("Duration", "1e3", "End with a unit"),
        ("Duration", "0s", "choose Until stopped"),
        ("Duration", "0", "choose Until stopped"),
        ("Duration", "", "Write a time"),
        ("Duration", "2 moons", "is not a duration"),
        ("Labels", "baseline", "as name=value"),
        ("Labels", "run=1 run=2", "run is given twice"),
        ("Labels", 'note="a b" c', "must enclose the whole value"),
        ("Labels", f"note={'x' * 300}", "at most 256"),
    ]:
        field = page.get_by_label(label)
        usual = field.input_value()
        field.fill(text)
        field.press("Enter")
        expect(field).to_have_accessible_description(re.compile(re.escape(error)))
        field.fill(usual)
    page.get_by_role("button", name="For some steps").click()
    for label, text in ("Number of steps", "0"), ("First step", "1,000"):
        page.get_by_label(label).fill(text)
        page.keyboard.press("Enter")
        expect(page.get_by_label(label)).to_have_accessible_description(re.compile("whole number"))
    assert ids(daemon) == before


def test_labels_steps_and_addresses_arrive_as_typed(daemon, page):
    labels = """note=new data loader lr=0.1,0.2, run = 007 e= args="a=1 b=2" who=it's me"""
    start(page, daemon, {"Labels": labels, "First step": "1200"}, "For some steps")
    session = opened(page, daemon)
    assert session["labels"] == {
        "note": "new data loader",
        "lr": "0.1,0.2",
        "run": "007",
        "e": "",
        "args": "a=1 b=2",
        "who": "it's me",
    }
    assert (session["group"], session["policy"]["first_step"]) == ("gone", 1200)

    port = free_address().rpartition(":")[2]
    page.goto(f"{daemon.url}/#/new")
    page.get_by_label("Group").select_option("")
    page.get_by_label("Addresses").fill(f"127.0.0.[1,1]:{port}")
    page.get_by_role("button", name="Start capture").click()
    assert opened(page, daemon)["options"]["service_addresses"] == [f"127.0.0.1:{port}"]


def test_a_link_to_a_group_that_is_not_there_captures_no_other(daemon, page, expect):
    page.goto(f"{daemon.url}/#/new?group=old")
    page.get_by_role("button", name="Start capture").click()
    expect(page.get_by_label("Group")).to_have_accessible_description(re.compile("no such group"))


def test_start_after_a_lost_answer_opens_the_session_that_began(daemon, page, expect):
    lose_the_first_answer(page, "**/api/v1/sessions")
    start(page, daemon, {"Labels": "try=lost"})
    expect(page.get_by_text("The daemon does not answer. Try again")).to_be_visible()
    page.get_by_role("button", name="Start capture").click()
    session_id = opened(page, daemon)["id"]
    assert ids(daemon, "label=try=lost") == [session_id]

    start(page, daemon, {"Labels": "try=lost"})
    assert opened(page, daemon)["id"] != session_id


def test_run_now_after_a_lost_answer_opens_the_session_that_began(daemon, page, expect):
    lose_the_first_answer(page, "**/run")
    page.goto(f"{daemon.url}/#/schedules")
    expect(page.get_by_role("region", name="train")).to_contain_text("step 1,000,000")
    card = page.get_by_role("region", name="gone")
    expect(card).to_contain_text("No host reports its steps")
    card.get_by_role("button", name="Run now").click()
    expect(page.get_by_text("The daemon does not answer. Try again")).to_be_visible()
    card.get_by_role("button", name="Run now").click()
    session_id = opened(page, daemon)["id"]
    assert ids(daemon, "schedule=gone") == [session_id]
    page.go_back()
    expect(card.get_by_role("row", name=session_id)).to_contain_text("on request")


def test_sessions_are_found_by_labels_by_id_and_by_pin(daemon, page, expect):
    first, second, third = (
        daemon.start(group="gone", labels={"run": run, "note": note})
        for run, note in (("137", "new loader"), ("137", "a=1 b=2"), ("138", "new loader"))
    )
    daemon.http("PATCH", f"sessions/{third}", {"pinned": True})
    page.goto(daemon.url)
    search, listed = page.get_by_label("Id or labels"), page.locator("tbody td:first-child a")
    for text, expected in [
        ("run=137 ", [second, first]),
        (" run=137 note=new loader", [first]),
        (f"{third} ", [third]),
        (f"{first[5:]} run=137", [first]),
        ('note="a=1 b=2"', [second]),
    ]:
        search.fill(text)
        search.press("Enter")
        expect(listed).to_have_text(expected)
    expect(search).to_have_value('note="a=1 b=2"')
    search.fill("new loader")
    search.press("Enter")
    expect(search).to_have_accessible_description(re.compile("Write one id"))
    search.fill("")
    page.get_by_label("Pinned").check()
    expect(listed).to_have_text([third])


def test_two_ticks_lead_to_a_comparison_of_the_older_with_the_newer(daemon, page, expect):
    older, newer = (daemon.start(0, steps=3) for _ in range(2))
    wait_for(lambda: all(daemon.get(f"sessions/{each}")["summary"] for each in (older, newer)))
    page.goto(f"{daemon.url}/#/sessions?id={newer}")
    page.get_by_label(f"Compare {newer}").check()
    page.get_by_role("link", name="Sessions").click()
    page.get_by_label(f"Compare {older}").check()
    link = page.get_by_role("link", name="Compare")
    expect(link).to_have_attribute("href", f"#/compare?before={older}&after={newer}")
    page.get_by_role("button", name="Clear").click()
    expect(page.get_by_label(f"Compare {newer}")).not_to_be_checked()
