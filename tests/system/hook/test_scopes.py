"""Looking where the job's threads are, which must not crash the interpreter."""

import gc
import json
import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest

from xbaton_agent._hook.frameworks.scopes import StaleScopes
from xbaton_agent._hook.refusal import NoTraceError

# Each collection lets the other threads leave their frames, as freeing a tensor does.
AMID_COLLECTIONS = """
import gc, os, threading, time
from xbaton_agent._hook.frameworks.scopes import StaleScopes

def descend(depth):
    return descend(depth - 1) if depth else time.sleep(0.0002)

def serve():
    while True:
        descend(400)
        time.sleep(0.0002)

for _ in range(3):
    threading.Thread(target=serve).start()
looker, scopes = threading.get_ident(), StaleScopes(None)
gc.callbacks.append(lambda *_: threading.get_ident() == looker and time.sleep(0.0005))
gc.set_threshold(1)
for _ in range(300):
    scopes.note_stop()
os._exit(0)
"""


def test_a_garbage_collection_cannot_strike_while_we_look():
    command = [sys.executable, "-X", "faulthandler", "-c", AMID_COLLECTIONS]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("choice", [gc.enable, gc.disable])
def test_the_job_keeps_its_choice_of_collecting_garbage(request, choice):
    request.addfinalizer(gc.enable)
    choice()
    StaleScopes(None).note_stop()
    assert gc.isenabled() == (choice is gc.enable)


def test_without_the_gil_only_a_thread_that_ended_or_came_to_us_has_moved_on(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "_is_gil_enabled", lambda: False, raising=False)
    monkeypatch.delattr(sys, "_current_frames")
    profiler = SimpleNamespace(record_function=type("Scope", (), {}))
    scopes = StaleScopes(SimpleNamespace(autograd=SimpleNamespace(profiler=profiler)))
    release = threading.Event()
    other = threading.Thread(target=release.wait, daemon=True)
    other.start()
    scopes.note_stop()
    events = [
        {"ph": "X", "name": name, "pid": 1, "tid": thread, "args": {"finished": False}}
        for name, thread in [("step", threading.get_native_id()), ("collective", other.native_id)]
    ]
    (tmp_path / "trace.json").write_text(json.dumps(events))
    with (tmp_path / "trace.json").open() as trace:
        scopes.learn_from(trace.fileno())
    with pytest.raises(NoTraceError, match="collective has been running"):
        scopes.require_closed()
    release.set()
    other.join()
    scopes.require_closed()
