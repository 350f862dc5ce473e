"""What holds for every source behind the hook."""

import signal
from dataclasses import dataclass

import pytest

from tests.support import hooked
from tests.support.hooked import IS_RECORDING, stop, wall_minus_monotonic_ns
from tests.support.processes import Cluster
from tests.support.traces import (
    environment_of,
    events_of,
    load,
    mark_errors_ns,
    step_numbers,
    xprof_rows,
)
from tests.support.waiting import wait_for
from xbaton_xspace._format.devices import NO_DEVICE_EVENTS

KINDS = [
    "python",
    "jax",
    "stacks",
    *(
        pytest.param(kind, marks=pytest.mark.heavy)
        for kind in ("tensorflow", "pytorch", "pytorch-inference")
    ),
]


@dataclass
class Host:
    kind: str
    cluster: Cluster
    socket: object

    def start_agent(self):
        flags = ["--sample-stacks"] if self.kind == "stacks" else []
        self.agent = self.cluster.agent(socket=self.socket, flags=flags)

    def start_job(self):
        self.job = self.cluster.run(self.kind.replace("stacks", "python"), socket=self.socket)

    def settle(self):
        self.job.wait_until_ready()
        self.agent.wait_for_sources()

    def source_of(self, result):
        kind = "stacks" if self.kind == "stacks" else "profiler"
        (source,) = [source for source in result.sources if source["kind"] == kind]
        return source

    def events_of(self, result):
        events = events_of(load(result.root / self.source_of(result)["file"]))
        return [event for event in events if "counters" not in event.plane]

    def start_recording(self, cluster, *flags):
        capture = cluster.start_capture(self.agent, *flags, duration="0")
        hooked.wait_until_recording(self.job)
        if self.kind == "stacks":
            hooked.wait_until_sampled(self.agent, self.job)
        return capture

    def record(self, cluster, *flags):
        return stop(self.start_recording(cluster, *flags))

    def wait_until_not_recording(self):
        wait_for(lambda: self.job.tell(IS_RECORDING) == "False")


@pytest.fixture(scope="module", params=KINDS)
def _host(request, tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp(request.param)) as cluster:
        host = Host(request.param, cluster, cluster.new_socket())
        host.start_job()
        host.start_agent()
        host.settle()
        yield host


@pytest.fixture
def host(_host):
    """One process for all tests of a kind, started again if the last test ended it."""
    if _host.job.process.poll() is not None:
        _host.start_job()
        _host.settle()
    return _host


def has_own_profiler(host):
    return host.kind not in ("python", "stacks")


def test_it_records_on_the_true_time_until_it_is_stopped(host, cluster):
    result = host.record(cluster, "--verify")
    assert host.job.tell(IS_RECORDING) == "False"
    source, manifest = host.source_of(result), result.manifest
    assert (result.status, source["status"], source["errors"]) == (0, "ok", [])
    events = host.events_of(result)
    assert min(event.start_ns for event in events) >= manifest["origin_ns"]
    assert source["start_ns"] < manifest["stop_ns"] < source["stop_ns"] + 10**8
    assert "xbaton_clock_bound_ns" in environment_of(load(result.root / source["file"]))
    shown = {event["name"] for row in xprof_rows(result.merged).values() for event in row}
    if host.kind == "stacks":
        assert "main" in shown
    else:
        assert source["framework"] == host.kind.removesuffix("-inference")
        assert any(name.startswith("mark ") for name in shown)
        (error_ns,) = mark_errors_ns(load(result.merged), wall_minus_monotonic_ns()).values()
        assert abs(error_ns) < result.hosts[0]["clock_bound_ns"] + 200_000


def test_it_stops_when_the_agent_dies_and_attaches_to_the_next(host, cluster):
    capture = host.start_recording(cluster)
    host.agent.process.kill()
    host.wait_until_not_recording()
    capture.process.kill()
    host.start_agent()
    host.agent.wait_for_sources()
    assert host.events_of(host.record(cluster))


def test_a_job_that_freezes_is_given_up_and_stops_recording_once_it_thaws(host, cluster):
    capture = host.start_recording(cluster)
    host.job.process.send_signal(signal.SIGSTOP)
    try:
        result = stop(capture)
    finally:
        host.job.process.send_signal(signal.SIGCONT)
    assert (result.status, result.statuses) == (3, ["lost"])
    assert "frozen" in result.hosts[0]["errors"][0]
    host.wait_until_not_recording()
    assert host.events_of(host.record(cluster))


def test_the_jobs_own_profiler_always_wins(host, cluster):
    if not has_own_profiler(host):
        pytest.skip("it has no profiler of its own")
    capture = host.start_recording(cluster)
    assert host.job.tell("job.start_own()") == "None"
    result = stop(capture)
    assert "the job started its own profiler, so ours stopped" in result.sources[0]["warnings"]
    assert host.events_of(result)
    refused = cluster.capture(host.agent)
    assert (refused.status, host.source_of(refused)["status"]) == (3, "busy")
    assert host.job.tell("job.stop_own()") == "True"
    assert host.record(cluster).status == 0


def test_tracer_levels_take_effect(host, cluster):
    if host.kind not in ("jax", "tensorflow"):
        pytest.skip("PyTorch's are tested with its other options, and the rest have none")
    options = cluster.folder / "options.yaml"
    options.write_text("profiler_options: {host_tracer_level: 0, python_tracer_level: 1}")
    events = host.events_of(host.record(cluster, "--options", options))
    assert [event for event in events if "worker.py" in event.name]
    assert not [event for event in events if event.name.startswith("mark ")]


def test_a_device_that_was_asked_for_and_recorded_nothing_is_warned_of(host, cluster):
    if host.kind == "stacks":
        pytest.skip("it has no devices")
    options = cluster.folder / "options.yaml"
    options.write_text("profiler_options: {device_type: GPU}")
    result = host.record(cluster, "--options", options)
    assert NO_DEVICE_EVENTS in host.source_of(result)["warnings"]
    assert NO_DEVICE_EVENTS in load(result.files[0]).warnings


def test_steps_that_the_job_marks_bound_the_capture(host, cluster):
    calls = "lambda work=job.work, step=__import__('xbaton_agent').step: (work(), step())"
    host.job.tell(f"setattr(job, 'work', {calls})")
    hooked.make_steps(host.job, 5)
    host.job.tell(f"hold(until_exists={str(cluster.folder / 'go')!r})")
    capture = cluster.start_capture(host.agent, "--steps", 3, duration=None)
    if host.kind == "stacks":
        hooked.wait_until_sampled(host.agent, host.job)
    (cluster.folder / "go").touch()
    result = capture.result()
    first, source = result.manifest["first_step"], result.sources[0]
    assert (result.status, source["first_step"], source["steps"]) == (0, first, 3)
    assert step_numbers(result.files[0]) == [first, first + 1, first + 2]
    marks = [event for event in events_of(load(result.files[0])) if event.name[:5] == "mark "]
    assert len(marks) == 3 * 3
    assert host.events_of(result)
    host.job.tell("delattr(job, 'work')")


def test_an_exit_during_the_capture_is_clean_and_keeps_the_data(host, cluster):
    capture = host.start_recording(cluster)
    assert host.job.exit() == 0
    result = stop(capture)
    assert "the process exited during the capture" in result.sources[0]["warnings"]
    assert host.events_of(result)
    assert "Traceback" not in host.job.log.read_text()
