"""A script: has TensorFlow write its formats into a folder, and what its own readers find in them.

Given FOLDER, it makes a RunMetadata and debugger dumps. With `--cluster` after that it also makes a
RunMetadata of two tasks, whose servers bind every interface: run that in a network namespace.
"""

import json
import os
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import debug_event_pb2 as their_debug_event
from tensorflow.python.client.timeline import Timeline
from tensorflow.python.debug.lib.debug_events_monitors import InfNanMonitor
from tensorflow.python.debug.lib.debug_events_reader import DebugDataReader

from xbaton_protos import debug_event_pb2, step_stats_pb2

v1 = tf.compat.v1
MODES = "NO_TENSOR", "CURT_HEALTH", "CONCISE_HEALTH", "FULL_HEALTH", "SHAPE", "FULL_TENSOR"
FLOATS = (
    *("float16", "bfloat16", "float32", "float64", "complex64", "complex128", "float8_e5m2"),
    *("float8_e4m3fn", "float8_e4m3fnuz", "float8_e4m3b11fnuz", "float8_e5m2fnuz"),
)


def run_step(folder, target="", devices=("", "")):
    with tf.Graph().as_default():
        with tf.device(devices[0]):
            weights = v1.Variable(tf.random.normal([64, 64]), use_resource=False)
        with tf.device(devices[1]):
            batch = tf.random.normal([64, 64])
            loss = tf.add_n([tf.reduce_sum(tf.tanh(batch * n @ weights)) for n in (2.0, 3.0)])
            train = v1.train.GradientDescentOptimizer(0.1).minimize(loss)
        options = v1.RunOptions(trace_level=v1.RunOptions.FULL_TRACE, output_partition_graphs=True)
        run = v1.RunMetadata()
        with v1.Session(target) as session:
            session.run(v1.global_variables_initializer())
            session.run(train, options=options, run_metadata=run)
    for name, message in ("run", run), ("step", run.step_stats):
        (folder / f"{name}.pb").write_bytes(message.SerializeToString())
        (folder / f"{name}.pbtxt").write_text(str(message))
    (folder / "graph.pb").write_bytes(run.partition_graphs[0].SerializeToString())
    events = json.loads(Timeline(run.step_stats).generate_chrome_trace_format())["traceEvents"]
    devices = {e["pid"]: e["args"]["name"].split()[0] for e in events if e["ph"] == "M"}
    return [
        [devices[e["pid"]], e["args"]["name"], e["args"]["op"], e["ts"], e["dur"]]
        for e in events
        if e["ph"] == "X"
    ]


def diverge():
    @tf.function
    def step(x):
        for _ in tf.range(2):
            x = x * 1.0
        with tf.GradientTape() as tape:
            tape.watch(x)
            _, second = tf.split(x, 2)
            loss = tf.math.log(second)  # The first bad op.
        wide = tf.zeros([1, 2, 1, 1, 1, 1, 3], name="wide")
        return tape.gradient(loss, x), tf.cast(loss, tf.bfloat16), wide

    for values in [1.0, 2.0, 3.0, 4.0], [1.0, 2.0, 0.0, -1.0]:
        step(tf.constant(values))


def diverge_eagerly():
    double = tf.function(lambda x: x * 2.0)
    double(tf.constant([1.0, 2.0]) / 0.0)


def train_long():
    weights = tf.Variable([1.0, 2.0])
    square = tf.function(lambda x: tf.reduce_sum(x * weights * x))
    for number in range(160):
        square(tf.constant([1.0, 2.0]))
        with tf.GradientTape() as tape:
            loss = square(tf.constant([1.0, float("nan") if number == 150 else 2.0]))
        tape.gradient(loss, weights)


def dump(folder, program, mode, buffer=-1):
    writer = tf.debugging.experimental.enable_dump_debug_info(str(folder), mode, buffer)
    program()
    writer.FlushNonExecutionFiles()
    writer.FlushExecutionFiles()
    tf.debugging.experimental.disable_dump_debug_info()
    with DebugDataReader(str(folder)) as reader:
        reader.update()
        monitor = InfNanMonitor(reader)  # Called from update(), it deadlocks on full tensors.
        for index, trace in enumerate(reader.graph_execution_traces()):
            monitor.on_graph_execution_trace(index, trace)
        for index, execution in enumerate(reader.executions()):
            monitor.on_execution(index, execution)
        traces = [
            {
                "name": trace.op_name,
                "type": trace.op_type,
                "slot": trace.output_slot,
                "device": trace.device_name,
                "wall_time": trace.wall_time,
                "numbers": trace.debug_tensor_value,
            }
            for trace in reader.graph_execution_traces()
        ]
        executions = [execution.op_type for execution in reader.executions(digest=True)]
    alerts = sorted(monitor.alerts(), key=lambda alert: alert.wall_time)
    firsts = [[a.op_type, a.wall_time, a.num_neg_inf, a.num_pos_inf, a.num_nan] for a in alerts[:1]]
    return {"traces": traces, "executions": executions, "first": firsts}


def tensors():
    """TensorFlow puts an array into `tensor_content`, and a list that it repeats into fields."""
    found = []
    for name in FLOATS:
        values = np.array([1, -np.inf, np.inf, np.nan], getattr(ml_dtypes, name, name))
        for shape in [4], [2, 5]:
            proto = tf.make_tensor_proto(values, shape=shape)
            flat = [*values, *[values[-1]] * (np.prod(shape) - 4)]
            parts = np.array([complex(value) for value in flat]).view(np.float64)
            counts = [int(test(parts).sum()) for test in (np.isneginf, np.isposinf, np.isnan)]
            found.append([name, proto.SerializeToString().hex(), counts])
    return found


def differences(ours, theirs, seen):
    """Name each field or value of ours that TensorFlow declares otherwise."""
    seen.add(ours.full_name)
    for field in ours.fields:
        other = theirs.fields_by_number[field.number]
        if any(getattr(field, a) != getattr(other, a) for a in ("name", "type", "is_repeated")):
            yield field.full_name
        elif field.enum_type:
            numbers = {value.name: value.number for value in field.enum_type.values}
            yield from (v.name for v in other.enum_type.values if numbers.get(v.name) != v.number)
        elif field.message_type and field.message_type.full_name not in seen:
            yield from differences(field.message_type, other.message_type, seen)
    if ours.file.package == "xbaton.step_stats" and ours.name != "RunMetadata":
        yield from set(theirs.fields_by_name) - set(ours.fields_by_name)


def local(folder):
    dumps = {mode: dump(folder / mode, diverge, mode) for mode in MODES}
    dumps["eager"] = dump(folder / "eager", diverge_eagerly, "FULL_TENSOR")
    for name, buffer in ("unbuffered", -1), ("buffered", 1000), ("small-buffer", 300):
        dumps[name] = dump(folder / name, train_long, "CURT_HEALTH", buffer)
    roots = (
        (step_stats_pb2.RunMetadata, v1.RunMetadata),
        (debug_event_pb2.DebugEvent, their_debug_event.DebugEvent),
    )
    return {
        "nodes": run_step(folder),
        "dumps": dumps,
        "tensors": tensors(),
        "differences": [
            d for a, b in roots for d in differences(a.DESCRIPTOR, b.DESCRIPTOR, set())
        ],
    }


def cluster(folder):
    spec = tf.train.ClusterSpec({"ps": ["127.0.0.1:2222"], "worker": {1: "127.0.0.1:2223"}})
    servers = [tf.distribute.Server(spec, job, task) for job, task in (("ps", 0), ("worker", 1))]
    # TensorFlow asks its tasks to log their transfers, but begins the step without waiting.
    for _ in range(20):
        nodes = run_step(folder, servers[1].target, ("/job:ps/task:0", "/job:worker/task:1"))
        if len({device for device, name, *_ in nodes if name == "RecvTensor"}) == len(servers):
            break
    return {"nodes": nodes}


if __name__ == "__main__":
    expected = local(out := Path(sys.argv[1]))
    if "--cluster" in sys.argv:
        (out / "cluster").mkdir()
        expected["cluster"] = cluster(out / "cluster")
    (out / "expected.json").write_text(json.dumps(expected, default=int))
    os._exit(0)  # A server cannot be stopped.
