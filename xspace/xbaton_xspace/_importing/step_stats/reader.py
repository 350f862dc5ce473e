"""Reading TensorFlow's StepStats, alone or inside a RunMetadata, binary or text."""

import re
from pathlib import Path

from google.protobuf import text_format
from google.protobuf.message import DecodeError

from xbaton_core.text import decode
from xbaton_protos.step_stats_pb2 import RunMetadata, StepStats
from xbaton_xspace._errors import TraceError, refusing_unreadable
from xbaton_xspace._format.builder import TraceBuilder
from xbaton_xspace._importing.step_stats.converter import add_task
from xbaton_xspace._importing.step_stats.device_names import LOCAL_TASK, by_task

# A step of a large model takes a few megabytes. Text is parsed in Python, some 50 times slower.
MAX_BINARY_BYTES = 256 << 20
MAX_TEXT_BYTES = 128 << 20

HEAD_BYTES = 16384
# A device's name lies under two length-delimited fields numbered 1, or three in a RunMetadata. In
# an XSpace the second would be a varint, and in a GraphDef the name would be a node's.
_FIELD_1 = rb"\n[\x80-\xff]{0,4}[\x00-\x7f]"
_DEVICE = rb"(?:/\w|(?i:(?:device:)?[cgt]pu:\d))"
_BINARY = re.compile(rb"%s%s(?P<wrapped>%s)?%s" % (_FIELD_1, _FIELD_1, _FIELD_1, _DEVICE))
_TEXT = re.compile(
    r"(?:\s|#.*+)*+(?:dev_stats|(?P<wrapped>step_stats|cost_graph|partition_graphs"
    r"|function_graphs|session_metadata))\s*+:?\s*+[{<\[]"
)
_NO_NODES = (
    "it holds no node timings; run the step with RunOptions(trace_level=RunOptions.FULL_TRACE)"
)


def recognises(head: bytes) -> bool:
    """Whether a file that begins with these bytes is a StepStats or a RunMetadata."""
    return bool(_TEXT.match(decode(head)) or _BINARY.match(head))


def read(path: Path) -> dict[str, TraceBuilder]:
    """Return one trace for each task."""
    with refusing_unreadable():
        _check_size(path.stat().st_size, MAX_BINARY_BYTES, "a RunMetadata")
        content = path.read_bytes()
    traces = {}
    for task, devices in by_task(_parse(content)).items():
        traces[task] = TraceBuilder()
        add_task(traces[task], devices)
    return traces


def add(trace: TraceBuilder, content: bytes) -> None:
    """Add one step to `trace`, with planes of its own for each task."""
    for task, devices in by_task(_parse(content)).items():
        add_task(trace, devices, suffix="" if task == LOCAL_TASK else f" {task}")


def _parse(content: bytes) -> StepStats:
    head, run = content[:HEAD_BYTES], RunMetadata()
    if text := _TEXT.match(decode(head)):
        _check_size(len(content), MAX_TEXT_BYTES, "a RunMetadata as text")
        _parse_text(decode(content), run if text["wrapped"] else run.step_stats)
    elif binary := _BINARY.match(head):
        _check_size(len(content), MAX_BINARY_BYTES, "a RunMetadata")
        try:
            (run if binary["wrapped"] else run.step_stats).MergeFromString(content)
        except (DecodeError, UnicodeDecodeError):
            kind = "RunMetadata" if binary["wrapped"] else "StepStats"
            raise TraceError(
                f"it begins as a {kind} but is cut off or damaged; copy it again in binary mode"
            ) from None
    if not any(device.node_stats for device in run.step_stats.dev_stats):
        raise TraceError(_NO_NODES)
    return run.step_stats


def _parse_text(text: str, message: RunMetadata | StepStats) -> None:
    try:
        # Merging, unlike parsing, accepts several steps that were printed one after another.
        text_format.Merge(text, message, allow_unknown_field=True)
    except RecursionError:
        raise TraceError("its text nests hundreds of levels deep, as no RunMetadata does") from None
    except (text_format.ParseError, ValueError) as error:
        # The parser quotes the whole line, which may be the whole file.
        cause = re.sub(r"(?s)'.*': ", "", str(error), count=1)[:200]
        raise TraceError(f"its text is cut off or is not a valid proto ({cause})") from None


def _check_size(size: int, limit: int, kind: str) -> None:
    if size > limit:
        raise TraceError(
            f"it is larger than {limit >> 20} MiB, the limit for {kind}; "
            "save each step to a binary file of its own, without its graphs"
        )
