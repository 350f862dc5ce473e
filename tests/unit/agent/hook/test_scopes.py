"""Looking where the job's threads are, which must not crash the interpreter."""

import gc
import json
import sys
import threading
from types import SimpleNamespace

import pytest

from xbaton_agent._hook.frameworks.scopes import StaleScopes
from xbaton_agent._hook.refusal import NoTraceError


def test_no_garbage_is_collected_while_frames_are_read(monkeypatch):
    """Python 3.11 crashes if a collection there lets another thread leave its frame."""
    collecting = []
    monkeypatch.setattr(sys, "_current_frames", lambda: collecting.append(gc.isenabled()) or {})
    StaleScopes(None).note_stop()
    assert collecting == [False]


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
    monkeypatch.setattr("xbaton_agent._hook.frameworks.scopes.sleep", lambda _: None)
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
