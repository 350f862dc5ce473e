"""Writing small debugger dumps, for what TensorFlow cannot be made to do on one machine."""

import struct

from tests.support.traces import EPOCH_NS
from xbaton_protos.debug_event_pb2 import DebugEvent
from xbaton_xspace._importing.debugger.tfrecord import checksum

DEVICE = "/job:worker/replica:0/task:0/device:CPU:0"
SOURCE = "def step(x):", "    y = x * x", "    return log(y)"
OPS = {"mul": "Mul", "log": "Log", "x": "Placeholder"}


def framed(payload):
    length = struct.pack("<Q", len(payload))
    return b"".join(part + struct.pack("<I", checksum(part)) for part in (length, payload))


def record(at_us=0, **what):
    return framed(DebugEvent(wall_time=EPOCH_NS / 1e9 + at_us / 1e6, **what).SerializeToString())


def trace(at_us, op="mul", *, nan=0, tensor_id=1, graph="g"):
    content = struct.pack("<5d", tensor_id, 4, 0, 0, nan)
    fields = {
        "tfdbg_context_id": graph,
        "op_name": op,
        "device_name": DEVICE,
        "tensor_debug_mode": "CONCISE_HEALTH",
        "tensor_proto": {"dtype": "DT_DOUBLE", "tensor_content": content},
    }
    return record(at_us, graph_execution_trace=fields)


def call(at_us):
    return record(at_us, execution={"op_type": "__inference_step_1", "graph_id": "g"})


def steps(numbers, every_us=1000):
    """The traces and the calls of healthy steps."""
    starts = [number * every_us for number in numbers]
    traces = [
        trace(at_us + index, op) for at_us in starts for index, op in enumerate(("mul", "log"))
    ]
    return traces, [call(at_us + 2) for at_us in starts]


def program():
    """The files that describe `SOURCE`."""
    files = "/env/site-packages/tensorflow/ops.py", "/src/train.py"
    frames = {"inner": (0, 9), "x": (1, 1), "mul": (1, 2), "log": (1, 3)}
    ops = [
        {
            "graph_id": "g",
            "op_name": name,
            "op_type": kind,
            "output_tensor_ids": [10 * number, 10 * number + 1],
            "code_location": {"stack_frame_ids": [name, "inner"]},
        }
        for number, (name, kind) in enumerate(OPS.items(), start=1)
    ]
    return {
        "source_files": [record(source_file={"file_path": f, "lines": SOURCE}) for f in files],
        "stack_frames": [
            record(
                stack_frame_with_id={
                    "id": name,
                    "file_line_col": {"file_index": index, "line": line, "func": "step"},
                }
            )
            for name, (index, line) in frames.items()
        ],
        "graphs": [
            record(debugged_graph={"graph_id": "g", "graph_name": "step"}),
            *(record(graph_op_creation=op) for op in ops),
        ],
    }


def write_dump(folder, traces, calls=(), *, host="w0", second=1, **replaced):
    files = {"metadata": [record()], **program(), **replaced}
    files |= {"graph_execution_traces": traces, "execution": calls}
    folder.mkdir(parents=True, exist_ok=True)
    for kind, records in files.items():
        (folder / f"tfdbg_events.{second}.{host}.{kind}").write_bytes(b"".join(records))
    return folder
