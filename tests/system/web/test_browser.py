"""Results in XProf's real interface, in Chromium."""

import json

import pytest

from tests.support.cli import invoke
from tests.support.processes import Cluster, xbaton
from tests.support.traces import make_trace, save
from tests.support.waiting import PATIENCE_S

pytestmark = pytest.mark.heavy

TRACE_VIEWER = "tag=trace_viewer@&host=merged"


@pytest.fixture(scope="module")
def page(browser):
    """Without the usual checks: XProf's scripts fail when they cannot fetch fonts and charts."""
    page = browser.new_page()
    page.set_default_timeout(PATIENCE_S * 1000)
    yield page
    page.close()


@pytest.fixture(scope="module")
def xprof(tmp_path_factory):
    """XProf's log folder, and its URL."""
    with Cluster(tmp_path_factory.mktemp("xprof")) as cluster:
        cluster.out.mkdir()
        yield cluster.out, cluster.xprof(cluster.out)


def wait_for_rows(page, *rows):
    for row in rows:
        page.frame_locator("iframe").get_by_text(row).first.wait_for(state="attached")


def test_the_demo_opens_as_its_summary_says(xprof, page):
    logdir, url = xprof
    manifest = json.loads(xbaton("demo", "--hosts", "2", "--out", logdir, "--json").stdout)
    page.goto(f"{url}/?run={manifest['id']}-merged&{TRACE_VIEWER}")
    wait_for_rows(
        page,
        "/host:CPU [host0-rank0]",
        "/host:CPU [host1-rank1]",
        "counters [host1-rank1]",
        "CPU busy",
    )
    page.goto(f"{url}/?run={manifest['id']}&tag=overview_page")
    page.get_by_text("Average Step Time").first.wait_for()
    assert page.get_by_text("No step marker").count() == 0


def test_a_merged_file_opens_at_the_printed_url_and_a_new_merge_replaces_the_view(
    xprof, page, tmp_path
):
    logdir, url = xprof
    for name in "first", "second":
        trace = save(make_trace(), tmp_path / f"{name}.xplane.pb")
        printed = invoke("merge", trace, "-o", logdir / "merged.xplane.pb").stdout.split()[-1]
        page.goto(f"{printed.replace('http://localhost:8791', url)}&{TRACE_VIEWER}")
        wait_for_rows(page, f"/host:CPU [{name}]")
        assert list(logdir.glob("*.SSTABLE")), "XProf no longer caches under this name"
