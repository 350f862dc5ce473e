"""Real ranks that wait for each other, on hosts with wrong clocks."""

import pytest

from tests.support.faulty_cluster import FaultyJob
from tests.support.waiting import wait_for

pytestmark = pytest.mark.heavy


@pytest.mark.parametrize(
    ("framework", "fault", "function", "others"),
    [
        ("pytorch", "block", "open_shard", "rank 0 waits in all_reduce"),
        ("jax", "gil", "tokenize", "rank 0 waits in a computation"),
    ],
)
def test_the_rank_at_fault_is_told_from_the_one_that_waits(
    cluster, skewclock, framework, fault, function, others
):
    flags = f"--fault={fault}", "--rank=1", "--step=30"
    job = FaultyJob(cluster, framework, 2, *flags, skewclock=skewclock)
    job.wait_for_fault(1)
    wait_for(lambda: [bool(each["detail"]) for each in job.ranks()] == [True, True])
    found = job.diagnose()["findings"][0]
    assert (found["kind"], found["sources"], found["steps"]) == ("hang", ["w1-rank1"], [30])
    assert found["where"][0]["function"] == function
    assert others in found["text"]
