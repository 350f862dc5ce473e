"""Finding the op that first produced Inf or NaN, across all hosts' debugger dumps."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from typing import Any

from xbaton_core.text import format_ns
from xbaton_xspace._format.numerics import BadOp, DebuggedProcess

_MODES_WITHOUT_CHECKS = ("NO_TENSOR", "SHAPE")
_MAX_OTHERS = 3
_PASS_THROUGH_OPS = {
    "Const": "it is a constant, and may be meant, as in a mask",
    "Placeholder": "it is an input of its graph, so the value was made elsewhere",
    "ReadVariableOp": "it reads a variable, so the value was stored earlier",
    "IteratorGetNext": "it reads the input pipeline, so the value is in the data",
}


@dataclass(frozen=True, slots=True)
class FirstBadOps:
    firsts: list[tuple[DebuggedProcess, BadOp]]
    """Each process's first bad op, earliest first."""
    watched: list[DebuggedProcess]
    doubts: list[str]
    """Reasons why another op may have been first. One about a source starts with its name."""

    @property
    def checked_tensors(self) -> int:
        return sum(each.coverage.checked_tensors for each in self.watched)

    @property
    def bad_tensors(self) -> int:
        return sum(each.coverage.bad_tensors for each in self.watched)

    def as_json(self) -> dict[str, Any]:
        firsts = [{"source": it.source, "host": it.host, **asdict(op)} for it, op in self.firsts]
        return {
            "first": firsts[0] if firsts else None,
            "later": firsts[1:],
            "checked_tensors": self.checked_tensors,
            "bad_tensors": self.bad_tensors,
            "doubts": self.doubts,
        }


def find_first_bad(
    watched: Iterable[DebuggedProcess], *, is_partial: bool = False
) -> FirstBadOps | None:
    """Order the bad ops, or return None without debugger data. `is_partial`: hosts are missing."""
    if not (processes := list(watched)):
        return None
    firsts = [(each, each.first) for each in processes if each.first]
    firsts.sort(key=lambda pair: pair[1].time_ns)
    missed = "an earlier one may be missed" if firsts else "one may be missed"
    doubts = [*_op_doubts(firsts[0][1]), *_order_doubts(firsts)] if firsts else []
    for each in processes:
        doubts += [f"{each.source}: {text}" for text in _coverage_gaps(each, missed)]
    if is_partial:
        doubts.append(f"some hosts or sources are missing, so {missed}")
    return FirstBadOps(firsts, processes, doubts)


def _op_doubts(op: BadOp) -> Iterator[str]:
    if op.op_type in _PASS_THROUGH_OPS:
        yield _PASS_THROUGH_OPS[op.op_type]
    elif (op.op_name or "").endswith(" (call)"):
        yield "it is a call to a function, and the op inside that made the value was not recorded"


def _order_doubts(firsts: list[tuple[DebuggedProcess, BadOp]]) -> Iterator[str]:
    (earliest, first), *later = firsts
    others = []
    for other, op in later:
        gap_ns = op.time_ns - first.time_ns
        opening = f"the one on {other.source} is {format_ns(gap_ns)} later"
        if other.host == earliest.host:
            continue
        if earliest.clock_bound_ns is None or other.clock_bound_ns is None:
            others.append(f"{opening} by clocks whose error is not known here, so it may be first")
        elif gap_ns <= (bound_ns := earliest.clock_bound_ns + other.clock_bound_ns):
            error = format_ns(bound_ns)
            others.append(f"{opening}, within the clocks' error of {error}, so it may be first")
    yield from others[:_MAX_OTHERS]
    if others[_MAX_OTHERS:]:
        yield f"so may those on {len(others) - _MAX_OTHERS:,} more"


def _coverage_gaps(process: DebuggedProcess, missed: str) -> Iterator[str]:
    coverage = process.coverage
    if unchecked := [mode for mode in _MODES_WITHOUT_CHECKS if mode in coverage.modes.split(", ")]:
        yield (
            f"the mode {' and '.join(unchecked)} does not record Inf or NaN; "
            'give enable_dump_debug_info tensor_debug_mode="FULL_HEALTH"'
        )
    elif not coverage.checked_tensors:
        yield "it recorded no floating-point tensor"
    if coverage.has_dropped_earlier:
        yield f"its circular buffer overflowed, so {missed}"
    if coverage.is_damaged:
        yield f"part of its dump is lost, so {missed}"
    if coverage.is_windowed:
        yield "only the captured window was read; inspect the dump's folder for what came before"
