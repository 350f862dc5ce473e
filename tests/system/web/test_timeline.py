"""The timeline, in a one-file report and on the daemon, and the ways from there to other tools."""

import json
import re
import sys
import threading
from dataclasses import asdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlparse

import pytest

from tests.support.cli import invoke
from tests.support.processes import Cluster, free_address, group_of
from tests.support.simulation import copied_to, simulate, slow
from xbaton._web.pages import session_file

pytestmark = pytest.mark.heavy

HOSTILE = "</script><img src=x onerror=alert(1)>"
# Like Perfetto's interface, it misses what is sent while it loads, and answers only its opener.
PERFETTO = b"""<!doctype html><script>
let pings = 0;
addEventListener("message", ({ data, source }) => {
  if (source !== opener) return;
  if (data === "PING") return ++pings > 2 && source.postMessage("PONG", "*");
  if (pings > 2) window.posted = [data.perfetto.title, data.perfetto.buffer.byteLength];
});
</script>"""
# The share of what is painted that is amber, for a collective. The other colours have equal red.
WAITING_SHARE = """canvas => {
    const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    const [amberRed, otherRed] = [243, 168];
    let [waiting, all] = [0, 0];
    for (let at = 0; at < data.length; at += 4) {
        waiting += data[at + 3] * (data[at] - otherRed) / (amberRed - otherRed);
        all += data[at + 3];
    }
    return waiting / all;
}"""


class Timeline:
    def __init__(self, page):
        self.page = page
        self.card = page.get_by_role("region", name="Timeline", exact=True)
        self.readout = self.card.locator(".readout")
        self.headings = self.card.locator(".pane > .row")
        self.span = self.card.get_by_text("in view")
        self.step = self.card.get_by_title("Show one step")

    def events_of(self, source):
        return self.card.get_by_role("application", name=f"Events of {source}.")

    def point(self, source, share):
        """Return the place in a source's first row that is this share of the way across."""
        canvas = self.events_of(source).locator("canvas").first
        canvas.scroll_into_view_if_needed()
        box = canvas.bounding_box()
        return box["x"] + share * box["width"], box["y"] + 9

    def press(self, source, *keys):
        for key in keys:
            self.events_of(source).press(key)


@pytest.fixture
def timeline(page):
    return Timeline(page)


def page_of(folder, **job):
    """Each step of the job loads for 80 ms, computes for 20 ms, and all-reduces for 1 ms."""
    traces = simulate(folder, **{"noise_ms": 0, "bound_ns": 50_000, **job})
    invoke("analyze", *traces, "--html", path := folder / "page.html")
    return path.as_uri()


@pytest.fixture(scope="module")
def stalled(tmp_path_factory):
    """Rank 2 of 12 loads for 30 ms longer, and rank 5 once for 2 s longer, in step 117."""

    def extra(rank, step):
        return 30 * (rank == 2) + 2000 * ((rank, step) == (5, 17))

    return page_of(tmp_path_factory.mktemp("stalled"), ranks=12, extra=extra)


def test_a_finding_leads_to_its_step_with_the_rank_at_fault_beside_a_healthy_one(
    page, expect, timeline, stalled
):
    page.goto(stalled)
    stall, slow_rank = page.get_by_role("button", name="Show on the timeline").all()
    slow_rank.click()
    expect(timeline.headings).to_have_text([re.compile("w2at fault"), re.compile("healthy peer")])
    stall.click()
    expect(timeline.headings.first).to_contain_text("w5at faultstep 117 took 2.1 s")
    expect(timeline.events_of("w5")).to_be_focused()
    expect(timeline.events_of("w5")).to_be_in_viewport()
    page.mouse.move(*timeline.point("w5", 0.5))
    expect(timeline.card.locator(".tooltip")).to_contain_text("load2.08 s")
    assert page.urls == [stalled]


def test_keys_go_from_event_to_event_and_zoom_to_one(page, expect, timeline, stalled):
    page.goto(stalled)
    page.mouse.click(*timeline.point("w5", 0.5))
    expect(timeline.readout).to_contain_text("load · 2.08 s · Scope")
    timeline.press("w5", "ArrowDown")
    expect(timeline.readout).to_contain_text("Step 117 · 2.1 s")
    timeline.press("w5", "ArrowDown", "ArrowDown", "ArrowRight")
    expect(timeline.readout).to_contain_text("aten::linear · 20 ms · Compute")
    timeline.press("w5", "ArrowDown", "Enter")
    expect(timeline.readout).to_contain_text("aten::addmm · 18 ms")
    expect(timeline.span).to_have_text("19.8 ms in view")
    timeline.press("w5", "ArrowUp", "ArrowLeft", "s")
    expect(timeline.readout).to_contain_text("load · 2.08 s")
    expect(timeline.span).to_have_text("39.6 ms in view")


def test_the_mouse_and_fingers_zoom_and_pan(page, expect, timeline, stalled):
    page.goto(stalled)
    page.get_by_role("button", name="Show on the timeline").first.click()
    (left, y), (right, _) = timeline.point("w5", 0.25), timeline.point("w5", 0.75)
    page.keyboard.down("Shift")
    page.mouse.move(left, y)
    page.mouse.down()
    page.mouse.move(right, y)
    page.mouse.up()
    page.keyboard.up("Shift")
    expect(timeline.span).to_have_text("1.16 s in view")

    touch = page.context.new_cdp_session(page)

    def swipe(*fingers):
        """Each finger is the places that it passes."""
        for number, places in enumerate(zip(*fingers, strict=True)):
            points = [{"x": x, "y": y, "id": finger} for finger, x in enumerate(places)]
            kind = "touchMove" if number else "touchStart"
            touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})

    swipe((600, 500, 400), (700, 800, 900))
    expect(timeline.span).to_have_text("231 ms in view")
    timeline.card.get_by_label("Next step").click()
    expect(timeline.step).to_have_text("Step 118")
    swipe((1100, 700, 300))
    expect(timeline.step).to_have_text("Step 119")
    page.mouse.move(left, y)
    page.keyboard.down("Control")
    page.mouse.wheel(0, -40)
    expect(timeline.span).to_have_text("96.8 ms in view")


def test_a_cell_leads_to_its_step_and_a_file_says_whose_events_it_lacks(
    page, expect, timeline, stalled
):
    page.goto(stalled)
    expect(timeline.card).to_contain_text("of the 12 sources")
    heat_map = page.get_by_role("region", name="Step by step").get_by_role("application")
    for key in "Home", "ArrowRight", "ArrowDown", "Enter":
        heat_map.press(key)
    expect(timeline.headings.first).to_contain_text("w1step 101 took 131 ms")
    expect(timeline.card.locator(".pane").first).to_contain_text("Its events are not in this file")
    heat_map.locator("canvas").click(position={"x": 60, "y": 22 + 5.5 * 18})
    expect(timeline.headings.first).to_contain_text("w5at faultstep 100 took 131 ms")


def test_a_report_without_its_traces_has_an_overview_and_says_so(page, expect, timeline, tmp_path):
    traces = simulate(tmp_path, noise_ms=0, extra=slow(2, 30))
    report = invoke("analyze", *traces, "--json").stdout
    (path := tmp_path / "page.html").write_text(session_file(report, None).html)
    page.goto(path.as_uri())
    expect(timeline.card).to_contain_text("Only an overview: each ")
    expect(timeline.headings.first).to_contain_text("w2at fault")
    page.mouse.click(*timeline.point("w2", 0.5))
    expect(timeline.readout).to_contain_text("Mostly a scope")


def test_waiting_that_is_shorter_than_a_pixel_keeps_its_share(page, expect, timeline, tmp_path):
    """A healthy rank waits for 11 ms of each 111, and the capture is 61 s long."""
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(page_of(tmp_path, ranks=2, steps=550, extra=slow(1, 10)))
    timeline.card.get_by_role("button", name="Show all").click()
    expect(timeline.span).to_have_text("61 s in view")
    activity = timeline.events_of("w0").locator("canvas").first
    assert activity.evaluate(WAITING_SHARE) == pytest.approx(11 / 111, abs=0.02)
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_sources_on_unknown_clocks_are_lined_up_and_say_so(page, expect, timeline, tmp_path):
    job = {"ranks": 2, "extra": slow(1, 30), "offsets_ms": (60_000, 0), "bound_ns": None}
    page.goto(page_of(tmp_path, **job))
    expect(timeline.card).to_contain_text("Clocks were not measured")
    expect(timeline.headings.last).to_contain_text("moved by \N{MINUS SIGN}60 s")
    page.mouse.click(*timeline.point("w0", 0.85))
    expect(timeline.readout).to_contain_text("all_reduce · 31 ms · Collective")


def test_the_names_of_events_tracks_and_windows_stay_text(
    page, expect, timeline, stalled, tmp_path
):
    html = Path(urlparse(stalled).path).read_text()
    data = re.search(r'id="data">(.*?)</script>', html)[1]
    hostile = re.sub(r'(?<=")(load|Activity|The whole)', HOSTILE.replace("<", r"\\u003c"), data)
    (path := tmp_path / "page.html").write_text(html.replace(data, hostile))
    page.goto(path.as_uri())
    page.mouse.click(*timeline.point("w5", 0.5))
    for place in ".tooltip", ".readout", ".tracks >> nth=0", ".windows":
        expect(timeline.card.locator(place)).to_contain_text(HOSTILE)
    assert page.locator("img").count() == 0


@pytest.mark.parametrize(
    ("slow_ranks", "measure"), [({0}, "Against peers"), ({0, 1, 2, 3}, "Step time")]
)
def test_a_late_slowdown_of_a_large_job_shows_in_the_heat_map(
    page, expect, tmp_path, slow_ranks, measure
):
    def extra(rank, step):
        return 40 * (rank in slow_ranks and step >= 211)

    report = copied_to(256, simulate(tmp_path, steps=260, extra=extra, bound_ns=1000))
    (path := tmp_path / "page.html").write_text(session_file(json.dumps(asdict(report)), None).html)
    page.goto(path.as_uri())
    card = page.get_by_role("region", name="Step by step")
    expect(card.get_by_role("button", name=measure)).to_have_attribute("aria-pressed", "true")
    expect(card).to_contain_text("Each cell shows the slowest of 2 steps")
    red_share = card.locator("canvas").evaluate("""canvas => {
        const { data } = canvas.getContext("2d").getImageData(80, 28, canvas.width - 80, 1);
        const xs = [...Array(data.length / 4).keys()];
        return 1 - xs.findIndex(x => data[4 * x] - data[4 * x + 2] > 100) / xs.length;
    }""")
    assert red_share == pytest.approx(50 / 260, abs=0.01)


@pytest.fixture(scope="module")
def perfetto_url():
    class StandIn(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response_only(200)
            self.end_headers()
            self.wfile.write(PERFETTO)

    with ThreadingHTTPServer(("127.0.0.1", 0), StandIn) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.fixture(scope="module")
def served(browser, perfetto_url, tmp_path_factory):
    """A daemon, and the id of its capture of a real job, whose ranks load for 20 and 200 ms."""
    with Cluster(tmp_path_factory.mktemp("served")) as cluster:
        with Cluster(tmp_path_factory.mktemp("job")) as job:
            rendezvous, agents = free_address(), [job.agent(name=f"w{rank}") for rank in range(2)]
            for rank, (agent, load_ms) in enumerate(zip(agents, (20, 200), strict=True)):
                words = sys.executable, "-m", "xbaton._demo.plain_job", rank, 2, rendezvous, load_ms
                place = {"RANK": str(rank), "WORLD_SIZE": "2"}
                last = job.run(*words, socket=agent.socket, env=place)
            daemon = cluster.daemon(group_of(*agents) | {"perfetto_url": perfetto_url})
            last.wait_until_ready()
            for agent in agents:
                agent.wait_for_sources()
            session = daemon.capture(0, steps=8)
        yield daemon, session["id"]


@pytest.fixture
def session_url(served):
    daemon, session_id = served
    return f"{daemon.url}/#/sessions/{session_id}"


def read_the_slow_function(page, expect, timeline):
    """Click along the step to which the finding leads, and return the lengths read for it."""
    page.get_by_role("button", name="Show on the timeline").first.click()
    expect(timeline.headings).to_have_text(
        [re.compile("w1-rank1at fault"), re.compile("w0-rank0healthy peer")]
    )
    expect(timeline.card.locator(".pane[aria-busy=false]")).to_have_count(2)
    lengths_ms = []
    for tenth in range(1, 10):
        page.mouse.click(*timeline.point("w1-rank1", tenth / 10))
        if found := re.match(r"load_batch.*? · ([\d.]+) (m?s)", timeline.readout.inner_text()):
            lengths_ms.append(float(found[1]) * {"ms": 1, "s": 1000}[found[2]])
    return lengths_ms


def test_a_real_jobs_slow_function_is_read_on_the_daemon_and_in_the_download(
    page, expect, timeline, session_url, tmp_path
):
    page.goto(session_url)
    assert max(read_the_slow_function(page, expect, timeline)) >= 190
    with page.expect_response(re.compile("timeline.*from_ms")):
        timeline.press("w1-rank1", *"wwwwww")

    with page.expect_download() as started:
        page.get_by_role("button", name="Download report").click()
    started.value.save_as(path := tmp_path / started.value.suggested_filename)
    page.goto(path.as_uri())
    assert max(read_the_slow_function(page, expect, timeline)) >= 190


def test_a_window_that_fails_says_why_and_is_not_asked_for_again_unasked(
    page, expect, timeline, session_url
):
    refusal = {"error": {"message": "it ran out of memory"}}
    page.route("**/timeline?source=w1*", lambda it: it.fulfill(status=503, json=refusal), times=1)
    page.goto(session_url)
    timeline.card.scroll_into_view_if_needed()
    expect(timeline.events_of("w0-rank0")).to_be_visible()
    timeline.press("w0-rank0", "w", "w")
    expect(timeline.card).to_contain_text("It ran out of memory.")
    timeline.card.get_by_role("button", name="Try again").click()
    expect(timeline.events_of("w1-rank1")).to_contain_text("Activity")

    timeline.card.get_by_label("Remove w0-rank0").click()
    expect(timeline.headings).to_have_count(1)
    timeline.card.get_by_label("Add a source").fill("w0-rank0")
    page.keyboard.press("Enter")
    expect(timeline.events_of("w0-rank0")).to_contain_text("Activity")


def test_one_click_hands_the_trace_to_perfetto_or_says_why_not(
    page, expect, timeline, served, session_url
):
    daemon, session_id = served
    page.goto(session_url)
    timeline.card.get_by_label("Remove w0-rank0").click()
    for label, query in ("These in Perfetto", "?source=w1-rank1"), ("Open in Perfetto", ""):
        with page.expect_popup() as opened:
            page.get_by_role("button", name=label).click()
        trace = daemon.http("GET", f"sessions/{session_id}/perfetto{query}").content
        posted = opened.value.wait_for_function("window.posted", polling=50).json_value()
        assert posted == [f"xbaton {session_id}", len(trace)]

    refusal = {"error": {"message": "these traces are too large"}}
    page.route(re.compile("/perfetto"), lambda route: route.fulfill(status=409, json=refusal))
    page.get_by_role("button", name="Open in Perfetto").click()
    expect(page.get_by_role("alert")).to_contain_text("These traces are too large.")
