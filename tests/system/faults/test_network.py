"""A bad network between two namespaces of the test's own, and a bad connection on loopback."""

import json
import random
import sys

import pytest

from tests.support import short_timeout, wire
from tests.support.aftermath import Host, check_aftermath, check_intact, check_manifest
from tests.support.faults import FaultyPath, enlarge, fake_profiler_process
from tests.support.processes import Worker, skewed
from tests.support.traces import load, stats_of
from tests.support.waiting import wait_for

LARGE_BYTES = 8_000_000
WAIT = ("--wait", "1m")


class Network:
    """What the cluster starts from now on runs at the near end, as does a healthy host."""

    def __init__(self, cluster, program):
        self._cluster = cluster
        command = [program("unshare"), "--map-root-user", sys.executable, wire.__file__]
        self._wire = cluster.start(Worker, [*command, program("ip")], None)
        own = f"/proc/{self._wire.process.pid}"
        near, self._far = (f"--net={own}/fd/{each}" for each in self._wire.next_line().split())
        self._nsenter = program("nsenter")
        user = f"--user={own}/ns/user", "--preserve-credentials"
        cluster.enter_context(cluster.through(self._nsenter, *user, near))
        self.healthy = Host.start(cluster, "healthy", is_in_reach=False)

    def far_host(self, env=None):
        with self._cluster.through(self._nsenter, self._far):
            listen = {"listen": f"{wire.FAR}:0", "flags": ["--insecure"]}
            return Host.start(self._cluster, "far", env=env, is_in_reach=False, **listen)

    def far_agent_with_large_traces(self):
        with self._cluster.through(self._nsenter, self._far):
            server = fake_profiler_process(self._cluster, "large")
            listen = {"listen": f"{wire.FAR}:0", "flags": ["--insecure"]}
            return self._cluster.agent(server, name="far", **listen)

    def start_capture_with_short_timeout(self, far, **settings):
        flags = (*WAIT, "--host-timeout", "2m")
        with self._cluster.through(sys.executable, "-P", short_timeout.__file__, far.address):
            return self._cluster.start_capture(self.healthy, far, *flags, **settings)

    def set(self, **conditions):
        return json.loads(self._wire.tell(json.dumps(conditions)))


@pytest.fixture
def network(cluster, program):
    return Network(cluster, program)


def check_large_trace(path):
    generator, plane = random.Random(2), load(path).planes[0]
    values = [stats_of(plane, event)["correlation_id"] for event in plane.lines[0].events[3:]]
    assert values == [generator.randbytes(100_000) for _ in range(80)]


@pytest.mark.heavy
def test_a_transfer_goes_on_when_a_partition_heals(cluster, network):
    far, cut = network.far_agent_with_large_traces(), {"cut_after_bytes": 0.6 * LARGE_BYTES}
    network.set(**cut)
    capture = cluster.start_capture(network.healthy, far, *WAIT, "--host-timeout", "1m")
    wait_for(lambda: network.set(**cut)["dropped"])
    capture.wait_until_it_says(f"{network.healthy.address}: ok")
    dropped = network.set(**cut)["dropped"]
    wait_for(lambda: network.set(**cut)["dropped"] > dropped)  # The sender has tried again.
    network.set()
    result = capture.result()
    assert result.statuses == ["ok", "ok"]
    assert network.set()["back_bytes"] < 1.5 * LARGE_BYTES, "it began again"
    check_large_trace(result.files[1])
    check_aftermath(cluster, result, network.healthy, far)


@pytest.mark.heavy
def test_what_a_long_partition_held_back_is_gathered_afterwards(cluster, network):
    far = network.far_agent_with_large_traces()
    network.set(cut_after_bytes=0.6 * LARGE_BYTES)
    result = network.start_capture_with_short_timeout(far).result()
    assert result.statuses == ["ok", "lost"]
    assert "xbaton gather" in result.hosts[1]["errors"][0]
    check_manifest(result)
    network.set()
    result = cluster.gather()
    check_large_trace(result.files[1])
    check_aftermath(cluster, result, network.healthy, far)


@pytest.mark.heavy
def test_a_job_that_is_cut_off_from_an_open_ended_capture_stops_by_itself(cluster, network):
    far = network.far_host()
    capture = network.start_capture_with_short_timeout(far, duration="0")
    wait_for(lambda: far.is_recording() and network.healthy.is_recording())
    network.set(cut_after_bytes=-1)
    wait_for(lambda: not far.is_recording())
    capture.wait_until_it_says(f"{far.address}: lost")
    capture.process.terminate()
    assert capture.result().statuses == ["ok", "lost"]
    network.set()
    result = cluster.gather()
    check_intact(result, result.hosts[1])
    check_aftermath(cluster, result, network.healthy, far)


@pytest.mark.heavy
def test_packet_loss_damages_nothing(cluster, network):
    far = network.far_agent_with_large_traces()
    network.set(loss=0.03)
    # An order that is sent again comes late, so the window leaves time for that.
    result = cluster.capture(network.healthy, far, *WAIT, "--host-timeout", "1m", duration="2s")
    assert (result.statuses, network.set()["dropped"] > 10) == (["ok", "ok"], True)
    assert abs(result.hosts[1]["clock_offset_ns"]) <= result.hosts[1]["clock_bound_ns"]
    check_large_trace(result.files[1])
    check_aftermath(cluster, result, network.healthy, far)


@pytest.mark.heavy
def test_the_clock_bound_holds_on_a_slow_and_lopsided_path(cluster, network, skewclock):
    offset_ns = 2_500_000_000
    far = network.far_host(skewed(skewclock, offset_ns))
    for out_ms, back_ms in (40, 2), (2, 40):
        network.set(out_ms=out_ms, back_ms=back_ms, jitter_ms=10)
        result = cluster.capture(network.healthy, far, *WAIT)
        host = result.hosts[1]
        # No probe can see that a path is lopsided, so the error is real, and the bound must own it.
        assert 5_000_000 < abs(host["clock_offset_ns"] - offset_ns) <= host["clock_bound_ns"]
        check_intact(result, host)
    check_aftermath(cluster, result, network.healthy, far)


@pytest.mark.parametrize("fault", ["cut", "flip"])
def test_a_transfer_resumes_where_it_broke(cluster, healthy, fault, fake):
    path = FaultyPath(cluster.agent(fake(alter=enlarge)).address, fault, after_bytes=6_000_000)
    cluster.callback(path.close)
    result = cluster.capture(healthy, path, "--verify")
    assert (result.statuses, path.has_struck) == (["ok", "ok"], True)
    assert path.reply_bytes < 13_000_000, "it began again"
    check_large_trace(result.files[1])
    check_aftermath(cluster, result, healthy, path)
