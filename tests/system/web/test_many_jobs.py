"""The daemon's pages stay usable on a cluster with a thousand jobs, whose names are long."""

import re
import time

import pytest

from tests.support.processes import Cluster, free_address
from tests.system.web.test_crowds import PHONE, VISIBLE_TEXT
from xbaton._daemon.api.cluster import JobList, JobView, NodeList

pytestmark = pytest.mark.heavy

NAME = "llama3-70b-sft-20261229-run-{}"
GROUPS = [f"all.research.pytorchjob.{NAME.format(number)}" for number in range(100, 300)]
MARKUP = "<img src=x onerror=alert(1)>"


def job(number, state="running", **fields):
    gist = {"state": state, "hosts": 16, "unwatched_hosts": fields.pop("unwatched", 0)}
    usual = {
        "group": f"all.team-{number % 7}.pytorchjob.{NAME.format(number)}",
        "parent": "all",
        "kind": "PyTorchJob",
        "name": NAME.format(number),
        "tenant": f"namespace/team-{number % 7}",
        "gist": None if state == "ended" else gist,
        "step_ms": 400 + number,
    }
    return JobView(state=state, **usual | fields)


def finding(kind, number, text, age_s=60):
    pod = f"{NAME.format(number)}-worker-11"
    culprit = {"name": pod, "pod": pod, "node": "ip-10-1-2-3.us-west-2.compute.internal"}
    when = {"session": "20270131-090000-00abc", "time_ns": time.time_ns() - age_s * 10**9}
    return {"kind": kind, "text": text, "culprits": [culprit], **when}


def jobs(ended):
    present = list(map(job, range(1000)))
    present[500] = job(500, unwatched=2)
    present[600] = job(600, last_finding=finding("slow_rank", 600, "It is slow in load_batch."))
    present[700] = job(700, "hang", last_finding=finding("hang", 700, "It holds the job up. " * 20))
    present[800] = job(800, last_finding=finding("stall", 800, "It paused.", age_s=86_400))
    present[900] = job(900, name=MARKUP, last_finding=finding("died", 900, MARKUP, age_s=86_400))
    past = [job(1000 + age, "ended", ended_ns=time.time_ns() - age * 10**11) for age in range(150)]
    return JobList(jobs=present + past[:ended], parents=["all"], warnings=[])


def nodes():
    node = {"node": "ip-10-1-2-3.us-west-2.compute.internal", "last_ns": time.time_ns()}
    counts = {"findings": 9, "kinds": {"slow_rank": 7, "hang": 2}, "jobs": 5, "groups": GROUPS[:5]}
    return NodeList(nodes=[node | counts], days=7)


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    """It has 200 groups with a schedule each. Only the last group's host is down."""
    with Cluster(tmp_path_factory.mktemp("daemon")) as cluster:
        address = cluster.agent().address
        groups = {name: {"service_addresses": [address]} for name in GROUPS}
        groups[GROUPS[-1]] = {"service_addresses": [free_address()]}
        schedules = [{"name": name, "group": name, "every_steps": 10**9} for name in GROUPS]
        yield cluster.daemon({"groups": groups, "schedules": schedules})


@pytest.fixture
def now(page, daemon):
    """The rows of the jobs that run. These two routes' replies are made up, in their own models."""

    def answer(route, reply):
        route.fulfill(body=reply.model_dump_json())

    page.route("**/jobs?*", lambda it: answer(it, jobs(int(it.request.url.split("=")[-1]))))
    page.route("**/nodes", lambda it: answer(it, nodes()))
    page.goto(f"{daemon.url}/#/jobs")
    return page.get_by_role("region", name="Now").locator("tbody tr")


def test_troubled_jobs_come_first_and_only_a_page_of_rows_is_drawn(now, expect):
    expect(now).to_have_count(15)
    names = now.get_by_role("link", name="run-").all_text_contents()
    assert names[:4] == [NAME.format(number) for number in (700, 600, 500, 0)]


def test_the_filter_takes_words_in_any_order_and_survives_going_back(page, now, expect):
    page.get_by_label("Filter").fill("HANG us-west-2")
    expect(now).to_have_text([re.compile("run-700")])
    now.get_by_role("link", name="Sessions").click()
    expect(page.get_by_label("Group")).to_have_value(job(700).group)
    page.go_back()
    expect(now).to_have_text([re.compile("run-700")])


def test_a_filter_starts_from_the_first_page(page, now, expect):
    page.get_by_label("Now").get_by_label("Next page").click()
    page.get_by_label("Filter").fill("team-3")
    expect(page.get_by_label("Now")).to_contain_text(re.compile("1.15 of 143"))


def test_a_job_that_ended_long_ago_can_be_found(page, now, expect):
    page.get_by_label("Filter").fill("run-1140")
    expect(page.get_by_text("No job matches")).to_be_visible()
    page.get_by_role("button", name="Show older").click()
    expect(page.get_by_label("Ended").locator("tbody tr")).to_have_text([re.compile("run-1140")])


def test_a_job_s_name_and_finding_stay_text(page, now, expect):
    page.get_by_label("Filter").fill("onerror")
    expect(now.get_by_text(MARKUP)).to_have_count(2)


@pytest.mark.parametrize("size", [{"width": 1280, "height": 800}, PHONE], ids=["desk", "phone"])
def test_jobs_fit_the_screen_and_keep_what_tells_them_apart(page, now, expect, size):
    page.set_viewport_size(size)
    expect(page.get_by_label("Nodes blamed")).to_be_visible()
    too_wide = "all => all.filter((each) => each.scrollWidth > each.clientWidth).length"
    assert page.locator("html, .scroll").evaluate_all(too_wide) == 0
    assert now.locator("a .name").evaluate_all(VISIBLE_TEXT)[0].endswith("run-700")


def test_groups_come_ten_at_a_time_with_those_in_trouble_first(page, daemon, expect):
    page.goto(f"{daemon.url}/#/groups")
    names = page.get_by_role("heading", level=2)
    expect(names).to_have_text([GROUPS[-1], *GROUPS[:9]])
    page.get_by_role("button", name="Next page").click()
    expect(names).to_have_text(GROUPS[9:19])
    page.get_by_role("searchbox").fill("run-142")
    expect(names).to_have_text([GROUPS[42]])


def test_only_the_schedules_in_view_have_their_runs_fetched(page, daemon, expect):
    page.goto(f"{daemon.url}/#/schedules?filter=run-14")
    expect(page.get_by_role("heading", level=2)).to_have_text(GROUPS[40:50])
    assert len({url for url in page.urls if "schedule=" in url}) == 10


def test_the_list_of_sessions_shows_a_group_s_whole_name_and_its_last_column(page, daemon, expect):
    daemon.start(group=GROUPS[7], labels={"note": "new data loader"})
    page.goto(f"{daemon.url}/#/sessions?group={GROUPS[7]}")
    expect(page.get_by_role("cell", name="run-107")).to_have_text(GROUPS[7])
    expect(page.get_by_text("note=new data loader")).to_be_in_viewport(ratio=1)


def test_the_capture_form_chooses_none_of_many_groups_by_itself(page, daemon, expect):
    page.goto(f"{daemon.url}/#/new")
    page.get_by_role("button", name="Start capture").click()
    expect(page.get_by_text("Choose a group.")).to_be_visible()
    page.get_by_label("Filter the groups").fill("run-142 research")
    page.get_by_role("button", name="Start capture").click()
    expect(page.get_by_role("link", name="Live view")).to_have_attribute(
        "href", f"#/groups/{GROUPS[42]}"
    )
