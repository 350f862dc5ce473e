"""A group's page, in Chromium, while its job goes wrong."""

import inspect
import re

import pytest

from tests.support import faulty_job
from tests.support.faulty_cluster import FaultyJob
from tests.support.processes import group_of
from tests.support.waiting import wait_for
from xbaton_core.history.trends import WARM_UP_STEPS

pytestmark = pytest.mark.heavy

BLOCKED_LINE = inspect.getsourcelines(faulty_job.open_shard)[1] + 1


def test_a_hang_appears_on_an_open_page_and_leads_to_its_rank_and_line(cluster, page, expect):
    job = FaultyJob(cluster, "pytorch", 2, "--fault=block", "--rank=1")
    daemon = cluster.daemon(group_of(*job.agents))
    page.goto(f"{daemon.url}/#/groups")
    page.get_by_role("link", name="train").click()
    now, heat, incidents = (
        page.get_by_role("region", name=title, exact=True)
        for title in ("Now", "Ranks by step", "Incidents")
    )
    wait_for(lambda: (daemon.get("groups/train/live")["gist"]["step"] or 0) > 2 * WARM_UP_STEPS)
    expect(now).to_contain_text("The job is making steps.")
    heat.get_by_role("application").press("ArrowDown")
    expect(heat.locator(".readout")).to_contain_text("w1-rank1")

    (cluster.folder / "go").write_text("0")
    expect(page).to_have_title("Hang · train · xbaton")
    place = f"open_shard, faulty_job.py:{BLOCKED_LINE}"
    expect(now.get_by_role("heading")).to_have_text(f"w1-rank1 holds the job up in {place}.")
    expect(now.locator(".position.other")).to_contain_text(re.compile("Waiting.*w0-rank0"))
    expect(incidents).to_contain_text("goes on")

    now.get_by_role("button", name="Find the cause").click()
    verdict = page.get_by_role("region", name="Verdict")
    expect(verdict).to_contain_text(re.compile(f"w1-rank1.*faulty_job.py:{BLOCKED_LINE}"))
    diagnosis = page.url[page.url.index("#") :]
    page.go_back()
    expect(now.get_by_role("link", name="Open the diagnosis")).to_have_attribute("href", diagnosis)
    expect(page.locator("a.flag")).to_have_attribute("href", diagnosis)

    job.agents[1].should_stay = False
    job.agents[1].process.kill()
    expect(now).to_contain_text("Ranks wait, perhaps for a host that is not watched.")
    expect(now).not_to_contain_text("holds the job up")
    assert page.urls.count(f"{daemon.url}/") == 1, "the page was loaded again"


def test_a_page_that_gets_no_answers_says_since_when_it_is_out_of_date(cluster, page, expect):
    daemon = cluster.daemon(group_of(cluster.agent()))
    page.clock.install()
    page.goto(f"{daemon.url}/#/groups/train")
    expect(page.get_by_text("No process is attached")).to_be_visible()
    daemon.should_stay = False
    daemon.kill()
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
    page.clock.fast_forward(10_000)
    expect(page.get_by_text("Out of date: as of")).to_be_visible()
    expect(page.get_by_text("Live", exact=True)).to_have_count(0)


def test_an_agent_that_is_killed_during_a_long_capture_shows_as_down(cluster, page, expect):
    job = FaultyJob(cluster, "plain", 2)
    daemon = cluster.daemon(group_of(*job.agents))
    page.goto(f"{daemon.url}/#/groups")
    expect(page.get_by_text("2 of 2 hosts ready")).to_be_visible()
    session_id = daemon.start(0)
    daemon.wait_until_saved_as_armed()
    job.agents[1].should_stay = False
    job.agents[1].process.kill()
    expect(page.get_by_role("row", name="w1")).to_contain_text("Unreachable")
    expect(page.get_by_text("1 of 2 hosts ready")).to_be_visible()
    assert daemon.get(f"sessions/{session_id}")["state"] == "running"
