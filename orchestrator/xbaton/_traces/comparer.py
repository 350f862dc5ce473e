"""The process that compares two stored reports for a daemon.

Standard input has a Task, in MessagePack, and standard output gets an Answer. The daemon imports
this module for those two, so the analysis, which loads NumPy, is imported only as it runs.
"""

import gc
import gzip
import os
import sys
import zlib

import msgspec

_NICENESS = 10
_GZIP_LEVEL = 3


class Task(msgspec.Struct, frozen=True):
    reports: tuple[bytes, bytes]
    """Before and after, as gzipped JSON."""
    session_ids: tuple[str, str]
    threshold: float
    warnings: list[str]


class Answer(msgspec.Struct, frozen=True):
    diff: bytes = b""
    """As gzipped JSON."""
    refusal: str = ""
    """Why there is no diff."""


def answer(task: Task) -> Answer:
    from xbaton._traces.report_json import report_from_json
    from xbaton_core.status import SetupError
    from xbaton_xspace._analysis.diff.comparing import compare
    from xbaton_xspace._analysis.diff.pairs import IncomparableError

    reports = []
    for session_id, packed in zip(task.session_ids, task.reports, strict=True):
        try:
            reports.append(report_from_json(gzip.decompress(packed), f"session {session_id}"))
        except SetupError as error:
            return Answer(refusal=str(error))
        except (EOFError, OSError, zlib.error):
            again = f"`xbaton sessions gather {session_id}` makes it again"
            return Answer(refusal=f"the report of {session_id} is damaged; {again}")
    try:
        changes = compare(reports[0], reports[1], task.threshold, task.warnings)
    except IncomparableError as error:
        return Answer(refusal=str(error))
    return Answer(gzip.compress(msgspec.json.encode(changes), compresslevel=_GZIP_LEVEL))


if __name__ == "__main__":
    os.nice(_NICENESS)
    gc.disable()
    given = msgspec.msgpack.decode(sys.stdin.buffer.read(), type=Task)
    sys.stdout.buffer.write(msgspec.msgpack.encode(answer(given)))
    sys.stdout.flush()
    os._exit(0)  # The daemon waits for our end, and an orderly one takes long.
