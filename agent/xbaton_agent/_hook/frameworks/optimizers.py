"""Finding the ends of PyTorch's steps, at places where its profiler may start and stop.

The obvious answer, one step for each call of an optimizer, fails in three ways:

- ZeRO calls one optimizer several times in a step, on other parameters each time. Such a call is
  a repeat and is not counted, unless a backward pass has run since the first call.
- An optimizer may step inside the backward pass. Autograd restores its thread-local state after
  each node, which drops a profiler that was started there, and the job crashes at the stop. So
  that step ends when `backward()` returns.
- In a compiled optimizer our hook is traced, not run, and calling out would break the graph. It
  only sets an attribute, which Dynamo replays. That step ends as the next backward pass begins.

After a step's work the processor's caches hold nothing of ours, so each function that the hook
calls costs a microsecond or two. That is why the usual path avoids all that it can.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType
    from typing import Any

# A job that repeats its optimizer's calls does so in every step, so others soon need no check.
_PASSES_TO_WATCH = 256


def is_in_backward(torch: Any) -> bool:
    return bool(torch._C._current_graph_task_id() != -1)


def is_safe_place(torch: Any) -> bool:
    """Whether the calling thread may start or stop PyTorch's profiler now."""
    return not (is_in_backward(torch) or _is_capturing_graph(torch) or _is_compiling())


def has_is_compiling(torch: Any) -> bool:
    """Whether this version has `torch.compiler.is_compiling` and its kin, which we need."""
    return tuple(map(int, torch.__version__.split(".")[:2])) >= (2, 3)


class _CompiledCall:
    """The only state that our hook touches when compiled, so Dynamo guards on nothing else."""

    defaults: object = None
    """The optimizer's `defaults`, which identify it without keeping its tensors alive."""


class OptimizerWatcher:
    def __init__(self, module: ModuleType, count_step: Callable[[object], None]) -> None:
        """`module` is torch.optim.optimizer."""
        self.has_stepped = False
        """An optimizer has run in this process."""
        self._torch: Any = sys.modules["torch"]
        self._cuda = self._torch.cuda
        self._count_step = count_step
        self._backward_passes = 0
        self._first_call = (0, 0, 0)
        """The optimizer, backward pass and first parameter of the last call that was counted."""
        self._repeats_until = _PASSES_TO_WATCH
        """Before this many backward passes, calls are told apart by their parameters."""
        self._deferred: list[object] = []
        """Holds the reporter of a step that ended inside the current backward pass."""
        self._open_passes: list[None] = []
        """One item for each backward pass under way on any thread."""
        compiled = self._compiled = _CompiledCall()
        set_eval_frame = self._torch._C._dynamo.eval_frame.set_eval_frame
        torch, autograd = self._torch, sys.modules["torch.autograd"]
        run_backward = autograd._engine_run_backward

        def uncompiled(work: Callable[[Any], None], argument: object) -> None:
            """Call `work` with Dynamo off, or it would compile every function that we call."""
            callback = set_eval_frame(None)
            try:
                work(argument)
            finally:
                set_eval_frame(callback)

        def after_step(optimizer: Any, *_: object) -> None:
            if torch.compiler.is_dynamo_compiling():
                compiled.defaults = optimizer.defaults
            else:
                uncompiled(self._note_call, optimizer)

        def around_backward(*arguments: object, **keywords: object) -> object:
            self._backward_passes += 1
            if compiled.defaults is not None:
                uncompiled(self._end_compiled_step, compiled.defaults)
            self._open_passes.append(None)
            try:
                return run_backward(*arguments, **keywords)
            finally:
                self._open_passes.pop()
                if self._deferred:
                    uncompiled(self._end_deferred_step, self._deferred)

        self._never_compiled = uncompiled.__code__, around_backward.__code__
        autograd._engine_run_backward = around_backward  # type: ignore[attr-defined]
        module.register_optimizer_step_post_hook(after_step)

    def hide_from_dynamo(self, eval_frame: ModuleType) -> None:
        for code in self._never_compiled:
            eval_frame.skip_code(code)

    def end_step(self, reporter: object) -> None:
        """Report a step now or, inside a backward pass, once that has returned."""
        if not (self._open_passes and is_in_backward(self._torch)):
            self._count_step(reporter)
        elif not self._deferred or reporter is None:
            self._deferred = [reporter]

    def _note_call(self, optimizer: Any) -> None:
        if self._cuda._initialized and _is_capturing_graph(self._torch):
            return  # The graph's replays would not call us.
        self.has_stepped, passes = True, self._backward_passes
        first_optimizer, first_passes, first_parameter = self._first_call
        parameter = _first_parameter(optimizer) if passes < self._repeats_until else 0
        if passes == first_passes and id(optimizer) == first_optimizer:
            self._repeats_until = passes + _PASSES_TO_WATCH
            if first_parameter and parameter != first_parameter:
                return
        self._first_call = id(optimizer), passes, parameter
        if self._open_passes:
            self.end_step(optimizer)
        else:
            self._count_step(optimizer)

    def _end_compiled_step(self, defaults: object) -> None:
        if is_safe_place(self._torch):
            self.has_stepped, self._compiled.defaults = True, None
            self._count_step(f"compiled optimizer {id(defaults)}")

    def _end_deferred_step(self, deferred: list[object]) -> None:
        if not is_in_backward(self._torch):  # Checkpointing nests backward passes.
            while deferred:
                self._count_step(deferred.pop())


def _first_parameter(optimizer: Any) -> int:
    """Return the first parameter's id. A weak reference would stop FSDP2 from swapping it."""
    try:
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                return id(parameter)
    except Exception:  # It keeps them in a way of its own.
        return 0
    return 0


def _is_capturing_graph(torch: Any) -> bool:
    return bool(torch.cuda._initialized and torch.cuda.is_current_stream_capturing())


def _is_compiling() -> bool:
    """Whether this thread is in the compiler, whose own backward passes are not the job's."""
    context = getattr(sys.modules.get("torch._guards"), "CompileContext", None)
    return context is not None and context.try_get() is not None
