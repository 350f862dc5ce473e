"""The page that `xbaton analyze --html` writes."""

import json
import re
from dataclasses import asdict, replace

import pytest

from tests.support.cli import invoke
from tests.support.paths import RELEASED
from tests.support.reports import ALL_REDUCE, STARVED, busy_process, report_on
from tests.support.simulation import simulate, slow
from tests.support.traces import make_trace, save
from xbaton._model.manifest import HostRecord, Manifest, Policy, SourceRecord
from xbaton._web.pages import session_file
from xbaton_xspace._analysis.report import (
    Finding,
    HistoryReport,
    Place,
    Report,
    SourceReport,
    StackGroup,
)

STORED = RELEASED / "format-1"
HOSTILE = "</script><!--<script><img src=x onerror=alert(1)>${x}\u2028\"'&amp;"
ORIGIN_NS = 1_800_000_000 * 10**9
NOT_VALUES = "NaN|undefined|null|Infinity|false"
# Twenty steps of 100 ms, a stall of 3 s, and twenty more.
STEP_TIMES = [
    *((100 * step, 100) for step in range(20)),
    (2000, 3000),
    *((5000 + 100 * step, 100) for step in range(20)),
]


@pytest.fixture(scope="module")
def traces(tmp_path_factory):
    return simulate(tmp_path_factory.mktemp("traces"), extra=slow(2, 30), bound_ns=50_000)


@pytest.fixture(scope="module")
def report_json(traces):
    return invoke("analyze", *traces, "--json").stdout


@pytest.fixture
def show(page, tmp_path):
    def show(report, manifest=None):
        (path := tmp_path / "page.html").write_text(session_file(json.dumps(report), manifest).html)
        page.goto(path.as_uri())

    return show


def picture(chart):
    return chart.locator("canvas").first.evaluate("canvas => canvas.toDataURL()")


def test_a_file_that_cannot_be_the_page_is_refused_and_left_alone(traces, tmp_path):
    before = traces[0].read_bytes()
    for path, cause in (
        (traces[0], "must end in .html"),
        (tmp_path / "absent/a.html", "there is no folder"),
        (tmp_path, "is a directory"),
    ):
        done = invoke("analyze", "--html", path, *traces[1:])
        assert (done.returncode, cause in done.stderr) == (2, True), done.stderr
    assert traces[0].read_bytes() == before


@pytest.mark.heavy
def test_it_needs_no_network_and_its_charts_follow_the_keys_and_the_theme(
    page, expect, traces, tmp_path
):
    done = invoke("analyze", *traces, "--json", "--html", path := tmp_path / "page.html")
    report = json.loads(done.stdout)
    page.goto(path.as_uri())
    expect(page.get_by_label("Verdict")).to_contain_text(report["headline"])

    heat_map, timeline, _ = page.get_by_role("application").all()
    heat_map.focus()
    for key in "ArrowDown", "ArrowDown", "ArrowRight", "ArrowRight", "ArrowRight":
        page.keyboard.press(key)
    step = report["sources"][2]["steps"][3]
    said = page.get_by_role("region", name="Step by step").locator(".readout")
    expect(said).to_contain_text(f"w2 · step {step['number']} took {step['ms']:.3g} ms")
    expect(said).to_contain_text(f"+{step['excess_ms']:.3g} ms against peers")

    def pictures():
        page.evaluate("new Promise(requestAnimationFrame)")
        return [picture(heat_map), picture(timeline)]

    heat_map.blur()
    light = pictures()
    page.emulate_media(color_scheme="dark")
    page.wait_for_function(
        "was => document.querySelector('canvas').toDataURL() != was", arg=light[0]
    )
    assert pictures()[1] != light[1]
    page.get_by_label("Switch between light and dark").evaluate("button => button.click()")
    assert pictures() == light
    assert page.urls == [path.as_uri()]


@pytest.mark.heavy
def test_dragging_zooms_to_a_stretch_and_a_button_undoes_it(page, show, report_json):
    show(json.loads(report_json))
    heat_map = page.get_by_role("region", name="Step by step")
    box = heat_map.locator("canvas").bounding_box()
    middle, right, y = box["x"] + box["width"] / 2, box["x"] + box["width"] - 3, box["y"] + 30

    def step_at(x):
        page.mouse.move(x, y)
        return int(re.search(r"w0 · step (\d+)", heat_map.inner_text())[1])

    last, further = step_at(right), step_at(middle + 300)
    step_at(middle)
    page.mouse.down()
    page.mouse.move(middle + 300, y)
    page.mouse.up()
    assert step_at(right) == further < last
    heat_map.get_by_role("button", name="Show all").click()
    assert step_at(right) == last


@pytest.mark.heavy
def test_names_stay_text(page, expect, show, report_json):
    report = json.loads(
        re.sub(r"w2|load|gloo:all_reduce", lambda _: json.dumps(HOSTILE)[1:-1], report_json)
    )
    report["notes"] = [HOSTILE]
    report["stragglers"][0]["counters"] = [
        {"name": HOSTILE, "unit": HOSTILE, "own": float("nan"), "peers": 1}
    ]
    source = SourceRecord(name=HOSTILE, file=HOSTILE, status="ok")
    host = HostRecord(
        address=HOSTILE, name=HOSTILE, node=HOSTILE, errors=[HOSTILE], sources=[source]
    )
    show(report, Manifest(id=HOSTILE, state="partial", labels={"a": HOSTILE}, hosts=[host]))
    page.get_by_role("button", name="w0").click()
    for place in "h1", ".verdict h2", ".notice.bad", ".tag >> nth=0", "tbody td >> nth=0":
        assert HOSTILE in page.locator(place).text_content()
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)
    expect(page.locator(".command").last).to_contain_text(
        "xbaton convert 'plugins/profile/</script>"
    )


@pytest.mark.heavy
def test_one_slow_source_among_a_thousand_is_seen_at_once(page, expect, show, report_json):
    report = json.loads(report_json)
    for source in report["sources"]:
        source["activity"]["bins"] = source["activity"]["bins"][:1000]
    usual, straggler = report["sources"][0], report["sources"][2]
    report["sources"] = [{**usual, "name": f"n{rank}", "rank": rank} for rank in range(1000)]
    report["sources"][613] = {**straggler, "rank": 613}
    page.set_viewport_size({"width": 390, "height": 800})
    show(report)
    rows = page.get_by_role("region", name="Where a step goes").locator("tbody tr")
    expect(rows.first).to_contain_text("w2")
    assert page.locator("*").count() < 1000
    assert page.evaluate("document.documentElement.scrollWidth") == 390

    page.get_by_role("button", name="By rank").click()
    heat_map = page.get_by_role("region", name="Step by step")
    heat_map.get_by_role("application").focus()
    for _ in range(3):
        page.keyboard.press("PageDown")
    expect(heat_map).to_contain_text("n66 · step")
    heat_map.locator("canvas").hover(position={"x": 200, "y": 410})  # The last row in view.
    expect(heat_map).to_contain_text(re.compile(r"n66 · step (?!100)"))
    heat_map.get_by_role("button", name="Fit all").click()
    reds = heat_map.locator("canvas").evaluate("""canvas => {
        const rightEdge = [canvas.width - 4, 22, 1, canvas.height - 22];
        const { data } = canvas.getContext("2d").getImageData(...rightEdge);
        const ys = [...Array(data.length / 4).keys()];
        return ys.filter(y => data[4 * y] - data[4 * y + 2] > 100).map(y => 1000 * y / ys.length);
    }""")
    assert len(reds) >= 3
    assert reds == pytest.approx([613] * len(reds), abs=10)

    page.get_by_label("Filter sources").fill("n99")
    expect(rows).to_have_count(11)
    page.get_by_label("Filter sources").fill("nobody")
    expect(heat_map).to_contain_text("No source matches")


@pytest.mark.heavy
def test_too_little_to_judge_still_gives_a_page(page, expect, tmp_path):
    path = tmp_path / "page.html"
    for given in save(make_trace(), tmp_path / "alone.xplane.pb"), STORED:
        report = json.loads(invoke("analyze", given, "--json", "--html", path).stdout)
        page.goto(path.as_uri())
        expect(page.get_by_label("Verdict")).to_contain_text(report["headline"])
        assert not re.search(NOT_VALUES, page.locator("main").inner_text())
    expect(page.get_by_label("Hosts and clocks")).to_contain_text("2 of 3 OK")


def with_history(rank, state="hung", step_times=STEP_TIMES):
    history = HistoryReport(state, 41, 2 * 10**9, 12.5, 0, 0, step_times)
    bare = SourceReport.without_steps(f"w{rank}", rank)
    return replace(bare, step_count=41, step_ms=170.7, history=history)


def hung_job(ranks=4):
    """Rank 2 has hung for 7 s, and rank 1 stalled earlier."""
    main = Place("main", "train.py", 9)
    stuck, uploading = Place("open_shard", "data.py", 41), Place("upload_logs", "train.py", 13)
    findings = [
        Finding("hang", ["w2"], 7000, [41], [stuck, main], "The job has hung.", "Run `df`."),
        Finding("stall", ["w1"], 2900, [20], [uploading], "Step 20 stalled.", "Upload later."),
        Finding("of_a_newer_release", [], 0, [], [], "Something else.", ""),
    ]
    others = [f"w{rank}" for rank in range(ranks) if rank != 2]
    stacks = [
        StackGroup(["w2"], "rank 2 is in open_shard", False, [stuck, main]),
        StackGroup(others, "the rest wait", True, [Place("all_reduce", "c10d.py", 7), main]),
    ]
    sources = [with_history(rank) for rank in range(ranks)]
    report = Report("unknown", findings[0].text, [], [], 170.7, ORIGIN_NS, sources, [])
    return replace(report, findings=findings, stacks=stacks)


def card(page, title):
    return page.get_by_role("region", name=title, exact=True)


@pytest.mark.heavy
def test_findings_come_worst_first_with_their_places_and_advice(page, expect, show):
    show(asdict(hung_job()))
    worst = card(page, "Verdict")
    expect(worst.get_by_role("heading")).to_have_text("The job has hung.")
    expect(worst.locator("dd")).to_have_text(["w2", "7 s", "41"])
    expect(worst.get_by_role("listitem")).to_have_text(["open_shard data.py:41", "main train.py:9"])
    expect(worst).to_contain_text("Run df.")
    stall, unknown = card(page, "Other findings").locator("tbody tr").all()
    expect(stall).to_contain_text(re.compile(r"w1.*Upload later\..*upload_logs train\.py:13"))
    expect(unknown).to_contain_text(re.compile(r"Of a newer release.*Nobody in particular"))
    assert not re.search(NOT_VALUES, page.locator("main").inner_text())


@pytest.mark.heavy
def test_one_hung_rank_among_hundreds_is_seen_at_once(page, expect, show):
    page.set_viewport_size({"width": 390, "height": 800})
    show(asdict(hung_job(ranks=200)))
    stacks = card(page, "Where the ranks were")
    expect(stacks.locator("summary")).to_have_text(
        ["rank 2 is in open_shard · 1 source, at fault", "the rest wait · 199 sources"]
    )
    stacks.get_by_text("the rest wait").click()
    expect(stacks.get_by_text("c10d.py:7")).to_be_visible()
    rows = card(page, "Ranks").locator("tbody tr")
    expect(rows.first).to_contain_text(re.compile(r"w2.*at fault.*Hung.*12\.5 ms.*2\.0 GB"))
    expect(rows.nth(2)).to_contain_text(re.compile(r"w0.*Waiting"))
    assert page.locator("*").count() < 1000
    assert page.evaluate("document.documentElement.scrollWidth") == 390


@pytest.mark.heavy
def test_the_chart_shows_the_stall_and_the_time_without_steps(page, expect, show):
    stop_ns = ORIGIN_NS + 14 * 10**9
    manifest = Manifest(id="a", state="complete", policy=Policy(since_ms=60_000), stop_ns=stop_ns)
    show(asdict(hung_job()), manifest)
    steps = card(page, "Step times")
    chart = steps.get_by_role("application")
    chart.press("ArrowUp")
    expect(steps.locator(".readout")).to_contain_text("a step took 3 s")
    chart.press("ArrowRight")
    expect(steps.locator(".readout")).to_contain_text("w1 · ")
    band = chart.locator("rect")
    assert (band.get_attribute("x"), band.get_attribute("width")) == ("50%", "50%")
    band.hover(force=True)
    expect(steps.locator(".readout")).to_contain_text("a step took 100 ms")
    expect(card(page, "Ranks").locator(".sparkline")).to_have_count(4)


@pytest.mark.heavy
def test_a_job_that_runs_on_shows_no_stacks_even_if_a_rank_has_no_steps(page, expect, show):
    stepless = replace(with_history(1, "running", []), step_count=0, step_ms=None)
    sources = [with_history(0, "running", STEP_TIMES[:1]), stepless]
    show(asdict(replace(hung_job(), headline="All is well.", findings=[], sources=sources)))
    titles = ["All is well.", "Step times", "Ranks"]
    expect(page.get_by_role("heading", level=2)).to_have_text(titles)
    assert not re.search(NOT_VALUES, page.locator("main").inner_text())


@pytest.mark.heavy
def test_functions_files_and_the_trigger_stay_text(page, show):
    names = r"w2|open_shard|data\.py|upload_logs|has hung|Upload later|of_a_newer_release"
    report = re.sub(names, lambda _: json.dumps(HOSTILE)[1:-1], json.dumps(asdict(hung_job())))
    show(json.loads(report), Manifest(id="a", state="complete", trigger=HOSTILE))
    assert f"trigger {HOSTILE}" in page.locator("main").text_content()
    assert card(page, "Verdict").locator("li").first.text_content() == f"{HOSTILE} {HOSTILE}:41"
    for title in "Other findings", "Where the ranks were", "Step times", "Ranks":
        assert HOSTILE in card(page, title).text_content()
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)


def starved_job():
    sources = busy_process(0), replace(busy_process(1), stage=1, kernels=busy_process().kernels[1:])
    return asdict(report_on(*sources, findings=[STARVED], collectives=[ALL_REDUCE]))


@pytest.mark.heavy
def test_a_captures_finding_and_where_its_time_goes_fit_a_phone(page, expect, show):
    page.set_viewport_size({"width": 390, "height": 800})
    show(starved_job())
    for title, pattern in {
        "Verdict": r"Input bound.*30 ms a step.*75 ms not 100 ms.*data\.py:41.*idle for 40%",
        "Where a step goes": r"Stage.*Memory.*2\.0 GB",
        "Device time": r"w1 · GPU:0.*40 ms25%12\.0 GB.*Why it is idle.*Input.*30 ms",
        "Kernels": r"gemm40 ms12aten::mm\[\[64, 512]]",
        "Your code": r"collate data\.py:41.*30 ms",
        "Spans": r"p99.*loadw1.*36 ms",
        "Collectives": r"data\.py:41.*5 ms3 ms100\.0 MB33\.3 GB/s",
    }.items():
        expect(card(page, title)).to_contain_text(re.compile(pattern))
    page.get_by_label("Source for Kernels").select_option("w1")
    expect(card(page, "Kernels")).not_to_contain_text("gemm")
    assert not re.search(NOT_VALUES, page.locator("main").inner_text())
    assert page.evaluate("document.documentElement.scrollWidth") == 390


@pytest.mark.heavy
def test_evidence_kernels_spans_and_lines_stay_text(page, show):
    names = r"idle for|GPU:0|gemm|load|collate"
    show(json.loads(re.sub(names, lambda _: json.dumps(HOSTILE)[1:-1], json.dumps(starved_job()))))
    for title in "Verdict", "Device time", "Kernels", "Your code", "Spans", "Collectives":
        assert HOSTILE in card(page, title).text_content()
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)


@pytest.mark.heavy
def test_a_report_that_was_stored_without_findings_still_opens(page, expect, show):
    report = json.loads((RELEASED / "report-format-1.json").read_text())
    assert "findings" not in report
    show(report)
    expect(card(page, "Verdict")).to_contain_text(report["headline"])
    expect(card(page, "Where a step goes")).to_be_visible()
    assert not re.search(NOT_VALUES, page.locator("main").inner_text())
