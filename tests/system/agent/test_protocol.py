"""The agent as any coordinator sees it."""

import time

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from tests.support.cli import invoke
from tests.support.faults import AGENT_METHODS
from tests.support.traces import environment_of
from tests.support.waiting import wait_for
from xbaton_core.rpc.agent_protocol import STATUS_KEY, unpack_chunk
from xbaton_protos.profiler_pb2 import ProfileOptions
from xbaton_protos.xplane_pb2 import XSpace


class Client:
    def __init__(self, cluster, agent):
        options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
        self.channel = cluster.enter_context(grpc.insecure_channel(agent.address, options))

    def call(self, name, **fields):
        method = AGENT_METHODS[name]
        return method.on(self.channel)(method.request_type(**fields))

    def arm(self, session_id="s", **fields):
        defaults = {"protocol": 1, "start_ns": time.time_ns() + 10**9, "duration_ms": 300}
        return self.call("Arm", session_id=session_id, **{**defaults, **fields})

    def finished(self, session_id="s"):
        report = self.call("Watch", session_id=session_id)
        while not report.finished:
            report = self.call(
                "Watch", session_id=session_id, revision=report.revision, wait_ms=5000
            )
        return report

    def fetch(self, source, **fields):
        chunks = self.call("Fetch", session_id="s", source=source.key, **fields)
        # An empty one says that the agent is still at work.
        return b"".join(unpack_chunk(chunk) for chunk in chunks if chunk.ListFields())

    def refusal(self, action, *arguments, **fields):
        with pytest.raises(grpc.RpcError) as caught:
            action(*arguments, **fields)
        return dict(caught.value.trailing_metadata())[STATUS_KEY], caught.value.details()


def test_the_standard_health_client_needs_no_token(cluster):
    agent = cluster.agent(env={"XBATON_TOKEN": "secret"})
    client = Client(cluster, agent)
    health = health_pb2_grpc.HealthStub(client.channel)
    assert (
        health.Check(health_pb2.HealthCheckRequest()).status
        == health_pb2.HealthCheckResponse.SERVING
    )
    with pytest.raises(grpc.RpcError, match="NOT_FOUND"):
        health.Check(health_pb2.HealthCheckRequest(service="other"))
    changes = health.Watch(health_pb2.HealthCheckRequest())
    assert next(changes).status == health_pb2.HealthCheckResponse.SERVING
    agent.process.terminate()
    assert next(changes).status == health_pb2.HealthCheckResponse.NOT_SERVING


def test_every_method_needs_the_token(cluster):
    channel = Client(cluster, cluster.agent(env={"XBATON_TOKEN": "secret"})).channel
    for method in AGENT_METHODS.values():
        with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
            list(channel.unary_stream(method.path)(b""))


def test_arming_twice_records_once_and_another_session_must_wait(cluster, fake):
    server = fake(hold=True)
    client = Client(cluster, cluster.agent(server))
    start_ns = client.arm(options=ProfileOptions(host_tracer_level=3)).start_ns
    client.arm(start_ns=start_ns)
    assert "at another time" in client.refusal(client.arm, start_ns=start_ns + 1)[1]
    assert client.refusal(client.arm, "other")[0] == "busy"
    server.release.set()
    assert client.finished() == client.arm(start_ns=start_ns)
    (request,) = server.requests
    assert (request.opts.version, request.opts.host_tracer_level) == (1, 3)


def test_the_agent_corrects_a_trace_and_serves_it_from_any_position(cluster, fake):
    client = Client(cluster, cluster.agent(fake(events=100_000)))
    client.arm()
    (source,) = client.finished().sources
    alignment = {"clock_offset_ns": 5000, "origin_ns": source.start_ns - 12_000}
    whole = client.fetch(source, **alignment)
    space = XSpace.FromString(whole)
    assert environment_of(space)["profile_start_time"] == alignment["origin_ns"]
    assert space.planes[0].lines[0].timestamp_ns == 1000 + 12_000 - 5000
    for position in 1, 1 << 20, len(whole) - 1:
        assert client.fetch(source, position=position, **alignment) == whole[position:]
    chunks = client.call("Fetch", session_id="s", source=source.key, **alignment)
    assert sum(len(chunk.data) for chunk in chunks) < len(whole) / 2


def test_a_result_outlives_fetching_and_a_restart_until_it_is_acknowledged(cluster, fake):
    agent = cluster.agent(fake())
    client = Client(cluster, agent)
    client.arm()
    (source,) = client.finished().sources
    first = client.fetch(source, origin_ns=source.start_ns)
    agent.process.kill()
    agent.process.wait()
    client = Client(cluster, cluster.agent(spool=agent.spool))
    assert client.fetch(source, origin_ns=source.start_ns) == first
    for _ in range(2):
        client.call("Acknowledge", session_id="s", sources=[source.key])
    wait_for(lambda: not list(agent.spool.iterdir()))
    assert client.refusal(client.fetch, source)[0] == "lost"


@pytest.mark.parametrize("targets", [0, 1])
def test_a_restart_in_mid_capture_is_news_to_whoever_watched(cluster, fake, targets):
    agent = cluster.agent(*(fake() for _ in range(targets)))
    client = Client(cluster, agent)
    client.arm(duration_ms=600_000)
    wait_for(lambda: list(agent.spool.glob("*/report.pb")))
    seen = client.call("Watch", session_id="s").revision
    agent.process.kill()
    agent.process.wait()
    report = Client(cluster, cluster.agent(spool=agent.spool)).finished()
    # It may have announced a few revisions that it had not yet saved.
    assert report.revision > seen + 1000
    (source,) = report.sources
    assert (source.status, "restarted" in source.errors[0]) == ("lost", True)


def test_a_result_that_nobody_fetches_expires(cluster):
    agent = cluster.agent(flags=["--keep", "100ms"])
    client = Client(cluster, agent)
    client.arm()
    wait_for(lambda: "Spooled a trace" in agent.log.read_text())
    wait_for(lambda: not list(agent.spool.iterdir()))
    assert "expired" in client.refusal(client.finished)[1]


def test_a_lease_that_is_not_renewed_ends_the_window_and_keeps_the_data(cluster, jobs):
    agent = cluster.agent(jobs[0])
    client = Client(cluster, agent)
    client.arm(duration_ms=600_000, lease_ms=3000, options=ProfileOptions(host_tracer_level=1))
    wait_for(agent.spooled)
    report = client.finished()
    assert report.sources[0].status == "ok"
    assert "heard nothing from the coordinator" in report.warnings[0]


def test_a_target_with_a_clock_of_its_own_is_measured_too(cluster, fake):
    server = fake()
    server.offset_ns = -4 * 10**9
    result = cluster.capture(cluster.agent(server))
    (host,), start_ns = result.hosts, result.manifest["start_ns"]
    assert any("from its agent's; that is corrected too" in text for text in host["warnings"])
    assert (
        start_ns - 2 * host["clock_bound_ns"] <= host["sources"][0]["start_ns"] < start_ns + 10**9
    )


def test_bad_orders_are_refused(cluster):
    agent = cluster.agent()
    client = Client(cluster, agent)
    assert "protocol 2" in client.refusal(client.arm, protocol=2)[1]
    assert "session id" in client.refusal(client.arm, "../x")[1]
    assert client.refusal(client.arm, start_ns=time.time_ns() - 10**9)[0] == "timed_out"
    assert not list(agent.spool.iterdir())


def test_a_port_or_a_spool_in_use_is_refused(cluster):
    agent = cluster.agent()
    for flags, cause in (
        (["--listen", agent.address], "cannot listen on"),
        (["--listen", "127.0.0.1:0", "--spool", agent.spool], "another agent is using"),
        (["--target", "9012"], "--target: '9012' has no port"),
    ):
        done = invoke("agent", *flags)
        assert (done.returncode, cause in done.stderr) == (2, True), done.stderr


def test_the_agent_loads_nothing_heavy(cluster):
    agent = cluster.agent(env={"PYTHONPROFILEIMPORTTIME": "1"})
    loaded = {line.rpartition("|")[2].strip() for line in agent.log.read_text().splitlines()}
    assert "grpc" in loaded
    assert not loaded & {"pydantic", "yaml", "numpy", "jax", "aiohttp", "rich.console", "h2"}
