"""RunMetadata and debugger dumps from a job that is running."""

import sys

import pytest

from tests.support.cli import invoke
from tests.support.hooked import record_steps
from tests.support.processes import HERE
from tests.support.traces import events_of, load

pytestmark = pytest.mark.heavy

JOB = """if True:
    import itertools, sys, time, tensorflow as tf, xbaton_agent
    v1 = tf.compat.v1
    with tf.Graph().as_default():
        product, session = tf.matmul(*[v1.random_normal((8, 8))] * 2, name="product"), v1.Session()
    tf.debugging.experimental.enable_dump_debug_info("dump", "CONCISE_HEALTH")
    @tf.function
    def ratio(x):
        return tf.math.divide(x, x, name="ratio")
    sys.path.append(sys.argv[1])
    commands = __import__("worker").Commands()
    for step in itertools.count():
        ratio(tf.constant(0.0 if xbaton_agent.is_recording() else 1.0))
        if xbaton_agent.is_recording() or step == 0:
            metadata, full = v1.RunMetadata(), v1.RunOptions(trace_level=v1.RunOptions.FULL_TRACE)
            session.run(product, options=full, run_metadata=metadata)
            xbaton_agent.add_run_metadata(metadata)
            xbaton_agent.add_run_metadata(b"nonsense")
            session.make_callable(product, accept_options=True)(options=full, run_metadata=metadata)
        if step == 2:
            print("ready", flush=True)
        xbaton_agent.step()
        commands.run_one()
        time.sleep(0.02)"""


def test_run_metadata_and_the_windows_part_of_a_dump_are_captured(cluster):
    (cluster.folder / "train.py").write_text(JOB)
    agent = cluster.agent(name="w0")
    job = cluster.run(sys.executable, "train.py", HERE, socket=agent.socket).wait_until_ready()
    result = record_steps(cluster, job, agent, 3)
    assert (result.status, [each["kind"] for each in result.sources]) == (
        0,
        ["profiler", "debugger"],
    )
    process, dump = (events_of(load(path)) for path in result.files)
    assert [event for event in process if event.name == "product" and "thread_id" in event.stats]
    assert "a RunMetadata was left out" in " ".join(result.sources[0]["warnings"])
    assert "the job traced a Session.run" in result.sources[0]["warnings"][0]
    assert result.sources[0]["steps"] == 3
    start_ns, stop_ns = result.manifest["start_ns"], result.manifest["stop_ns"]
    assert all(start_ns - 10**6 < event.start_ns < stop_ns + 10**8 for event in dump)
    shown = invoke("inspect", result.root).stdout
    assert "ratio" in shown and "train.py:9" in shown and "w0" in shown  # noqa: PT018

    watching = cluster.agent(flags=["--debugger-dump", cluster.folder / "dump,/nonexistent"])
    result = cluster.capture(agent, watching, duration="1s")
    assert [each["status"] for each in result.hosts[1]["sources"]][:2] == ["ok", "failed"]
