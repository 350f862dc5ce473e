"""The process that analyses one session for a coordinator, at low priority.

The argument is the session's folder, and standard input has the manifest as one line. Standard
output gets the summary and the suspects as a line each, and then the gzipped report.
"""

import gc
import gzip
import json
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
_GZIP_LEVEL = 3


def main(run: Path) -> None:
    lower_priority()
    line = sys.stdin.buffer.readline()
    threading.Thread(target=_end_with_the_coordinator, daemon=True).start()
    failpoint("analyst.start")

    from xbaton._model.manifest import Manifest
    from xbaton._traces.sessions import analyse_session
    from xbaton._traces.summary import summary_of
    from xbaton._traces.suspects import suspects_of
    from xbaton_core.status import SetupError
    from xbaton_xspace._analysis.report_encoding import encode_report
    from xbaton_xspace._errors import TraceError

    manifest = Manifest.model_validate_json(line)
    if not manifest.has_ended:  # Summaries hold no cycles, and there may be millions of objects.
        gc.disable()
    try:
        report = analyse_session(manifest, run)
    except (SetupError, TraceError) as error:
        sys.exit(str(error))
    lines = summary_of(report).model_dump_json(), json.dumps(suspects_of(report, manifest))
    sys.stdout.buffer.writelines(f"{line}\n".encode() for line in lines)
    sys.stdout.buffer.write(gzip.compress(encode_report(report), compresslevel=_GZIP_LEVEL))
    sys.stdout.flush()


def lower_priority() -> None:
    """Leave the coordinator a core for its clock probes, and be killed first if memory is short."""
    os.nice(_NICENESS)
    cores = sorted(os.sched_getaffinity(0))
    with suppress(OSError):
        os.sched_setaffinity(0, cores[1:][-_MAX_CORES:] or cores)
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


def _end_with_the_coordinator() -> None:
    """Kill this process group when standard input closes, as it does when its parent exits."""
    os.read(sys.stdin.fileno(), 1)
    os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
    os._exit(0)  # The coordinator waits for our end, and an orderly one takes long.
