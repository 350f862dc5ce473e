"""Noticing ranks that wait far less than the rest, which forbids calling their job healthy."""

from math import sqrt

from xbaton_xspace._analysis.history.jobs import Job, Process

_MIN_GAP, _MIN_SAMPLES = 0.25, 10
# In standard errors. The rank is the most extreme of many, so this is more than usual.
_MIN_SCORE = 4.5


def describe_uneven_waiting(job: Job) -> str | None:
    """Samples are too coarse for a finding, so this only says where a capture should look."""
    waits = {each: seen for each in job.members if len(seen := _waits(each)) >= _MIN_SAMPLES}
    if len(waits) < 2:
        return None
    busiest = min(waits, key=lambda each: sum(waits[each]) / len(waits[each]))
    own = waits.pop(busiest)
    others = [sample for each in waits.values() for sample in each]
    own_share, others_share = sum(own) / len(own), sum(others) / len(others)
    pooled = (sum(own) + sum(others)) / (len(own) + len(others))
    error = sqrt(pooled * (1 - pooled) * (1 / len(own) + 1 / len(others)))
    if others_share - own_share < max(_MIN_GAP, _MIN_SCORE * error):
        return None
    return (
        f"{busiest.name} may hold the others up: it was waiting in {own_share:.0%} of its stack "
        f"samples, and they in {others_share:.0%}. `xbaton capture --steps 10` says why"
    )


def _waits(process: Process) -> list[bool]:
    history = process.history
    return [each.is_waiting for each in history.samples if 0 < history.settled_at_ns <= each.at_ns]
