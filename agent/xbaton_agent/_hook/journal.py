"""The spans, steps and TensorFlow RunMetadata that the job reports during a capture."""

from __future__ import annotations

from _thread import get_native_id
from collections.abc import Iterator, Mapping
from json import dumps

from xbaton_agent._hook.threads import known_threads

OpenSpan = tuple[str, Mapping[str, object], int, int]
"""A span's name, arguments, thread id and start in nanoseconds."""

_MAX_EVENTS = 1_000_000
_MAX_RUN_METADATA_BYTES = 256 * 10**6
_MAX_TEXT_CHARS = 1000
# Encoding JSON holds the GIL, so small batches let the job run in between.
_BATCH_ENTRIES = 500
# The measured memory of an entry. The span had a short name and one argument.
_SPAN_BYTES, _STEP_BYTES = 400, 200


class JournalEntries:
    def __init__(self) -> None:
        self.spans: list[tuple[str, dict[str, object], int, int, int]] = []
        self.steps: list[tuple[int, int, int, int]] = []
        self.run_metadata: list[bytes] = []
        self.threads: dict[int, str] = {}
        self.warnings: list[str] = []

    def as_lines(self) -> Iterator[bytes]:
        if self.threads:
            yield dumps({"threads": self.threads}).encode() + b"\n"
        for kind, entries in ("steps", self.steps), ("spans", self.spans):
            for start in range(0, len(entries), _BATCH_ENTRIES):
                yield dumps({kind: entries[start : start + _BATCH_ENTRIES]}).encode() + b"\n"

    def run_metadata_blocks(self) -> Iterator[bytes]:
        for content in self.run_metadata:
            yield from (len(content).to_bytes(8, "little"), content)


class Journal:
    """Collects entries from any thread. A lock could deadlock a signal handler or forked child."""

    def __init__(self) -> None:
        self.is_open = False
        self.open_spans: dict[object, OpenSpan] = {}
        """Tracked between captures too, so that a capture shows the span in which a job hangs."""
        self._entries = JournalEntries()
        self._run_metadata_bytes = 0

    def open(self) -> None:
        self._entries, self._run_metadata_bytes, self.is_open = JournalEntries(), 0, True

    def close(self, now_ns: int) -> JournalEntries:
        self.is_open = False
        for name, arguments, thread, start_ns in self.open_spans.copy().values():
            self.add_span((name, {**arguments, "finished": "false"}, thread, start_ns), now_ns)
        entries, self._entries = self._entries, JournalEntries()
        return entries

    def size_bytes(self) -> int:
        """Estimate the memory that the entries take."""
        spans, steps = len(self._entries.spans), len(self._entries.steps)
        run_metadata_bytes = min(self._run_metadata_bytes, _MAX_RUN_METADATA_BYTES)
        return spans * _SPAN_BYTES + steps * _STEP_BYTES + run_metadata_bytes

    def add_span(self, opened: OpenSpan, end_ns: int) -> None:
        name, arguments, thread, start_ns = opened
        entries = self._entries
        if len(entries.spans) >= _MAX_EVENTS:
            self.warn(f"only its first {_MAX_EVENTS:,} spans were kept; capture for less time")
            return
        if thread not in entries.threads:
            names = (each.name for each in known_threads() if each.ident == thread)
            entries.threads[thread] = next(names, "thread")
        plain = {key: _plain(value) for key, value in arguments.items()}
        entries.spans.append((str(_plain(name)), plain, thread, start_ns, end_ns))

    def add_step(self, number: int, start_ns: int, end_ns: int) -> None:
        if len(self._entries.steps) < _MAX_EVENTS:
            self._entries.steps.append((number, start_ns, end_ns, get_native_id()))
        else:
            self.warn(f"only its first {_MAX_EVENTS:,} steps are marked; capture for less time")

    def add_run_metadata(self, content: bytes) -> None:
        self._run_metadata_bytes += len(content)
        if self._run_metadata_bytes <= _MAX_RUN_METADATA_BYTES:
            self._entries.run_metadata.append(content)
        else:
            megabytes = _MAX_RUN_METADATA_BYTES // 10**6
            self.warn(f"only its first {megabytes} MB of RunMetadata were kept")

    def warn(self, text: str) -> None:
        if text not in self._entries.warnings:
            self._entries.warnings.append(text)


def _plain(value: object) -> object:
    """Replace an object by its type: printing a tensor blocks, and keeping one holds its memory."""
    if isinstance(value, str):
        return value[:_MAX_TEXT_CHARS]
    if isinstance(value, float) or (isinstance(value, int) and value.bit_length() <= 64):
        return value
    return f"<{type(value).__name__}>"
