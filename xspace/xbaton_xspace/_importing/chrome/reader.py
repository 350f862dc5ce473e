"""Importing Chrome's trace JSON, above all as PyTorch's profiler, Kineto, writes it.

No Python code runs for each event. trace_json.py splits the file into runs of events, and
json_numbers.py cuts their numbers out. rules.py reads each distinct template that is left, and
rows.py joins the two again as columns. What needs the whole trace is done last, in this module.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from xbaton_core.heap import reuse_freed_memory
from xbaton_core.text import plural
from xbaton_xspace._errors import TraceError
from xbaton_xspace._format.allocations import ALLOCATIONS_LINE
from xbaton_xspace._format.builder import TraceBuilder
from xbaton_xspace._format.outline import GPU_PREFIX
from xbaton_xspace._importing.chrome import times
from xbaton_xspace._importing.chrome.pairing import UNFINISHED
from xbaton_xspace._importing.chrome.rules import KEPT_KEYS, Rules, as_text
from xbaton_xspace._importing.chrome.times import PROVISIONAL_BASE_NS
from xbaton_xspace._importing.json_numbers import Batch, NumberCutter
from xbaton_xspace._importing.kineto import categories
from xbaton_xspace._importing.kineto.missing_devices import device_warnings
from xbaton_xspace._importing.text_stream import open_text
from xbaton_xspace._importing.trace_json import (
    EVENTS,
    EXPORT_MARK,
    MEMBERS,
    Member,
    Run,
    TraceJson,
    as_uint,
)
from xbaton_xspace._workers import in_threads

_HEADER_MEMBERS = {*MEMBERS, EXPORT_MARK, "errors", "warnings"}
_CUTTER = NumberCutter(KEPT_KEYS, categories.SIGNED_ARGUMENTS, categories.DOUBLE_ARGUMENTS)

Header = dict[str, Any]


def read(
    path: Path, *, is_foreign: bool = False, is_lean: bool = False, threads: int = 1
) -> TraceBuilder:
    """Read a trace, gzipped or not. Its warnings count all that was repaired or left out.

    `is_foreign`: the hook did not record the trace, so only the file shows whether it used a GPU.
    `is_lean`: leave out the stats that only a viewer needs. Such a trace is not for writing.
    `threads` share the work of reading the trace, and later of writing it.
    """
    reuse_freed_memory()
    rules, header = Rules(threads, categories.VIEWER_ARGUMENTS if is_lean else ()), Header()
    trace = rules.trace
    with open_text(path) as stream:
        document = TraceJson(stream)
        for item in in_threads(_cut, document, threads):
            if isinstance(item, Batch):
                rules.add(item)
            elif item.key in _HEADER_MEMBERS:
                header[item.key] = item.value
                if item.key == EXPORT_MARK:
                    rules.expect_export()
            elif item.key in ("samples", "systemTraceEvents") and item.value:
                trace.warnings.append(f"left out its {item.key}; only {EVENTS} are read")
    trace.warnings += document.warnings()
    _finish(rules, header, is_lean=is_lean)
    signs, names, labels = rules.device_signs, trace.plane().event_ids, rules.names.process_labels
    trace.warnings += device_warnings(signs, header, names, labels, is_foreign=is_foreign)
    return trace


def _cut(item: Member | Run) -> Member | Batch:
    return _CUTTER.cut(item) if isinstance(item, Run) else item


def _finish(rules: Rules, header: Header, *, is_lean: bool) -> None:
    trace, table, base_ns = rules.trace, rules.table, _base_ns(header)
    rules.templates.forget()  # This frees their memory.
    unfinished, orphan_ends = rules.pairs.join()
    rows_of = dict(rules.rows.by_line())
    last_ns = times.last_ns(table, list(rows_of.values())) if unfinished else 0
    for plane, rows in unfinished.items():
        table.ends_ns[rows] = np.maximum(last_ns, table.starts_ns[rows])
        table.annotate(rows, table.add_form(plane, None, UNFINISHED))
    while rows_of:
        line, own_rows = rows_of.popitem()
        line.extend(own_rows)
    _describe_devices(trace, header)
    rules.ops.label_device_work()
    if rules.allocations:
        line = rules.line(trace.plane(), ALLOCATIONS_LINE)
        if is_lean:  # The instants stand in for their copies, which warnings count too.
            line.extend(rules.allocations.rows())
        else:
            rules.allocations.write(trace, line, rules.ops)
    trace.warnings += times.drop_outliers(rules.lines, base_ns, trusts_zero=EXPORT_MARK in header)
    unbound = rules.flows.join(rules.threads)
    times.apply_base(trace, table, base_ns)
    rules.names.apply(trace)
    _apply_header(trace, header)
    trace.warnings += _losses(rules, sum(map(len, unfinished.values())), orphan_ends, unbound)


def _losses(rules: Rules, unfinished: int, orphan_ends: int, unbound: int) -> Iterator[str]:
    malformed, unknown = rules.malformed.counts().total(), rules.unknown_phases.counts()
    if malformed and not rules.trace.events:
        raise TraceError("it is JSON, but none of its events is a valid trace event")
    phases = ", ".join(map(repr, sorted(unknown)[:10]))
    for number, noun, text in (
        (unfinished, "span", "kept {} whose end is missing, until the trace ends"),
        (orphan_ends, "span", "left out {} whose beginning is missing"),
        (unbound, "flow point", "left out {} with no span to attach to"),
        (malformed, "event", "left out {} with a missing or invalid field"),
        (unknown.total(), "event", "left out {} that a timeline cannot show (phase {})"),
    ):
        if number:
            yield text.format(plural(number, noun), phases)


def _base_ns(header: Header) -> int | None:
    if (base := header.get("baseTimeNanoseconds")) is None:
        return None
    if (base_ns := as_uint(base)) is None or base_ns >= PROVISIONAL_BASE_NS:
        raise TraceError("its baseTimeNanoseconds is not a Unix time, so no event has a time")
    return base_ns


def _describe_devices(trace: TraceBuilder, header: Header) -> None:
    devices = header.get("deviceProperties")
    for each in devices if isinstance(devices, list) else ():
        if plane := isinstance(each, dict) and trace.planes.get(f"{GPU_PREFIX}{each.get('id')}"):
            plane.stats |= categories.device_stats(each)


def _apply_header(trace: TraceBuilder, header: Header) -> None:
    if isinstance(host := header.get("host_name"), str) and host:
        trace.hostnames.append(host)
    if isinstance(job := header.get("distributedInfo"), dict):
        trace.rank = as_uint(job.get("rank"))
        trace.world_size = as_uint(job.get("world_size"))
    for name, texts in ("errors", trace.errors), ("warnings", trace.warnings):
        if EXPORT_MARK in header and isinstance(header.get(name), list):
            texts.extend(map(as_text, header[name]))
