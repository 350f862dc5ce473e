"""The scratch file in which a session's summaries wait for the analysis.

Thousands of hosts append to the one file. Each record is two lengths, a source's name and its
summary. The file goes when the session ends: only the report is kept.
"""

import struct
import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

# `remove_unfinished` takes a file of such a name for the leftover of a crash.
_NAME = ".xbaton-summaries.part"
_LENGTHS = struct.Struct("<II")


class SummaryFile:
    def __init__(self, run: Path) -> None:
        self._path = run / _NAME
        self._size_bytes = 0
        self._lock = threading.Lock()

    def append(self, summaries: Mapping[str, bytes]) -> None:
        """Add summaries by their sources' names, all or none. Raise OSError."""
        named = ((name.encode(), summary) for name, summary in summaries.items())
        records = b"".join(
            _LENGTHS.pack(len(name), len(data)) + name + data for name, data in named
        )
        with self._lock, self._path.open("ab") as file:
            if file.tell() != self._size_bytes:  # The last write broke off.
                file.truncate(self._size_bytes)
            file.write(records)
            file.flush()
            self._size_bytes += len(records)

    def __iter__(self) -> Iterator[tuple[str, bytes]]:
        with suppress(FileNotFoundError), self._path.open("rb") as file:
            while len(header := file.read(_LENGTHS.size)) == _LENGTHS.size:
                name_bytes, summary_bytes = _LENGTHS.unpack(header)
                name, summary = file.read(name_bytes), file.read(summary_bytes)
                if len(summary) == summary_bytes:
                    yield name.decode(), summary

    def remove(self) -> None:
        with suppress(OSError):
            self._path.unlink()
