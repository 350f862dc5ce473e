"""The Python API's four functions. docs/python.md describes them."""

import sys
import threading
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from xbaton._library import arguments, tasks
from xbaton._library.arguments import Duration, FilePath
from xbaton._library.child import in_child
from xbaton._library.errors import Error, first_lines
from xbaton._library.results import (
    Capture,
    Diff,
    Report,
    capture_of,
    diff_of,
    origin_of,
    place_of,
    report_of,
)
from xbaton._model.manifest import Policy, State

if TYPE_CHECKING:
    from xbaton._model.options.models import ProfileOptions, RemoteProfilerSessionManagerOptions


def capture(
    addresses: str | Iterable[str] | None = None,
    *,
    duration: Duration | None = None,
    steps: int | None = None,
    first_step: int | None = None,
    out: FilePath | None = None,
    wait: Duration | None = None,
    fetch: Literal["all", "suspects", "none"] = "all",
    job_budget: str | int | None = None,
    labels: Mapping[str, object] | None = None,
    options: "FilePath | Mapping[str, object] | ProfileOptions | RemoteProfilerSessionManagerOptions | None" = None,  # noqa: E501
    token: str | None = None,
    tls_ca: FilePath | None = None,
    tls_cert: FilePath | None = None,
    tls_key: FilePath | None = None,
    tls_server_name: str | None = None,
) -> Capture:
    """Capture hosts at one instant onto one timeline, as `xbaton capture` does.

    `addresses` are such as "w0", "node[01-64]:8471" or "k8s://ml/app=train", and by default this
    machine's agent. Give a `duration` such as "500ms" (by default 2 s), or a number of `steps`.
    With the duration "0" it records until it is interrupted, and then returns.

    If some hosts fail the result's `state` is "partial", and if all do Error is raised. A
    KeyboardInterrupt stops the recording, and is raised once the traces are stored.
    """
    if duration is not None and (steps is not None or first_step is not None):
        raise Error("give either duration, or steps and first_step")
    if steps is None and first_step is not None:
        steps = arguments.STEPS_FROM_FIRST
    policy = Policy(
        steps=0 if steps is None else arguments.count_of("steps", steps, range(1, 2**32)),
        first_step=0
        if first_step is None
        else arguments.count_of("first_step", first_step, range(1, 2**53)),
        wait_ms=0 if wait is None else arguments.milliseconds_of("wait", wait),
        fetch=arguments.fetch_mode_of(fetch),
        job_budget_bytes=None
        if job_budget is None
        else arguments.bytes_of("job_budget", job_budget),
    )
    options_file, overrides = arguments.options_of(options)
    if steps or duration is not None:
        overrides["duration_ms"] = arguments.milliseconds_of("duration", 0 if steps else duration)
    is_open_ended = duration is not None and not overrides["duration_ms"]
    if is_open_ended and threading.current_thread() is not threading.main_thread():
        raise Error("duration: 0 records until an interrupt, which only the main thread can get")
    request = tasks.Request(
        arguments.addresses_of(addresses),
        policy,
        options_file,
        overrides | _destination(out),
        arguments.labels_of(labels),
        arguments.credentials_of(token, tls_cert, tls_key, tls_ca, tls_server_name),
    )
    return _run(request)


def diagnose(
    addresses: str | Iterable[str] | None = None,
    *,
    since: Duration = "10m",
    out: FilePath | None = None,
    fetch: Literal["all", "suspects", "none"] = "all",
    labels: Mapping[str, object] | None = None,
    token: str | None = None,
    tls_ca: FilePath | None = None,
    tls_cert: FilePath | None = None,
    tls_key: FilePath | None = None,
    tls_server_name: str | None = None,
) -> Report:
    """Say why a job hangs, stalled, slowed down or died, as `xbaton diagnose` does.

    It reads the history that agents keep, as far back as `since`, and starts no profiler. The
    report's `notes` name the hosts that gave none, and if all did Error is raised.
    """
    if not 0 < (since_ms := arguments.milliseconds_of("since", since)) <= arguments.MAX_SINCE_MS:
        raise Error("since: must be more than 0 and at most 24h, the most that an agent can keep")
    request = tasks.Request(
        arguments.addresses_of(addresses),
        Policy(since_ms=since_ms, fetch=arguments.fetch_mode_of(fetch)),
        None,
        _destination(out),
        arguments.labels_of(labels),
        arguments.credentials_of(token, tls_cert, tls_key, tls_ca, tls_server_name),
    )
    return _run(request).report


def analyze(traces: FilePath | Iterable[FilePath] | Capture | Report) -> Report:
    """Say what slows a job down, and where its time goes, as `xbaton analyze` does.

    `traces` is a capture, a session's folder, a log folder for its newest session, one or more
    trace files, a folder of flight-recorder dumps, or a report that was saved as JSON.
    """
    if isinstance(traces, Capture | Report):
        return traces.report if isinstance(traces, Capture) else traces
    is_list = isinstance(traces, Iterable) and not isinstance(traces, str | bytes)
    given = list(traces) if is_list else [traces]  # type: ignore[arg-type]
    if not (paths := tuple(_existing("traces", each) for each in given)):
        raise Error("traces: the list is empty")
    return report_of(*in_child(partial(tasks.analyse, paths)).unwrap())


def diff(
    before: FilePath | Capture | Report,
    after: FilePath | Capture | Report,
    *,
    threshold: str = "5%",
) -> Diff:
    """Say what became slower between two captures, as `xbaton diff` does.

    The result is `regressed` if a step grew by more than `threshold`, beyond the noise.
    """
    fraction = arguments.fraction_of("threshold", threshold)
    compare = partial(tasks.compare, _side("before", before), _side("after", after), fraction)
    return diff_of(*in_child(compare).unwrap())


def _run(request: tasks.Request) -> Capture:
    hook = sys.modules.get("xbaton_agent._hook.calls")  # If any, it may be of an older release.
    if getattr(hook, "is_stepping_thread", lambda: False)():
        raise Error(
            "this thread makes the job's steps, so the job would stand still for the whole "
            "session; make the call from another thread, and go on training"
        )
    outcome = in_child(partial(tasks.run_session, request))
    if isinstance(ended := outcome.value, Error):
        raise outcome.interrupt or ended
    manifest, result = ended.manifest, capture_of(ended)
    if manifest.location:
        with suppress(Error):  # It is raised again if the report is asked for.
            _ = manifest.has_data and result.report  # While the traces are still on this disk.
        in_child(partial(tasks.remove_uploaded, ended)).unwrap()
    has_failed = manifest.state not in (State.COMPLETE, State.PARTIAL)
    is_stop = ended.was_open_ended and isinstance(outcome.interrupt, KeyboardInterrupt)
    if outcome.interrupt and (has_failed or not is_stop):
        if manifest.has_data:
            outcome.interrupt.add_note(f"What was recorded is in {place_of(ended)}")
        raise outcome.interrupt
    if has_failed:
        raise Error("\n  ".join([f"session {manifest.id} failed:", *first_lines(result.errors)]))
    return result


def _destination(out: FilePath | None) -> dict[str, object]:
    return {} if out is None else {"repository_path": arguments.text_of_path("out", out)}


def _existing(name: str, value: object) -> Path:
    path = arguments.path_of(name, value)
    try:
        path.stat()
    except OSError as error:
        raise Error(f"{name}: {path} cannot be read ({error.strerror})") from None
    return path


def _side(name: str, value: FilePath | Capture | Report) -> tasks.Analysed | Path:
    if isinstance(value, Capture | Report):
        return (report := analyze(value)), origin_of(report)
    return _existing(name, value)
