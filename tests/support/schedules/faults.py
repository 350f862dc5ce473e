"""What can go wrong with a job. Each function draws one variety of fault, of a given severity.

Severity is roughly the share by which the step grows. The schedule decides what it really costs.
"""

import statistics
from dataclasses import dataclass, field, replace
from itertools import product
from typing import NamedTuple


class Pause(NamedTuple):
    """The host stops launching kernels."""

    cause: str
    """loader, collector, compiler, or the name of one of the job's own functions."""
    duration_ns: float


@dataclass(frozen=True)
class Fault:
    """How a run differs from the healthy job. With the defaults, it does not."""

    ranks: frozenset = frozenset()
    """Those at fault."""
    kernel_factors: dict = field(default_factory=dict)
    """By rank."""
    head_ns: dict = field(default_factory=dict)
    """A further forward kernel after the layers, by stage."""
    widths: dict = field(default_factory=dict)
    """A factor on the layers' size, by stage."""
    pauses: dict = field(default_factory=dict)
    """By step and rank."""
    lengths: dict = field(default_factory=dict)
    """Factors on the linear and the quadratic work, by step, replica and microbatch."""
    expert_loads: dict = field(default_factory=dict)
    """By step and rank."""
    slow_groups: frozenset = frozenset()
    slow_links: frozenset = frozenset()
    """Ranks all of whose transfers are slow."""
    slow_factor: float = 1
    transfer_factor: float = 1
    """On every transfer."""
    op_factor: float = 1
    overlaps: bool = True
    remedy: "Fault | None" = None
    """The run against which the gain is measured, if that is not the healthy job."""


def slow_kernels(job, chance, severity, step_ns):
    ranks = _a_few_ranks(job, chance)
    return Fault(ranks, kernel_factors=dict.fromkeys(ranks, 1 + severity))


def slow_host(job, chance, severity, step_ns):
    ranks, cause = _a_few_ranks(job, chance), chance.choice(("loader", "log_metrics"))
    return Fault(ranks, pauses=_pauses(chance, cause, severity * step_ns, _steps(job), ranks))


def heavy_head(job, chance, severity, step_ns):
    last = job.layout.pipeline - 1
    return Fault(_stage(job, last), head_ns={last: severity * 2 * job.kernel_ns * job.layers})


def wide_stage(job, chance, severity, step_ns):
    stage = chance.randrange(job.layout.pipeline)
    return Fault(_stage(job, stage), widths={stage: 1 + severity})


def uneven_lengths(job, chance, severity, step_ns):
    spread, lengths, even = min(0.9, 1.5 * severity), {}, {}
    for step in _steps(job):
        keys = list(product([step], range(job.layout.data), range(job.microbatches)))
        drawn = [chance.uniform(1 - spread, 1 + spread) for _ in keys]
        lengths |= {key: (each, each**2) for key, each in zip(keys, drawn, strict=True)}
        means = statistics.fmean(drawn), statistics.fmean(each**2 for each in drawn)
        even |= dict.fromkeys(keys, means)
    return Fault(lengths=lengths, remedy=Fault(lengths=even))


def moving_collector(job, chance, severity, step_ns):
    """Each rank collects as often as the others, but at its own time."""
    size, turns, pauses = job.layout.size, [], {}
    for step in _steps(job):
        for _ in range(1 + size // 32):
            turns = turns or chance.sample(range(size), size)
            pauses |= _pauses(chance, "collector", severity * step_ns, [step], [turns.pop()])
    return Fault(pauses=pauses)


def uneven_experts(job, chance, severity, step_ns):
    layout, loads = job.layout, {}
    groups = sorted({layout.group("expert", rank) for rank in range(layout.size)}, key=_first)
    for step, group in product(_steps(job), groups):
        shares = [chance.uniform(0.2, 1) ** min(4, 5 * severity) for _ in group.ranks]
        mean = statistics.fmean(shares)
        loads |= {(step, r): share / mean for r, share in zip(group.ranks, shares, strict=True)}
    return Fault(expert_loads=loads)


def stall(job, chance, severity, step_ns):
    rank, count = chance.randrange(job.layout.size), chance.choice((1, 1, 2))
    steps = chance.sample(range(1, job.steps + 1), count)
    duration_ns = max(2, 1.5 * severity * job.steps / count) * step_ns
    cause = chance.choice(("loader", "upload_logs"))
    return Fault(frozenset([rank]), pauses=_pauses(chance, cause, duration_ns, steps, [rank]))


def slow_group(job, chance, severity, step_ns):
    axis = chance.choice(comparable_axes(job))
    group = job.layout.group(axis, chance.randrange(job.layout.size))
    return Fault(slow_groups=frozenset([group]), slow_factor=1 + 20 * severity)


def slow_link(job, chance, severity, step_ns):
    ranks = frozenset([chance.randrange(job.layout.size)])
    return Fault(ranks, slow_links=ranks, slow_factor=1 + 12 * severity)


def slow_loaders(job, chance, severity, step_ns):
    everyone = range(job.layout.size)
    return Fault(pauses=_pauses(chance, "loader", severity * step_ns, _steps(job), everyone))


def slow_launches(job, chance, severity, step_ns):
    return Fault(op_factor=(1 + severity) * job.kernel_ns / job.op_ns)


def lost_overlap(job, chance, severity, step_ns):
    """A transfer that is hidden costs as much as one that takes no time."""
    return Fault(overlaps=False, remedy=Fault(transfer_factor=0))


def all_recompile(job, chance, severity, step_ns):
    return Fault(pauses=_compilations(job, chance, severity * step_ns, range(job.layout.size)))


def one_recompiles(job, chance, severity, step_ns):
    ranks = frozenset([chance.randrange(job.layout.size)])
    return Fault(ranks, pauses=_compilations(job, chance, severity * step_ns, ranks))


def comparable_axes(job):
    """List the traced axes with several groups. A lone group's normal speed is in no trace."""
    traced = (axis for axis in job.layout.axes if axis != job.untraced_axis)
    return [axis for axis in traced if getattr(job.layout, axis) < job.layout.size]


def visible_in(job, variety):
    """Return the job, with whatever tracing it takes to see this variety of fault at all."""
    if variety is moving_collector:
        return replace(job, has_samples=True)
    if variety in (slow_link, lost_overlap) or (variety is slow_group and not comparable_axes(job)):
        return replace(job, untraced_axis=None)
    return job


def _steps(job):
    """Step 0 warms up, and is not recorded."""
    return range(job.steps + 1)


def _first(group):
    return group.ranks[0]


def _stage(job, stage):
    size = job.layout.stage_size
    return frozenset(range(stage * size, (stage + 1) * size))


def _a_few_ranks(job, chance):
    is_several = job.layout.stage_size >= 8 and chance.random() < 0.4
    count = chance.randint(2, 3) if is_several else 1
    return frozenset(chance.sample(range(job.layout.size), count))


def _pauses(chance, cause, duration_ns, steps, ranks):
    keys = product(steps, sorted(ranks))
    return {key: Pause(cause, duration_ns * chance.uniform(0.92, 1.08)) for key in keys}


def _compilations(job, chance, mean_ns, ranks):
    steps = chance.sample(range(1, job.steps + 1), chance.randint(3, job.steps))
    return _pauses(chance, "compiler", mean_ns * job.steps / len(steps), steps, ranks)
