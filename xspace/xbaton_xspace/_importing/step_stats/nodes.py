"""One NodeExecStats: its times in nanoseconds, and its other fields as stats."""

import re
from collections.abc import Iterator

from google.protobuf.message import Message

from xbaton_protos.step_stats_pb2 import NodeExecStats
from xbaton_xspace._format.stats import StatValue
from xbaton_xspace._importing.tensors import dtype_name, format_list, format_shape

# A label reads "[cpu 0.1MB 0.1MB] dense/MatMul = MatMul(x, w)", with or without the brackets.
_LABEL = re.compile(r"(?:\[[^\]]*+\] )*+\S++ = (\w++)\((.*)\)")
# The GPU tracer writes "dense/MatMul:MatMul", perhaps with more after it.
_KERNEL = re.compile(r"[^:]++:(\w+)")


class Node:
    """A node's times, from its nanosecond fields if they are set, else from its microseconds."""

    def __init__(self, record: NodeExecStats) -> None:
        self.record = record
        self.name = record.node_name or "(unnamed)"
        self.start_ns = record.all_start_nanos or record.all_start_micros * 1000
        self.scheduled_ns = record.scheduled_nanos or record.scheduled_micros * 1000
        self.op_start_rel_ns = record.op_start_rel_nanos or record.op_start_rel_micros * 1000
        self.op_end_rel_ns = record.op_end_rel_nanos or record.op_end_rel_micros * 1000
        self.duration_ns = record.all_end_rel_nanos or record.all_end_rel_micros * 1000
        self.duration_ns = self.duration_ns or self.op_end_rel_ns
        self.end_ns = self.start_ns + self.duration_ns

    def stats(self, device: str) -> dict[str, StatValue]:
        record = self.record
        stats: dict[str, StatValue] = {}
        if match := _LABEL.match(record.timeline_label):
            stats["op_type"] = match[1]
            if match[2]:
                stats["inputs"] = match[2]
        elif match := _KERNEL.match(record.node_name):
            stats["op_type"] = match[1]
        if record.timeline_label:
            stats["label"] = record.timeline_label
        stats |= {"device": device, "thread_id": record.thread_id}
        if self.scheduled_ns:
            stats["scheduling_delay_ns"] = self.start_ns - self.scheduled_ns
        stats |= {"op_start_rel_ns": self.op_start_rel_ns, "op_end_rel_ns": self.op_end_rel_ns}
        for output in record.output:
            prefix, tensor = f"output.{output.slot}", output.tensor_description
            stats[f"{prefix}.dtype"] = dtype_name(tensor.dtype)
            stats[f"{prefix}.shape"] = format_shape(tensor.shape)
            stats.update(_flatten(prefix, tensor.allocation_description))
        for index, memory in enumerate(record.memory):
            stats.update(_flatten(f"memory.{index}", memory))
        for index, allocation in enumerate(record.referenced_tensor):
            stats.update(_flatten(f"referenced_tensor.{index}", allocation))
        stats.update(_flatten("memory_stats", record.memory_stats))
        return stats


def _flatten(prefix: str, message: Message) -> Iterator[tuple[str, StatValue]]:
    """Yield the set fields as stats, except allocation records, which become a counter."""
    for field, value in message.ListFields():
        if field.message_type is None:
            is_scalar = isinstance(value, int | str)
            yield f"{prefix}.{field.name}", value if is_scalar else format_list(value)
