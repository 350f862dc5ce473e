"""Checking that the parts of a profile from another machine fit together."""

from collections.abc import Iterable, Iterator, Set
from itertools import chain

from xbaton_xspace._analysis.reduce.breakdown import BINS
from xbaton_xspace._analysis.reduce.calls import LENGTH, Calls
from xbaton_xspace._analysis.reduce.communication import Identity
from xbaton_xspace._analysis.reduce.profile import Details, Profile
from xbaton_xspace._analysis.rows import Array
from xbaton_xspace._errors import TraceError


def check_profile(profile: Profile) -> None:
    """Raise TraceError if the parts do not fit. The details are not read."""
    _refuse_first(_profile_faults(profile))


def check_details(details: Details, steps: int) -> None:
    """Without steps, the whole trace counts as one."""
    per_step = *details.costs.varying.values(), *details.code.varying.values()
    _refuse_first(_step_faults(per_step, max(1, steps)))


def _refuse_first(faults: Iterator[str]) -> None:
    if fault := next(faults, None):
        raise TraceError(f"its summary is inconsistent ({fault})")


def _profile_faults(profile: Profile) -> Iterator[str]:
    """Each check relies on those before it, so read only the first fault."""
    steps, overheads = profile.steps, profile.overheads
    losses = overheads.input, overheads.likely_input, overheads.compilation, overheads.host_work
    per_step: list[Array] = [steps.starts_ns, steps.ends_ns, steps.labels, profile.input_sizes]
    per_step += profile.compute_ns, profile.wait_ns, profile.waited_ns
    per_step += profile.gap_ns, profile.blocked_ns, *(each.per_step_ns for each in losses)
    if idle := profile.idle:
        per_step += idle.per_step_ns, *idle.lines.values(), *idle.work_costs.varying.values()
    yield from _step_faults(per_step, steps.labels.size)
    edges_ns = list(chain(*zip(steps.starts_ns.tolist(), steps.ends_ns.tolist(), strict=True)))
    if edges_ns != sorted(edges_ns):
        yield "its steps are out of order"
    yield from _call_faults(profile.calls, profile.collectives.keys())
    for used, times_ns in profile.breakdown.values():
        if len(used) != BINS // 8 or times_ns.shape != (2, int.from_bytes(used).bit_count()):
            yield "a table's times do not fit its bins"
    if profile.device_report and profile.device_report.name not in overheads.launch_ms:
        yield "its device has no time for launching"


def _step_faults(per_step: Iterable[Array], steps: int) -> Iterator[str]:
    if {each.shape for each in per_step} - {(steps,)}:
        yield "its arrays differ in their number of steps"


def _call_faults(calls: Calls, collectives: Set[Identity]) -> Iterator[str]:
    count = calls.labels.size
    if {calls.labels.shape, calls.blocks.shape} != {(count,)} or calls.times_ns.shape != (4, count):
        yield "its arrays differ in their number of calls"
    labels = set(calls.labels.tobytes() if calls.labels.itemsize == 1 else calls.labels.tolist())
    if not all(0 <= label < len(calls.kinds) for label in labels):
        yield "a call is of no known kind"
    if {calls.kinds[label].identity for label in labels} != collectives:
        yield "its collectives are not those of its calls"
    if count and calls.times_ns[LENGTH].min() <= 0:
        yield "a call takes no time"
