"""The daemon's pages, in Chromium."""

import json
import re
import shlex
import sys
import threading
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.cli import invoke
from tests.support.processes import HERE, free_address, group_of, xbaton
from tests.support.served_pages import TOKENS, job_with_a_slow_rank, sign_in
from tests.support.waiting import wait_for
from xbaton_core.history.trends import WARM_UP_STEPS

pytestmark = pytest.mark.heavy


@contextmanager
def behind_a_prefix(daemon):
    class Proxy(BaseHTTPRequestHandler):
        def forward(self):
            if not self.path.startswith("/tools/xbaton"):
                return self.send_error(404)
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            path = self.path.removeprefix("/tools/xbaton") or "/"
            with closing(HTTPConnection(daemon.url.partition("//")[2])) as connection:
                connection.request(self.command, path, body, dict(self.headers))
                reply = connection.getresponse()
                self.send_response_only(reply.status)
                for name, value in reply.getheaders():
                    if name != "Transfer-Encoding":
                        self.send_header(name, value)
                with suppress(ConnectionError):
                    self.end_headers()
                    while block := reply.read1():
                        self.wfile.write(block)
            return None

        do_GET = do_POST = do_PATCH = forward  # noqa: N815

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/tools/xbaton"
        finally:
            server.shutdown()


def test_a_capture_is_started_watched_judged_and_downloaded_with_tokens_behind_a_prefix(
    cluster, page, expect
):
    daemon = cluster.daemon(group_of(*job_with_a_slow_rank(cluster)), env=TOKENS)
    page.goto(cluster.enter_context(behind_a_prefix(daemon)))
    sign_in(page, "wrong")
    expect(page.get_by_role("alert")).to_contain_text("does not know that token")
    sign_in(page, "full-secret")
    page.get_by_role("link", name="Start the first").click()
    page.get_by_label("Duration").fill("soon")
    page.keyboard.press("Enter")
    expect(page.get_by_label("Duration")).to_have_attribute("aria-invalid", "true")
    page.get_by_role("button", name="Until stopped").click()
    page.get_by_label("Labels").fill("note=<img>")
    page.keyboard.press("Enter")

    expect(page.get_by_label("Progress")).to_contain_text("2 recording")
    expect(page.get_by_role("row", name="w1")).to_contain_text(re.compile(r"[2-9]\.\d s"))
    page.get_by_role("button", name="Stop").click()
    verdict = page.get_by_label("Verdict")
    expect(verdict).to_contain_text(re.compile("^Slow rankw1-rank1 .* more in load_batch"))
    expect(verdict).to_contain_text("more in load_batch")
    expect(page.get_by_text("note=<img>")).to_be_visible()
    page.get_by_role("button", name="Pin").click()
    expect(page.get_by_role("button", name="Unpin")).to_be_focused()

    page.get_by_role("button", name="Sign out").click()
    sign_in(page, "read-secret")
    with page.expect_download() as started:
        page.get_by_role("button", name="merged.xplane.pb").click()
    (merged,) = daemon.data.rglob("merged.xplane.pb")
    assert started.value.path().read_bytes() == merged.read_bytes()
    assert "secret" not in " ".join([*page.urls, started.value.url])
    expect(page.get_by_text(re.compile("^(New capture|Unpin|Delete)$"))).to_have_count(0)

    fetch, _, convert = (
        shlex.split(each) for each in page.locator(".command code").all_inner_texts()
    )
    for command in fetch, convert:
        done = xbaton(*command[1:], env={"XBATON_API_TOKEN": "read-secret"}, cwd=cluster.folder)
        assert done.returncode == 0, done.stderr
    assert (cluster.folder / "session.pftrace").exists()

    page.reload()
    page.get_by_role("link", name="Sessions").click()
    expect(page.get_by_role("row", name="w1-rank1")).to_contain_text("pinned")


def test_groups_and_schedules_show_health_and_history_past_retention(cluster, page, expect):
    agents, absent = job_with_a_slow_rank(cluster), free_address()
    groups = group_of(*agents)["groups"] | {"gone": {"service_addresses": [absent]}}
    options = {"profiler_options": {"duration_ms": 900}}
    schedule = {"name": "often", "group": "train", "every": "2s", "options": options}
    daemon = cluster.daemon(
        {"groups": groups, "schedules": [schedule], "retention": {"max_count": 1}}
    )
    page.goto(f"{daemon.url}/#/groups")
    expect(page.get_by_role("region", name="train")).to_contain_text("2 of 2 hosts ready")
    expect(page.get_by_role("row", name=absent)).to_contain_text("Unreachable")

    def expired():
        sessions = daemon.get("sessions?hosts=false")["sessions"]
        assert not any(each["hosts"] for each in sessions)
        return [each for each in sessions if each["expired"] and each["summary"]]

    oldest = wait_for(expired)[-1]
    page.get_by_role("link", name="Schedules").click()
    expect(page.get_by_role("region", name="often")).to_contain_text("Next run")
    page.locator(f".trend a[href$='{oldest['id']}']").click()
    expect(page.get_by_label("Verdict")).to_contain_text(oldest["summary"]["headline"])
    expect(page.get_by_label("The full traces")).to_contain_text("Retention has removed them")


def test_a_triggers_diagnosis_is_listed_and_shown(cluster, page, expect):
    agent = cluster.agent(name="w0")
    command = sys.executable, HERE / "faulty_job.py", "plain", "--step-ms", 2
    job = cluster.run(*command, socket=agent.socket, env={"RANK": "0", "WORLD_SIZE": "1"})
    trigger = {"name": "watch", "group": "train", "when": ["died"]}
    daemon = cluster.daemon(group_of(agent) | {"triggers": [trigger]})

    def is_warm():
        ranks = json.loads(invoke("top", "--coordinator", daemon.url, "--json").stdout)["ranks"]
        return any((each["step"] or 0) > 2 * WARM_UP_STEPS for each in ranks)

    wait_for(is_warm)
    job.should_stay = False
    job.process.kill()
    wait_for(lambda: any(each["summary"] for each in daemon.get("sessions")["sessions"]))
    page.goto(daemon.url)
    page.get_by_role("link", name="watch").click()
    expect(page.get_by_role("search")).to_contain_text("Trigger watch")
    row = page.get_by_role("row", name="Diagnosis")
    expect(row).to_contain_text("Died·w0-rank0")

    row.get_by_role("link").first.click()
    expect(page.get_by_text("of history")).to_contain_text("trigger watch")
    expect(page.get_by_label("Verdict")).to_contain_text("w0-rank0 was killed by SIGKILL")
    expect(page.get_by_role("region", name="Step times")).to_be_visible()
    expect(page.get_by_role("region", name="Ranks")).to_contain_text("Died")


def test_failures_are_explained_and_a_daemon_that_was_away_is_found_again(cluster, page, expect):
    config = {**group_of(absent := free_address()), "listen": free_address()}
    daemon = cluster.daemon(config)
    page.goto(f"{daemon.url}/#/new")
    page.get_by_role("button", name="Start capture").click()
    expect(page.get_by_label("Verdict")).to_contain_text("No host gave a trace")
    expect(page.locator(".notice.bad")).to_contain_text(absent)
    address = page.url
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Delete").click()
    expect(page.get_by_text("No sessions yet")).to_be_visible()

    daemon.kill()
    expect(page.get_by_role("alert")).to_contain_text("The daemon does not answer")
    cluster.daemon(config)
    expect(page.get_by_role("alert")).to_have_count(0)
    page.goto(address)
    expect(page.get_by_role("heading", name="Not found")).to_be_visible()
