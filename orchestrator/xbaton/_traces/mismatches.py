"""The differences in how two sessions were captured, which a diff would take for the job's."""

from xbaton._model.manifest import Manifest

_TRACER_LEVELS = "host_tracer_level", "device_tracer_level", "python_tracer_level"


def capture_mismatches(before: Manifest | None, after: Manifest | None) -> list[str]:
    """Return the warnings for a comparison. A side that is no session has no manifest."""
    if not (before and after):
        return []
    if before.id == after.id:
        return [f"both sides are session {before.id}"]
    warnings = []
    if before.group and after.group and before.group != after.group:
        warnings.append(f"the sessions are of different groups, {before.group} and {after.group}")
    old, new = (each.options.get("profiler_options", {}) for each in (before, after))
    changes = [
        f"{name} went from {old[name]} to {new[name]}"
        for name in _TRACER_LEVELS
        if name in old and name in new and old[name] != new[name]
    ]
    if changes:
        warnings.append(f"{' and '.join(changes)}, which changes what the profiler itself costs")
    return warnings
