"""Converting one task's nodes and memory use to planes and lines."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from operator import itemgetter
from statistics import median_high

from xbaton_core.text import plural
from xbaton_xspace._format.builder import HOST_PLANE, LineBuilder, PlaneBuilder, TraceBuilder
from xbaton_xspace._format.outline import GPU_PREFIX
from xbaton_xspace._importing.step_stats.device_names import DeviceNodes
from xbaton_xspace._importing.step_stats.nodes import Node

OP_MARKER = "(compute)"
DELAY_MARKER = "(scheduled)"

# A time this far from the rest of its step is unset, or on some other clock.
_FAR_NS = 30 * 86_400 * 10**9


def add_task(trace: TraceBuilder, devices: Sequence[DeviceNodes], suffix: str = "") -> None:
    """Add one task's devices to `trace`. `suffix` is appended to the name of each plane."""
    nodes = {device.name: [Node(record) for record in device.nodes] for device in devices}
    starts_ns = [node.start_ns for each in nodes.values() for node in each if node.start_ns > 0]
    middle_ns = median_high(starts_ns or [0])

    def is_possible(at_ns: int) -> bool:
        return max(0, middle_ns - _FAR_NS) <= at_ns < min(2**63, middle_ns + _FAR_NS)

    _drop_repeats(devices, nodes)
    host = trace.plane(HOST_PLANE + suffix)
    timed: list[tuple[PlaneBuilder, DeviceNodes, list[Node]]] = []
    for device in devices:
        kept = [
            node
            for node in nodes[device.name]
            if node.duration_ns >= 0 and is_possible(node.start_ns) and is_possible(node.end_ns)
        ]
        if lost := len(nodes[device.name]) - len(kept):
            text = f"{device.name}: left out {plural(lost, 'node')} with a missing or absurd time"
            trace.warnings += [] if text in trace.warnings else [text]
        plane = trace.plane(f"{GPU_PREFIX}{device.gpu}{suffix}") if device.gpu else host
        timed.append((plane, device, kept))
    for plane, device, kept in timed:
        _add_nodes(plane, device, kept)
    for plane, device, kept in timed:
        _add_delays(plane, device, [node for node in kept if is_possible(node.scheduled_ns)])
    _add_memory(host, [node for _, _, kept in timed for node in kept], is_possible)


def _drop_repeats(devices: Sequence[DeviceNodes], nodes: dict[str, list[Node]]) -> None:
    """Keep in /stream:all only the kernels that no single stream of its GPU lists."""

    def identity(device: DeviceNodes, node: Node) -> tuple[object, ...]:
        return device.gpu, node.name, node.start_ns // 1000

    streams = (device for device in devices if device.gpu and not device.repeats_streams)
    listed = Counter(identity(device, node) for device in streams for node in nodes[device.name])
    for device in devices:
        if device.repeats_streams:
            others = []
            for node in nodes[device.name]:
                listed[identity(device, node)] -= 1
                if listed[identity(device, node)] < 0:
                    others.append(node)
            nodes[device.name] = others


def _add_nodes(plane: PlaneBuilder, device: DeviceNodes, nodes: list[Node]) -> None:
    threads: dict[int, list[tuple[int, int, Node]]] = defaultdict(list)
    for node in nodes:
        threads[node.record.thread_id].append((node.start_ns, node.end_ns, node))
    for thread, spans in sorted(threads.items()):
        name = device.thread_names.get(thread) or (f"thread {thread}" if thread else "")
        title = f"{device.short_name} {name}".strip()
        for line, node in _in_lanes(plane, (device.name, thread), title, spans):
            line.add(node.name, node.start_ns, node.duration_ns, node.stats(device.name))
            start_ns = max(node.op_start_rel_ns, 0)
            end_ns = min(node.op_end_rel_ns, node.duration_ns)
            # On a GPU's own lines the node is the kernel, and nothing surrounds it.
            if start_ns < end_ns and not device.gpu:
                line.add(OP_MARKER, node.start_ns + start_ns, end_ns - start_ns)


def _add_delays(plane: PlaneBuilder, device: DeviceNodes, nodes: list[Node]) -> None:
    if device.gpu:  # A wait drawn among the kernels would count as time that the GPU was busy.
        return
    spans = [(n.scheduled_ns, n.start_ns, n) for n in nodes if 0 < n.scheduled_ns < n.start_ns]
    title = f"{device.short_name} waiting"
    for line, node in _in_lanes(plane, (device.name, DELAY_MARKER), title, spans):
        delay_ns = node.start_ns - node.scheduled_ns
        line.add(DELAY_MARKER, node.scheduled_ns, delay_ns, {"node": node.name})


def _in_lanes(
    plane: PlaneBuilder, key: object, title: str, spans: list[tuple[int, int, Node]]
) -> Iterator[tuple[LineBuilder, Node]]:
    """Give each span the first free lane.

    The builder would draw a short node inside a long one that merely ran at the same time.
    """
    busy: list[tuple[int, int]] = []
    free: list[int] = []
    for start_ns, end_ns, node in sorted(spans, key=itemgetter(0, 1)):
        while busy and busy[0][0] <= start_ns:
            heapq.heappush(free, heapq.heappop(busy)[1])
        lane = heapq.heappop(free) if free else len(busy) + 1
        heapq.heappush(busy, (end_ns, lane))
        yield plane.line((key, lane), title if lane == 1 else f"{title} ({lane})"), node


def _add_memory(plane: PlaneBuilder, nodes: list[Node], is_possible: Callable[[int], bool]) -> None:
    changes: dict[str, list[tuple[int, int]]] = defaultdict(list)
    for node in nodes:
        for memory in node.record.memory:
            allocator = memory.allocator_name
            if in_use := memory.allocator_bytes_in_use:
                plane.count(f"Memory in use: {allocator}", node.end_ns, in_use, "bytes")
            for record in memory.allocation_records:
                if is_possible(at_ns := record.alloc_micros * 1000):
                    changes[allocator].append((at_ns, record.alloc_bytes))
    for allocator, records in changes.items():
        held = 0
        for at_ns, change in sorted(records, key=itemgetter(0)):
            held += change
            plane.count(f"Memory of the step: {allocator}", at_ns, held, "bytes")
