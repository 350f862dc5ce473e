"""Noticing the frameworks that the job imports, and choosing the one to record."""

from __future__ import annotations

import os
import sys

from xbaton_agent._hook.frameworks.base import Framework
from xbaton_agent._hook.frameworks.imports import ImportWatcher

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from types import ModuleType
    from typing import Any

    from xbaton_agent._hook.frameworks.optimizers import OptimizerWatcher

_SESSIONS = "tensorflow.python.client.session"


class FrameworkDetector:
    def __init__(
        self,
        stop_for_job: Callable[[], None],
        stop_for_traced_run: Callable[[], None],
        count_step: Callable[..., None],
    ) -> None:
        """`count_step` takes the arguments of StepCounter.count."""
        self.plain = Framework(stop_for_job)
        self.warnings: list[str] = []
        """Why a framework cannot be recorded."""
        self._stepping_framework: str | None = None
        """The framework with which Keras or JAX first reported a step."""
        self._optimizers: OptimizerWatcher | None = None
        self._stop_for_job, self._stop_for_traced_run = stop_for_job, stop_for_traced_run
        self._count_step = count_step
        self._loaded: dict[str, Any] = {}
        self._dump_writers: dict[str, Any] = {}

    def watch(self, more: Mapping[str, Callable[[ModuleType], None]]) -> None:
        """Act on frameworks as they load. `more` has further actions, by the name of a module."""
        actions = {
            "torch.autograd.profiler": self._add_pytorch,
            "torch.autograd.profiler_legacy": self._guard_legacy_profiler,
            "torch.optim.optimizer": self._watch_optimizers,
            "torch._dynamo.eval_frame": self._hide_from_dynamo,
            "jax._src.profiler": self._add_jax,
            "keras.src.callbacks": self._watch_keras,
            "tf_keras.src.callbacks": self._watch_keras,
            "tensorflow.python.profiler.profiler_v2": self._add_tensorflow,
            _SESSIONS: self._guard_sessions,
            "tensorflow.python.debug.lib.debug_events_writer": self._watch_dumps,
            **more,
        }
        ImportWatcher({name: self._guarded(act) for name, act in actions.items()}).install()

    def choose(self) -> tuple[Framework, bool]:
        """Return the framework to record, and whether the job surely computes with it.

        Only one is recorded, since a GPU takes one tracer. JAX comes first, since JAX jobs often
        load their data with PyTorch or TensorFlow.
        """
        loaded = self._loaded
        has_optimized = self._optimizers and self._optimizers.has_stepped
        if (stepping := "pytorch" if has_optimized else self._stepping_framework) in loaded:
            return loaded[stepping], True
        for name in "jax", "pytorch", "tensorflow":
            if name in loaded and loaded[name].is_in_use():
                return loaded[name], True
        # PyTorch and TensorFlow may be computing without our knowing. JAX cannot.
        return loaded.get("pytorch") or loaded.get("tensorflow") or self.plain, False

    def end_explicit_step(self) -> None:
        if self._optimizers:
            self._optimizers.end_step(None)
        else:
            self._count_step(None)

    def dumps(self) -> dict[str, int]:
        """The folder of each debugger dump, and how many traces it keeps between two flushes."""
        return {folder: kept for folder, (_, kept) in self._dump_writers.copy().items()}

    def flush_dumps(self) -> None:
        for writer, _ in self._dump_writers.copy().values():
            writer.FlushNonExecutionFiles()
            writer.FlushExecutionFiles()

    def reset_after_fork(self, *, was_recorded: bool) -> None:
        """Stop recording each framework that was running at the fork, as its threads are gone."""
        self._dump_writers, self._stepping_framework = {}, None
        if self._optimizers:
            self._optimizers.has_stepped = False
        for name, framework in self._loaded.copy().items():
            framework.reset_after_fork()
            if was_recorded or framework.is_in_use():
                del self._loaded[name]
                self.warnings.append(f"{name} is not recorded, as it was running before a fork")

    def _guarded(self, action: Callable[[ModuleType], None]) -> Callable[[ModuleType], None]:
        def act(module: ModuleType) -> None:
            try:
                action(module)
            except Exception as error:
                warning = f"this version of {module.__name__} is not supported ({error!r})"
                self.warnings.append(warning)

        return act

    def _add_pytorch(self, module: ModuleType) -> None:
        from xbaton_agent._hook.frameworks.pytorch import PyTorch

        self._loaded["pytorch"] = PyTorch(self._stop_for_job, module)

    def _guard_legacy_profiler(self, module: Any) -> None:
        if pytorch := self._loaded.get("pytorch"):
            module._enable_profiler_legacy = pytorch.wrap_job_start(module._enable_profiler_legacy)
            module._disable_profiler_legacy = pytorch.wrap_job_stop(module._disable_profiler_legacy)

    def _watch_optimizers(self, module: ModuleType) -> None:
        from xbaton_agent._hook.frameworks.optimizers import OptimizerWatcher, has_is_compiling

        if has_is_compiling(sys.modules["torch"]):
            self._optimizers = OptimizerWatcher(module, self._count_step)

    def _hide_from_dynamo(self, module: ModuleType) -> None:
        if self._optimizers:
            self._optimizers.hide_from_dynamo(module)

    def _watch_keras(self, module: ModuleType) -> None:
        from xbaton_agent._hook.frameworks.step_marks import watch_keras

        def count_step(framework: str) -> None:
            self._stepping_framework = self._stepping_framework or framework
            self._count_step("keras")

        watch_keras(module, count_step)

    def _add_jax(self, module: ModuleType) -> None:
        from xbaton_agent._hook.frameworks.step_marks import watch_jax
        from xbaton_agent._hook.frameworks.xla import Jax

        def count_step(name: str, number: int | None) -> None:
            self._stepping_framework = self._stepping_framework or "jax"
            self._count_step(f"jax {name}", number=number, is_in_trace=True)

        self._loaded["jax"] = Jax(self._stop_for_job, module)
        watch_jax(module, count_step)

    def _add_tensorflow(self, module: ModuleType) -> None:
        from xbaton_agent._hook.frameworks.xla import TensorFlow

        self._loaded["tensorflow"] = TensorFlow(self._stop_for_job, module)
        self._guard_sessions(module)

    def _guard_sessions(self, _: ModuleType) -> None:
        """Wrap Session.run once TensorFlow's profiler and sessions have loaded, in either order."""
        sessions = sys.modules.get(_SESSIONS)
        if "tensorflow" in self._loaded and hasattr(sessions, "BaseSession"):
            self._loaded["tensorflow"].guard_sessions(sessions, self._stop_for_traced_run)

    def _watch_dumps(self, module: ModuleType) -> None:
        """Track the job's debugger dumps. Toggling the debugger would make the job raise."""
        cls, usual = module.DebugEventsWriter, module.DEFAULT_CIRCULAR_BUFFER_SIZE
        create, close = cls.__init__, cls.Close

        def noting_creation(
            writer: Any, dump_root: str, tfdbg_run_id: str, circular_buffer_size: int = usual
        ) -> None:
            create(writer, dump_root, tfdbg_run_id, circular_buffer_size)
            self._dump_writers[os.path.abspath(dump_root)] = writer, max(0, circular_buffer_size)

        def noting_close(writer: Any) -> None:
            self._dump_writers.pop(os.path.abspath(writer.dump_root), None)
            close(writer)

        if create.__code__.co_varnames[1:4] != noting_creation.__code__.co_varnames[1:4]:
            raise TypeError("DebugEventsWriter takes other arguments")
        cls.__init__, cls.Close = noting_creation, noting_close
