"""A capture ends before it costs a process more than its budget, and says what it did cost."""

import re
import sys

import psutil
import pytest

from tests.support.hooked import record_steps
from tests.support.processes import HERE, group_of
from tests.support.traces import step_numbers
from tests.support.waiting import wait_for

MB = 10**6
# With 200 kB of spans in each step, this lasts for six.
BUDGET = "1300kB"


def start(cluster, *arguments, name="w"):
    agent = cluster.agent(name=name)
    job = cluster.run(sys.executable, HERE / "eventful_job.py", *arguments, socket=agent.socket)
    job.wait_until_ready()
    agent.wait_for_sources()
    return agent, job


@pytest.fixture
def ranks(cluster):
    """The agents of a rank that records little, and of one that spends the budget."""
    return [start(cluster, "spans", count, name=f"w{n}")[0] for n, count in enumerate((0, 500))]


def test_all_ranks_end_at_one_step_and_the_session_says_why(cluster, ranks):
    result = cluster.capture(*ranks, "--steps", 1000, "--job-budget", BUDGET, duration=None)
    first = result.manifest["first_step"]
    assert (result.status, result.manifest["state"]) == (0, "complete")
    assert [step_numbers(path) for path in result.files] == [list(range(first, first + 6))] * 2
    assert [host["warnings"] for host in result.hosts] == [[], []]
    (warning,) = result.manifest["warnings"]
    assert warning.startswith("recording ended early, after 6 of the 1,000 steps, in ")
    assert f"(steps {first} to {first + 5}), as w1 reached its --job-budget of 1.3 MB" in warning


def test_the_smallest_budget_gives_one_whole_step_and_none_gives_all(cluster, ranks):
    least = cluster.capture(ranks[1], "--steps", 1000, "--job-budget", "1", duration=None)
    assert (least.status, least.sources[0]["steps"]) == (0, 1)
    lifted = cluster.capture(*ranks, "--steps", 3, "--job-budget", "0", duration=None)
    assert ([each["steps"] for each in lifted.sources], lifted.manifest["warnings"]) == ([3, 3], [])


def test_a_window_by_time_ends_for_hosts_without_steps_too(cluster, ranks, jobs):
    idle = cluster.agent(name="idle")
    (cluster.folder / "wait").touch()
    capture = cluster.start_capture(*ranks, idle, jobs[0], "--job-budget", BUDGET, duration="10m")
    capture.wait_until_it_says(f"{idle.address}: recording")
    wait_for(lambda: jobs[0].tell("is-recording") == "True")
    (cluster.folder / "wait").unlink()
    result = capture.result()
    assert result.status == 0
    light, heavy = (step_numbers(path) for path in result.files[:2])
    assert light[-1] == heavy[-1]
    assert "of the 10 min, as w1 reached its --job-budget" in result.manifest["warnings"][0]
    assert "early" not in " ".join(text for host in result.hosts for text in host["warnings"])


def test_a_daemon_takes_the_budget_in_a_request(cluster, ranks):
    daemon = cluster.daemon(group_of(*ranks))
    manifest = daemon.capture(0, steps=1000, job_budget_bytes=BUDGET)
    assert [host["sources"][0]["steps"] for host in manifest["hosts"]] == [6, 6]
    assert "reached its job_budget_bytes of 1.3 MB" in manifest["warnings"][0]


def test_jax_without_steps_stops_at_its_budget(cluster):
    agent, _ = start(cluster, "jax_ops")
    result = cluster.capture(agent, "--job-budget", "40MB", duration="10m")
    assert result.status == 0
    assert "as w reached its --job-budget of 40.0 MB" in result.manifest["warnings"][0]
    assert 10 * MB < result.sources[0]["cost"]["peak_bytes"] < 80 * MB


@pytest.mark.heavy
def test_by_default_an_op_heavy_job_is_left_as_it_was_and_told_the_cost(cluster):
    agent, job = start(cluster, "torch_ops")
    process = psutil.Process(job.process.pid)
    before_bytes = process.memory_info().rss
    result = cluster.capture(agent, duration="10m")
    (source,), (warning,) = result.sources, result.manifest["warnings"]
    assert (result.status, source["warnings"]) == (0, [])
    assert re.search(r"of the 10 min \(steps \d+ to \d+\), .* --job-budget of 250.0 MB", warning)
    assert process.memory_info().rss - before_bytes < 50 * MB
    cost = source["cost"]
    assert cost["kept_bytes"] < 50 * MB
    assert 125 * MB < cost["peak_bytes"] < 275 * MB
    assert cost["stall_ns"] > cost["step_before_ns"] > 0
    assert cost["step_after_ns"] > 0


@pytest.mark.heavy
def test_memory_that_a_recording_strands_counts_towards_its_budget(cluster):
    agent, _ = start(cluster, "torch_gradients")
    (source,) = cluster.capture(agent, duration="10m").sources
    assert source["cost"]["peak_bytes"] < 400 * MB


@pytest.mark.heavy
def test_a_jobs_own_activations_do_not_end_its_capture(cluster):
    agent, job = start(cluster, "torch_activations")
    result = record_steps(cluster, job, agent, 6)
    assert (result.sources[0]["steps"], result.manifest["warnings"]) == (6, [])
