"""Comparing two captures, in Chromium."""

import re
import shlex
import sys
from dataclasses import replace

import pytest

from tests.support.cli import invoke
from tests.support.processes import HERE, free_address, group_of
from tests.support.reports import ALL_REDUCE, busy_process, report_on
from tests.support.verdicts import report_of
from xbaton._web.diff_file import diff_html
from xbaton_xspace._analysis.diff.comparing import compare

pytestmark = pytest.mark.heavy


def test_a_function_that_was_slowed_between_two_sessions_is_named(cluster, page, expect):
    flag, rendezvous = cluster.folder / "slow", free_address()
    agents = [cluster.agent(name=f"w{rank}") for rank in range(2)]
    for rank, agent in enumerate(agents):
        command = sys.executable, HERE / "slowable_job.py", rank, 2, rendezvous, flag
        last = cluster.run(
            *command, socket=agent.socket, env={"RANK": str(rank), "WORLD_SIZE": "2"}
        )
    last.wait_until_ready()
    for agent in agents:
        agent.wait_for_sources()
    daemon = cluster.daemon(group_of(*agents))
    report_of(daemon, before := daemon.capture(0, steps=30)["id"])
    flag.touch()
    after = daemon.capture(0, steps=10, labels={"note": "<img>"})["id"]

    page.goto(f"{daemon.url}/#/sessions/{after}")
    page.get_by_role("link", name="Compare").click()
    verdict = page.get_by_label("Verdict")
    expect(verdict).to_contain_text(re.compile("Slower.*w1-rank1 spends .* more a step in augment"))
    expect(page.get_by_role("region", name="Before")).to_contain_text(before)
    expect(page.get_by_role("region", name="After")).to_contain_text("note=<img>")
    expect(page.get_by_role("region", name="Findings")).to_contain_text("NewSlow rankw1-rank1")
    largest = page.get_by_role("region", name="Your code").get_by_role("row").nth(1)
    expect(largest).to_contain_text("augment, slowable_job.pyw1-rank1")
    told, command = verdict.inner_text(), shlex.split(page.locator(".command code").inner_text())

    page.get_by_role("link", name="Swap").click()
    expect(verdict).to_contain_text(re.compile("Faster.*less a step in augment"))

    running = daemon.start(0)
    page.goto(f"{daemon.url}/#/compare?before={before}&after={running}")
    expect(verdict).to_contain_text(f"{running}: the session has not ended")
    daemon.http("POST", f"sessions/{running}/stop?abandon=true")
    expect(verdict).not_to_contain_text("Not ready yet")
    expect(page.get_by_role("region", name="After")).not_to_contain_text(re.compile("Running|Pend"))
    page.goto(f"{daemon.url}/#/compare?before={before}&after=gone")
    expect(verdict).to_contain_text("gone: there is no such session")
    page.get_by_role("button", name="Change the session after").click()
    page.get_by_role("link", name=after).click()
    expect(verdict).to_contain_text("Slower")

    assert invoke(*command[1:], cwd=cluster.folder).returncode == 1
    daemon.kill()
    page.goto((cluster.folder / "diff.html").as_uri())
    assert verdict.inner_text() == told


def test_one_slow_rank_of_10_000_comes_first_on_a_small_page(tmp_path, page, expect):
    def job(step_ms, slow_rank):
        waiting = replace(busy_process(), step_ms=step_ms, wait_ms=step_ms - 100, costs=[])
        sources = [replace(waiting, name=f"<b>w{rank}", rank=rank) for rank in range(10_000)]
        sources[slow_rank] = replace(sources[slow_rank], wait_ms=0)
        return report_on(*sources, collectives=[ALL_REDUCE])

    changes = compare(job(100, 0), job(140, 6021), 0.05)
    (path := tmp_path / "diff.html").write_text(diff_html(changes, "</script>", "today"))
    page.goto(path.as_uri())
    expect(page.get_by_role("region", name="Before")).to_contain_text("</script>")
    expect(page.get_by_label("Verdict")).to_contain_text("<b>w6021 spends 40 ms more")
    sources = page.get_by_role("region", name="Each source")
    expect(sources.get_by_role("row").nth(1)).to_contain_text("<b>w6021")
    expect(sources.locator(".bars [title^='<b>w6021: +40 ms']")).to_have_count(1)
    assert page.locator("main *").count() < 2000
    assert page.urls == [path.as_uri()]
