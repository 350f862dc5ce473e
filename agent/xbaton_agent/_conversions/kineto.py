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

_BASE = re.compile(rb'"baseTimeNanoseconds": *(\d+)')
_STEPS = re.compile(rb'"%s": *(\{[^}]*\})' % KINETO_STEPS.encode())


def convert(
    output: BinaryIO, *, kineto: Path, offset_ns: int, rank: int | None, world_size: int | None
) -> None:
    with kineto.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as text:
        steps = list(_step_events(text, offset_ns))
        lacks_rank = rank is not None and text.find(b'"distributedInfo"') < 0
    info = {"rank": rank} | ({"world_size": world_size} if world_size else {})
    members = {"distributedInfo": info} if lacks_rank else {}
    write_corrected(kineto, output, offset_ns, more_members=members, more_events=steps)


def _step_events(text: mmap.mmap, offset_ns: int) -> Iterator[str]:
    if not (found := _STEPS.search(text)) or text.find(b'"ProfilerStep#') >= 0:
        return
    hook_steps, base = json.loads(found[1]), _BASE.search(text)
    zero_ns = offset_ns + (int(base[1]) if base else 0)
    for number, start_ns, end_ns, thread in hook_steps["steps"]:
        yield (
            f'{{"ph": "X", "cat": "user_annotation", "name": "ProfilerStep#{number}", '
            f'"pid": {hook_steps["pid"]}, "tid": {thread}, '
            f'"ts": {format_microseconds(start_ns - zero_ns)}, '
            f'"dur": {format_microseconds(max(0, end_ns - start_ns))}, "args": {{}}}}'
        )
