"""Finding the ends of steps that Keras and JAX's users already mark."""

from __future__ import annotations

import sys
from functools import wraps

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType
    from typing import Any


def watch_keras(callbacks: ModuleType, count_step: Callable[[str], None]) -> None:
    """Call `count_step` with the name of Keras's backend whenever `fit` ends a batch."""
    end_batch = callbacks.CallbackList.on_train_batch_end
    config = sys.modules.get(callbacks.__name__.replace("callbacks", "backend.config"))
    backend = config.backend() if config else "tensorflow"  # Keras 2 has no other.
    framework = "pytorch" if backend == "torch" else backend

    @wraps(end_batch)
    def on_train_batch_end(*arguments: object, **keywords: object) -> object:
        result = end_batch(*arguments, **keywords)
        count_step(framework)
        return result

    callbacks.CallbackList.on_train_batch_end = on_train_batch_end


def watch_jax(profiler: ModuleType, count_step: Callable[[str, int | None], None]) -> None:
    """Call `count_step` with the name and number of each StepTraceAnnotation as it ends."""
    cls = profiler.StepTraceAnnotation
    create, leave = cls.__init__, cls.__exit__

    @wraps(create)
    def noting_name(annotation: Any, name: str, **keywords: object) -> None:
        create(annotation, name, **keywords)
        # Reading a number from an array would wait for its device.
        number = keywords.get("step_num")
        is_plain = type(number) is int and 0 <= number < 2**53
        annotation._xbaton_step = str(name).rstrip("0123456789"), number if is_plain else None

    def counting(annotation: Any, *error: object) -> object:
        result = leave(annotation, *error)
        if step := getattr(annotation, "_xbaton_step", None):
            count_step(*step)
        return result

    cls.__init__, cls.__exit__ = noting_name, counting
