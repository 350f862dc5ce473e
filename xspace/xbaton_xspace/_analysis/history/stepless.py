"""Deciding whether a job that counts no steps stands still."""

from collections.abc import Sequence

from xbaton_protos.history_pb2 import Look
from xbaton_xspace._analysis.history.jobs import Process
from xbaton_xspace._analysis.history.sightings import Sighting

_MIN_STILL_NS = 10 * 10**9
_IDLE_CPU_SHARE = 0.02


def still_since_ns(sightings: Sequence[Sighting]) -> int:
    """Since when a job whose pace is not known has stood still, or 0 if nothing shows that it does.

    A healthy loop may be at the same line whenever we look. So one rank must also be waiting for
    others or be disabled, or else use no CPU at all while the ranks are at different lines.
    """
    live = [each.process for each in sightings]
    if not live or any(len(each.history.present) < 2 for each in live):
        return 0
    looks = [each.history.present for each in live]
    is_still = all(look.stack == some[0].stack for some in looks for look in some)
    is_still &= any(map(_is_blocked, looks))
    if all(each.history.lacks_hook for each in live):
        return min(some[0].at_ns for some in looks) if is_still else 0
    waits = [bool(each.busy_groups or each.stack_waits_in) for each in sightings]
    is_held_up = any(each.busy_groups or each.is_disabled for each in sightings)
    is_held_up |= any(waits) and not all(waits)
    has_ranks_apart = live[0].rank is not None and len({tuple(s.places) for s in sightings}) > 1
    is_held_up |= is_still and has_ranks_apart
    start_ns = max(map(_last_change_ns, live))
    # A process is sampled only once it has used its framework, and so not in a rendezvous.
    ages_ns = (each.taken_ns - _oldest_known_ns(each, is_still=is_still) for each in live)
    return start_ns if is_held_up and min(ages_ns) >= _MIN_STILL_NS else 0


def _oldest_known_ns(process: Process, *, is_still: bool) -> int:
    """Its last change or, if it has no samples from before and stands still now, its start."""
    history = process.history
    has_past = bool(history.samples) and history.samples[0].at_ns < history.present[0].at_ns
    return history.attached_at_ns if is_still and not has_past else _last_change_ns(process)


def _is_blocked(looks: Sequence[Look]) -> bool:
    is_idle = looks[-1].cpu_ns - looks[0].cpu_ns <= _IDLE_CPU_SHARE * (
        looks[-1].at_ns - looks[0].at_ns
    )
    return is_idle or all(look.holds_gil for look in looks)


def _last_change_ns(process: Process) -> int:
    """When the process last made a step, began a collective or came to its present place."""
    samples = process.history.samples
    arrived_ns = process.taken_ns
    for sample in reversed(samples):
        if sample.place != samples[-1].place:
            break
        arrived_ns = sample.at_ns
    return max(process.history.moved_at_ns, arrived_ns)
