"""XProf caches what it made of a trace beside it, and does not notice when the trace changes."""

from pathlib import Path

_FOR_THE_TRACE = (".SSTABLE", ".metadata.SSTABLE", ".trie.SSTABLE", ".op_stats_v2.pb")
_FOR_THE_RUN = ("ALL_HOSTS.op_stats_v2.pb", "cache_version.txt")


def clear_xprof_cache(trace: Path) -> None:
    """Call this when `trace` is new or replaced, or XProf goes on showing what was there before."""
    stem = trace.name.removesuffix(".xplane.pb")
    for name in (*(stem + ending for ending in _FOR_THE_TRACE), *_FOR_THE_RUN):
        trace.with_name(name).unlink(missing_ok=True)
