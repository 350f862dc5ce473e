"""Removing the cache files that XProf writes beside a trace."""

from pathlib import Path

_TRACE_SUFFIXES = (".SSTABLE", ".metadata.SSTABLE", ".trie.SSTABLE", ".op_stats_v2.pb")
_RUN_FILES = ("ALL_HOSTS.op_stats_v2.pb", "cache_version.txt")


def clear_xprof_cache(trace: Path) -> None:
    """Call this after writing `trace`. XProf does not notice changes, and would show old data."""
    stem = trace.name.removesuffix(".xplane.pb")
    for name in (*(stem + ending for ending in _TRACE_SUFFIXES), *_RUN_FILES):
        trace.with_name(name).unlink(missing_ok=True)
