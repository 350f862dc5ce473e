"""Every capture samples Python stacks, unless it is told not to, and the job does not notice."""

import sys

import pytest

from tests.support import hooked
from tests.support.processes import HERE, Cluster, group_of
from tests.support.traces import events_of, load, xprof_rows
from tests.support.waiting import wait_for

GC_STATE = "gc.isenabled(), gc.get_threshold(), len(gc.callbacks), threading.active_count()"


def start(cluster, **env):
    agent = cluster.agent()
    job = cluster.run(sys.executable, HERE / "sampled_job.py", socket=agent.socket, env=env or None)
    job.wait_until_ready()
    agent.wait_for_sources()
    return agent, job


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    """The job keeps no history, which sampling must not need."""
    with Cluster(tmp_path_factory.mktemp("sampled")) as cluster:
        yield start(cluster, XBATON_HISTORY="0")


def record(cluster, host, *commands, flags=()):
    """Capture the job while it runs these commands. Return the result, and their values."""
    agent, job = host
    capture = cluster.start_capture(agent, *flags, duration="0")
    hooked.wait_until_recording(job)
    values = [job.tell(command) for command in commands]
    return hooked.stop(capture), values


def sampled_events(path):
    return [event for event in events_of(load(path)) if event.plane == "/host:CPU samples"]


def test_a_capture_shows_functions_collections_and_memory(host, cluster):
    result, _ = record(cluster, host, "slow_function()", "collect_garbage()")
    events = sampled_events(result.files[0])
    slow = next(each for each in events if each.name.startswith("slow_function (sampled_job.py:"))
    assert (slow.line, slow.stats) == ("MainThread samples", {"code_level": 0})
    assert "garbage collection" in {each.name for each in events}
    assert {each.line for each in events} == {"MainThread samples", "Sample times", "_counters_"}
    assert not [each for each in events if "_hook/" in each.name]
    (memory,) = [each for each in events if each.name == "Resident memory"]
    assert memory.stats["bytes"] > 10**6
    assert slow.name in {each["name"] for row in xprof_rows(result.merged).values() for each in row}


def test_the_job_keeps_its_collector_and_frees_its_locals_on_time(host, cluster):
    _, job = host
    wait_for(lambda: job.tell("gc.callbacks") == "[]", needs=job)
    before = job.tell(GC_STATE)
    result, values = record(cluster, host, "look_for_harm()")
    assert values == ["(False, False)"]
    assert [each for each in result.sources[0]["warnings"] if "sampl" in each] == []
    wait_for(lambda: job.tell(GC_STATE) == before, needs=job)


def test_a_flag_switches_sampling_off(host, cluster):
    result, _ = record(cluster, host, flags=["--no-stack-samples"])
    assert [each.name for each in sampled_events(result.files[0])] == ["Resident memory"]


def test_a_request_switches_sampling_off(host, cluster):
    agent, job = host
    before = job.tell("len(samples)")
    manifest = cluster.daemon(group_of(agent)).capture(0, steps=20, stack_samples=False)
    assert (manifest["state"], manifest["policy"]["stack_samples"]) == ("complete", False)
    assert job.tell("len(samples)") == before


def test_a_job_switches_sampling_off(cluster):
    result, _ = record(cluster, start(cluster, XBATON_STACK_SAMPLES="0"))
    assert [each.name for each in sampled_events(result.files[0])] == ["Resident memory"]


def test_samples_alone_do_not_make_a_trace(cluster):
    """Otherwise every helper that has only imported a framework would be reported as a source."""
    agent = cluster.agent()
    script = "import xbaton_agent; xbaton_agent.step()\nwhile True: print(eval(input()))"
    idle = cluster.run(sys.executable, "-uc", script, socket=agent.socket)
    agent.wait_for_sources()
    result, _ = record(cluster, (agent, idle))
    assert [each["status"] for each in result.sources if each["kind"] == "profiler"] == ["empty"]
