"""Reading the program from a dump: its graphs, their ops, and the source lines that made them.

A worker that runs a graph for another host writes traces alone, and the graph is in that host's
dump. Graphs and frames have random ids, so one table serves all the dumps of a folder.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from xbaton_protos.debug_event_pb2 import CodeLocation, DebuggedGraph, Execution, GraphOpCreation
from xbaton_xspace._format.stats import Stats
from xbaton_xspace._importing.debugger.files import GRAPHS, SOURCE_FILES, STACK_FRAMES, DumpFiles

_CALL = re.compile(r"__(?:inference|forward)_(.*)_\d+")
_MAX_NESTED_GRAPHS = 32
_MAX_CODE_CHARACTERS = 200
_FRAMEWORK = re.compile(
    r"-packages/(tensorflow\w*|keras|tf_keras)/|/tensorflow/(python|core)/"
    r"|/lib/python[\d.]+/(?!\w+-packages/)|__autograph_generated_file|<frozen "
)


@dataclass(frozen=True, slots=True)
class Op:
    name: str
    type: str
    device: str
    inputs: str
    origin: Stats
    added_ns: int


class GraphTable:
    def __init__(self, dumps: Iterable[DumpFiles]) -> None:
        self.ops: dict[tuple[str, str], Op] = {}
        """Keyed by graph id and op name."""
        self.outputs: dict[tuple[str, int], tuple[Op, int]] = {}
        """The op and the output slot, keyed by graph id and tensor id."""
        self.devices: dict[tuple[str, int], str] = {}
        """Device names, keyed by the dump's prefix and the device's id."""
        self._graphs: dict[str, DebuggedGraph] = {}
        self._ids_by_name: dict[str, list[str]] = defaultdict(list)
        self._contexts: dict[str, str] = {}
        self._frames: dict[str, Stats] = {}
        self._framework_frames: set[str] = set()
        for dump in dumps:
            self._read_frames(dump)
            self._read_graphs(dump)

    def context(self, graph_id: str) -> str:
        """Return a graph's name after its outer graphs', as in `train_step/while_body_12`."""
        if graph_id not in self._contexts:
            names: list[str] = []
            graph = self._graphs.get(graph_id)
            while graph and len(names) < _MAX_NESTED_GRAPHS:
                names.append(graph.graph_name)
                graph = self._graphs.get(graph.outer_context_id)
            self._contexts[graph_id] = "/".join(filter(None, reversed(names)))
        return self._contexts[graph_id]

    def called_graph(self, execution: Execution) -> str | None:
        """Return the id of the called graph, "" if unknown, or None if no function was called."""
        if execution.graph_id or not (match := _CALL.fullmatch(execution.op_type)):
            return execution.graph_id or None
        # Under a gradient tape a call has no graph id, but its name may identify the graph.
        ids = self._ids_by_name.get(match[1], [])
        return ids[0] if len(ids) == 1 else ""

    def origin(self, location: CodeLocation) -> Stats:
        """Return the stats of the innermost frame in user code, or else of the innermost frame."""
        innermost: Stats = {}
        for frame_id in reversed(location.stack_frame_ids):
            if (frame := self._frames.get(frame_id)) is None:
                return {}  # The lost frame may be the user's, so any other would mislead.
            if frame_id not in self._framework_frames:
                return frame
            innermost = innermost or frame
        return innermost

    def _read_frames(self, dump: DumpFiles) -> None:
        files = []
        with dump.open(SOURCE_FILES) as events:
            for _, event in events:
                if events.lost:  # Frames refer to files by position, which is now unknown.
                    break
                files.append(event.source_file)
        with dump.open(STACK_FRAMES) as events:
            for _, event in events:
                place = event.stack_frame_with_id.file_line_col
                if not 0 <= place.file_index < len(files):
                    continue
                file = files[place.file_index]
                stats = {"source_line": f"{file.file_path}:{place.line}", "function": place.func}
                if 0 < place.line <= len(file.lines):
                    stats["code"] = file.lines[place.line - 1].strip()[:_MAX_CODE_CHARACTERS]
                self._frames[event.stack_frame_with_id.id] = stats
                if _FRAMEWORK.search(file.file_path.replace("\\", "/")):
                    self._framework_frames.add(event.stack_frame_with_id.id)

    def _read_graphs(self, dump: DumpFiles) -> None:
        with dump.open(GRAPHS) as events:
            for at_ns, event in events:
                match event.WhichOneof("what"):
                    case "graph_op_creation":
                        self._add_op(at_ns, event.graph_op_creation)
                    case "debugged_graph":
                        graph = self._graphs[event.debugged_graph.graph_id] = event.debugged_graph
                        self._ids_by_name[graph.graph_name].append(graph.graph_id)
                    case "debugged_device":
                        device = event.debugged_device
                        self.devices[dump.prefix, device.device_id] = device.device_name

    def _add_op(self, at_ns: int, created: GraphOpCreation) -> None:
        inputs, origin = ", ".join(created.input_names), self.origin(created.code_location)
        op = Op(created.op_name, created.op_type, created.device_name, inputs, origin, at_ns)
        self.ops[created.graph_id, op.name] = op
        for slot, tensor_id in enumerate(created.output_tensor_ids):
            self.outputs[created.graph_id, tensor_id] = op, slot
