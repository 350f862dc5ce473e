"""Traces with a known straggler, and analyses that can be held up or broken."""

import gzip

import psutil

from tests.support.failpoints import NORMAL_PRIORITY, doing_at
from tests.support.waiting import wait_for

_STEPS = 20


def without_analyses(folder):
    """The environment of a daemon whose analyst gives a made-up verdict, and imports nothing.

    Its report is only the summary again, so commands that print a verdict need real analyses.
    """
    summary = b'{"verdict": "unknown", "headline": "Made up."}\n'
    output = summary + b"[]\n" + gzip.compress(summary)
    action = f"os.write(1, {output!r}); os._exit(0)"
    return doing_at(folder, "analyst.start", action, prelude=NORMAL_PRIORITY)


class Pace:
    """An `alter` for a fake server. Its trace gets one-op steps. `step_ms` can be changed."""

    def __init__(self, step_ms):
        self.step_ms = step_ms

    def __call__(self, space):
        plane = space.planes[0]
        plane.event_metadata[1].name = "train"
        plane.stat_metadata[1].name = "step_num"
        plane.stat_metadata[2].id, plane.stat_metadata[2].name = 2, "_r"
        plane.event_metadata[2].id, plane.event_metadata[2].name = 2, "aten::mm"
        del plane.lines[0].events[:]
        step_ps = self.step_ms * 10**9
        for n in range(_STEPS):
            event = plane.lines[0].events.add(
                metadata_id=1, offset_ps=n * step_ps, duration_ps=step_ps
            )
            event.stats.add(metadata_id=1, int64_value=n)
            event.stats.add(metadata_id=2, int64_value=1)
            plane.lines[0].events.add(metadata_id=2, offset_ps=n * step_ps, duration_ps=step_ps)


def paced_hosts(fake, *paces):
    return [fake(host=f"w{n}", alter=pace) for n, pace in enumerate(paces)]


class Hindrance:
    """Under `env`, each analysis runs whatever was last `set` when it reaches a failpoint."""

    HANG = "import time; time.sleep(600)"

    def __init__(self, folder, place="session.analyse", *, keeps_priority=False):
        self._folder = folder / "hindrance"
        self._folder.mkdir()
        self.set("")
        action = (
            f"here = {str(self._folder)!r}; statement = open(here + '/statement').read(); "
            "open(f'{here}/{os.getpid()}.pid', 'w').close(); exec(statement)"
        )
        prelude = "" if keeps_priority else NORMAL_PRIORITY
        self.env = doing_at(folder, place, action, prelude=prelude)

    def set(self, statement):
        (self._folder / "statement").write_text(statement)

    def next_analyst(self):
        (mark, *_) = wait_for(lambda: list(self._folder.glob("*.pid")))
        mark.unlink()
        return psutil.Process(int(mark.stem))


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def report_of(daemon, session_id):
    """The reply, once it is no longer 409."""
    path = f"sessions/{session_id}/analysis"
    return wait_for(lambda: (reply := daemon.http("GET", path)).status != 409 and reply)
