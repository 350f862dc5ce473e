import json
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

import pytest

from tests.support.api import error_of, skipping_analyses
from tests.support.cli import invoke
from tests.support.faults import FakeProfiler, Receiver
from tests.support.processes import Cluster, free_address, group_of
from tests.support.traces import load
from tests.support.waiting import wait_for


def test_a_session_from_its_request_to_its_deletion(cluster, fake):
    servers = fake(), fake(host="w1")
    daemon = cluster.daemon(group_of(cluster.agent(servers[0], name="w0"), servers[1]))
    body = {"group": "train", "profilerOptions": {"durationMs": "300000"}, "labels": {"run": "7"}}
    created = daemon.http("POST", "sessions", body)
    assert (created.status, created.json["state"]) == (202, "pending")
    assert len(created.json["hosts"]) == 2
    path = f"sessions/{created.json['id']}"

    with closing(HTTPConnection(daemon.url.partition("//")[2])) as connection:
        connection.request("GET", f"/api/v1/{path}/events")
        events = connection.getresponse()
        assert any(b'"activity": "recording"' in line for line in events)
        for server in servers:
            server.recording.wait()
        daemon.http("POST", f"{path}/stop")
        name, data = events.read().strip().rpartition(b"\n\n")[2].split(b"\ndata: ")
    manifest = json.loads(data)
    assert (name, manifest["state"]) == (b"event: end", "complete")
    assert (manifest["group"], manifest["labels"]) == ("train", {"run": "7"})
    run = daemon.data / "plugins/profile" / manifest["id"]
    wait_for(lambda: json.loads((run / "session.json").read_text())["summary"])
    manifest["summary"] = daemon.get(path)["summary"]
    assert daemon.get(path) == manifest == json.loads((run / "session.json").read_text())

    merged = daemon.data / manifest["merged"][0]
    assert load(merged).hostnames == ["w0", "w1"]
    assert daemon.http("GET", f"{path}/merged").content == merged.read_bytes()
    assert daemon.http("GET", f"{path}/sources/w0").content == (run / "w0.xplane.pb").read_bytes()
    error_of(daemon.http("GET", f"{path}/merged?part=2"), 404)
    error_of(daemon.http("GET", f"{path}/sources/..%2F..%2Fxbaton.sqlite"), 404)

    assert daemon.http("PATCH", path, {"pinned": True}).json["pinned"]
    assert "pinned" in error_of(daemon.http("DELETE", path), 409)["message"]
    daemon.http("PATCH", path, {"pinned": False})
    assert daemon.http("DELETE", path).status == 204
    error_of(daemon.http("GET", path), 404)
    assert not list(run.parent.iterdir())


def test_downloads_honour_range(cluster, fake):
    daemon = cluster.daemon(skipping_analyses(group_of(fake(events=100_000))))
    path = f"sessions/{daemon.capture()['id']}/merged"
    whole = daemon.http("GET", path)
    size = len(whole.content)
    for header, (start, end) in {
        "bytes=0-0": (0, 1),
        "bytes=5-1500000": (5, 1_500_001),
        "bytes=100-": (100, size),
        "bytes=-7": (size - 7, size),
        f"bytes=9-{size * 2}": (9, size),
    }.items():
        reply = daemon.http(
            "GET", path, headers={"Range": header, "If-Range": whole.headers["ETag"]}
        )
        assert (reply.status, reply.content) == (206, whole.content[start:end])
        assert reply.headers["Content-Range"] == f"bytes {start}-{end - 1}/{size}"
    error_of(daemon.http("GET", path, headers={"Range": f"bytes={size}-"}), 416)
    assert (
        daemon.http("GET", path, headers={"Range": "bytes=1-", "If-Range": '"old"'}).status == 200
    )
    assert daemon.http("HEAD", path).headers["Content-Length"] == str(size)


def test_sessions_are_listed_newest_first_by_page_and_filter(cluster, fake):
    daemon = cluster.daemon(skipping_analyses(group_of(fake())))
    ids = [daemon.capture(labels={"even": str(n % 2 == 0), "all": "a=b"})["id"] for n in range(5)]
    failed = daemon.capture(service_addresses=free_address())["id"]

    def listed(query):
        page, found = {"next": ""}, []
        while page["next"] is not None:
            page = daemon.get(
                f"sessions?limit=2&{query}" + (page["next"] and f"&cursor={page['next']}")
            )
            found += [each["id"] for each in page["sessions"]]
        return found[::-1]

    assert listed("state=failed&state=complete") == [*ids, failed]
    assert listed("state=failed") == [failed]
    assert listed("group=train") == ids
    assert listed("label=even=True&label=all=a=b") == ids[::2]
    assert listed("schedule=hourly") == []
    for query, field in ("state=done", "state.0"), ("limit=0", "limit"), ("gruop=x", "gruop"):
        assert error_of(daemon.http("GET", f"sessions?{query}"), 422)["fields"][0]["field"] == field


def test_a_listing_can_leave_the_hosts_out_and_add_their_totals(cluster, fake):
    daemon = cluster.daemon(skipping_analyses(group_of(server := fake(), free_address())))
    ended = daemon.capture()
    server.recording.clear()
    running = daemon.start(0)
    server.recording.wait()
    whole, brief = daemon.get("sessions"), daemon.get("sessions?hosts=false")
    assert list(brief) == ["sessions", "next", "damaged"]
    assert [each["hosts"] for each in brief["sessions"]] == [[], []]
    assert brief["sessions"][1] == {**whole["sessions"][1], "hosts": []}

    (source,) = ended["hosts"][0]["sources"]
    for query in "totals=true", "totals=true&hosts=false":
        totals = daemon.get(f"sessions?{query}")["totals"]
        assert totals[running]["host_count"] == 2
        assert totals[ended["id"]] == {
            "host_count": 2,
            "ok_host_count": 1,
            "trace_bytes": source["size_bytes"],
            "recorded_ns": source["stop_ns"] - source["start_ns"],
        }


def test_one_idempotency_key_begins_one_session_even_across_a_restart(cluster, fake):
    server = fake()
    daemon = cluster.daemon(skipping_analyses(group_of(server)))
    body, key = (
        {"group": "train", "profiler_options": {"duration_ms": 300}},
        {"Idempotency-Key": "step-100"},
    )
    with ThreadPoolExecutor(8) as ranks:
        (session_id,) = set(
            ranks.map(lambda _: daemon.http("POST", "sessions", body, key).json["id"], range(8))
        )
    daemon.wait(session_id)
    daemon.kill()
    daemon = cluster.daemon()
    assert daemon.http("POST", "sessions", body, key).json["id"] == session_id
    assert (
        session_id
        in error_of(daemon.http("POST", "sessions", {"group": "train"}, key), 409)["message"]
    )
    assert len(server.requests) == 1


def test_sessions_queue_for_a_host_and_others_go_ahead(cluster, fake):
    shared, other = fake(), fake()
    daemon = cluster.daemon(skipping_analyses({**group_of(shared), "limits": {"max_queued": 3}}))
    first = daemon.start(0)
    shared.recording.wait()
    second, third = daemon.start(), daemon.start()
    assert daemon.capture(service_addresses=other.address)["state"] == "complete"
    assert [daemon.get(f"sessions/{each}")["state"] for each in (first, second)] == [
        "running",
        "pending",
    ]
    error_of(daemon.http("DELETE", f"sessions/{first}"), 409)
    error_of(daemon.http("GET", f"sessions/{first}/merged"), 409)
    fourth = daemon.start()
    error_of(daemon.http("POST", "sessions", {"group": "train"}), 429)
    for each in third, first:
        assert daemon.http("POST", f"sessions/{each}/stop").status == 202
    ended = [daemon.wait(each) for each in (first, second, third, fourth)]
    assert [each["state"] for each in ended] == ["complete", "complete", "cancelled", "complete"]
    assert ended[0]["stop_ns"] < ended[1]["start_ns"] < ended[1]["stop_ns"] < ended[3]["start_ns"]


def test_a_session_with_a_long_delay_does_not_hold_its_hosts(cluster, fake):
    daemon = cluster.daemon(skipping_analyses(group_of(fake())))
    later = daemon.start(delay_ms="1h")
    assert daemon.capture()["state"] == "complete"
    assert daemon.get(f"sessions/{later}")["state"] == "pending"


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    limits = {"max_hosts": 2, "max_duration": "1m", "max_body": "10kB"}
    with Cluster(tmp_path_factory.mktemp("strict")) as cluster:
        (cluster.folder / "shared").mkdir()
        (cluster.folder / "shared/way-out").symlink_to(cluster.folder)
        config = {
            "limits": limits,
            "repository_roots": ["shared", "s3://bucket/ours"],
            "allowed_addresses": ["127.0.0.0/30"],
        }
        daemon = cluster.daemon({**group_of(free_address()), **config})
        yield daemon
        assert daemon.get("sessions")["sessions"] == []


def train(**options):
    return {"group": "train", "profiler_options": options}


@pytest.mark.parametrize(
    ("body", "field", "cause"),
    [
        (
            {**train(), "max_session_duration_ms": 2000},
            "max_session_duration_ms",
            "must be greater",
        ),
        (train(duraton_ms=1), "profiler_options.duraton_ms", "did you mean duration_ms"),
        (train(duration_ms="2m"), "profiler_options.duration_ms", "limits.max_duration"),
        (train(start_timestamp_ns=1), "profiler_options.start_timestamp_ns", "in the past"),
        (train(repository_path="/tmp"), "profiler_options.repository_path", "repository_roots"),
        (
            train(repository_path="shared/../x"),
            "profiler_options.repository_path",
            "repository_roots",
        ),
        (
            train(repository_path="shared/way-out"),
            "profiler_options.repository_path",
            "repository_roots",
        ),
        (
            train(repository_path="s3://bucket/ours2"),
            "profiler_options.repository_path",
            "repository_roots",
        ),
        (
            train(repository_path="s3://bucket/ours/../x"),
            "profiler_options.repository_path",
            "odd part",
        ),
        (
            train(repository_path="ftp://x/y"),
            "profiler_options.repository_path",
            "cannot save to ftp",
        ),
        ({**train(), "min_hosts": 2}, "min_hosts", "more than the 1 host"),
        ({**train(), "labels": {"a b": "c"}}, "labels.a b.[key]", "is not a name"),
        ({"group": "trian"}, "group", "the groups are train"),
        ({"group": "train", "service_addresses": ["127.0.0.1:1"]}, "group", "keep one"),
        ({}, "service_addresses", "at least one"),
        (
            {"service_addresses": "127.0.0.1:1,127.0.0.1:2,127.0.0.1:3"},
            "service_addresses",
            "max_hosts",
        ),
        ({"service_addresses": "127.0.0.9:1"}, "service_addresses", "allowed_addresses"),
        ({"service_addresses": "localhost:1"}, "service_addresses", "allowed_addresses"),
    ],
)
def test_a_refused_request_names_the_field(strict, body, field, cause):
    (fault,) = error_of(strict.http("POST", "sessions", body), 422)["fields"]
    assert (fault["field"], cause in fault["message"]) == (field, True), fault


def test_every_other_error_has_the_same_shape(strict):
    error_of(strict.http("POST", "sessions", b'{"group": '), 400)
    error_of(strict.http("POST", "sessions", b"[" * 9000), 400)
    error_of(strict.http("POST", "sessions", [1]), 422)
    error_of(strict.http("POST", "sessions", b'{"\\ud800": 1}'), 422)
    error_of(strict.http("POST", "sessions", b" " * 10_001), 413)
    error_of(strict.http("POST", "sessions", iter([b" " * 6000] * 2)), 413)
    error_of(strict.http("POST", "sessions", b"", {"Content-Length": str(10**12)}), 413)
    error_of(strict.http("POST", "sessions", train(), {"Content-Type": "text/plain"}), 415)
    error_of(strict.http("GET", "sessions?group=" + "x" * 20_000), 400)
    error_of(strict.http("PUT", "sessions"), 405)
    error_of(strict.http("GET", "/nowhere"), 404)


def test_a_web_page_on_another_origin_cannot_drive_it(strict):
    for headers in (
        {"Origin": "https://evil.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Host": "rebound.example", "Origin": "http://rebound.example"},
    ):
        error_of(strict.http("POST", "sessions", train(), headers), 403)
        error_of(strict.http("GET", "sessions", headers=headers), 403)
    assert strict.http("GET", "sessions", headers={"Origin": strict.url}).status == 200


def test_repository_path_gets_a_copy_under_its_root(cluster, fake):
    daemon = cluster.daemon(skipping_analyses({**group_of(fake()), "repository_roots": ["shared"]}))
    manifest = daemon.capture(profiler_options={"repository_path": "shared/mine"})
    assert invoke("inspect", cluster.folder / "shared/mine", "--verify").returncode == 0
    (name,) = manifest["merged"]
    assert (cluster.folder / "shared/mine" / name).read_bytes() == (daemon.data / name).read_bytes()


def test_groups_show_health_and_clocks_without_touching_a_job(cluster, fake):
    class Untouchable(FakeProfiler):
        def profile(self, request, context):
            self.requests.append(request)

    job, closed = fake(Untouchable), free_address()
    agent = cluster.agent(job, name="w0", listen=free_address())
    daemon = cluster.daemon(
        skipping_analyses({**group_of(agent, job, closed), "agents": {"track_every": "100ms"}})
    )

    def hosts():
        return daemon.get("groups")["groups"][0]["hosts"]

    wait_for(lambda: [host["status"] for host in hosts()] == ["ok", "ok", "unreachable"])
    tracked, bare, _ = hosts()
    assert (tracked["name"], tracked["kind"], tracked["sources"], bare["kind"]) == (
        "w0",
        "agent",
        1,
        "server",
    )
    assert abs(tracked["clock_offset_ns"]) <= tracked["clock_bound_ns"]
    agent.process.send_signal(signal.SIGKILL)
    wait_for(lambda: hosts()[0]["status"] == "unreachable")
    cluster.agent(job, name="w0", listen=agent.address)
    wait_for(lambda: daemon.metric("xbaton_host_up") == 2)
    assert job.requests == []


def test_a_large_group_starts_on_its_tracked_clocks(cluster):
    daemon = cluster.daemon(
        skipping_analyses(
            {**group_of(*(cluster.agent() for _ in range(9))), "agents": {"track_every": "1h"}}
        )
    )
    wait_for(lambda: daemon.metric("xbaton_host_up") == 9)
    manifest = daemon.capture()
    assert manifest["state"] == "complete"
    for host in manifest["hosts"]:
        # A probe of the session's own would have come at least 100 ms before the start.
        taken_ns = host["clock_before"]["taken_ns"]
        assert not manifest["created_ns"] < taken_ns < manifest["start_ns"] - 90_000_000
        assert abs(host["clock_offset_ns"]) <= host["clock_bound_ns"]


def test_the_webhook_is_retried_and_metrics_count(cluster, fake):
    receiver = fake(Receiver, statuses=[503])
    (cluster.folder / "token").write_text("hook-token")
    daemon = cluster.daemon(
        skipping_analyses(
            {
                **group_of(fake(), free_address()),
                "webhook": {"url": receiver.url, "token_file": "token"},
            }
        )
    )
    session_id = daemon.start()
    wait_for(lambda: len(receiver.deliveries) == 2)
    manifest = daemon.get(f"sessions/{session_id}")
    headers, body = receiver.deliveries[1]
    assert (headers["Authorization"], body) == (
        "Bearer hook-token",
        {"event": "session.ended", "findings": [], "session": manifest},
    )
    assert daemon.metric('xbaton_sessions_total{state="partial"}') == 1
    assert daemon.metric('xbaton_host_captures_total{status="unreachable"}') == 1
    assert daemon.metric("xbaton_stored_bytes") == sum(
        p.stat().st_size for p in daemon.data.rglob("*.pb")
    )
    (report,) = daemon.logged("A host has something to report")
    assert (report["session"], report["host"]) == (manifest["id"], manifest["hosts"][1]["address"])
    assert [daemon.http("GET", path).status for path in ("/healthz", "/readyz", "/")] == [200] * 3


def test_a_hung_export_holds_only_its_own_host_and_can_be_abandoned(cluster, fake):
    healthy, hung = fake(), fake(hold=True)
    daemon = cluster.daemon(skipping_analyses(group_of(healthy, cluster.agent(hung))))
    stuck = daemon.start(max_session_duration_ms=0)
    assert daemon.capture(service_addresses=healthy.address)["state"] == "complete"
    done = invoke("sessions", "stop", stuck, "--abandon", "--coordinator", daemon.url)
    assert done.stdout == f"Session {stuck} is partial.\n"
    assert f"1 agent may still hold more: xbaton sessions gather {stuck}" in done.stderr
    assert (
        "`xbaton sessions gather` can still fetch it" in daemon.wait(stuck)["hosts"][1]["errors"][0]
    )
    done = invoke("gather", daemon.data / "plugins/profile" / stuck)
    assert (done.returncode, f"xbaton sessions gather {stuck}" in done.stderr) == (2, True)


def test_a_fixed_start_is_not_run_over_by_a_later_request(cluster, fake):
    daemon = cluster.daemon(skipping_analyses(group_of(fake())))
    fixed = daemon.start(profiler_options={"start_timestamp_ns": time.time_ns() + 300 * 10**9})
    assert daemon.capture()["state"] == "complete"
    crossing = daemon.start("6m")
    assert daemon.capture(service_addresses=fake().address)["state"] == "complete"
    assert daemon.get(f"sessions/{crossing}")["state"] == "pending"
    daemon.http("POST", f"sessions/{fixed}/stop")
    wait_for(lambda: daemon.get(f"sessions/{crossing}")["state"] == "running")


def test_hosts_outside_a_capture_are_still_checked(cluster, fake):
    server, other = fake(), cluster.agent()
    daemon = cluster.daemon(
        skipping_analyses({**group_of(server, other), "agents": {"track_every": "100ms"}})
    )
    wait_for(lambda: daemon.metric("xbaton_host_up") == 2)
    daemon.start(0, service_addresses=server.address)
    server.recording.wait()
    other.process.kill()
    wait_for(lambda: daemon.metric("xbaton_host_up") == 1)


def test_a_queued_session_is_not_run_on_a_host_that_is_no_longer_allowed(cluster, fake):
    server = fake()
    daemon = cluster.daemon(skipping_analyses({**group_of(server), "allowed_addresses": []}))
    first, second = daemon.start(0), daemon.start()
    server.recording.wait()
    daemon.config.write_text("{listen: '127.0.0.1:0', allowed_addresses: []}")
    wait_for(lambda: daemon.logged("is reloaded"))
    daemon.http("POST", f"sessions/{first}/stop")
    assert "no longer allows" in daemon.wait(second)["errors"][0]
    assert len(server.requests) == 1
