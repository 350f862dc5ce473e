"""What a group's page and the list of groups cost: python -m benchmarks.group_page [AGENTS]

Each agent reports eight ranks. The figures from a browser need Playwright and Chromium.
"""

import shutil
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

from benchmarks import replaying
from benchmarks.measuring import report, sized
from tests.support.processes import Cluster, Daemon, group_of
from tests.support.waiting import wait_for

AGENTS = sized(1250, tiny=2)
WATCH_S, POLL_S = sized((10, 1), tiny=(0.1, 0.1))
LIVE, HEAT_MAP = "groups/train/live", "groups/train/heatmap"
_NOTE_LONG_TASKS = """
window.longestMs = 0;
new PerformanceObserver((list) => {
  for (const each of list.getEntries()) longestMs = Math.max(longestMs, each.duration);
}).observe({ type: "longtask" });
"""


def poll(daemon: Daemon, route: str, until_s: float, pause_s: float) -> list[float]:
    """Ask for a route again and again, and return how long each answer took, in milliseconds."""
    times_ms: list[float] = []
    while not times_ms or time.monotonic() < until_s:
        began_s = time.monotonic()
        asked_pause_s = daemon.get(route).get("ask_again_ms", 0) / 1000
        times_ms.append((time.monotonic() - began_s) * 1000)
        time.sleep(max(0, min(until_s - time.monotonic(), max(pause_s, asked_pause_s))))
    return times_ms


def watch(daemon: Daemon, who: str, routes: Sequence[str], for_s: float, pause_s: float) -> None:
    """Poll routes as an open page does. A trivial request meanwhile shows if others must wait."""
    until_s = time.monotonic() + for_s
    with ThreadPoolExecutor(len(routes) + 1) as pool:
        polls = {route: pool.submit(poll, daemon, route, until_s, pause_s) for route in routes}
        others_ms = poll(daemon, "/healthz", until_s, POLL_S / 10)
    report(f"{who}: another request", others_ms, "ms", 1)
    for route, times_ms in polls.items():
        size_kb = len(daemon.http("GET", route).content) / 1000
        report(f"{who}: {route}, {size_kb:,.0f} kB", times_ms.result(), "ms", 0)


def in_a_browser(daemon: Daemon, chromium: str) -> None:
    from playwright.sync_api import sync_playwright

    from tests.system.web.conftest import FLAGS

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=FLAGS)
        for path, shown in ("groups/train", ".chart canvas"), ("groups", "tbody tr"):
            page, began_s = browser.new_page(), time.monotonic()
            page.add_init_script(_NOTE_LONG_TASKS)
            page.goto(f"{daemon.url}/#/{path}")
            page.locator("tbody tr").last.wait_for()
            report(f"#/{path}: shown after", [time.monotonic() - began_s], "s")
            page.locator(shown).first.wait_for(timeout=0)
            time.sleep(WATCH_S / 2)
            report(f"#/{path}: longest task, if over 50 ms", [page.evaluate("longestMs")], "ms", 0)
            page.close()
        browser.close()


def main(count: int = AGENTS) -> None:
    with tempfile.TemporaryDirectory() as name, Cluster(Path(name)) as cluster:
        trace = replaying.write_trace(cluster.folder / "trace", 1000)
        fleet = replaying.start_fleet(cluster, "fleet", count, trace)
        daemon = cluster.daemon(group_of(*replaying.addresses_of(fleet)))
        replaying.wait_until_warm(daemon, POLL_S)
        wait_for(lambda: not daemon.get(LIVE)["unwatched"])
        print(f"{count:,} agents, {daemon.get(LIVE)['gist']['processes']:,} ranks")
        watch(daemon, "nobody looks", [], WATCH_S, POLL_S)
        watch(daemon, "list", ["groups"], WATCH_S, 3 * POLL_S)
        began_s = time.monotonic()
        while not daemon.get(HEAT_MAP)["rows"]:
            time.sleep(POLL_S / 10)
        report("the first heat map", [time.monotonic() - began_s], "s")
        watch(daemon, "page", [LIVE, HEAT_MAP], 2 * WATCH_S, POLL_S)  # To the next heat map.
        if (chromium := shutil.which("chromium")) and find_spec("playwright"):
            in_a_browser(daemon, chromium)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
