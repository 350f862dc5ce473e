"""Noticing ranks that wait far less than the rest, which forbids calling their job healthy."""

from math import sqrt

from xbaton_xspace._analysis.history.jobs import Job

_MIN_GAP, _MIN_SAMPLES = 0.25, 10
# In standard errors. The rank is the most extreme of many, so this is more than usual.
_MIN_SCORE = 4.5


def describe_uneven_waiting(job: Job) -> str | None:
    """Samples are too coarse for a finding, so this only says where a capture should look."""
    sampled = [each for each in job.members if each.history.settled_samples >= _MIN_SAMPLES]
    if len(sampled) < 2:
        return None
    busiest = min(sampled, key=lambda it: it.history.waiting_samples / it.history.settled_samples)
    own, own_waits = busiest.history.settled_samples, busiest.history.waiting_samples
    others = sum(each.history.settled_samples for each in sampled) - own
    others_waits = sum(each.history.waiting_samples for each in sampled) - own_waits
    own_share, others_share = own_waits / own, others_waits / others
    pooled = (own_waits + others_waits) / (own + others)
    error = sqrt(pooled * (1 - pooled) * (1 / own + 1 / others))
    if others_share - own_share < max(_MIN_GAP, _MIN_SCORE * error):
        return None
    return (
        f"{busiest.name} may hold the others up: it was waiting in {own_share:.0%} of its stack "
        f"samples, and they in {others_share:.0%}. `xbaton capture --steps 10` says why"
    )
