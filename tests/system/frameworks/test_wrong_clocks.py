"""Real JAX processes whose wall clocks are wrong, judged against CLOCK_MONOTONIC."""

import time

import pytest

from tests.support.hooked import wall_minus_monotonic_ns
from tests.support.job import TICK_NS
from tests.support.processes import Cluster, skewed
from tests.support.traces import clock_errors_ns, events_named, load

pytestmark = pytest.mark.heavy

# The least time between a mark's own stamp and the profiler's.
STAMPING_NS = 50_000


OFFSETS_NS = 0, 2_500_000_000, -700_000_000


@pytest.fixture(scope="module")
def skewed_jobs(skewclock, tmp_path_factory):
    """A job for each offset, and the environments that give their clocks."""
    clocks = [skewed(skewclock, offset_ns) for offset_ns in OFFSETS_NS]
    with Cluster(tmp_path_factory.mktemp("skewed")) as cluster:
        yield [cluster.job(env=clock) for clock in clocks], clocks


@pytest.mark.parametrize("agents", [(0, 1), (2,)])
def test_each_true_offset_is_inside_its_bound_and_the_windows_overlap(cluster, skewed_jobs, agents):
    hosts, clocks = map(list, skewed_jobs)
    for n in agents:
        hosts[n] = cluster.agent(hosts[n], name=f"w{n}", env=clocks[n])
    result = cluster.capture(*hosts, duration="1s")
    assert result.status == 0
    merged = load(result.merged)
    errors_ns = clock_errors_ns(merged, wall_minus_monotonic_ns())
    for host, offset_ns in zip(result.hosts, OFFSETS_NS, strict=True):
        assert abs(host["clock_offset_ns"] - offset_ns) <= host["clock_bound_ns"]
        assert abs(errors_ns[host["name"]]) <= host["clock_bound_ns"] + STAMPING_NS
    true_ns = [
        [stats["true_ns"] for _, stats in marks] for marks in events_named(merged, "mark").values()
    ]
    assert len(true_ns) == 3
    assert min(map(max, true_ns)) - max(map(min, true_ns)) > 500_000_000


def test_a_rank_that_is_truly_late_stays_late(cluster, skewclock, skewed_jobs):
    behind = skewed(skewclock, -400_000_000)
    punctual, late = skewed_jobs[0][1], cluster.job("--late-ms", "20", env=behind)
    result = cluster.capture(punctual, cluster.agent(late, name="late", env=behind), duration="2s")
    ticks, truth_ns = events_named(load(result.merged), "tick"), wall_minus_monotonic_ns()
    for host, late_ns in zip(result.hosts, (0, 20_000_000), strict=True):
        # A tick can wake late but never early, so the earliest shows where they were aimed.
        past_aim_ns = [
            (ns - truth_ns - late_ns + TICK_NS // 2) % TICK_NS - TICK_NS // 2
            for ns, _ in ticks[host["name"]]
        ]
        assert -host["clock_bound_ns"] <= min(past_aim_ns, key=abs) < 10_000_000


def test_the_bound_holds_for_drifting_clocks_and_a_coordinator_that_is_wrong_too(
    cluster, skewclock
):
    clock = skewed(skewclock, 10**9, ppm=300)
    jobs = [cluster.job(env=clock) for _ in range(2)]
    hosts = [jobs[0], cluster.agent(jobs[1], env=clock)]
    result = cluster.capture(*hosts, duration="3s", env=skewed(skewclock, -3600 * 10**9))
    assert result.status == 0
    assert abs(result.manifest["start_ns"] + 3600 * 10**9 - time.time_ns()) < 600 * 10**9
    marks = events_named(load(result.merged), "mark")
    truth_ns = wall_minus_monotonic_ns() - 3600 * 10**9
    for host in result.hosts:
        errors_ns = [
            unix_ns - truth_ns - stats["true_ns"] for unix_ns, stats in marks[host["name"]]
        ]
        for end in errors_ns[:15], errors_ns[-15:]:
            assert abs(min(end)) <= host["clock_bound_ns"] + STAMPING_NS
