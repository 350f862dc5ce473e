"""PyTorch's own trace, moved onto the session's clock and completed for PyTorch's tools.

Those tools tell traces apart by `distributedInfo`, which a process without a process group lacks,
and find steps by the `ProfilerStep#N` spans that only a profiler with a schedule writes.
"""

import json
import mmap
import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from xbaton_agent._hook.wire import KINETO_STEPS
from xbaton_core.text import format_microseconds
from xbaton_xspace._importing.kineto.clock import write_corrected

_BASE_KEY, _STEPS_KEY = b'"baseTimeNanoseconds":', b'"%s":' % KINETO_STEPS.encode()
_BASE, _STEPS = re.compile(_BASE_KEY + rb" *(\d+)"), re.compile(_STEPS_KEY + rb" *(\{[^}]*\})")
_BLOCK_BYTES = 8 << 20


def convert(
    output: BinaryIO, *, kineto: Path, offset_ns: int, rank: int | None, world_size: int | None
) -> None:
    with kineto.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as text:
        steps = list(_step_events(text, offset_ns))
        lacks_rank = rank is not None and _find(text, b'"distributedInfo"') == len(text)
    info = {"rank": rank} | ({"world_size": world_size} if world_size else {})
    members = {"distributedInfo": info} if lacks_rank else {}
    write_corrected(kineto, output, offset_ns, more_members=members, more_events=steps)


def _find(text: mmap.mmap, wanted: bytes) -> int:
    """Return the place of `wanted`, or the text's length. Keep few pages mapped meanwhile."""
    for start in range(0, len(text), _BLOCK_BYTES):
        if (at := text.find(wanted, start, start + _BLOCK_BYTES + len(wanted))) >= 0:
            return at
        text.madvise(mmap.MADV_DONTNEED)
    return len(text)


def _step_events(text: mmap.mmap, offset_ns: int) -> Iterator[str]:
    found = _STEPS.search(text, _find(text, _STEPS_KEY))
    if not found or _find(text, b'"ProfilerStep#') < len(text):
        return
    hook_steps, base = json.loads(found[1]), _BASE.search(text, _find(text, _BASE_KEY))
    zero_ns = offset_ns + (int(base[1]) if base else 0)
    for number, start_ns, end_ns, thread in hook_steps["steps"]:
        yield (
            f'{{"ph": "X", "cat": "user_annotation", "name": "ProfilerStep#{number}", '
            f'"pid": {hook_steps["pid"]}, "tid": {thread}, '
            f'"ts": {format_microseconds(start_ns - zero_ns)}, '
            f'"dur": {format_microseconds(max(0, end_ns - start_ns))}, "args": {{}}}}'
        )
