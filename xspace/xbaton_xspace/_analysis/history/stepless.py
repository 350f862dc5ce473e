"""Deciding whether a job that counts no steps stands still."""

from collections.abc import Sequence

from xbaton_xspace._analysis.history.jobs import Process
from xbaton_xspace._analysis.history.sightings import see_now
from xbaton_xspace._analysis.reduce.history.pauses import Stillness

_MIN_STILL_NS = 10 * 10**9


def still_since_ns(live: Sequence[Process]) -> int:
    """Since when a job whose pace is not known has stood still, or 0 if nothing shows that it does.

    A healthy loop may be at the same line whenever we look. So one rank must also be waiting for
    others or be disabled, or else use no CPU at all while the ranks are at different lines.
    """
    looks = {each: still for each in live if (still := each.history.stillness)}
    if not live or len(looks) < len(live):
        return 0
    is_still = all(each.has_one_stack for each in looks.values())
    is_still &= any(each.is_blocked for each in looks.values())
    if all(each.history.lacks_hook for each in live):
        return min(each.first_look_ns for each in looks.values()) if is_still else 0
    sightings = list(map(see_now, live))
    waits = [bool(each.busy_groups or each.stack_waits_in) for each in sightings]
    is_held_up = any(each.busy_groups or each.is_disabled for each in sightings)
    is_held_up |= any(waits) and not all(waits)
    has_ranks_apart = live[0].rank is not None and len({each.places for each in sightings}) > 1
    is_held_up |= is_still and has_ranks_apart
    start_ns = max(each.changed_ns for each in looks.values())
    # A process is sampled only once it has used its framework, and so not in a rendezvous.
    ages_ns = (it.taken_ns - _oldest_known_ns(it, looks[it], is_still=is_still) for it in live)
    return start_ns if is_held_up and min(ages_ns) >= _MIN_STILL_NS else 0


def _oldest_known_ns(process: Process, looks: Stillness, *, is_still: bool) -> int:
    """Its last change or, if it has no samples from before and stands still now, its start."""
    is_from_start = is_still and not looks.has_earlier_samples
    return process.history.attached_ns if is_from_start else looks.changed_ns
