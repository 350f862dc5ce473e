"""Findings in real jobs. Each fault still shows after a two-second stall of the machine."""

import pytest

from tests.support.lockstep_cluster import LockstepJob, Replicas
from tests.support.scoring import Truth, judge
from xbaton._traces.analysing import analyse_paths


@pytest.mark.heavy
def test_a_rank_that_is_late_only_because_it_waited_in_another_group_is_not_blamed(
    cluster, skewclock
):
    job = LockstepJob(cluster, "tensor", 4, skewclock)
    job.set_fault({"kind": "compute", "rank": 1, "seconds": 0.4})
    report, _ = analyse_paths([job.capture(steps=10)])
    first = report.findings[0]
    assert (first.kind, first.sources) == ("slow_rank", ["w1-rank1"]), report.headline
    assert [straggler.source for straggler in report.stragglers] == ["w1-rank1"]


def test_a_slow_replica_is_named_although_it_is_the_least_busy(cluster):
    server = Replicas(cluster, "steps", 3, request_s=0.01)
    server.set_traffic([70, 6, 70], slow=1)
    # Not by steps: replicas under uneven traffic reach the same step number at different times.
    report, _ = analyse_paths([server.capture("5s")])
    outcome = judge(report, Truth("slow_rank", "a server", frozenset(["w1"])))
    assert outcome.is_right, str(outcome)
