"""The process that does a daemon's jobs on stored traces, one at a time and at low priority.

The argument is a scratch folder, which the process removes as it ends. Jobs come on standard input
and answers go to standard output. The process ends as soon as its input closes.
"""

import os
import pickle
import shutil
import sys
import threading
import traceback
from pathlib import Path
from queue import SimpleQueue

from xbaton._daemon.viewing.jobs import LENGTH, Crash, framed
from xbaton._traces.analyst import lower_priority
from xbaton_core.failpoints import failpoint
from xbaton_core.heap import trim_heap


def main(scratch: Path) -> None:
    lower_priority()
    jobs: SimpleQueue[bytes] = SimpleQueue()
    threading.Thread(target=_receive, args=(jobs, scratch), daemon=True).start()
    output = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever a library prints must not get among the answers.

    from xbaton._daemon.viewing.work import Workbench

    workbench = Workbench(scratch)
    while True:
        job = pickle.loads(jobs.get())
        try:
            failpoint("viewer.job")
            output.write(framed(workbench.do(job)))
        except Exception:  # noqa: BLE001  The daemon logs it.
            output.write(framed(Crash(traceback.format_exc())))
        output.flush()
        trim_heap()


def _receive(jobs: "SimpleQueue[bytes]", scratch: Path) -> None:
    while len(header := sys.stdin.buffer.read(LENGTH.size)) == LENGTH.size:
        jobs.put(sys.stdin.buffer.read(*LENGTH.unpack(header)))
    shutil.rmtree(scratch, ignore_errors=True)
    os._exit(0)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
