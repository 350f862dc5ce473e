"""Recording JAX and TensorFlow, through the profiler session that their own trace functions use.

A session opens no port. Any thread may start and stop it, but a process can have only one.
"""

from __future__ import annotations

import os
import sys

from xbaton_agent._hook.frameworks.base import (
    TRACED_RUN_WARNING,
    Framework,
    unused_options,
    wants_device,
)
from xbaton_agent._hook.refusal import job_is_profiling
from xbaton_agent._hook.scratch import open_for_agent, write_for_agent
from xbaton_agent._hook.wire import XSPACE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType
    from typing import Any

    from xbaton_agent._hook.frameworks.base import Options, StopContext

_NOT_IN_PYTHON = ("trace_options", "enable_multipass", "override_hostname")
_INHERITED_SESSIONS: list[object] = []


class _Xla(Framework):
    stop_holds_gil = False
    export_factor = 4.0

    def __init__(self, stop_for_job: Callable[[], None], profiler: ModuleType) -> None:
        super().__init__(stop_for_job)
        self._profiler = profiler
        self._session: Any = None
        self._job_starts_under_way = 0

    def check(self) -> None:
        if self._job_starts_under_way:
            raise job_is_profiling()

    def reset_after_fork(self) -> None:
        # Never free the session: its destructor would wait for threads that the child lacks.
        _INHERITED_SESSIONS.append(self._session)
        self._session = None

    def _wrap_job_start(self, start: Callable[..., None]) -> Callable[..., None]:
        def guarded(*arguments: object, **keywords: object) -> None:
            self._job_starts_under_way += 1
            try:
                self._stop_for_job()
                start(*arguments, **keywords)
            finally:
                self._job_starts_under_way -= 1

        return guarded


class Jax(_Xla):
    name = "jax"

    def __init__(self, stop_for_job: Callable[[], None], profiler: ModuleType) -> None:
        super().__init__(stop_for_job, profiler)
        self._native = getattr(profiler, "_profiler", None) or profiler.xla_client.profiler
        cls = self._session_class = self._native.ProfilerSession
        members = {"__init__": self._wrap_job_start(cls.__init__), "__module__": cls.__module__}
        self._native.ProfilerSession = type(cls.__name__, (cls,), members)

    def is_in_use(self) -> bool:
        return bool(_jax_backends())

    def uses_device(self) -> bool:
        return bool(_jax_backends() - {"cpu", "interpreter"})

    def device_peak_bytes(self, *, on_stepping_thread: bool) -> int:
        # Other backends may have to ask a remote host.
        local = _jax_backends() & {"cuda", "gpu", "rocm", "tpu"}
        backends = (sys.modules["jax._src.xla_bridge"]._backends[name] for name in local)
        stats = (each.memory_stats() for backend in backends for each in backend.local_devices())
        return max((each.get("peak_bytes_in_use", 0) for each in stats if each), default=0)

    def rank_and_world_size(self) -> tuple[int, int] | None:
        state = getattr(sys.modules.get("jax._src.distributed"), "global_state", None)
        return (state.process_id, state.num_processes) if state and state.client else None

    def check(self) -> None:
        super().check()
        state = vars(self._profiler._profile_state)
        # JAX 0.12 shortened the name.
        if state.get("session", state.get("profile_session")) is not None:
            raise job_is_profiling()

    def start(self, options: Options, *, on_stepping_thread: bool) -> list[str]:
        native = self._native.ProfileOptions()
        advanced = options["advanced_configuration"]
        values = {
            **{name: options[name] for name in ("host_tracer_level", "python_tracer_level")},
            **{name: options[name] for name in ("include_dataset_ops", "enable_hlo_proto")},
            "device_tracer_level": options["device_tracer_level"] * wants_device(options),
            "advanced_configuration": {k: v for k, v in advanced.items() if k[:6] != "torch."},
            "raise_error_on_start_failure": True,
        }
        warnings = unused_options(options, _NOT_IN_PYTHON, "JAX under the hook")
        for name, value in values.items():
            if hasattr(type(native), name):  # In some releases, reading one of them raises.
                setattr(native, name, value)
            elif name == "device_tracer_level" and value != 1 and self.uses_device():
                warnings.append("this JAX cannot change how devices are traced, so they are")
            elif name == "advanced_configuration" and value:
                warnings.append(f"this JAX takes no {name}")
        try:
            self._session = self._session_class(native)
        except RuntimeError as error:
            raise _busy_or(error) from None
        return warnings

    def stop(self, context: StopContext) -> dict[str, int]:
        session, self._session = self._session, None
        try:
            return {XSPACE: write_for_agent(context.folder, XSPACE, [session.stop()])}
        except RuntimeError as error:
            raise _busy_or(error) from None

    def discard(self) -> None:
        self._session = None


class _TracerLevel:
    """An integer that cannot be read as a bool. TensorFlow 2.22 does that, and then ignores it."""

    def __init__(self, value: int) -> None:
        self._value = value

    def __index__(self) -> int:
        return self._value


class TensorFlow(_Xla):
    name = "tensorflow"

    def __init__(self, stop_for_job: Callable[[], None], profiler: ModuleType) -> None:
        super().__init__(stop_for_job, profiler)
        native = profiler._pywrap_profiler
        cls = self._session_class = native.ProfilerSession
        members = {"start": self._wrap_job_start(cls.start), "__module__": cls.__module__}
        native.ProfilerSession = type(cls.__name__, (cls,), members)
        self._folder_fd = -1
        self._traced_runs = 0

    def guard_sessions(self, module: Any, stop_for_traced_run: Callable[[], None]) -> None:
        """Stop our profiler before a `Session.run` that traces hardware, which would raise."""
        level = module.config_pb2.RunOptions.HARDWARE_TRACE

        def guarded(run: Callable[..., object], is_traced: Callable[..., bool]) -> object:
            def call(*arguments: object, **keywords: object) -> object:
                if not is_traced(*arguments):
                    return run(*arguments, **keywords)
                self._traced_runs += 1
                try:
                    stop_for_traced_run()
                    return run(*arguments, **keywords)
                finally:
                    self._traced_runs -= 1

            return call

        def asks_for_trace(_: object, options: object = None, *__: object) -> bool:
            content = module.tf_session.TF_GetBuffer(options) if options else b""
            return bool(module.config_pb2.RunOptions.FromString(content).trace_level >= level)

        def noting_level(made: Any, session: object, callable_options: Any) -> None:
            made._xbaton_is_traced = callable_options.run_options.trace_level >= level
            create(made, session, callable_options)

        base, cls = module.BaseSession, module.BaseSession._Callable
        base._call_tf_sessionrun = guarded(base._call_tf_sessionrun, asks_for_trace)
        create, cls.__init__ = cls.__init__, noting_level
        cls.__call__ = guarded(cls.__call__, lambda it, *_: getattr(it, "_xbaton_is_traced", True))

    def is_in_use(self) -> bool:
        return bool(getattr(_tensorflow_context(), "_initialized", False))

    def uses_device(self) -> bool:
        return bool(getattr(_tensorflow_context(), "_num_gpus", 0))

    def check(self) -> None:
        super().check()
        if self._profiler._profiler is not None:
            raise job_is_profiling()

    def start(self, options: Options, *, on_stepping_thread: bool) -> list[str]:
        if self._traced_runs:
            return [TRACED_RUN_WARNING]
        levels = {name: options[name] for name in ("host_tracer_level", "python_tracer_level")}
        levels["device_tracer_level"] = options["device_tracer_level"] * wants_device(options)
        levels = {name: _TracerLevel(level) for name, level in levels.items()}
        # TensorFlow wants the export folder now. `stop` points this descriptor at the real one.
        self._folder_fd = os.open("/", os.O_RDONLY)
        session = self._session_class()
        try:
            session.start(f"/proc/self/fd/{self._folder_fd}", levels)
        except Exception as error:
            os.close(self._folder_fd)
            raise _busy_or(error) from None
        self._session = session
        advanced = [key for key in options["advanced_configuration"] if key[:6] != "torch."]
        ignored = (*_NOT_IN_PYTHON, "advanced_configuration", "include_dataset_ops")
        options = {**options, "advanced_configuration": advanced}
        return unused_options(options, ignored, "TensorFlow under the hook")

    def stop(self, context: StopContext) -> dict[str, int]:
        if self._session is None:
            return {}
        folder = context.folder
        try:
            os.dup2(opened := os.open(folder, os.O_RDONLY), self._folder_fd, inheritable=False)
            os.close(opened)
            self._session.export_to_tb()
        finally:
            self.discard()
        paths = (os.path.join(inner, name) for inner, _, names in os.walk(folder) for name in names)
        trace = next((path for path in paths if path.endswith(".xplane.pb")), None)
        return {XSPACE: open_for_agent(trace)} if trace else {}

    def discard(self) -> None:
        if self._session is not None:
            self._session = None
            os.close(self._folder_fd)


def _jax_backends() -> set[str]:
    return set(getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", ()))


def _tensorflow_context() -> object:
    return getattr(sys.modules.get("tensorflow.python.eager.context"), "_context", None)


def _busy_or(error: Exception) -> Exception:
    return job_is_profiling() if "session active" in str(error) else error
