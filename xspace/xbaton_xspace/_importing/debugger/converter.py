"""Converting one process's dump to events, and noting its first Inf or NaN."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from xbaton_core.text import plural
from xbaton_protos.debug_event_pb2 import DebugEvent, Execution, GraphExecutionTrace
from xbaton_protos.tensor_pb2 import TensorProto
from xbaton_xspace._errors import TraceError
from xbaton_xspace._format import numerics
from xbaton_xspace._format.builder import TraceBuilder
from xbaton_xspace._format.stats import Stats, StatValue
from xbaton_xspace._importing.debugger.dropped_records import GraphRecords, Shortfall
from xbaton_xspace._importing.debugger.files import EXECUTIONS, TRACES, DumpFiles, EventReader
from xbaton_xspace._importing.debugger.modes import IS_BAD, TENSOR_ID, decode, mode_name
from xbaton_xspace._importing.debugger.program import GraphTable, Op

# About this many events fit in the 2 GiB of an XSpace.
MAX_EVENTS = 15_000_000
_SAMPLE_RECORDS = 10_000
# By default, TensorFlow keeps this many records of each kind between flushes.
_BUFFER_RECORDS = 1000

# Threads stamp a record before they write it, so a file is only roughly in order.
_DISORDER_NS = 10 * 10**9
_KEEP_ALL = "give enable_dump_debug_info circular_buffer_size=-1 to keep them all"


class DumpConverter:
    def __init__(
        self, dump: DumpFiles, program: GraphTable, window_ns: tuple[int, int] | None
    ) -> None:
        self._dump, self._program = dump, program
        self._start_ns, self._stop_ns = window_ns or (0, 2**63)
        self._trace = TraceBuilder()
        self._trace.window_ns = window_ns
        self._trace.hostnames += [dump.host] if dump.host else []
        self._plane = self._trace.plane(numerics.PLANE_NAME)
        self._marker_line = self._plane.line(numerics.MARKER)
        self._first: tuple[int, Stats] | None = None
        self._modes: set[int] = set()
        self._records: Counter[str] = Counter()
        """For each kind of file, the number of records from the start of the window on."""
        self._checked = self._bad = self._undecoded = self._unknown = self._lost = 0
        self._is_cut_off = False
        self._graphs: dict[str, GraphRecords] = defaultdict(GraphRecords)
        """By graph id, the records in the window or near it."""

        for at_ns, event in self._read(TRACES, "graph_execution_trace"):
            trace = event.graph_execution_trace
            graph = self._graphs[trace.tfdbg_context_id]
            graph.traces_ns.append(at_ns)
            if op := program.ops.get((trace.tfdbg_context_id, trace.op_name)):
                graph.watched.add((op.added_ns, op.name, trace.output_slot))
            if self._start_ns <= at_ns <= self._stop_ns:
                self._add_trace(at_ns, trace, op)
        for at_ns, event in self._read(EXECUTIONS, "execution"):
            if graph_id := program.called_graph(event.execution):
                self._graphs[graph_id].calls_ns.append(at_ns)
            if self._start_ns <= at_ns <= self._stop_ns:
                self._add_execution(at_ns, event.execution, graph_id)

    def finish(self) -> TraceBuilder:
        shortfalls = [
            gap
            for graph in self._graphs.values()
            for gap in graph.shortfalls()
            if self._start_ns <= gap.before_ns and gap.after_ns < self._stop_ns
        ]
        # A whole number of full buffers suggests that each of them overflowed.
        is_full = any(count and count % _BUFFER_RECORDS == 0 for count in self._records.values())
        self._trace.warnings += self._warnings(shortfalls, is_full=is_full)
        first_ns = self._first[0] if self._first else self._stop_ns
        is_damaged = self._undecoded or self._lost or (self._is_cut_off and not self._first)
        coverage = numerics.DebuggerCoverage(
            host=self._dump.host or "",
            modes=", ".join(map(mode_name, sorted(self._modes))),
            checked_tensors=self._checked,
            bad_tensors=self._bad,
            is_windowed=self._trace.window_ns is not None,
            is_damaged=bool(is_damaged),
            has_dropped_earlier=is_full or any(gap.after_ns < first_ns for gap in shortfalls),
        )
        self._plane.stats |= coverage.as_stats()
        if self._first:
            self._marker_line.add(numerics.MARKER, self._first[0], 0, self._first[1])
        return self._trace

    def _read(self, kind: str, field: str) -> Iterator[tuple[int, DebugEvent]]:
        with self._dump.open(kind) as events:
            is_past_window = False
            if self._start_ns:
                events.skip_to(self._start_ns - _DISORDER_NS)
            for at_ns, event in events:
                if event.WhichOneof("what") != field:
                    events.lost += 1
                    continue
                is_past_window = at_ns > self._stop_ns
                if at_ns > self._stop_ns + _DISORDER_NS:
                    break
                self._records[kind] += at_ns >= self._start_ns
                if self._records[kind] % _SAMPLE_RECORDS == 0:
                    self._check_size(kind, events)
                yield at_ns, event
            self._lost += events.lost + (kind not in self._dump.files)
            events.is_cut_off &= not is_past_window  # The file may be growing after the window.
            self._is_cut_off |= events.is_cut_off

    def _check_size(self, kind: str, events: EventReader) -> None:
        """Refuse a file that will be too large, judged by the part read so far, to fail early."""
        fraction = 1 if self._trace.window_ns else events.fraction_read
        if (expected := self._records[kind] / fraction) > MAX_EVENTS:
            raise TraceError(
                f"{self._dump.prefix}.{kind} holds about {expected:,.0f} records, and the limit is "
                f"{MAX_EVENTS:,}; dump fewer steps, or fewer ops with op_regex"
            )

    def _add_trace(self, at_ns: int, trace: GraphExecutionTrace, op: Op | None) -> None:
        graph_id, name, slot = trace.tfdbg_context_id, trace.op_name, trace.output_slot
        tensor = self._decode(trace.tensor_debug_mode, trace.tensor_proto)
        if not name and isinstance(tensor_id := tensor.get(TENSOR_ID), int):
            op, slot = self._program.outputs.get((graph_id, tensor_id), (None, slot))
        name = op.name if op else name or "(unnamed)"
        device = trace.device_name or (op.device if op else "")
        stats: dict[str, StatValue] = {
            "op_type": op.type if op else "",
            "output_slot": slot,
            "inputs": op.inputs if op else "",
            "device": device,
            "graph": self._program.context(graph_id),
            "graph_id": graph_id,
            **(op.origin if op else {}),
            "debug_mode": mode_name(trace.tensor_debug_mode),
            **tensor,
        }
        stats = _without_blanks(stats)
        self._unknown += op is None
        self._plane.line((TRACES, device), device or "Graph ops").add(name, at_ns, 0, stats)
        if tensor.get(IS_BAD):
            self._note_bad(at_ns, {"op_name": name, **stats})

    def _add_execution(self, at_ns: int, execution: Execution, graph_id: str | None) -> None:
        device_ids, mode = execution.output_tensor_device_ids[:1], execution.tensor_debug_mode
        devices = (self._program.devices.get((self._dump.prefix, key), "") for key in device_ids)
        common: dict[str, StatValue] = {
            "op_type": execution.op_type,
            "device": next(devices, ""),
            "graph": self._program.context(graph_id or ""),
            **self._program.origin(execution.code_location),
            "debug_mode": mode_name(mode),
        }
        common = _without_blanks(common)
        stats = dict(common)
        name = f"{execution.op_type} ({'eager' if graph_id is None else 'call'})"
        # If TensorFlow left any output out, the slots of the others are unknown.
        has_slots = len(execution.tensor_protos) == execution.num_outputs
        for index, proto in enumerate(execution.tensor_protos):
            tensor = self._decode(mode, proto)
            prefix = f"{'output' if has_slots else 'tensor'}.{index}"
            stats |= {f"{prefix}.{key}": value for key, value in tensor.items()}
            if tensor.get(IS_BAD):
                slot = {"output_slot": index} if has_slots else {}
                self._note_bad(at_ns, {"op_name": name, **common, **slot, **tensor})
        self._modes.add(mode)
        self._plane.line(EXECUTIONS, "Eager ops and calls").add(name, at_ns, 0, stats)

    def _decode(self, mode: int, tensor: TensorProto) -> dict[str, StatValue]:
        self._modes.add(mode)
        if (stats := decode(mode, tensor)) is None:
            self._undecoded += 1
            return {}
        self._checked += IS_BAD in stats
        return stats

    def _note_bad(self, at_ns: int, stats: Stats) -> None:
        self._bad += 1
        if self._first is None or at_ns < self._first[0]:  # On a tie, keep the first written.
            self._first = at_ns, stats

    def _warnings(self, shortfalls: list[Shortfall], *, is_full: bool) -> Iterator[str]:
        yield from self._dump.faults.values()
        if shortfalls:
            yield (
                f"{plural(len(shortfalls), 'function call')} left no record of at least "
                f"{plural(sum(gap.traces for gap in shortfalls), 'tensor')}: TensorFlow's circular "
                f"buffer dropped them, or was not flushed; {_KEEP_ALL}"
            )
        elif is_full:
            yield (
                f"TensorFlow's circular buffer of {_BUFFER_RECORDS:,} records was full, and has "
                f"probably dropped earlier ones; {_KEEP_ALL}"
            )
        if self._unknown:
            yield (
                f"no op type or source line is known for {plural(self._unknown, 'trace')}, as the "
                ".graphs file lacks their ops; have the job call FlushNonExecutionFiles(), and "
                "keep all hosts' files in one folder"
            )
        if self._undecoded:
            yield f"{plural(self._undecoded, 'tensor')} could not be decoded"
        if not self._records.total() and not self._trace.window_ns:
            yield "the dump records no op as run; have the job call FlushExecutionFiles()"


def _without_blanks(stats: Stats) -> dict[str, StatValue]:
    return {name: value for name, value in stats.items() if value != ""}
