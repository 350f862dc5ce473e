"""PyTorch training loops of many shapes, in one process that does not import xbaton.

Each line of standard input is Python, whose value is printed. `use(zero)` chooses a loop, and
`run(5)` makes five iterations of it. Every iteration runs `aten::neg_` exactly once.
"""

import gc
import queue
import sys
import threading
from contextlib import suppress
from unittest import mock

from worker import quick_start

with quick_start():
    import torch
    import torch._dynamo  # An optimizer would load it.
    from torch.utils.checkpoint import checkpoint

torch.set_num_threads(1)
BATCH = torch.ones(4, 8)
iterate = None


def new_model():
    return torch.nn.Sequential(*(torch.nn.Linear(8, 8) for _ in range(3)))


def backward(model):
    model(BATCH).sum().backward()


def plain():
    model = new_model()
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)
    return lambda: (backward(model), optimizer.step(), optimizer.zero_grad())


def accumulation():
    model = new_model()
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)
    return lambda: ([backward(model) for _ in range(3)], optimizer.step(), optimizer.zero_grad())


def two_optimizers():
    first, second = plain(), plain()
    return lambda: (first(), second())


def optimizer_within_optimizer():
    class Wrapper(torch.optim.Optimizer):
        def step(self):
            inner.step()

    model = new_model()
    inner, outer = torch.optim.SGD(model.parameters(), 1e-3), Wrapper(model.parameters(), {})
    return lambda: (backward(model), outer.step())


def _stepping_in_backward(model):
    for weight in model.parameters():
        optimizer = torch.optim.SGD([weight], 1e-3)
        weight.register_post_accumulate_grad_hook(lambda _, optimizer=optimizer: optimizer.step())
    return model


def in_backward():
    model = _stepping_in_backward(new_model())
    return lambda: backward(model)


def in_nested_backward():
    model, batch = _stepping_in_backward(new_model()), BATCH.clone().requires_grad_()
    return lambda: checkpoint(model, batch, use_reentrant=True).sum().backward()


def zero():
    """Like ZeRO's stages 1 and 2, it shows the optimizer one group at a time."""
    model = new_model()
    optimizer = torch.optim.SGD([{"params": layer.parameters()} for layer in model], 1e-3)
    groups = optimizer.param_groups

    def iteration():
        backward(model)
        for group in groups:
            optimizer.param_groups = [group]
            optimizer.step()
        optimizer.param_groups = groups

    return iteration


def zero_3():
    """Like ZeRO's stage 3, it fills one group with one shard at a time."""
    model = new_model()
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)

    def iteration():
        backward(model)
        for weight in model.parameters():
            optimizer.param_groups[0]["params"] = [weight]
            optimizer.step()

    return iteration


def new_parameters():
    """As when a model grows or is pruned."""
    weights = [torch.ones(8, requires_grad=True)]
    optimizer = torch.optim.SGD(weights, 1e-3)

    def iteration():
        weights.append(torch.ones(8, requires_grad=True))
        optimizer.param_groups[0]["params"] = weights[-1:]
        weights[-1].sum().backward()
        optimizer.step()

    return iteration


def no_autograd():
    weight = torch.ones(8, requires_grad=True)
    weight.grad = torch.ones(8)
    return torch.optim.SGD([weight], 1e-3).step


def compiled_optimizer():
    model = new_model()
    optimizer = torch.optim.Adam(model[0].parameters(), 1e-3)
    step = torch.compile(lambda: optimizer.step(), backend="eager")  # noqa: PLW0108
    return lambda: (backward(model), step())


def two_compiled_optimizers():
    first, second = compiled_optimizer(), compiled_optimizer()
    return lambda: (first(), second())


def compiled_iteration():
    model = new_model()
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)

    @torch.compile(backend="aot_eager")
    def iteration():
        model(BATCH).sum().backward()
        optimizer.step()

    return iteration


def optimizer_as_one_graph():
    class Simple(torch.optim.Optimizer):
        def step(self):
            with torch.no_grad():
                for weight in self.param_groups[0]["params"]:
                    weight.sub_(weight.grad, alpha=1e-3)

    model = new_model()
    optimizer = Simple(model.parameters(), {})
    step = torch.compile(lambda: optimizer.step(), backend="eager", fullgraph=True)  # noqa: PLW0108
    return lambda: (backward(model), step())


def recompiling():
    train, sizes = plain(), iter(range(2, 10**6))
    double = torch.compile(lambda x: x * 2, backend="eager", dynamic=False)
    torch._dynamo.config.cache_size_limit = 1000  # noqa: SLF001
    return lambda: (double(torch.ones(next(sizes))), train())


def use(loop):
    global iterate  # noqa: PLW0603
    iterate = None
    gc.collect()
    iterate = loop()


def run(count):
    for _ in range(count):
        BATCH.clone().neg_()
        iterate()


def run_hiding_backward(count):
    """Meanwhile, PyTorch tells nobody that a backward pass is under way."""
    with mock.patch.object(torch._C, "_current_graph_task_id", return_value=-1):  # noqa: SLF001
        run(count)


def compiler_counts():
    counters = torch._dynamo.utils.counters  # noqa: SLF001
    return counters["stats"]["unique_graphs"], sum(counters["graph_break"].values())


class Trainer(threading.Thread):
    """A loop off the main thread, as in Ray Train."""

    def __init__(self):
        super().__init__(daemon=True)
        self._counts = queue.Queue()
        self.start()

    def make(self, count):
        self._counts.put(count)
        self._counts.join()

    def end(self):
        self._counts.put(None)
        self.join()

    def run(self):
        while count := self._counts.get():
            run(count)
            self._counts.task_done()


print("ready", flush=True)
with suppress(EOFError):
    while (line := input()) != "exit":
        print(repr(eval(line)), flush=True)
sys.exit(0)
