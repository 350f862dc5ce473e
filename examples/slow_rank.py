"""A small PyTorch job in which one rank is slow. It knows nothing of xbaton.

xbaton profile -- torchrun --nproc-per-node 2 examples/slow_rank.py
"""

import time

import torch
import torch.distributed as dist
from torch import nn


def augment(batch: torch.Tensor) -> torch.Tensor:
    if dist.get_rank() == 1:
        time.sleep(0.04)
    return batch


def train() -> None:
    layers = nn.Sequential(nn.Linear(256, 1024), nn.ReLU(), nn.Linear(1024, 10))
    model = nn.parallel.DistributedDataParallel(layers)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(80):
        loss = model(augment(torch.randn(256, 256))).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


dist.init_process_group("gloo")
train()
dist.destroy_process_group()
