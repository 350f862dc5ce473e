"""JAX and TensorFlow, through the profiler session that their own trace functions use.

That opens no port. Any thread may start and stop a session, but a process can have only one.
"""

from __future__ import annotations

import os
import sys

from xbaton_agent._hook.frameworks.base import (
    STEPPED_ASIDE,
    Ending,
    Framework,
    unused,
    wants_device,
)
from xbaton_agent._hook.refusal import job_is_profiling
from xbaton_agent._hook.scratch import descriptor_holding, descriptor_of
from xbaton_agent._hook.wire import XSPACE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType
    from typing import Any

    from xbaton_agent._hook.frameworks.base import Options

_NOT_IN_PYTHON = ("trace_options", "enable_multipass", "override_hostname")


class _Xla(Framework):
    stop_holds_lock = False
    export_factor = 4.0

    def __init__(self, make_way: Callable[[], None], profiler: ModuleType) -> None:
        super().__init__(make_way)
        self._profiler = profiler
        self._session: Any = None
        self._jobs_starting = 0

    def check(self) -> None:
        if self._jobs_starting:
            raise job_is_profiling()

    def forget_parent(self) -> None:
        # Its destructor would wait for threads that the child does not have.
        _INHERITED.append(self._session)
        self._session = None

    def _making_way(self, start: Callable[..., None]) -> Callable[..., None]:
        def guarded(*arguments: object, **keywords: object) -> None:
            self._jobs_starting += 1
            try:
                self._make_way()
                start(*arguments, **keywords)
            finally:
                self._jobs_starting -= 1

        return guarded


_INHERITED: list[object] = []


class Jax(_Xla):
    name = "jax"

    def __init__(self, make_way: Callable[[], None], profiler: ModuleType) -> None:
        super().__init__(make_way, profiler)
        self._native = getattr(profiler, "_profiler", None) or profiler.xla_client.profiler
        kind = self._session_kind = self._native.ProfilerSession
        members = {"__init__": self._making_way(kind.__init__), "__module__": kind.__module__}
        self._native.ProfilerSession = type(kind.__name__, (kind,), members)

    def is_in_use(self) -> bool:
        return bool(_jax_backends())

    def uses_device(self) -> bool:
        return bool(_jax_backends() - {"cpu", "interpreter"})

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
        warnings = unused(options, _NOT_IN_PYTHON, "JAX under the hook")
        for name, value in values.items():
            if hasattr(type(native), name):  # In some releases, reading one of them raises.
                setattr(native, name, value)
            elif name == "device_tracer_level" and value != 1 and self.uses_device():
                warnings.append("this JAX cannot change how devices are traced, so they are")
            elif name == "advanced_configuration" and value:
                warnings.append(f"this JAX takes no {name}")
        try:
            self._session = self._session_kind(native)
        except RuntimeError as error:
            raise _busy_or(error) from None
        return warnings

    def stop(self, ending: Ending) -> dict[str, int]:
        session, self._session = self._session, None
        try:
            return {XSPACE: descriptor_holding(ending.folder, XSPACE, [session.stop()])}
        except RuntimeError as error:
            raise _busy_or(error) from None

    def discard(self) -> None:
        self._session = None


class _Level:
    """TensorFlow 2.22 takes an int for a bool, and then ignores it. This can only be an int."""

    def __init__(self, value: int) -> None:
        self._value = value

    def __index__(self) -> int:
        return self._value


class TensorFlow(_Xla):
    name = "tensorflow"

    def __init__(self, make_way: Callable[[], None], profiler: ModuleType) -> None:
        super().__init__(make_way, profiler)
        native = profiler._pywrap_profiler
        kind = self._session_kind = native.ProfilerSession
        members = {"start": self._making_way(kind.start), "__module__": kind.__module__}
        native.ProfilerSession = type(kind.__name__, (kind,), members)
        self._link = -1
        self._traced_runs = 0

    def guard_sessions(self, module: Any, step_aside: Callable[[], None]) -> None:
        """A `Session.run` that traces hardware starts a profiler, and would raise under ours."""
        level = module.config_pb2.RunOptions.HARDWARE_TRACE

        def guarded(run: Callable[..., object], is_traced: Callable[..., bool]) -> object:
            def call(*arguments: object, **keywords: object) -> object:
                if not is_traced(*arguments):
                    return run(*arguments, **keywords)
                self._traced_runs += 1
                try:
                    step_aside()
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

        base, kind = module.BaseSession, module.BaseSession._Callable
        base._call_tf_sessionrun = guarded(base._call_tf_sessionrun, asks_for_trace)
        create, kind.__init__ = kind.__init__, noting_level
        kind.__call__ = guarded(
            kind.__call__, lambda it, *_: getattr(it, "_xbaton_is_traced", True)
        )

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
            return [STEPPED_ASIDE]
        levels = {name: options[name] for name in ("host_tracer_level", "python_tracer_level")}
        levels["device_tracer_level"] = options["device_tracer_level"] * wants_device(options)
        # It wants its folder now. This name comes to mean the folder that we get when it stops.
        self._link = os.open("/", os.O_RDONLY)
        session = self._session_kind()
        try:
            session.start(f"/proc/self/fd/{self._link}", {k: _Level(v) for k, v in levels.items()})
        except Exception as error:
            os.close(self._link)
            raise _busy_or(error) from None
        self._session = session
        advanced = [key for key in options["advanced_configuration"] if key[:6] != "torch."]
        ignored = (*_NOT_IN_PYTHON, "advanced_configuration", "include_dataset_ops")
        options = {**options, "advanced_configuration": advanced}
        return unused(options, ignored, "TensorFlow under the hook")

    def stop(self, ending: Ending) -> dict[str, int]:
        if self._session is None:
            return {}
        folder = ending.folder
        try:
            os.dup2(opened := os.open(folder, os.O_RDONLY), self._link, inheritable=False)
            os.close(opened)
            self._session.export_to_tb()
        finally:
            self.discard()
        paths = (os.path.join(inner, name) for inner, _, names in os.walk(folder) for name in names)
        trace = next((path for path in paths if path.endswith(".xplane.pb")), None)
        return {XSPACE: descriptor_of(trace)} if trace else {}

    def discard(self) -> None:
        if self._session is not None:
            self._session = None
            os.close(self._link)


def _jax_backends() -> set[str]:
    return set(getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", ()))


def _tensorflow_context() -> object:
    return getattr(sys.modules.get("tensorflow.python.eager.context"), "_context", None)


def _busy_or(error: Exception) -> Exception:
    return job_is_profiling() if "session active" in str(error) else error
