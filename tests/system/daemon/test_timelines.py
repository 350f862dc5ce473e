"""A real daemon's timeline, its page as a file, and its file for Perfetto."""

import gzip
import json
import re
import signal
from contextlib import closing

import psutil
import pytest

from tests.support import exports
from tests.support.api import bearer, error_of
from tests.support.cli import invoke
from tests.support.faults import FakeProfiler
from tests.support.processes import Cluster, group_of
from tests.support.verdicts import Hindrance, Pace, has_exited, paced_hosts, report_of
from tests.support.waiting import wait_for


class Served:
    """A daemon with one analysed session, in which w1's steps take 14 ms and the others' 10."""

    def __init__(self, cluster, config=None, env=None):
        def fake(**faults):
            return cluster.enter_context(closing(FakeProfiler(**faults)))

        hosts = paced_hosts(fake, Pace(10), Pace(14), Pace(10))
        self.daemon = cluster.daemon({**group_of(*hosts), **(config or {})}, env)
        self.id = self.daemon.capture()["id"]
        self.report = report_of(self.daemon, self.id).json
        self.run = self.daemon.data / "plugins/profile" / self.id

    def get(self, route, **options):
        return self.daemon.http("GET", f"sessions/{self.id}/{route}", **options)

    def window(self, query):
        return self.daemon.get(f"sessions/{self.id}/timeline?{query}")

    def viewers(self):
        children = psutil.Process(self.daemon.process.pid).children()
        return [each for each in children if "viewer" in " ".join(each.cmdline())]


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("served")) as cluster:
        yield Served(cluster)


def marks(source, kind):
    (row,) = next(each["rows"] for each in source["tracks"] if each["kind"] == kind)
    names = (source["names"][each] for each in row["name"])
    return list(zip(names, row["start_ms"], row["ms"], strict=True))


def data_of(page):
    return json.loads(re.search(r'<script[^>]* id="data"[^>]*>(.*?)</script>', page, re.DOTALL)[1])


def test_a_window_has_named_events_on_the_reports_clock(served):
    step = next(it for it in served.report["sources"] if it["name"] == "w1")["steps"][5]
    window = served.window(
        f"source=w1&source=w0&from_ms={step['start_ms'] + 1}&to_ms={step['start_ms'] + 2}"
    )
    slow, _ = window["sources"]
    start_ms = pytest.approx(step["start_ms"], abs=1e-3)
    assert [each["name"] for each in window["sources"]] == ["w1", "w0"]
    assert marks(slow, "steps") == [(f"Step {step['number']}", start_ms, 14)]
    assert marks(slow, "activity") == [("aten::mm", start_ms, 14)]


def test_without_times_a_window_has_all_that_was_recorded(served):
    (source,) = served.window("source=w1&width=1&rows=1")["sources"]
    (track,) = source["tracks"]
    assert (track["rows"][0]["count"], track["rows"][0]["compute_ms"]) == ([20], [280])
    assert source["notes"][0].startswith("This leaves out 2 further tracks: Steps, ")


@pytest.mark.parametrize(
    ("query", "status", "words"),
    [
        ("timeline", 422, "source"),
        ("timeline?source=w9", 404, "no source named 'w9'"),
        ("timeline?" + "&".join(["source=w0"] * 9), 422, "at most 8"),
        ("timeline?source=w0&from_ms=1", 422, "both from_ms and to_ms"),
        ("timeline?source=w0&from_ms=2&to_ms=1", 422, "after from_ms"),
        ("timeline?source=w0&from_ms=nan&to_ms=1", 422, "from_ms"),
        ("timeline?source=w0&from_ms=0&to_ms=1e300", 422, "to_ms"),
        ("timeline?source=w0&width=0", 422, "width"),
        ("timeline?source=w0&rows=401", 422, "400"),
        ("perfetto?source=../w0", 404, "no source named '../w0'"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(served, query, status, words):
    assert words in error_of(served.get(query), status)["message"]


def test_a_window_is_compressed_for_a_client_that_accepts_it(served):
    reply = served.get("timeline?source=w0", headers={"Accept-Encoding": "gzip, br"})
    assert json.loads(gzip.decompress(reply.content)) == served.window("source=w0")


def test_the_widest_window_is_answered(served):
    (source,) = served.window("source=w0&from_ms=-1e12&to_ms=1e12&width=16000")["sources"]
    assert sum(source["tracks"][0]["rows"][0]["count"]) == 20


def test_a_session_that_has_not_ended_is_to_be_waited_for(served):
    queued = served.daemon.start(delay_ms="1h")
    for route in "timeline?source=w0", "page", "perfetto":
        reply = served.daemon.http("GET", f"sessions/{queued}/{route}")
        assert "has not ended" in error_of(reply, 409)["message"]


def test_the_page_is_the_one_that_analyze_writes(served, tmp_path):
    reply = served.get("page")
    invoke("analyze", served.run, "--html", tmp_path / "page.html")
    data, written = data_of(reply.content.decode()), data_of((tmp_path / "page.html").read_text())
    assert reply.headers["Content-Disposition"] == f'attachment; filename="{served.id}.html"'
    assert (data["report"], data["windows"]) == (written["report"], written["windows"])
    assert data["windows"][0]["sources"][0]["name"] == "w1"


def test_perfettos_file_has_the_chosen_sources_and_can_be_resumed(served, tmp_path):
    (path := tmp_path / "w1.pftrace").write_bytes(served.get("perfetto?source=w1").content)
    whole = served.get("perfetto")
    (everyone := tmp_path / "all.pftrace").write_bytes(whole.content)
    rest = served.get("perfetto", headers={"Range": "bytes=99-", "If-Range": whole.headers["ETag"]})

    def lengths_ms(path):
        found = exports.view_of(path).slices
        return sorted(each.duration_ns / 1e6 for each in found if each.name == "aten::mm")

    assert lengths_ms(path) == [14] * 20
    assert lengths_ms(everyone) == [10] * 40 + [14] * 20
    assert (rest.status, rest.content) == (206, whole.content[99:])


def test_troubles_are_explained_and_leave_nothing_behind(cluster):
    hindrance = Hindrance(cluster.folder, "viewer.job")
    served = Served(cluster, env=hindrance.env)
    hindrance.set(f"os.kill(os.getpid(), {int(signal.SIGKILL)})")
    assert "lack of memory" in error_of(served.get("timeline?source=w1"), 503)["message"]
    hindrance.set("")

    (served.run / "w0.xplane.pb").rename(moved := cluster.folder / "moved")
    (served.run / "w2.xplane.pb").write_bytes(b"\x0a\x7fcut off")
    gone, whole, damaged = served.window("source=w0&source=w1&source=w2")["sources"]
    assert f"`xbaton sessions gather {served.id}`" in gone["absence"]
    assert (whole["absence"], damaged["absence"][:25]) == (None, "Its trace cannot be shown")
    assert "w0: Its trace is gone" in error_of(served.get("perfetto"), 404)["message"]
    moved.rename(served.run / "w0.xplane.pb")
    assert served.window("source=w0")["sources"][0]["tracks"]

    assert served.daemon.http("DELETE", f"sessions/{served.id}").status == 204
    assert "no such session" in error_of(served.get("timeline?source=w1"), 404)["message"]

    viewers = served.viewers()
    assert len(viewers) == 2
    served.daemon.kill()
    wait_for(lambda: all(map(has_exited, viewers)))
    assert not list((served.daemon.data / ".viewers").iterdir())


def test_a_ticket_opens_the_downloads_but_not_the_timeline(cluster):
    served = Served(cluster)
    served.daemon.kill()
    served.daemon = cluster.daemon(env={"XBATON_API_TOKEN": "token"})
    ticket = served.get("ticket", headers=bearer("token")).json["ticket"]
    assert served.get("page").status == 401
    assert served.get(f"page?ticket={ticket}").status == 200
    assert served.get(f"timeline?source=w0&ticket={ticket}").status == 401


@pytest.mark.heavy
def test_traces_that_are_only_in_a_bucket_are_read_from_there(cluster, minio):
    served = Served(cluster, {"storage": "s3://traces/timelines"}, minio.environment)
    wait_for(lambda: not served.run.exists())
    assert len(marks(served.window("source=w1")["sources"][0], "steps")) == 20
    assert served.get("perfetto").status == 200
    assert not list((served.daemon.data / ".viewers").rglob("*.xplane.pb"))
