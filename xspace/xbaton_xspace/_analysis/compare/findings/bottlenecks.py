"""Finding what holds a whole job back: its input, its host's launching, or compiling again.

No source stands out in these, so none is blamed, and one process is enough to show them. The figure
is the one that most sources reach. What a few sources lose beyond that is their own fault.
"""

import re
from collections.abc import Sequence
from statistics import median_low

import numpy as np

from xbaton_xspace._analysis.compare.causes import brief, in_ms, title, with_place
from xbaton_xspace._analysis.compare.findings.recompiles import find_shared_recompiling
from xbaton_xspace._analysis.compare.findings.shared_loss import MIN_SHARE, shared_loss
from xbaton_xspace._analysis.compare.matching.stages import first_stage
from xbaton_xspace._analysis.intervals import Floats
from xbaton_xspace._analysis.reduce.communication import may_link_stages
from xbaton_xspace._analysis.reduce.overheads import Loss
from xbaton_xspace._analysis.reduce.profile import Profile
from xbaton_xspace._analysis.reduce.sources import SourceProfile
from xbaton_xspace._analysis.report import Finding
from xbaton_xspace._analysis.rows import reduce_each

# Shares of a step. The profiler itself slows launching, so that must cost more to count.
_MIN_LAUNCH_SHARE, _MIN_HOST_SHARE = 0.08, 0.2
_LOADING = re.compile("load|read", re.IGNORECASE)

_PROFILER_OVERHEAD = (
    "The profiler itself slows launching, above all with Python tracing or shapes, so the job "
    "loses less when it is not profiled."
)
_INPUT_ADVICE = (
    "Prepare batches in the background: give the loader more workers or prefetch further ahead, "
    "and move decoding and preprocessing out of the main thread."
)
_SERVER_ADVICE = " If this is a server that waits for requests there, wrap that in span('idle')."
_LAUNCH_ADVICE = {
    "pytorch": "Launch fewer, larger kernels: use torch.compile or CUDA graphs, a fused optimizer, "
    "or a larger batch.",
    "other": "Launch fewer, larger programs: compile the whole step as one function, or use a "
    "larger batch.",
}


def find_bottlenecks(sources: Sequence[SourceProfile], *, has_fault: bool) -> list[Finding]:
    """Judge one job's sources. `has_fault`: something else is known to be wrong with the job."""
    stepping = [each for each in sources if len(each.profile.steps)]
    if not stepping:
        return []
    # A pipeline's later stages load and compile while they would wait for the first anyway.
    leading = first_stage(stepping)
    found = [
        _input_bound(leading or _loaders(stepping), has_fault=has_fault),
        find_shared_recompiling(stepping, leading or stepping),
        _launch_bound(stepping),
    ]
    return sorted(filter(None, found), key=lambda each: -each.cost_ms)


def _input_bound(sources: Sequence[SourceProfile], *, has_fault: bool) -> Finding | None:
    may_serve = all((each.world_size or 1) == 1 for each in sources)

    def loss_of(profile: Profile) -> Loss:
        # On a CPU, a function that is only named like input may just as well be the job's work.
        trusts_names = profile.has_devices or not has_fault
        # A server may wait for requests in `next_batch`, but hardly in `load_batch`.
        may_idle = may_serve and not _LOADING.search(profile.overheads.likely_input.mark)
        if trusts_names and not (may_idle and _guesses_idle_time(profile)):
            return profile.overheads.likely_input
        return profile.overheads.input

    losses_ns = [loss_of(each.profile).per_step_ns for each in sources]
    shared = shared_loss(sources, reduce_each(_recurring_input_ns, losses_ns) / 1e6)
    if shared.ms < MIN_SHARE * shared.step_ms:
        return None
    profile = shared.source.profile
    loss, mark = loss_of(profile), brief(loss_of(profile).mark, 80)
    who = "The device" if profile.has_devices else "The job"
    evidence = [f"{shared.source.name} spent {in_ms(shared.ms)} a step fetching input"]
    evidence[0] += " while its device had nothing to run." if profile.has_devices else "."
    is_guess = profile.overheads.input.per_step_ns.sum() < loss.per_step_ns.sum() / 2
    if is_guess:
        evidence.append(f"No framework marked that time: {mark} is taken for input by its name.")
    return shared.finding(
        "input_bound",
        f"{who} waits for input for {shared.text}, in {mark}.",
        _INPUT_ADVICE + (_SERVER_ADVICE if is_guess and profile.idle else ""),
        loss.where,
        evidence + shared.spread(),
    )


def _guesses_idle_time(profile: Profile) -> bool:
    """Whether what is named like input may be no more than a server's time between requests."""
    found = profile.overheads
    guessed_ns = (found.likely_input.per_step_ns - found.input.per_step_ns).sum()
    untraced_share = profile.idle.untraced_share if profile.idle else 0
    return bool(untraced_share * profile.steps.lengths_ns.sum() > guessed_ns / 2)


def _recurring_input_ns(per_step_ns: Floats, axis: int) -> Floats:
    """Return the mean, or 0 if one step has nearly all of it, as at an epoch's end: a stall."""
    is_stall = per_step_ns.max(axis) > 0.75 * per_step_ns.sum(axis)
    return np.where(is_stall & (per_step_ns.shape[axis] > 2), 0, per_step_ns.mean(axis))


def _launch_bound(sources: Sequence[SourceProfile]) -> Finding | None:
    shared = shared_loss(sources, np.array([_launch_ms(each.profile) for each in sources]))
    # Of hosts that are equally slow, only the hindmost starves its device. The others' devices wait
    # for it in collectives. So count what it would still lose if it were as quick as most hosts.
    hindmost = max(sources, key=lambda each: _launch_ms(each.profile))
    usual_ms = median_low(each.profile.overheads.dispatch_ms for each in sources)
    own_ms = max(0, hindmost.profile.overheads.dispatch_ms - usual_ms)
    if (left_ms := round(_launch_ms(hindmost.profile) - own_ms, 4)) > shared.ms:
        shared = shared._replace(ms=left_ms, source=hindmost)
    profile = shared.source.profile
    if not (device := profile.device_report) or shared.ms < _MIN_LAUNCH_SHARE * shared.step_ms:
        return None
    evidence = (
        f"On {shared.source.name}, the device computes for {in_ms(device.compute_ms)} a step, and "
        f"for {in_ms(_launch_ms(profile))} has no kernel queued while the host is launching ops."
    )
    return shared.finding(
        "launch_bound",
        f"The device lacks work for {shared.text}, because the host cannot launch ops as fast as "
        "the device runs them.",
        _LAUNCH_ADVICE.get(profile.framework, _LAUNCH_ADVICE["other"]),
        [],
        [evidence, *shared.spread(), _PROFILER_OVERHEAD],
    )


def find_busy_host(sources: Sequence[SourceProfile]) -> Finding | None:
    """Find a device that is idle while its host runs the job's other code, and launches nothing."""
    losses_ns = [each.profile.overheads.host_work.per_step_ns for each in sources]
    shared = shared_loss(sources, reduce_each(np.median, losses_ns) / 1e6)
    profile, where = shared.source.profile, shared.source.profile.overheads.host_work.where
    is_server = profile.idle and (len(sources) > 1 or profile.is_guessed)
    costs = [cost for cost in profile.costs.largest if cost.kind != "op"][:3]
    if shared.ms < _MIN_HOST_SHARE * shared.step_ms or is_server or not costs:
        return None
    parts = [f"{brief(title(cost), 80)} ({in_ms(cost.ms)})" for cost in costs]
    cause = with_place(
        f"as its host queues none, most of all in {brief(title(costs[0]), 80)}", where
    )
    return shared.finding(
        "launch_bound",
        f"The device lacks work for {shared.text}, {cause}.",
        "Move that work to the device or to another thread, or queue more work before it.",
        where,
        [f"With no kernel running, {shared.source.name} is in {', '.join(parts)}."],
    )


def _launch_ms(profile: Profile) -> float:
    return profile.overheads.launch_ms[device.name] if (device := profile.device_report) else 0


def _loaders(sources: Sequence[SourceProfile]) -> Sequence[SourceProfile]:
    """Return the sources or, in a pipeline whose stages are not known, those that fetch input."""
    is_pipeline = all(
        any(may_link_stages(name) for name, _ in each.profile.collectives) for each in sources
    )
    loading = [each for each in sources if each.profile.overheads.fetches]
    return loading if is_pipeline and loading else sources
