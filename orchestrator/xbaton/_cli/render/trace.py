"""Printing what `inspect` finds in a trace: a summary, and the first op that gave Inf or NaN."""

from collections.abc import Mapping
from pathlib import Path

from rich.text import Text

from xbaton._cli.render.terminal import console, print_messages, print_table, truncated
from xbaton_core.text import format_bytes, format_instant, format_ns, plural, printable
from xbaton_xspace._analysis.first_bad import FirstBadOps
from xbaton_xspace._format.numerics import BadOp, DebuggedProcess
from xbaton_xspace._summary import TraceSummary

_MAX_LATER_ROWS = 10


def print_summary(path: Path, summary: TraceSummary, *, is_alone: bool) -> None:
    """Print one source of a file. `is_alone` says that the file holds no other."""
    console().print(Text(printable(str(path) if is_alone else f"{path}: {summary.source}"), "bold"))
    size = format_bytes(summary.size_bytes)
    size += "" if summary.size_bytes == path.stat().st_size else " as an XSpace"
    facts = {"Size": f"{size}, {plural(summary.events, 'event')}"}
    facts["Hosts"] = ", ".join(summary.hostnames) or "not recorded"
    facts["Start"] = format_instant(summary.start_ns) if summary.start_ns else "not recorded"
    if summary.start_ns and summary.stop_ns:
        facts["Length"] = format_ns(summary.stop_ns - summary.start_ns)
    if summary.clock_bound_ns is not None:
        facts["Clock"] = f"corrected, ± {format_ns(summary.clock_bound_ns)}"
    elif not summary.merged_part:
        facts["Clock"] = "unmeasured"
    _print_facts(facts)
    console().print()
    rows = [(plane.name, f"{plane.lines:,}", f"{plane.events:,}") for plane in summary.planes]
    print_table(["Plane", "Lines>", "Events>"], rows)
    print_messages(summary.errors, summary.warnings)


def print_first_bad(verdict: FirstBadOps | None) -> None:
    if not verdict:
        return
    out, checked = console(), plural(verdict.checked_tensors, "tensor")
    out.print()
    if not verdict.firsts:
        text = f"No Inf or NaN in {checked}." if verdict.checked_tensors else None
        out.print(Text(text or "The dump cannot tell whether there was an Inf or NaN.", "bold"))
    else:
        (process, op), *later = verdict.firsts
        out.print(Text.assemble("First Inf or NaN: ", (_title(op), "red"), style="bold"))
        total = f"Inf or NaN in {verdict.bad_tensors:,} of {checked}"
        _print_facts(_facts(process, op) | {"In all": total})
        rows = [
            (other.source, format_ns(bad.time_ns - op.time_ns), _title(bad), bad.source_line or "")
            for other, bad in later
        ]
        if rows:
            out.print()
            headings = "First elsewhere", "Later by>", "Op", "Source line"
            print_table(headings, truncated(rows, _MAX_LATER_ROWS))
    print_messages(notes=verdict.doubts)


def _print_facts(facts: Mapping[str, str | None]) -> None:
    for name, value in facts.items():
        if value:
            console().print(f"{name + ':':<8}{printable(value)}")


def _title(op: BadOp) -> str:
    name = op.op_name or "an op"
    kind = f" ({op.op_type})" if op.op_type and name.split(" ")[0] != op.op_type else ""
    return printable(name + kind + (f", output {op.output_slot}" if op.output_slot else ""))


def _facts(process: DebuggedProcess, op: BadOp) -> dict[str, str | None]:
    counts = {"-Inf": op.negative_inf, "+Inf": op.positive_inf, "NaN": op.nan}
    tensor = [" ".join(filter(None, (op.dtype, op.shape)))]
    tensor += [plural(op.elements, "element")] if op.elements and not op.shape else []
    tensor += [f"{count:,} {name}" for name, count in counts.items() if count]
    return {
        "Host": process.host + ("" if process.source == process.host else f" ({process.source})"),
        "Line": ", in ".join(filter(None, (op.source_line, op.function))) or "not recorded",
        "Code": op.code,
        "Tensor": ", ".join(filter(None, tensor)),
        "Inputs": op.inputs,
        "Graph": op.graph,
        "Device": op.device,
        "Time": format_instant(op.time_ns),
    }
