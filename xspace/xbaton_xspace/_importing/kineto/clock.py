"""Moving a Kineto trace onto a session's clock, for PyTorch's own tools.

Changing `baseTimeNanoseconds` would be cheaper, but Holistic Trace Analysis reads `ts` alone, and
older traces have no base. So every `ts` is rewritten, and the rest of the text is copied.
"""

import gzip
import io
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, groupby
from pathlib import Path
from typing import Any, BinaryIO

from xbaton_core.text import format_microseconds
from xbaton_xspace._importing.text_stream import open_text
from xbaton_xspace._importing.trace_json import EVENTS, TraceJson, nanoseconds

_TS = re.compile(r'"ts"\s*:\s*([-+.\deE]+)')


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
    with (
        open_text(source) as stream,
        gzip.GzipFile("", "wb", compresslevel=3, fileobj=output, mtime=0) as packed,
        io.TextIOWrapper(packed, "utf-8", newline="") as text,
    ):
        text.write("{\n")
        for key, value in (more_members or {}).items():
            text.write(f"{json.dumps(key)}: {json.dumps(value)},\n")
        text.writelines(_corrected(TraceJson(stream), offset_ns, more_events))


def _corrected(document: TraceJson, offset_ns: int, more_events: Sequence[str]) -> Iterator[str]:
    separator = ""
    for is_event, items in groupby(document, lambda item: item[0] in (None, EVENTS)):
        if is_event:
            yield f'{separator}"{EVENTS}": ['
            events = (_shifted(value, text, offset_ns) for key, value, text in items if not key)
            for n, text in enumerate(chain(events, more_events)):
                yield f"{',' if n else ''}\n{text}"
            yield "\n]"
        else:
            yield separator + ",\n".join(f"{json.dumps(key)}: {text}" for key, _, text in items)
        separator = ",\n"
    yield "\n}\n"


def _shifted(event: Any, text: str, offset_ns: int) -> str:  # noqa: ANN401
    with suppress(KeyError, TypeError, ValueError):
        # Zero means that the time is unknown, and must stay recognisable.
        if at_ns := nanoseconds(event["ts"]):
            shifted = format_microseconds(at_ns - offset_ns)
            if text.count('"ts"') == 1 and (match := _TS.search(text)):
                return f"{text[: match.start(1)]}{shifted}{text[match.end(1) :]}"
            others = {key: value for key, value in event.items() if key != "ts"}
            rest = json.dumps(others, default=float)[1:]
            return f'{{"ts": {shifted}{", " if others else ""}{rest}'
    return text
