"""The process that analyses one session for the daemon, at low priority.

The argument is the session's folder, and standard input has the manifest as one line. Standard
output gets the summary as one line, and then the gzipped report.
"""

import gzip
import os
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path

from xbaton_core.failpoints import failpoint

_NICENESS = 10
# Each core gets a worker with a source in memory, and a container sees all cores of its node.
_MAX_CORES = 8


def main(run: Path) -> None:
    _lower_priority()
    line = sys.stdin.buffer.readline()
    threading.Thread(target=_end_with_the_daemon, daemon=True).start()
    failpoint("analyst.start")

    from xbaton._model.manifest import Manifest
    from xbaton._traces.analysing import analyse_session
    from xbaton._traces.report_json import report_to_json
    from xbaton._traces.summary import summary_of
    from xbaton_xspace._errors import TraceError

    try:
        report = analyse_session(Manifest.model_validate_json(line), run)
    except TraceError as error:
        sys.exit(str(error))
    sys.stdout.buffer.write(f"{summary_of(report).model_dump_json()}\n".encode())
    sys.stdout.buffer.write(gzip.compress(report_to_json(report).encode(), compresslevel=6))


def _lower_priority() -> None:
    """Leave the daemon a core for its clock probes, and be killed first if memory is short."""
    os.nice(_NICENESS)
    cores = sorted(os.sched_getaffinity(0))
    with suppress(OSError):
        os.sched_setaffinity(0, cores[1:][-_MAX_CORES:] or cores)
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


def _end_with_the_daemon() -> None:
    """Kill this process group when standard input closes, as it does when the daemon exits."""
    os.read(sys.stdin.fileno(), 1)
    os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
