"""Detecting that a job made no progress at the end of its capture, which no whole step shows."""

from collections import defaultdict
from collections.abc import Sequence

from xbaton_core.text import format_ns
from xbaton_xspace._analysis.reduce.sources import SourceProfile, names_of
from xbaton_xspace._analysis.report import Finding

_MIN_HANG_NS = 10**9
_MIN_HANG_STEPS = 5
_MAX_PLACES = 3


def find_hang(sources: Sequence[SourceProfile]) -> Finding | None:
    """Return a finding, unless these may be servers, which are also silent while nobody asks."""
    profiles = [each.profile for each in sources]
    must_move = any(each.collectives or (len(each.steps) and not each.idle) for each in profiles)
    if not (must_move and (text := describe_hang(sources))):
        return None
    still_ms = round(min(each.inactivity.min_ns for each in profiles) / 1e6, 4)
    advice = "If it still stands, `xbaton diagnose` says which rank the others wait for, and where."
    return Finding("hang", [], still_ms, [], [], f"{text[0].upper()}{text[1:]}.", advice)


def describe_hang(sources: Sequence[SourceProfile]) -> str | None:
    """If no source makes progress, say where each is stuck. Those not waiting come first."""
    still_ns = min((source.profile.inactivity.min_ns for source in sources), default=0)
    if not _is_too_long(still_ns, sources):
        return None
    places = defaultdict(list)
    for source in sources:
        places[source.profile.inactivity.is_waiting, source.profile.inactivity.place].append(source)
    ordered = sorted(places.items(), key=lambda item: (item[0][0], len(item[1])))
    where = "; ".join(
        f"{names_of(there)} {'waiting ' * is_waiting}{place}"
        for (is_waiting, place), there in ordered[:_MAX_PLACES]
        if place
    )
    text = f"nothing moved in the last {format_ns(still_ns)}, so the job may hang"
    return f"{text} ({where})" if where else text


def describe_unexplained_end(sources: Sequence[SourceProfile]) -> str | None:
    """Describe a final silence that could be a hang, but also the profiler's time to stop."""
    silent_ns = min((source.profile.inactivity.max_ns for source in sources), default=0)
    if describe_hang(sources) or not _is_too_long(silent_ns, sources):
        return None
    return (
        f"the last {format_ns(silent_ns)} of the traces hold no events, which is taken for the "
        "time that the profiler needed to stop"
    )


def _is_too_long(still_ns: int, sources: Sequence[SourceProfile]) -> bool:
    if still_ns < _MIN_HANG_NS:
        return False
    steps_ns = (int(each.profile.steps.lengths_ns.max(initial=0)) for each in sources)
    return still_ns >= _MIN_HANG_STEPS * max(steps_ns, default=0)
