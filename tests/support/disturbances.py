"""Ways in which a PyTorch job lets its other threads run just as Python's tracer starts or stops.

A job of worker.py imports this. Each disturbance stands for something that happens by chance, such
as freeing a tensor or a busy machine, and makes it happen every time.
"""

# ruff: noqa: SLF001

import gc
import sys
import threading
import time
from contextlib import ExitStack

_SERVER = "server"


def start(name):
    """Start three threads that call a module, and a disturbance. Closing the result ends all."""
    import torch

    class Layer(torch.nn.Linear):
        def forward(self, _):
            time.sleep(0.001)

    def serve(layer):
        while not ending.is_set():
            layer(None)

    undo, ending = ExitStack(), threading.Event()
    for _ in range(3):
        thread = threading.Thread(target=serve, args=[Layer(1, 1)], name=_SERVER, daemon=True)
        thread.start()
        undo.callback(thread.join)
    undo.callback(ending.set)
    DISTURBANCES[name](undo, Layer)
    return undo


def _is_main():
    return threading.get_ident() == threading.main_thread().ident


def _collect_at_each_allocation(undo, callback):
    undo.callback(gc.set_threshold, *gc.get_threshold())
    undo.callback(gc.callbacks.remove, callback)
    gc.callbacks.append(callback)
    gc.freeze()
    gc.set_threshold(1)


def _we_collect(undo, _):
    def dawdle(*_):
        if _is_main() and sys.getprofile() and sys._getframe(1).f_code.co_name == "_enable":
            time.sleep(0.002)

    _collect_at_each_allocation(undo, dawdle)


def _they_collect(undo, layer_class):
    servers = {thread.ident for thread in threading.enumerate() if thread.name == _SERVER}
    frames = []
    layer_class.forward = lambda *_: frames.append(sys._getframe()) or time.sleep(0.001)
    _collect_at_each_allocation(
        undo, lambda *_: threading.get_ident() in servers and time.sleep(0.05)
    )


def _function_mode(undo, _):
    import torch

    class Mode(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, _, arguments=(), keywords=None):
            time.sleep(0.002 * (function.__name__ == "__get__"))
            return function(*arguments, **keywords or {})

    undo.enter_context(Mode())


def _slow_parameters(_, layer_class):
    def parameters(layer):
        until = time.monotonic() + 0.008 * _is_main()
        while time.monotonic() < until:
            pass
        return vars(layer)["_parameters"]

    layer_class._parameters = property(parameters)


DISTURBANCES = {
    "we collect garbage": _we_collect,
    "they collect garbage": _they_collect,
    "a torch function mode": _function_mode,
    "parameters that run Python, as TorchScript's do": _slow_parameters,
}
