"""The first op that produced Inf or NaN, as people read it."""

from rich.text import Text

from xbaton._cli.render.terminal import add_row, console, plain_table, print_messages, print_table
from xbaton_core.text import format_instant, format_ns, plural, printable
from xbaton_xspace._analysis.first_bad import Verdict
from xbaton_xspace._format.numerics import BadOp, Watched

_MAX_LATER_ROWS = 10


def print_verdict(verdict: Verdict) -> None:
    out, checked = console(), plural(verdict.checked_tensors, "tensor")
    out.print()
    if not verdict.firsts:
        text = f"No Inf or NaN in {checked}." if verdict.checked_tensors else None
        out.print(Text(text or "The dump cannot tell whether there was an Inf or NaN.", "bold"))
    else:
        (process, op), *later = verdict.firsts
        out.print(Text.assemble("First Inf or NaN: ", (_title(op), "red"), style="bold"))
        facts = _facts(process, op) | {
            "In all": f"Inf or NaN in {verdict.bad_tensors:,} of {checked}"
        }
        for name, value in facts.items():
            if value:
                out.print(f"{name + ':':<8}{printable(value)}")
        if later:
            table = plain_table("First elsewhere", "Later by>", "Op", "Source line")
            for other, its in later[:_MAX_LATER_ROWS]:
                gap = format_ns(its.time_ns - op.time_ns)
                add_row(table, other.source, gap, _title(its), its.source_line or "")
            if later[_MAX_LATER_ROWS:]:
                add_row(table, f"{len(later) - _MAX_LATER_ROWS:,} more")
            out.print()
            print_table(out, table)
    print_messages(out, [], [], verdict.doubts)


def _title(op: BadOp) -> str:
    name = op.op_name or "an op"
    kind = f" ({op.op_type})" if op.op_type and name.split(" ")[0] != op.op_type else ""
    return printable(name + kind + (f", output {op.output_slot}" if op.output_slot else ""))


def _facts(process: Watched, op: BadOp) -> dict[str, str | None]:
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
