"""The daemon's pages fit their screen when hosts are named as Kubernetes names them."""

import sys

import pytest

from tests.support.processes import Cluster, free_address, group_of
from tests.support.waiting import wait_for
from tests.system.web.test_crowds import JOB, PHONE, VISIBLE_TEXT

pytestmark = pytest.mark.heavy


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("job")) as cluster:
        rendezvous = free_address()
        agents = [cluster.agent(name=f"{JOB}-worker-{rank}") for rank in range(2)]
        for rank, (agent, load_ms) in enumerate(zip(agents, (20, 80), strict=True)):
            command = sys.executable, "-m", "xbaton._demo.plain_job", rank, 2, rendezvous, load_ms
            place = {"RANK": str(rank), "WORLD_SIZE": "2"}
            last = cluster.run(*command, socket=agent.socket, env=place)
        last.wait_until_ready()
        for agent in agents:
            agent.wait_for_sources()
        yield cluster.daemon(group_of(*agents))


@pytest.fixture(scope="module")
def session_url(daemon):
    session_id = daemon.start(1500, labels={"note": "new data loader"})
    wait_for(lambda: daemon.get(f"sessions/{session_id}").get("summary"))
    return f"{daemon.url}/#/sessions/{session_id}"


def test_a_session_does_not_scroll_sideways_on_a_phone(page, expect, session_url):
    page.set_viewport_size(PHONE)
    page.goto(session_url)
    expect(page.get_by_label("Your code").get_by_role("combobox")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]


def test_downloads_keep_their_ranks(page, expect, session_url):
    page.goto(session_url)
    names = page.get_by_role("row", name="XSpace").locator(".name")
    expect(names).to_have_count(2)
    assert names.evaluate_all(VISIBLE_TEXT) == ["worker-0-rank0", "worker-1-rank1"]


@pytest.mark.usefixtures("session_url")
def test_the_list_of_sessions_keeps_its_last_column_in_view(page, expect, daemon):
    page.goto(daemon.url)
    expect(page.get_by_role("row", name="new data loader")).to_contain_text("worker-1-rank1")
    expect(page.get_by_text("note=new data loader")).to_be_in_viewport(ratio=1)


def test_an_overview_says_how_to_get_the_traces_that_stayed_on_the_agents(page, expect, daemon):
    page.goto(f"{daemon.url}/#/sessions/{daemon.start(1000, fetch='none')}")
    timeline = page.get_by_role("region", name="Timeline", exact=True)
    expect(timeline).to_contain_text("stayed on the agents. Gathering again fetches them.")
