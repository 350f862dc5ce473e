"""Injecting faults into a real process, at the failpoints that the source names."""

import os
import re
import signal
import tempfile
from functools import cache
from pathlib import Path

from tests.support.paths import ROOT

_LISTENER = """
import os, signal, sys
def listen(event, arguments, left=[{times}]):
    if event == "xbaton.failpoint" and arguments[0] == {name!r} and left[0]:
        left[0] -= 1
        {action}
sys.addaudithook(listen)
"""
ALWAYS = -1
# Without this, a daemon's analyses starve on a busy machine.
NORMAL_PRIORITY = "import os; os.nice = lambda increment: 0\n"


@cache
def known_failpoints():
    sources = "".join(path.read_text() for path in ROOT.glob("[!.]*/xbaton*/**/*.py"))
    return set(re.findall(r'failpoint(?:\(|", )"([\w.]+)"', sources))


def preloading(folder, code):
    """The environment of a process that first runs this Python."""
    place = Path(tempfile.mkdtemp(prefix="fault-", dir=folder))
    (place / "sitecustomize.py").write_text(code)
    path = os.pathsep.join(filter(None, [str(place), os.environ.get("PYTHONPATH")]))
    return {"PYTHONPATH": path}


def listener(name, action, times=1):
    """Python that runs the one-line `action` the first `times` that a failpoint is reached."""
    assert name in known_failpoints(), f"the source has no failpoint {name!r}"
    return _LISTENER.format(name=name, action=action, times=times)


def doing_at(folder, name, action, times=1, prelude=""):
    """The environment of a process with that listener. `action` may raise."""
    return preloading(folder, prelude + listener(name, action, times))


def dying_at(folder, name, number=signal.SIGKILL):
    return doing_at(folder, name, f"signal.raise_signal({int(number)})")
