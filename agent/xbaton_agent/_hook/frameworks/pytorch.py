"""Recording PyTorch, through the private functions beneath its profiler classes.

Those functions check nothing, and each of these uses has crashed a job:

1. Stopping a capture of all threads while they run ops. So if one thread makes the steps, only that
   thread is recorded. Otherwise we switch collection off, and pause, before we stop.
2. A scope that opens under one profiler and closes under the next. See scopes.py.
3. Overlapping with the job's own profiler. We stop ours first. If we cannot, we discard our trace.
4. Exiting with the profiler on. The hook stops it at exit.
5. Stopping one thread's profiler from another thread, or letting the thread end with it on. So the
   recorded thread stops the profiler itself, at the latest as that thread ends.
6. Signals. We use none, and the job's may interrupt us anywhere. See ../interruptions.py.
7. Exiting a process that was forked after a capture. See _skip_destructors_at_exit.
8. Tracing Python calls while other threads run. The tracer reads all their frames as it starts, and
   is freed as it stops, even if a thread is about to call it. See frames.py.
9. Starting or stopping where PyTorch is about to restore the thread's state, as it does within a
   backward pass. See optimizers.py. If PyTorch drops the profiler anyway, we never export.
"""

from __future__ import annotations

import os
import sys
from contextlib import nullcontext
from json import dumps
from time import monotonic_ns, sleep

from xbaton_agent._hook.frameworks.base import Framework, unused_options, wants_device
from xbaton_agent._hook.frameworks.cupti import Cupti
from xbaton_agent._hook.frameworks.frames import long_gil_turns, no_collections, no_new_collections
from xbaton_agent._hook.frameworks.optimizers import has_is_compiling, is_safe_place
from xbaton_agent._hook.frameworks.scopes import StaleScopes
from xbaton_agent._hook.interruptions import is_interruption
from xbaton_agent._hook.refusal import NoTraceError, job_is_profiling
from xbaton_agent._hook.scratch import open_for_agent
from xbaton_agent._hook.threads import OneShotEvent, get_ident, start_thread
from xbaton_agent._hook.wire import KINETO, KINETO_STEPS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any

    from xbaton_agent._hook.frameworks.base import Options, StopContext

_DRAIN_S = 0.02
_MAX_STEPS_IN_JSON = 100_000
_MAX_START_NS = 60 * 10**9
_DETAILS = ("record_shapes", "profile_memory", "with_flops")
_ALL_THREADS = "torch.all_threads"
_KEYS = (_ALL_THREADS, *(f"torch.{name}" for name in _DETAILS))
_NOT_IN_PYTORCH = ("include_dataset_ops", "trace_options", "enable_multipass", "override_hostname")
_DROPPED_ERROR = (
    "PyTorch dropped its profiler, as it does within a future's callback; if a step ends there, "
    "call xbaton_agent.step() in the training loop itself"
)


class PyTorch(Framework):
    name = "pytorch"
    prefers_steps = True
    export_factor = 7.0

    def __init__(self, stop_for_job: Callable[[], None], profiler: Any) -> None:
        super().__init__(stop_for_job)
        self._torch: Any = sys.modules["torch"]
        self._profiler = profiler
        self._scopes, self._cupti = StaleScopes(self._torch), Cupti(self._torch)
        self._is_on = self._has_run = self._traces_calls = False
        self._is_inherited = False
        """This process was forked while our profiler was on."""
        self._forward_hook: Any = None
        self._owner: int | None = None
        """The one thread that is recorded, unless all are."""
        self._device: str | None = None
        self._job_is_profiling = False
        """Set just before the job's own profiler starts."""
        self._job_has_kineto = False
        self._was_overlapped = False
        """The job's own profiler started while ours was still on."""
        for name in "_prepare_profiler", "_enable_profiler":
            setattr(profiler, name, self.wrap_job_start(getattr(profiler, name)))
        profiler._disable_profiler = self.wrap_job_stop(profiler._disable_profiler)

    def wrap_job_start(self, start: Callable[..., object]) -> Callable[..., object]:
        """Wrap a function that starts the job's own profiler, so that ours stops first."""

        def guarded(*arguments: object, **keywords: object) -> object:
            before, self._job_is_profiling = self._job_is_profiling, True
            try:
                self._stop_for_job()
                self._drop_inherited()
                self._was_overlapped |= self._is_on
                if not before:
                    self._scopes.close_for_job()
                self._job_has_kineto = True
                return start(*arguments, **keywords)
            except BaseException:
                self._job_is_profiling = self._job_has_kineto = before
                self._set_flag()
                raise

        return guarded

    def wrap_job_stop(self, stop: Callable[[], object]) -> Callable[[], object]:
        def guarded() -> object:
            try:
                return stop()
            finally:
                self._scopes.note_job_stop()
                self._job_is_profiling = self._job_has_kineto = False
                self._set_flag()

        return guarded

    def is_in_use(self) -> bool:
        return bool(self.rank_and_world_size() or self._device_in_use())

    def uses_device(self) -> bool:
        return bool(self._device_in_use() or "torch_xla.core.xla_model" in sys.modules)

    def device_peak_bytes(self, *, on_stepping_thread: bool) -> int:
        # This holds the GIL while it waits for the allocator, which a step may keep for long.
        if not (on_stepping_thread and (device := self._device_in_use())):
            return 0
        module = getattr(self._torch, device)
        return int(max(map(module.max_memory_allocated, range(module.device_count()))))

    def rank_and_world_size(self) -> tuple[int, int] | None:
        c10d = sys.modules.get("torch.distributed.distributed_c10d")
        group = getattr(getattr(c10d, "_world", None), "default_pg", None)
        return None if group is None else (group.rank(), group.size())

    def check(self) -> None:
        # PyTorch's flag also shows a profiler that started before a fork, or before `attach()`.
        if self._job_is_profiling or getattr(self._profiler, "_is_profiler_enabled", False):
            raise job_is_profiling()
        self._scopes.require_closed()

    def can_start_here(self) -> bool:
        return is_safe_place(self._torch)

    def start(self, options: Options, *, on_stepping_thread: bool) -> list[str]:
        advanced = options["advanced_configuration"]
        alone = on_stepping_thread and not advanced.get(_ALL_THREADS)
        details = {name: True for name in _DETAILS if advanced.get(f"torch.{name}")}
        details.update({"with_stack": True} if options["python_tracer_level"] else {})
        warnings = unused_options(options, _NOT_IN_PYTORCH, "PyTorch")
        warnings += (f"PyTorch has no setting {key[:80]}" for key in advanced if key not in _KEYS)
        if details and not alone:
            warnings.append(
                f"{' and '.join(details)} stayed off, being unsafe while all threads are recorded"
            )
            details = {}
        device = self._device_in_use() if wants_device(options) else None
        if options["device_type"] in ("TPU", "PLUGGABLE_DEVICE"):
            warnings.append(f"device_type {options['device_type']} does not apply to PyTorch")
            device = None
        if not (options["host_tracer_level"] or device):
            raise NoTraceError("empty", "host_tracer_level is 0, and no device is to be traced")
        settings = self._profiler.profile(
            use_kineto=True,
            use_cpu=bool(options["host_tracer_level"]),
            experimental_config=self._config(all_threads=not alone, plain=not details),
            **({"use_device": device} if device else {}),
            **details,
        )
        scopes = self._torch._C._profiler.RecordScope
        chosen = {scopes.USER_SCOPE} if options["host_tracer_level"] == 1 else set()
        self._has_run, self._was_overlapped, self._device = True, False, device
        self._owner = get_ident() if alone else None
        self._traces_calls = "with_stack" in details
        if self._traces_calls:
            with no_new_collections(), long_gil_turns(), self._torch._C.DisableTorchFunction():
                self._enable(settings, chosen)
        else:
            self._enable(settings, chosen)
        self._set_flag()
        return warnings

    def can_stop_here(self) -> bool:
        if self._was_overlapped and self._job_has_kineto:
            return False  # Stopping ours would take the job's trace with it.
        return self._is_on and self._owner in (None, get_ident()) and is_safe_place(self._torch)

    def call_when_stoppable(self, stop: Callable[[], None]) -> None:
        torch = self._torch

        def before_forward(*_: object) -> None:
            if not torch.compiler.is_compiling() and self.can_stop_here():
                stop()

        if self._owner and has_is_compiling(torch) and not self._forward_hook:
            modules = torch.nn.modules.module
            self._forward_hook = modules.register_module_forward_pre_hook(before_forward)

    def stop(self, context: StopContext) -> dict[str, int]:
        if self._was_overlapped:
            raise job_is_profiling()
        if self._was_dropped():
            raise NoTraceError("failed", _DROPPED_ERROR)
        if self._device and self._owner:  # The kernels of the last step are still queued.
            getattr(self._torch, self._device).synchronize()
        if description := self._distributed_info():
            self._torch.autograd._add_metadata_json("distributedInfo", dumps(description))
        steps = {"pid": os.getpid(), "steps": context.steps[:_MAX_STEPS_IN_JSON]}
        self._torch.autograd._add_metadata_json(KINETO_STEPS, dumps(steps))
        path = os.path.join(context.folder, "trace.json")
        if self._uses_cupti():
            all_threads = self._owner is None
            warning = self._cupti.why_not_detach(all_threads, is_forced=context.is_forced)
            context.warnings += [warning] if warning else []
            self._cupti.stop(lambda: self._disable().save(path), detach=not warning)
        else:
            self._disable().save(path)
        return {KINETO: open_for_agent(path)}

    def discard(self) -> None:
        if self._is_on:
            self._cupti.stop(self._disable, detach=False)

    def abandon(self) -> None:
        """Leave a daemon thread's profiler on: it is never destroyed, and so does no harm."""
        if self._owner in (None, get_ident()):
            self.discard()

    def review(self, files: Mapping[str, int]) -> None:
        self._scopes.learn_from(files[KINETO])

    def reset_after_fork(self) -> None:
        if self._is_on:  # A data loader would otherwise record for the rest of its life.
            self._torch.autograd._enable_record_function(False)
            self._is_inherited = True
            self._set_flag()
        if self._has_run:
            _skip_destructors_at_exit()
        self._remove_forward_hook()

    def _drop_inherited(self) -> None:
        """Stop a profiler that was on at the fork, because the job starts its own.

        We do not stop it sooner, since a thread that the fork lost may have held its lock.
        """
        if self._is_inherited:
            self._is_inherited = False
            if self.can_stop_here():
                self._disable()
            self._torch.autograd._enable_record_function(True)

    def _set_flag(self) -> None:
        """Update PyTorch's "profiler is on" flag, without which its compiler records nothing."""
        is_recording = self._is_on and not self._is_inherited
        if is_recording or not self._job_is_profiling:
            self._profiler._is_profiler_enabled = is_recording

    def _was_dropped(self) -> bool:
        return self._owner is not None and not self._torch.autograd._profiler_enabled()

    def _uses_cupti(self) -> bool:
        return self._device == "cuda" and bool(self._torch.version.cuda)  # Else it is ROCm.

    def _remove_forward_hook(self) -> None:
        if hook := self._forward_hook:
            self._forward_hook = None
            hook.remove()

    def _enable(self, settings: Any, scopes: set[object]) -> None:
        config, activities = settings.config(), settings.kineto_activities
        self._torch.autograd._prepare_profiler(config, activities)
        self._is_on = True
        try:
            self._torch.autograd._enable_profiler(config, activities, scopes)
        except Exception as error:
            self._is_on = is_interruption(error)  # A signal handler raises after the call worked.
            raise

    def _restart_kineto(self) -> None:
        """Open a Kineto session: the job's profiler closed ours, and a stop without one segfaults.

        Only starting a profiler opens one, and that must happen on a thread that has no profiler.
        """
        started = OneShotEvent()

        def start() -> None:
            try:
                self._enable(self._profiler.profile(use_kineto=True), set())
            finally:
                started.set()

        start_thread(start)
        started.wait_until(monotonic_ns() + _MAX_START_NS)

    def _disable(self) -> Any:
        self._remove_forward_hook()
        if self._was_overlapped:
            self._restart_kineto()
        elif self._was_dropped():  # Kineto's session is still open, and only a stop can close it.
            plain = self._profiler.profile(use_kineto=True)
            self._torch.autograd._enable_profiler(plain.config(), plain.kineto_activities, set())
        if self._owner is None:
            autograd = self._torch.autograd
            autograd._toggle_collection_dynamic(False, {autograd.ProfilerActivity.CPU})
            sleep(_DRAIN_S)
        with no_collections() if self._traces_calls else nullcontext():
            self._is_on = False
            try:
                return self._torch.autograd._disable_profiler()
            finally:
                self._set_flag()
                self._scopes.note_stop()

    def _config(self, *, all_threads: bool, plain: bool) -> object:
        """Build the experimental config from those private settings that this version has."""
        cls = self._torch._C._profiler._ExperimentalConfig
        known = cls.__init__.__doc__ or ""
        can_pause = hasattr(self._torch.autograd, "_toggle_collection_dynamic")
        if all_threads and not ("profile_all_threads" in known and can_pause):
            raise NoTraceError(
                "failed",
                f"PyTorch {self._torch.__version__} can be recorded only while one thread "
                "makes steps; upgrade it, or call xbaton_agent.step() on that thread",
            )
        wanted = {"profile_all_threads": all_threads, "trace_only": plain}
        return cls(**{name: value for name, value in wanted.items() if name in known})

    def _device_in_use(self) -> str | None:
        """Name the device that the job has initialised. `is_available()` would initialise it."""
        for name in "cuda", "xpu":
            if getattr(sys.modules.get(f"torch.{name}"), "_initialized", False):
                return name
        return None

    def _distributed_info(self) -> dict[str, object] | None:
        """The "distributedInfo" that `torch.profiler` writes, for tools that read its traces."""
        if not (place := self.rank_and_world_size()):
            return None
        c10d = sys.modules["torch.distributed.distributed_c10d"]
        groups: list[Any] = getattr(c10d, "_get_all_pg_configs", list)()
        return {
            "backend": str(c10d.get_backend()),
            "rank": place[0],
            "world_size": place[1],
            "pg_count": len(groups),
            "pg_config": [{**group, "ranks": list(map(int, group["ranks"]))} for group in groups],
        }


def _skip_destructors_at_exit() -> None:
    """Skip inherited C++ destructors. One of Kineto's joins a thread that a forked child lacks.

    Python ends as usual. C's exit handlers then run in reverse order: those that the child added,
    our flush, and `_exit` with the status, which comes before any inherited handler.
    """
    import ctypes  # PyTorch has loaded it.

    libc = ctypes.CDLL(None)
    libc.on_exit(libc._exit, None)
    libc["__cxa_atexit"](libc.fflush, None, None)
