"""One of four ranks of an unannotated gloo job that is parallel in two ways, and mostly sleeps.

Run as `lockstep_grid.py tensor|pipeline FOLDER RENDEZVOUS WORK_SECONDS`. Ranks 0 and 2 average
their gradients, as do 1 and 3. Ranks 0 and 1 split each layer, or are the stages of a pipeline, as
are 2 and 3. So when rank 1 is slow, rank 0 waits for it, and then arrives late for rank 2.
"""

import itertools
import sys
import time

import torch
import torch.distributed as dist
from lockstep_faults import RANK, WORLD_SIZE, Faults, exit_with_parent

REPLICA, PLACE = divmod(RANK, 2)
LAYERS, MICROBATCHES, SHAPE = 2, 4, (8, 64)


class Samples(torch.utils.data.IterableDataset):
    def __init__(self, faults):
        self._faults = faults

    def __iter__(self):
        while True:
            if seconds := self._faults.seconds("input"):
                time.sleep(seconds)
            yield torch.ones(SHAPE)


def forward(layer, inputs, seconds):
    time.sleep(seconds)
    return layer(inputs).tanh()


def backward(outputs, gradient, seconds):
    time.sleep(seconds)
    outputs.backward(gradient)


def tensor_parallel(layer, batch, group, work_s):
    passes, share_s = [], work_s / (3 * LAYERS)
    for _ in range(LAYERS):
        inputs = batch.clone().requires_grad_()
        outputs = forward(layer, inputs, share_s)
        dist.all_reduce(batch := outputs.detach().clone(), group=group)
        passes.append((inputs, outputs))
    gradient = torch.ones(SHAPE)
    for inputs, outputs in reversed(passes):
        backward(outputs, gradient, 2 * share_s)
        dist.all_reduce(gradient := inputs.grad, group=group)


def first_stage(layer, batch, group, work_s):
    """1F1B, in an order in which blocking sends cannot deadlock."""
    share_s, gradient = work_s / (3 * MICROBATCHES), torch.empty(SHAPE)
    outputs = forward(layer, batch, share_s)
    dist.send(outputs.detach(), RANK + 1, group)
    for following in reversed(range(MICROBATCHES)):
        ahead = forward(layer, batch, share_s) if following else None
        dist.recv(gradient, RANK + 1, group)
        if following:
            dist.send(ahead.detach(), RANK + 1, group)
        backward(outputs, gradient, 2 * share_s)
        outputs = ahead


def last_stage(layer, batch, group, work_s):
    share_s = work_s / (3 * MICROBATCHES)
    for _ in range(MICROBATCHES):
        dist.recv(inputs := torch.empty(SHAPE), RANK - 1, group)
        outputs = forward(layer, inputs.requires_grad_(), share_s)
        backward(torch.nn.functional.mse_loss(outputs, batch), None, 2 * share_s)
        dist.send(inputs.grad, RANK - 1, group)


def main(layout, folder, rendezvous, work_s):
    exit_with_parent()
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", None, WORLD_SIZE, RANK)
    model_group, _ = dist.new_subgroups_by_enumeration([[0, 1], [2, 3]])
    data_group, _ = dist.new_subgroups_by_enumeration([[0, 2], [1, 3]])
    train = tensor_parallel if layout == "tensor" else (first_stage, last_stage)[PLACE]
    layer, faults = torch.nn.Linear(SHAPE[1], SHAPE[1], bias=False), Faults(folder, PLACE)
    optimizer = torch.optim.SGD(layer.parameters(), 1e-6)
    batches = iter(torch.utils.data.DataLoader(Samples(faults), batch_size=None))
    for number in itertools.count():
        with faults.step(number):
            batch = next(batches)
            faults.pause()
            extra_s = faults.seconds("compute") + faults.uneven_seconds(REPLICA, 2)
            optimizer.zero_grad()
            train(layer, batch, model_group, float(work_s) + extra_s)
            dist.all_reduce(layer.weight.grad, group=data_group)
        optimizer.step()


if __name__ == "__main__":
    main(*sys.argv[1:])
