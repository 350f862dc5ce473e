"""Finding what holds a whole job back: its input, its host's launching, or compiling again.

No source stands out in these, so none is blamed, and one process is enough to show them. The figure
is the one that most sources reach. What a few sources lose beyond that is their own fault.
"""

import re
from collections.abc import Callable, Sequence
from statistics import median_low
from typing import NamedTuple

import numpy as np

from xbaton_core.text import plural
from xbaton_xspace._analysis.compare.causes import brief, in_ms, title, with_place
from xbaton_xspace._analysis.compare.cohorts import numbers_agree
from xbaton_xspace._analysis.intervals import Floats
from xbaton_xspace._analysis.reduce.communication import is_point_to_point, may_link_stages
from xbaton_xspace._analysis.reduce.overheads import Loss
from xbaton_xspace._analysis.reduce.profile import Profile
from xbaton_xspace._analysis.reduce.sources import SourceProfile, names_of
from xbaton_xspace._analysis.report import Finding

# Shares of a step. The profiler itself slows launching, so that must cost more to count.
_MIN_SHARE, _MIN_LAUNCH_SHARE, _MIN_HOST_SHARE = 0.05, 0.08, 0.2
# A step counts as one with compilation if that took this share of it.
_COMPILING_SHARE = 0.01
_MAX_LISTED_STEPS = 100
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
_COMPILE_ADVICE = {
    "pytorch": "Run with TORCH_LOGS=recompiles to see which guard fails. Pad inputs to a few "
    "shapes, or mark the dimension that varies as dynamic.",
    "other": "Pad inputs to a few shapes, keep static arguments constant, and jit each function "
    "only once. In JAX, JAX_EXPLAIN_CACHE_MISSES=1 says what changed.",
}


class _Shared(NamedTuple):
    """A loss that more than half of the sources reach."""

    ms: float
    source: SourceProfile
    """The source that loses just that much."""
    step_ms: float
    evidence: list[str]

    def describe(self, loss_ms: float) -> str:
        share = min(1, loss_ms / self.step_ms)
        return f"{in_ms(loss_ms)} a step ({share:.0%} of {in_ms(self.step_ms)})"


def find_bottlenecks(sources: Sequence[SourceProfile], *, has_fault: bool) -> list[Finding]:
    """Judge one job's sources. `has_fault`: something else is known to be wrong with the job."""
    stepping = [each for each in sources if len(each.profile.steps)]
    if not stepping:
        return []
    # A pipeline's later stages load and compile while they would wait for the first anyway.
    leading = _first_stage(stepping)
    most_recompile = _share(stepping, recurring_compile_ms).ms > 0
    found = [
        _input_bound(leading or _loaders(stepping), has_fault=has_fault),
        _recompiling(leading or stepping) if most_recompile else None,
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

    shared = _share(sources, lambda profile: _recurring_input_ms(loss_of(profile).per_step_ns))
    if shared.ms < _MIN_SHARE * shared.step_ms:
        return None
    profile = shared.source.profile
    loss, mark = loss_of(profile), brief(loss_of(profile).mark, 80)
    who = "The device" if profile.has_devices else "The job"
    evidence = [f"{shared.source.name} spent {in_ms(shared.ms)} a step fetching input"]
    evidence[0] += " while its device had nothing to run." if profile.has_devices else "."
    is_guess = profile.overheads.input.per_step_ns.sum() < loss.per_step_ns.sum() / 2
    if is_guess:
        evidence.append(f"No framework marked that time: {mark} is taken for input by its name.")
    return Finding(
        kind="input_bound",
        sources=[],
        cost_ms=shared.ms,
        gain_ms=shared.ms,
        steps=[],
        where=loss.where,
        text=f"{who} waits for input for {shared.describe(shared.ms)}, in {mark}.",
        advice=_INPUT_ADVICE + (_SERVER_ADVICE if is_guess and profile.idle else ""),
        evidence=evidence + shared.evidence,
    )


def _guesses_idle_time(profile: Profile) -> bool:
    """Whether what is named like input may be no more than a server's time between requests."""
    found = profile.overheads
    guessed_ns = (found.likely_input.per_step_ns - found.input.per_step_ns).sum()
    untraced_share = profile.idle.untraced_share if profile.idle else 0
    return bool(untraced_share * profile.steps.lengths_ns.sum() > guessed_ns / 2)


def _recurring_input_ms(per_step_ns: Floats) -> float:
    """Return the mean, or 0 if one step has nearly all of it, as at an epoch's end: a stall."""
    is_stall = len(per_step_ns) > 2 and per_step_ns.max() > 0.75 * per_step_ns.sum()
    return 0 if is_stall else float(per_step_ns.mean()) / 1e6


def _recompiling(sources: Sequence[SourceProfile]) -> Finding | None:
    shared = _share(sources, recurring_compile_ms)
    if (
        not shared.ms
        or (cost_ms := _compile_cost_ms(sources, shared)) < _MIN_SHARE * shared.step_ms
    ):
        return None
    profile = shared.source.profile
    loss, steps = profile.overheads.compilation, compiling_steps(profile)
    count = f"{len(steps):,} of {plural(len(profile.steps), 'step')}"
    each = in_ms(float(loss.per_step_ns[steps].mean()) / 1e6)
    evidence = f"{shared.source.name} lost {each} in each of them, in {brief(loss.mark, 80)}."
    return Finding(
        kind="recompiling",
        sources=[],
        cost_ms=cost_ms,
        gain_ms=cost_ms,
        steps=profile.steps.labels[steps].tolist()[:_MAX_LISTED_STEPS],
        where=loss.where,
        text=f"The job compiles again in {count}, which costs {shared.describe(cost_ms)}.",
        advice=compile_advice(profile),
        evidence=[evidence, *shared.evidence],
    )


def compile_advice(profile: Profile) -> str:
    return _advice_for(profile, _COMPILE_ADVICE)


def compiling_steps(profile: Profile) -> list[int]:
    compiles = profile.overheads.compile_ns > _COMPILING_SHARE * profile.steps.lengths_ns
    return np.flatnonzero(compiles).tolist()


def recurring_compile_ms(profile: Profile) -> float:
    """Return the mean, or 0 for one burst. A new shape often takes two steps to settle."""
    steps = compiling_steps(profile)
    is_burst = len(steps) < 2 or (steps[-1] - steps[0] == 1 and len(profile.steps) > 2)
    return 0 if is_burst else float(profile.overheads.compile_ns.mean()) / 1e6


def _compile_cost_ms(sources: Sequence[SourceProfile], shared: _Shared) -> float:
    """Ranks in lock-step that compile in different steps each make all the others wait."""
    if len(sources) < 2 or not numbers_agree(sources):
        return shared.ms
    numbers = np.concatenate([each.profile.steps.labels for each in sources])
    losses_ms = [each.profile.overheads.compile_ns / 1e6 for each in sources]
    capped_ms = [each * (shared.ms / max(shared.ms, each.mean())) for each in losses_ms]
    known, step_of = np.unique(numbers, return_inverse=True)
    longest_ms = np.zeros(len(known))
    np.maximum.at(longest_ms, step_of, np.concatenate(capped_ms))
    return round(float(longest_ms.mean()), 4)


def _launch_bound(sources: Sequence[SourceProfile]) -> Finding | None:
    shared = _share(sources, _launch_ms)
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
    return Finding(
        kind="launch_bound",
        sources=[],
        cost_ms=shared.ms,
        gain_ms=shared.ms,
        steps=[],
        where=[],
        text=f"The device lacks work for {shared.describe(shared.ms)}, because the host cannot "
        "launch ops as fast as the device runs them.",
        advice=_advice_for(profile, _LAUNCH_ADVICE),
        evidence=[evidence, *shared.evidence, _PROFILER_OVERHEAD],
    )


def find_busy_host(sources: Sequence[SourceProfile]) -> Finding | None:
    """Find a device that is idle while its host runs the job's other code, and launches nothing."""
    shared = _share(sources, lambda it: float(np.median(it.overheads.host_work.per_step_ns)) / 1e6)
    profile, where = shared.source.profile, shared.source.profile.overheads.host_work.where
    is_server = profile.idle and (len(sources) > 1 or profile.is_guessed)
    costs = [cost for cost in profile.costs.largest if cost.kind != "op"][:3]
    if shared.ms < _MIN_HOST_SHARE * shared.step_ms or is_server or not costs:
        return None
    parts = [f"{brief(title(cost), 80)} ({in_ms(cost.ms)})" for cost in costs]
    cause = with_place(
        f"as its host queues none, most of all in {brief(title(costs[0]), 80)}", where
    )
    return Finding(
        kind="launch_bound",
        sources=[],
        cost_ms=shared.ms,
        gain_ms=shared.ms,
        steps=[],
        where=where,
        text=f"The device lacks work for {shared.describe(shared.ms)}, {cause}.",
        advice="Move that work to the device or to another thread, or queue more work before it.",
        evidence=[f"With no kernel running, {shared.source.name} is in {', '.join(parts)}."],
    )


def _launch_ms(profile: Profile) -> float:
    return profile.overheads.launch_ms[device.name] if (device := profile.device_report) else 0


def _share(sources: Sequence[SourceProfile], loss_ms: Callable[[Profile], float]) -> _Shared:
    ranked = sorted(((loss_ms(each.profile), each) for each in sources), key=lambda it: it[0])
    ms, source = ranked[(len(ranked) - 1) // 2]
    (least_ms, _), (most_ms, _) = ranked[0], ranked[-1]
    spread = f"{names_of(sources)} lose from {in_ms(least_ms)} to {in_ms(most_ms)} a step to it."
    evidence = [spread] if in_ms(least_ms) != in_ms(most_ms) else []
    return _Shared(round(ms, 4), source, _working_step_ms(source.profile), evidence)


def _working_step_ms(profile: Profile) -> float:
    """Return the mean step, without the time that a server has marked as idle."""
    step_ns, idle = float(profile.steps.lengths_ns.mean()), profile.idle
    marked_ns = float(idle.per_step_ns.mean()) - idle.untraced_share * step_ns if idle else 0
    return max(1, step_ns - marked_ns) / 1e6


def _first_stage(sources: Sequence[SourceProfile]) -> list[SourceProfile]:
    """Return a pipeline's first stage, whose steps begin with a send, or else nobody."""
    first = [each for each in sources if _sends_first(each.profile)]
    return first if len(first) <= len(sources) / 2 else []


def _sends_first(profile: Profile) -> bool:
    calls, names = profile.calls.intervals, [each.name for each in profile.calls.kinds]
    transfers = calls[np.array(list(map(is_point_to_point, names)), bool)[calls.labels]]
    firsts = np.searchsorted(transfers.starts_ns, profile.steps.starts_ns)
    kinds = transfers.labels[firsts[firsts < len(transfers)]].tolist()
    return 2 * sum("send" in names[each] for each in kinds) > len(profile.steps)


def _loaders(sources: Sequence[SourceProfile]) -> Sequence[SourceProfile]:
    """Return the sources or, in a pipeline whose stages are not known, those that fetch input."""
    is_pipeline = all(
        any(may_link_stages(name) for name, _ in each.profile.collectives) for each in sources
    )
    loading = [each for each in sources if each.profile.overheads.fetches]
    return loading if is_pipeline and loading else sources


def _advice_for(profile: Profile, by_framework: dict[str, str]) -> str:
    return by_framework.get(profile.framework, by_framework["other"])
