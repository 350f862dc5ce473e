"""What the job itself tells us during a capture: spans, steps and TensorFlow's RunMetadata."""

from __future__ import annotations

from _thread import get_native_id
from json import dumps

from xbaton_agent._hook.threads import known_threads

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping

    OpenSpan = tuple[str, Mapping[str, object], int, int]
    """Its name, arguments, thread and start."""

_MAX_EVENTS = 1_000_000
_MAX_RUN_METADATA_BYTES = 256 * 10**6
_MAX_TEXT = 1000
# Encoding holds the interpreter's lock, so the job gets it back after each batch.
_BATCH = 500
# As measured, for a span with a short name and one argument.
_SPAN_BYTES, _STEP_BYTES = 400, 200


class Entries:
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
            for start in range(0, len(entries), _BATCH):
                yield dumps({kind: entries[start : start + _BATCH]}).encode() + b"\n"

    def run_metadata_blocks(self) -> Iterator[bytes]:
        for content in self.run_metadata:
            yield from (len(content).to_bytes(8, "little"), content)


class Journal:
    """Written from any thread without a lock, which a fork or a signal handler could find held."""

    def __init__(self) -> None:
        self.is_open = False
        self.open_spans: dict[object, OpenSpan] = {}
        """Kept also between captures, so that a span around a hang shows."""
        self._entries = Entries()
        self._run_metadata_bytes = 0

    def open(self) -> None:
        self._entries, self._run_metadata_bytes, self.is_open = Entries(), 0, True

    def close(self, now_ns: int) -> Entries:
        self.is_open = False
        for name, arguments, thread, start_ns in self.open_spans.copy().values():
            self.add_span((name, {**arguments, "finished": "false"}, thread, start_ns), now_ns)
        entries, self._entries = self._entries, Entries()
        return entries

    def size_bytes(self) -> int:
        """About how much memory its entries take."""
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
    """Printing a tensor would wait for its device, and keeping it would hold its memory."""
    if isinstance(value, str):
        return value[:_MAX_TEXT]
    if isinstance(value, float) or (isinstance(value, int) and value.bit_length() <= 64):
        return value
    return f"<{type(value).__name__}>"
