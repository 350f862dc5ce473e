"""Moving a Kineto trace onto a session's clock, for PyTorch's own tools.

Changing `baseTimeNanoseconds` would be cheaper, but Holistic Trace Analysis reads `ts` alone, and
older traces have no base. So every `ts` is rewritten, and the rest of the text is copied.
"""

import gzip
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, groupby
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from xbaton_core.heap import reuse_freed_memory
from xbaton_core.text import format_microseconds
from xbaton_xspace._format.columns import Ints
from xbaton_xspace._format.wire_columns import ByteColumn, join
from xbaton_xspace._importing.json_numbers import NumberCutter
from xbaton_xspace._importing.kineto.categories import DOUBLE_ARGUMENTS, SIGNED_ARGUMENTS
from xbaton_xspace._importing.templates import TIME, Templates
from xbaton_xspace._importing.text_stream import open_text
from xbaton_xspace._importing.trace_json import EVENTS, Member, Run, TraceJson, nanoseconds

_TS = re.compile(r'"ts"\s*:\s*([-+.\deE]+)')
_CUTTER = NumberCutter((), SIGNED_ARGUMENTS, DOUBLE_ARGUMENTS)
_FOUR_DIGITS = np.array([b"%04d" % number for number in range(10_000)])
_FRACTIONS = np.array([b".%03d" % number for number in range(1000)])


def write_corrected(
    source: Path,
    output: BinaryIO,
    offset_ns: int,
    *,
    more_members: Mapping[str, object] | None = None,
    more_events: Sequence[str] = (),
) -> None:
    """Write the trace gzipped, `offset_ns` earlier, and as valid JSON even if it was damaged.

    `source` may be gzipped. The output is deterministic. `more_events` are JSON texts to append.
    """
    reuse_freed_memory()
    with (
        open_text(source) as stream,
        gzip.GzipFile("", "wb", compresslevel=3, fileobj=output, mtime=0) as packed,
    ):
        packed.write(b"{\n")
        for key, value in (more_members or {}).items():
            packed.write(f"{json.dumps(key)}: {json.dumps(value)},\n".encode())
        packed.writelines(_corrected(TraceJson(stream), offset_ns, more_events))


def _corrected(
    document: TraceJson, offset_ns: int, more_events: Sequence[str]
) -> Iterator[bytes | memoryview]:
    templates = Templates(learn=_has_cut_ts, can_share=_has_cut_ts)
    separator = ""
    for is_events, items in groupby(document, lambda it: isinstance(it, Run) or it.key == EVENTS):
        if is_events:
            yield f'{separator}"{EVENTS}": ['.encode()
            runs = (_shifted_run(it, templates, offset_ns) for it in items if isinstance(it, Run))
            appended = (memoryview(f",\n{text}".encode()) for text in more_events)
            for number, text in enumerate(chain(runs, appended)):
                yield text if number else text[1:]
            yield b"\n]"
        else:
            yield (separator + _members(items)).encode()
        separator = ",\n"
    yield b"\n}\n"


def _members(items: Iterable[Member | Run]) -> str:
    return ",\n".join(f"{json.dumps(it.key)}: {it.text}" for it in items if isinstance(it, Member))


def _has_cut_ts(event: object) -> bool:
    return isinstance(event, dict) and event.get("ts") is TIME


def _shifted_run(run: Run, templates: Templates, offset_ns: int) -> memoryview:
    """Return the events, each after a comma."""
    batch, texts = _CUTTER.cut(run), run.texts
    for index in np.flatnonzero(templates.identify(batch) == 0).tolist():
        texts[index] = _shifted(run.decode(index), bytes(texts[index]).decode(), offset_ns).encode()
    # Zero means that the time is unknown, and must stay recognisable.
    times_ns = batch.times_ns[0]
    (starts, ends), whole = batch.ts_places * (times_ns != 0), ByteColumn.of(texts)
    before = ByteColumn(whole.octets, whole.starts, starts)
    after = ByteColumn(whole.octets, whole.starts + ends, whole.sizes - ends)
    shifted = _microseconds(times_ns - offset_ns).only_where(times_ns != 0)
    return join(b",\n", before, shifted, after).octets.data


def _microseconds(times_ns: Ints) -> ByteColumn:
    """Do what `format_microseconds` does, for a column."""
    whole_us, fractions = np.divmod(abs(times_ns), 1000)
    # Each row has a spare cell for the sign, 16 digits, and the fraction.
    cells = np.empty((len(times_ns), 6), "S4")
    for place in range(4):
        cells[:, 4 - place] = _FOUR_DIGITS[whole_us // 10_000**place % 10_000]
    cells[:, 5] = _FRACTIONS[fractions]
    octets, is_negative = cells.reshape(-1).view(np.uint8), times_ns < 0
    sizes = 1 + np.searchsorted(10 ** np.arange(1, 16), whole_us, "right") + is_negative
    starts = 24 * np.arange(len(times_ns)) + 20 - sizes
    octets[starts[is_negative]] = ord("-")
    return ByteColumn(octets, starts, sizes + 4 * (fractions > 0))


def _shifted(event: Any, text: str, offset_ns: int) -> str:  # noqa: ANN401
    """Shift an event whose `ts` is not plain to see."""
    with suppress(KeyError, TypeError, ValueError):
        if at_ns := nanoseconds(event["ts"]):
            shifted = format_microseconds(at_ns - offset_ns)
            if text.count('"ts"') == 1 and (match := _TS.search(text)):
                return f"{text[: match.start(1)]}{shifted}{text[match.end(1) :]}"
            others = {key: value for key, value in event.items() if key != "ts"}
            rest = json.dumps(others, default=float)[1:]
            return f'{{"ts": {shifted}{", " if others else ""}{rest}'
    return text
