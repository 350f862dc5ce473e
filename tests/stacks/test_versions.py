"""What the hook and bare servers rely on in JAX and TensorFlow, on old and new versions."""

import pytest

from tests.support.environments import python_of
from tests.support.hooked import record, stop, wait_until_recording, wall_minus_monotonic_ns
from tests.support.processes import HERE
from tests.support.traces import load, mark_errors_ns, step_numbers

JAX = ("jax-0.4.38", "jax-0.6.2", "jax-0.7.2", "jax-0.8.2", "jax-newest")
TENSORFLOW = ("tensorflow-2.16", "tensorflow-newest")


def framework_of(environment):
    return environment.partition("-")[0]


@pytest.fixture(params=[*JAX, *TENSORFLOW])
def hooked(request, cluster):
    agent = cluster.agent()
    command = python_of(request.param), HERE / "worker.py", framework_of(request.param), "--count"
    job = cluster.run(*command, socket=agent.socket).wait_until_ready()
    agent.wait_for_sources()
    return agent, job


def test_events_lie_at_their_true_time_and_steps_are_marked(hooked, cluster):
    agent, job = hooked
    result = record(cluster, [job], agent, "--verify")
    assert result.status == 0
    (error_ns,) = mark_errors_ns(load(result.merged), wall_minus_monotonic_ns()).values()
    assert abs(error_ns) < result.hosts[0]["clock_bound_ns"] + 200_000
    assert step_numbers(result.merged)


def test_the_jobs_own_profiler_always_wins(hooked, cluster):
    agent, job = hooked
    capture = cluster.start_capture(agent, duration="0")
    wait_until_recording(job)
    assert job.tell("job.start_own()") == "None"
    warnings = stop(capture).sources[0]["warnings"]
    assert "the job started its own profiler, so ours stopped" in warnings
    assert cluster.capture(agent).sources[0]["status"] == "busy"
    assert job.tell("job.stop_own()") == "True"
    assert record(cluster, [job], agent).status == 0


def bare_server(cluster, environment):
    return cluster.job(framework=framework_of(environment), python=python_of(environment))


@pytest.mark.parametrize("environment", ["jax-newest", "tensorflow-newest"])
def test_a_new_bare_server_is_captured(cluster, environment):
    assert cluster.capture(bare_server(cluster, environment), "--verify").status == 0


@pytest.mark.parametrize(
    ("environment", "reason"),
    [
        *((name, "too old") for name in ("jax-0.4.38", "jax-0.6.2", "tensorflow-2.16")),
        *((name, "deadlocks its job") for name in ("jax-0.7.2", "jax-0.8.2")),
    ],
)
def test_an_old_bare_server_is_refused_and_its_job_lives(cluster, environment, reason):
    job = bare_server(cluster, environment)
    result = cluster.capture(job)
    assert result.statuses == ["failed"]
    assert reason in result.hosts[0]["errors"][0]
    assert job.tell(f"start-own {cluster.folder}") == "done"
    assert job.tell("stop-own") == "done"
