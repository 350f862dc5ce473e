"""Printing where a capture's time went: by source, device, collective, op, kernel and line."""

import re
from dataclasses import astuple

from rich.text import Text

from xbaton._cli.render.figures import MAX_ROWS, print_figures, short_place, signed, size, time
from xbaton._cli.render.findings import sources_at_fault
from xbaton._cli.render.terminal import Row
from xbaton_core.text import distinct, printable
from xbaton_xspace._analysis.compare.causes import title
from xbaton_xspace._analysis.reduce.spans import may_wait_for_requests
from xbaton_xspace._analysis.report import Collective, DeviceReport, Report, SourceReport

_MAX_COSTS, _MAX_COLLECTIVES, _MAX_SPAN_NAMES = 8, 8, 5
# An op, kernel or line is listed if it takes this share of the time of the largest, or of a step.
_LISTED_SHARE = 0.01
_KERNEL_PREFIX = re.compile(r"^(void )?(at::native::)?(\(anonymous namespace\)::)?")

Named = list[tuple[Text, SourceReport]]


def print_breakdown(report: Report) -> None:
    at_fault = sources_at_fault(report)
    sources = [each for each in report.sources if not each.history]
    worst_first = sorted(sources, key=lambda it: (it.name not in at_fault, -(it.excess_ms or 0)))
    named = [
        (Text(printable(each.name), "red" if each.name in at_fault else ""), each)
        for each in (worst_first if sources[MAX_ROWS:] else sources)
    ]
    _print_sources(named)
    _print_devices([each for each in named if each[1].step_count], "in a step")
    _print_devices([each for each in named if not each[1].step_count], "in all")
    _print_collectives(report.collectives)
    if report.stragglers:
        costs = [
            (each.name, time(each.own), time(each.peers), signed(each.own - each.peers))
            for each in report.stragglers[0].costs
        ]
        print_figures(["Time in a step~", "Straggler>", "Peers>", "Difference>"], costs)
    # Among ranks in lock-step, the question is how they differ. The page has each one's details.
    if sources and not (report.collectives and report.step_ms):
        _print_spans(named)
        if not report.stragglers:
            _print_ops(worst_first[0], is_alone=not sources[1:])
        _print_kernels(worst_first[0], is_alone=not sources[1:])
        print_lines(worst_first[0], is_alone=not sources[1:])


def _print_sources(named: Named) -> None:
    rows: list[Row] = [
        (
            name,
            "" if each.stage is None else str(each.stage),
            f"{each.step_count:,}" if each.step_count else "",
            *map(time, (each.step_ms, each.compute_ms, each.wait_ms, each.rest_ms)),
            signed(each.excess_ms),
            size(each.memory_bytes),
            size(each.device_memory_bytes),
        )
        for name, each in named
        if each.step_count or each.memory_bytes or each.device_memory_bytes
    ]
    times = "Step>", "Compute>", "Waiting>", "Rest>", "Against peers>"
    print_figures(["Source", "Stage>", "Steps>", *times, "Memory>", "On device>"], rows)


def _print_devices(named: Named, period: str) -> None:
    devices = [
        (_device_name(name, source, device, is_alone=not named[1:]), device)
        for name, source in named
        for device in source.devices
    ]
    usage: list[Row] = [
        (
            name,
            *map(time, (each.compute_ms, each.exposed_communication_ms, each.copy_ms)),
            time(each.idle_ms),
            "" if each.overlap_percent is None else f"{each.overlap_percent:.0f}%",
            size(each.memory_bytes),
        )
        for name, each in devices
    ]
    times = "Compute>", "Exposed comm.>", "Copies>", "Idle>"
    print_figures([f"Device, {period}", *times, "Overlap>", "Memory>"], usage)
    idle: list[Row] = [
        (name, *(time(ms or None) for ms in astuple(each.idle)))
        for name, each in devices
        if each.idle_ms > each.idle.other_ms
    ]
    causes = "Input>", "Launching>", "Synchronising>", "Compiling>", "Other>"
    print_figures(["Why it is idle", *causes], idle)


def _device_name(name: Text, source: SourceReport, device: DeviceReport, *, is_alone: bool) -> Text:
    own = printable(device.name.removeprefix("/device:"))
    if is_alone:
        return Text(own)
    return name + f" {own}" if source.devices[1:] else name


def _print_collectives(collectives: list[Collective]) -> None:
    rows: list[Row] = [
        (
            f"{each.name} ({each.group})" if each.group else each.name,
            time(each.ms if each.transfer_ms is None else None),
            time(each.wait_ms),
            time(each.transfer_ms),
            size(each.size_bytes),
            f"{float(f'{each.bus_gb_s:.3g}'):g}" if each.bus_gb_s else "",
            each.last or "unclear",
            f"{each.last_times:,} of {each.matched:,}" if each.last else "",
            time(each.late_ms if each.last else None),
        )
        for each in collectives
    ]
    transfer = "Mean>", "Waiting>", "Transfer>", "Size>", "Bus GB/s>"
    arrival = "Last to arrive", "Times>", "By>"
    print_figures(["Collective~", *transfer, *arrival], rows, _MAX_COLLECTIVES)


def _print_spans(named: Named) -> None:
    """Print the largest spans, with all sources' rows for one span together."""
    span_names = distinct(span.name for _, each in named for span in each.spans)
    span_names.sort(key=may_wait_for_requests)
    rows: list[Row] = [
        (
            span.name,
            name if named[1:] else "",
            f"{span.count:,}",
            *map(time, (span.mean_ms, span.p50_ms, span.p90_ms, span.p99_ms, span.max_ms)),
        )
        for span_name in span_names[:_MAX_SPAN_NAMES]
        for name, each in named
        for span in each.spans
        if span.name == span_name
    ]
    print_figures(["Span~", "Source", "Calls>", "Mean>", "p50>", "p90>", "p99>", "Max>"], rows)


def _print_ops(source: SourceReport, *, is_alone: bool) -> None:
    # With a device the ops are its kernels, which have a table of their own.
    costs = [each for each in source.costs if not (source.kernels and each.kind == "op")]
    rows: list[Row] = [
        (title(each), time(each.ms), _share(each.ms, source))
        for each in costs[:_MAX_COSTS]
        if each.ms >= _LISTED_SHARE * source.costs[0].ms
    ]
    heading = "Outside kernels" if source.kernels else "Op or scope"
    print_figures([_of(heading, source, is_alone=is_alone), _period(source), "Share>"], rows)


def _print_kernels(source: SourceReport, *, is_alone: bool) -> None:
    rows: list[Row] = [
        (
            _KERNEL_PREFIX.sub("", each.name),
            each.op or "",
            _compact(each.shapes or ""),
            f"{each.calls:,.1f}".removesuffix(".0"),
            time(each.ms),
        )
        for each in source.kernels[:_MAX_COSTS]
        if each.ms >= _LISTED_SHARE * source.kernels[0].ms
    ]
    kernel = _of("Kernel", source, is_alone=is_alone)
    print_figures([kernel, "Op~", "Shapes~", "Calls>", _period(source)], rows)


def _compact(shapes: str) -> str:
    """Write PyTorch's `[[64, 512], [], [512]]` as `64x512 512`."""
    if not re.fullmatch(r"\[[][\d, ]*]", shapes):
        return shapes
    return " ".join(each.replace(", ", "x") for each in re.findall(r"\[(\d[\d, ]*)]", shapes))


def print_lines(source: SourceReport, *, is_alone: bool) -> None:
    """Print the lines of the job's own code that take the most time."""
    largest_ms = max((each.ms + each.wait_ms for each in source.lines), default=0)
    rows: list[Row] = [
        (
            short_place(each.place),
            time(each.ms),
            _share(each.ms, source),
            time(each.wait_ms or None),
        )
        for each in source.lines[:_MAX_COSTS]
        if each.ms + each.wait_ms >= _LISTED_SHARE * (source.step_ms or largest_ms)
    ]
    line = _of("Your code", source, is_alone=is_alone)
    print_figures([line, _period(source), "Share>", "Waiting>"], rows)


def _of(heading: str, source: SourceReport, *, is_alone: bool) -> str:
    return f"{heading}~" if is_alone else f"{heading}, on {source.name}~"


def _period(source: SourceReport) -> str:
    return "In a step>" if source.step_count else "In all>"


def _share(value_ms: float, source: SourceReport) -> str:
    return f"{value_ms / source.step_ms:.0%}" if source.step_ms else ""
