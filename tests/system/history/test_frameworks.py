"""What the history takes from PyTorch, JAX and NVIDIA's library."""

import json
import sys

import pytest

from tests.support.cli import invoke
from tests.support.gpus import SLOWED
from tests.support.processes import Worker, free_address
from tests.support.waiting import wait_for

pytestmark = pytest.mark.heavy

PYTORCH = """
import gc, time, torch

class Records(torch.utils.data.Dataset):
    def __len__(self):
        return 100

    def __getitem__(self, index):
        time.sleep(3600 if index == 30 else 0.01)
        return torch.ones(2)

model = torch.nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
loss_of = torch.compile(lambda batch: model(batch).sum(), backend="eager", dynamic=False)
for step, batch in enumerate(torch.utils.data.DataLoader(Records(), num_workers=1)):
    loss_of(batch.repeat(1 + (step > 25), 1)).backward()
    optimizer.step()
    gc.collect(1)
"""
JAX = """
import time, jax
for step in range(10**6):
    with jax.profiler.StepTraceAnnotation("train", step_num=step):
        jax.jit(lambda x: x + step)(1.0).block_until_ready()
        time.sleep(0.01)
"""
DUMPING = """
import os, sys, torch
from torch import distributed

rank, address, folder = sys.argv[1:]
distributed.init_process_group("gloo", f"tcp://{address}", rank=int(rank), world_size=2)
distributed.all_reduce(torch.ones(2))
if rank == "0":
    distributed.all_reduce(torch.ones(3), async_op=True)
native = torch._C._distributed_c10d
for name, content in ("pickle", native._dump_fr_trace()), ("json", native._dump_fr_trace_json()):
    os.makedirs(f"{folder}/{name}", exist_ok=True)
    with open(f"{folder}/{name}/trace_{rank}", "wb") as file:
        file.write(content)
print("ready", flush=True)
input()
"""


def start(cluster, host, program):
    (script := cluster.folder / "train.py").write_text(program)
    cluster.run(sys.executable, script, socket=host.agent.socket)


def test_a_hang_in_a_loaders_worker_has_its_line_and_steps_have_their_parts(new_host, cluster):
    start(cluster, host := new_host(), PYTORCH)
    host.wait_until(lambda rank: rank["step"] == 30 and "__getitem__" in (rank["detail"] or ""))
    report = host.report()
    assert report["findings"][0]["where"][0]["line"] == 9
    (source,) = report["sources"]
    assert min(source["history"][key] for key in ("loader_ms", "gc_ms", "compile_ms")) > 0


def test_jaxs_compilations_are_timed(new_host, cluster):
    start(cluster, host := new_host(), JAX)
    host.wait_until(lambda rank: (rank["step"] or 0) > 10)
    (source,) = host.report()["sources"]
    assert 0 < source["history"]["compile_ms"] < source["step_ms"]


def test_the_dumps_that_pytorch_writes_are_read(cluster):
    address, env = free_address(), {"GLOO_SOCKET_IFNAME": "lo", "TORCH_FR_BUFFER_SIZE": "100"}
    commands = ([sys.executable, "-c", DUMPING, rank, address, cluster.folder] for rank in (0, 1))
    for rank in [cluster.start(Worker, command, env) for command in commands]:
        while rank.next_line() != "ready":
            pass  # Gloo greets on standard output.
    for kind in "pickle", "json":
        report = json.loads(invoke("analyze", cluster.folder / kind, "--json").stdout)
        assert report["findings"][0]["sources"] == ["trace_1"]


def test_a_throttled_gpu_is_charged_to_the_rank_that_uses_it(new_host, gpus):
    host = new_host(env=gpus.env).start_job().warm_up()
    gpus.set(1, pid=host.job.process.pid, **SLOWED)

    def findings():
        return [each for each in host.report()["findings"] if each["kind"] == "slow_device"]

    (found,) = wait_for(findings)
    assert (found["sources"], "GPU 1" in found["text"]) == (["w0"], True)
