"""Naming and ordering lines, from the metadata events of a Chrome trace."""

import re
from collections.abc import Hashable
from functools import lru_cache
from typing import Any

from xbaton_core.text import natural_key
from xbaton_xspace._format.builder import TraceBuilder

PYTHON, ASYNC = "python", "async"

# Kineto puts its own marks under these pids, and threads of an unknown process under 0.
_NOT_PROCESSES = frozenset({"Spans", "Traces", "", 0, -1, None})
_NUMBER = re.compile(r"(?:stream )?(0|-?[1-9][0-9]{0,19})")


def thread_of(event: dict[str, Any]) -> tuple[Hashable, Hashable]:
    """Return the pid and tid. Old Kineto writes 7 in a flow, and "7" or "stream 7" in a span."""
    pid, tid = event.get("pid"), event.get("tid")
    return (
        _as_number(pid) if type(pid) is str else pid,
        _as_number(tid) if type(tid) is str else tid,
    )


@lru_cache(4096)
def _as_number(text: str) -> int | str:
    return int(match[1]) if (match := _NUMBER.fullmatch(text)) else text


class LineNames:
    def __init__(self) -> None:
        self._names: dict[tuple[Hashable, ...], str] = {}
        self._sort_indexes: dict[tuple[Hashable, ...], int] = {}
        self.process_labels: dict[Hashable, str] = {}

    def add(self, event: dict[str, Any]) -> None:
        owner, _, what = event["name"].partition("_")
        key = thread_of(event)[: 1 if owner == "process" else 2]
        if owner in ("process", "thread") and what == "name":
            self._names[key] = str(event["args"]["name"]).strip()
        elif owner in ("process", "thread") and what == "sort_index":
            self._sort_indexes[key] = int(event["args"]["sort_index"])
        elif owner == "process" and what == "labels":
            self.process_labels[key[0]] = str(event["args"]["labels"])

    def apply(self, trace: TraceBuilder) -> None:
        """Name and sort the lines. A host line's key is (pid, tid), plus a tag for a side line."""
        for plane in trace.planes.values():
            keys = [key for key, line in plane.lines.items() if line.events]
            threads = sorted((key for key in keys if isinstance(key, tuple)), key=self._sort_key)
            others = sorted((key for key in keys if isinstance(key, str)), key=natural_key)
            named = {(key[0], self._thread_name(key)) for key in threads}
            processes = {key[0] for key in threads} - _NOT_PROCESSES
            has_several = len(processes) > 1 or len(named) > len({name for _, name in named})
            for key in threads:
                prefix = f"{self._process_name(key)}: " if has_several else ""
                plane.lines[key].name = prefix + self._thread_name(key)
            plane.lines = {key: plane.lines[key] for key in (*threads, *others)}

    def _thread_name(self, key: tuple[Hashable, ...]) -> str:
        if key[2:] == (PYTHON,):
            return f"{self._thread_name(key[:2])} Python"
        if key[2:]:
            return f"{key[3]} (async)".lstrip()
        if isinstance(key[1], str):
            return self._names.get(key) or key[1] or "Marks"
        return self._names.get(key) or f"thread {key[1] or 0!s}"

    def _process_name(self, key: tuple[Hashable, ...]) -> str:
        name, pid = self._names.get(key[:1]), key[0]
        return name or pid if isinstance(pid, str) else f"{name or 'process'} {pid!s}"

    def _sort_key(self, key: tuple[Hashable, ...]) -> tuple[Any, ...]:
        pid, tid = key[:2]
        return (
            isinstance(pid, str) and pid in _NOT_PROCESSES,
            self._sort_indexes.get(key[:1], 0),
            natural_key(str(pid)),
            ASYNC in key[2:],
            self._sort_indexes.get(key[:2], 0),
            natural_key(str(tid)),
            len(key),
        )
