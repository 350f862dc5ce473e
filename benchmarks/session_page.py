"""How quickly the pages of a capture and a diagnosis of 10,000 ranks open and react in Chromium.

Each time runs until the next frame is drawn. The baseline is `JSON.parse` of the page's data.
"""

import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

from benchmarks.measuring import report, sized
from tests.support.paths import find_program
from tests.support.simulation import copied_to, simulate, slow
from tests.system.web.conftest import FLAGS
from xbaton._web.pages import session_file
from xbaton_xspace._analysis.report import HistoryReport, Report
from xbaton_xspace._analysis.report_encoding import encode_report

RANKS, REPEATS = sized((10_000, 3), tiny=(32, 1))
_NEXT_FRAME = "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"
_PARSE_MS = """() => {
    const [text, began] = [document.getElementById("data").textContent, performance.now()];
    JSON.parse(text);
    return performance.now() - began;
}"""


def as_diagnosis(capture: Report) -> Report:
    sources = []
    for each in capture.sources:
        step_times = [(step.start_ms, step.ms) for step in each.steps]
        history = HistoryReport("running", 30, 10**9, 80, 0, 0, step_times)
        sources.append(replace(each, steps=[], costs=[], spans=[], activity=None, history=history))
    return replace(capture, sources=sources, collectives=[])


def measure(page: Page, what: str, action: Callable[[int], object]) -> None:
    def once(repeat: int) -> float:
        began_s = time.perf_counter()
        action(repeat)
        page.evaluate(_NEXT_FRAME)
        return 1000 * (time.perf_counter() - began_s)

    report(what, map(once, range(REPEATS)), "ms", 0)


def measure_opening(page: Page, what: str, analysed: Report, path: Path) -> None:
    path.write_text(session_file(encode_report(analysed).decode(), None).html)
    print(f"{what} of {RANKS:,} ranks, {path.stat().st_size / 1e6:.0f} MB")
    measure(page, "  Open it", lambda _: page.goto(path.as_uri()))
    report("  Baseline", (page.evaluate(_PARSE_MS) for _ in range(REPEATS)), "ms", 0)


def measure_pointing(page: Page, selector: str) -> None:
    page.locator(selector).scroll_into_view_if_needed()
    box = page.locator(selector).bounding_box()
    assert box
    measure(page, "  Point at its chart", lambda n: page.mouse.move(400 + 50 * n, box["y"] + 60))


def main() -> None:
    if not (chromium := find_program("chromium")):
        print("Skipped: Chromium is not installed")
        return
    with tempfile.TemporaryDirectory() as name, sync_playwright() as playwright:
        capture = copied_to(RANKS, simulate(Path(name), extra=slow(0, 30), bound_ns=1000))
        page = playwright.chromium.launch(executable_path=chromium, args=FLAGS).new_page()
        page.set_default_timeout(0)
        measure_opening(page, "A capture", capture, Path(name, "capture.html"))
        measure_pointing(page, ".chart canvas")
        page.get_by_role("button", name="Fit all").click()
        print("  With every rank in view:")
        measure_pointing(page, ".chart canvas")
        box = page.get_by_label("Filter sources").element_handle()
        measure(page, "  Filter the sources", lambda n: box.fill("w123"[: n + 1]))
        measure_opening(page, "A diagnosis", as_diagnosis(capture), Path(name, "diagnosis.html"))
        measure_pointing(page, ".trend")


if __name__ == "__main__":
    main()
