"""Indexing traces for their timelines, wherever they are stored, and keeping the latest indexes."""

import asyncio
import shutil
from collections import OrderedDict
from contextlib import suppress
from pathlib import Path

from xbaton._storage.bucket import Bucket, StorageError
from xbaton._traces.places import StoredTrace
from xbaton_core.files import scratch_folder
from xbaton_core.text import format_bytes
from xbaton_xspace._analysis.reduce.sources import AnalysisInput
from xbaton_xspace._errors import TraceError
from xbaton_xspace._timeline.index import SPARE_BYTES, Index, build_index

# An index takes disk space and a file descriptor, but memory only for its names.
_MAX_KEPT, _MAX_KEPT_BYTES = 64, 2 * 10**9


class UnavailableError(Exception):
    """A trace cannot be had now. The message is whole sentences."""


def index_or_cause(subject: AnalysisInput, scratch: Path | None = None) -> Index | str:
    """Return a trace's index, or what is wrong with the trace. Raise UnavailableError."""
    try:
        return build_index(subject, scratch)
    except TraceError as error:
        return f"Its trace cannot be shown: {error}."
    except OSError as error:
        raise UnavailableError(f"Its trace cannot be indexed: {error.strerror}.") from None


def local_path(trace: StoredTrace, scratch: Path, gather: str) -> Path:
    """Return a trace's file, downloading it to `scratch` if need be. Raise UnavailableError."""
    if trace.path.exists():
        return trace.path
    if not trace.bucket_url:
        raise UnavailableError(
            f"Its trace is gone from the daemon's data folder, or is in another replica's. "
            f"`{gather}` fetches what the agents still hold. With `storage`, every replica can "
            "read every trace."
        )
    require_room(scratch, trace.size_bytes)
    try:
        asyncio.run(Bucket(trace.bucket_url).download(trace.key, path := scratch / trace.path.name))
    except (StorageError, OSError) as error:
        raise UnavailableError(f"Its trace cannot be downloaded: {error}.") from None
    return path


def require_room(folder: Path, size_bytes: int) -> None:
    if size_bytes > (left_bytes := max(0, shutil.disk_usage(folder).free - SPARE_BYTES)):
        needed, left = format_bytes(size_bytes), format_bytes(left_bytes)
        raise UnavailableError(f"This needs {needed} of the daemon's disk, which can spare {left}.")


class Indexes:
    """The indexes of the traces that were last asked for, in nameless files in `scratch`."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._kept: OrderedDict[StoredTrace, Index | str] = OrderedDict()

    def of(self, traces: dict[str, StoredTrace | str], gather: str) -> dict[str, Index | str]:
        """Return each trace's index, or why it has none. A sentence is passed on."""
        for trace in traces.values():
            with suppress(KeyError):
                self._kept.move_to_end(trace)  # type: ignore[arg-type]
        return {
            name: each if isinstance(each, str) else self._index(each, gather, len(traces))
            for name, each in traces.items()
        }

    def _index(self, trace: StoredTrace, gather: str, in_use: int) -> Index | str:
        if trace in self._kept:
            return self._kept[trace]
        try:
            with scratch_folder(self._scratch) as folder:
                subject = AnalysisInput(trace.source, local_path(trace, folder, gather))
                self._kept[trace] = index = index_or_cause(subject, self._scratch)
        except UnavailableError as error:  # It is not kept, since the next try may succeed.
            return str(error)
        while len(self._kept) > in_use and self._is_too_full():
            self._kept.popitem(last=False)
        return index

    def _is_too_full(self) -> bool:
        sizes = [each.size_bytes for each in self._kept.values() if isinstance(each, Index)]
        return len(self._kept) > _MAX_KEPT or sum(sizes) > _MAX_KEPT_BYTES
