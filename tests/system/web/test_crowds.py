"""A session of many hosts with long names stays readable, also on a phone."""

import json

import pytest

from tests.support.cli import invoke
from tests.support.simulation import simulate
from xbaton._model.manifest import HostRecord, Manifest
from xbaton._web.pages import session_file
from xbaton_core.problems import Code, problem

pytestmark = pytest.mark.heavy

JOB = "pytorchjob-llama3-70b-sft-20261229-7f3c2a1b"
PHONE = {"width": 390, "height": 800}
# The text of each name that is within the name's box.
VISIBLE_TEXT = """names => names.map((name) => {
  const [end, range] = [name.lastChild, new Range()];
  const isInView = (at) => {
    range.setStart(end, at);
    range.setEnd(end, at + 1);
    return range.getBoundingClientRect().right <= name.getBoundingClientRect().right + 1;
  };
  return [...end.data].filter((_, at) => isInView(at)).join("");
})"""


def late_host(number):
    host = HostRecord(
        address=f"{JOB}-worker-{number}.{JOB}.training.svc.cluster.local:8471",
        name=f"{JOB}-worker-{number}",
        status="ok" if number else "lost",
        clock_offset_ns=number * 1000,
        clock_bound_ns=50_000,
    )
    host.warn(problem(Code.STARTED_LATE, late_ns=(21 + 5 * number) * 10**6))
    return host


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder = tmp_path_factory.mktemp("crowd")
    report = invoke("analyze", *simulate(folder), "--json").stdout
    assert json.loads(report)["verdict"] == "healthy"
    hosts, options = list(map(late_host, range(256))), {"profiler_options": {"duration_ms": 1000}}
    manifest = Manifest(id="crowd", state="partial", options=options, hosts=hosts)
    (path := folder / "page.html").write_text(session_file(report, manifest).html)
    return path.as_uri()


def test_late_starts_are_one_line_that_unfolds(page, expect, url):
    page.goto(url)
    lines = page.get_by_text("late, and lacks that stretch")
    expect(lines).to_contain_text("worker-0 and 255 others: it started 21 ms to 1.3 s late")
    lines.click()
    expect(lines).to_have_count(257)


def test_a_partial_session_has_no_green_verdict(page, expect, url):
    page.goto(url)
    expect(page.get_by_text("The findings lack data from 1 of 256 hosts")).to_be_in_viewport()
    assert "good" not in page.get_by_label("Verdict").get_attribute("class").split()


@pytest.mark.parametrize("size", [{"width": 1280, "height": 800}, PHONE], ids=["desk", "phone"])
def test_long_names_and_addresses_keep_the_part_that_differs(page, url, size):
    page.set_viewport_size(size)
    page.goto(url)
    for column in 1, 2:
        names = page.get_by_label("Hosts and clocks").locator(f"td:nth-child({column}) .name")
        seen = names.evaluate_all(VISIBLE_TEXT)
        assert [f"worker-{number}" in text for number, text in enumerate(seen)] == [True] * 12


def test_a_phone_has_every_value_on_its_screen(page, url):
    page.set_viewport_size(PHONE)
    page.goto(url)
    beyond = "cells => cells.filter((each) => each.getBoundingClientRect().right > innerWidth)"
    cells = page.locator("td, dd, .status")
    assert cells.count() > 100
    assert cells.evaluate_all(f"{beyond}.map((each) => each.textContent)") == []
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
