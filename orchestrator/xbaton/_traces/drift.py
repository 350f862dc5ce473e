"""From the clock readings in a manifest to the drift that is left in each source's file."""

from xbaton._model.manifest import HostRecord, Manifest, SourceRecord
from xbaton_core.status import SourceKind
from xbaton_xspace._merge.editing.edits import Drift

_TRUSTED = "the capture was told to trust the clocks"


def drifts_of(manifest: Manifest) -> dict[str, Drift | str]:
    """Map each source's name to its drift, or to the reason why that cannot be corrected."""
    return {
        source.name: _TRUSTED if manifest.policy.trust_clocks else _drift_of(source, host)
        for host in manifest.hosts
        for source in host.sources
    }


def _drift_of(source: SourceRecord, host: HostRecord) -> Drift | str:
    if source.own_clock_bound_ns and source.kind is SourceKind.PROFILER:
        return "it has a clock of its own, and only its host's was read before and after"
    before, after = host.clock_before, host.clock_after
    if not before or host.clock_offset_ns is None or host.clock_bound_ns is None:
        return "its clock is unmeasured"
    if not after or after.taken_ns <= before.taken_ns:
        return "its clock was not read again after the window"
    if not before.combined(after, after.taken_ns):
        return "its clock stepped during the session"
    bound_ns = max(each.distance_ns(each.middle_ns) for each in (before, after))
    if bound_ns > host.clock_bound_ns:
        return "a reading of its clock is too rough to improve on the one offset"
    rate = (after.middle_ns - before.middle_ns) / (after.taken_ns - before.taken_ns)
    ahead_ns = before.middle_ns - host.clock_offset_ns
    return Drift(before.taken_ns, ahead_ns, rate, bound_ns + source.own_clock_bound_ns)
