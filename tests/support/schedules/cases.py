"""Drawing a job and a fault from a seed, and measuring what the fault truly costs."""

import random
from dataclasses import dataclass
from operator import attrgetter

from tests.support.schedules import faults, jobs
from tests.support.schedules.faults import Fault
from tests.support.schedules.programs import Run
from tests.support.scoring import HEALTHY, MIN_SLOWDOWN, Truth

_MAX_ATTEMPTS = 50
VARIETIES = {
    "slow_rank": (faults.slow_kernels, faults.slow_host),
    "slow_stage": (faults.heavy_head, faults.wide_stage),
    "uneven_work": (faults.uneven_lengths, faults.moving_collector, faults.uneven_experts),
    "stall": (faults.stall,),
    "slow_network": (faults.slow_group, faults.slow_link),
    "input_bound": (faults.slow_loaders,),
    "launch_bound": (faults.slow_launches,),
    "exposed_communication": (faults.lost_overlap,),
    "recompiling": (faults.all_recompile, faults.one_recompiles),
    HEALTHY: (None,),
}
# The layouts in which a fault can happen, and a trace can tell it from the others.
_FITS = {
    faults.slow_kernels: lambda layout: layout.stage_size > 1,
    faults.slow_host: lambda layout: layout.stage_size > 1,
    faults.heavy_head: lambda layout: layout.pipeline > 1,
    faults.wide_stage: lambda layout: layout.pipeline > 1,
    faults.uneven_lengths: lambda layout: layout.data > 1,
    faults.uneven_experts: lambda layout: layout.expert > 1,
    faults.slow_group: attrgetter("has_several_groups"),
    faults.slow_link: attrgetter("has_several_groups"),
    faults.slow_launches: lambda layout: len(layout.axes) == 1 and layout.data > 1,
    faults.lost_overlap: lambda layout: layout.data > 1 and layout.pipeline == 1,
}


@dataclass(frozen=True)
class Case:
    run: Run
    truth: Truth


def draw(kind, seed, layouts=jobs.SMALL):
    """Return a played run whose fault, if it has one, lengthens the mean step by 10% or more."""
    variety = VARIETIES[kind][seed % len(VARIETIES[kind])]
    fitting = list(filter(_FITS.get(variety), layouts))
    for attempt in range(_MAX_ATTEMPTS):
        chance = random.Random(f"{kind} {seed} {attempt}")
        layout = chance.choice(fitting)
        is_plain = len(layout.axes) == 1 and layout.data > 1 and layout.size <= 8
        is_tiny = variety is faults.slow_launches or (is_plain and chance.random() < 0.1)
        job = faults.visible_in(jobs.draw_job(chance, layout, has_tiny_kernels=is_tiny), variety)
        healthy = Run(job, Fault())
        if variety is None:
            return Case(healthy, Truth(HEALTHY, f"seed {seed}, {job}"))
        if case := _with_fault(healthy, kind, variety, chance, seed):
            return case
    raise RuntimeError(f"no job shows {kind} with seed {seed}")


def _with_fault(healthy, kind, variety, chance, seed):
    """Raise the fault's severity until it costs enough. Return None if the job hides it."""
    job, healthy_ns = healthy.job, healthy.mean_step_ns
    drawn = 0.12 * 6 ** chance.random()
    for severity in drawn, 1.6 * drawn, 2.5 * drawn:
        fault = variety(job, chance, severity, healthy_ns)
        run = Run(job, fault)
        remedied_ns = Run(job, fault.remedy).mean_step_ns if fault.remedy else healthy_ns
        without_ns = remedied_ns if fault.overlaps else healthy_ns
        if (slowdown := run.mean_step_ns / without_ns - 1) >= MIN_SLOWDOWN:
            text = f"seed {seed}, {variety.__name__} +{slowdown:.0%}, {job}"
            gain_ms = (run.mean_step_ns - remedied_ns) / jobs.MS
            return Case(run, Truth(kind, text, fault.ranks, gain_ms, _may_name_nobody(run)))
    return None


def _may_name_nobody(run):
    """A slow link shows only as slow groups, which may have more in common than that one rank."""
    if not run.fault.slow_links:
        return False
    (rank,), layout = run.fault.slow_links, run.job.layout
    shared = set.intersection(*(set(layout.group(axis, rank).ranks) for axis in layout.axes))
    return shared != {rank} or not run.job.names_groups
