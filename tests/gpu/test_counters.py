"""The counters of a real NVIDIA GPU."""

import os
import subprocess
import time

import pytest

from tests.support.environments import python_of
from tests.support.paths import ROOT
from xbaton_agent._counters.gpus import Gpus

GPUS = Gpus()
pytestmark = pytest.mark.skipif(
    not (GPUS.is_installed() and GPUS.read(time.monotonic_ns()).devices), reason="no GPU"
)

JOB = """
import sys, torch
from xbaton_agent._hook.frameworks.devices import gpus_in_use

assert gpus_in_use() == [] and not torch.cuda.is_initialized()
held = torch.ones(10**9, dtype=torch.uint8, device="cuda")
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    held += 1
    used = gpus_in_use()
graph.replay()
assert used == [f"GPU-{torch.cuda.get_device_properties(0).uuid}"], used
print(used[0], flush=True)
sys.stdin.read()
"""


def test_nvml_reads_the_gpu_that_a_job_names():
    command, pipe = [python_of("torch-newest"), "-c", JOB], subprocess.PIPE
    env = os.environ | {"PYTHONPATH": str(ROOT / "agent")}
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=env) as job:
        uuid = job.stdout.readline().strip()
        reading = Gpus().read(time.monotonic_ns())
    assert job.returncode == 0
    assert reading.warnings == []
    [gpu] = [values for device, values in reading.devices.items() if device.id == uuid]
    assert gpu.gauges["memory_gb"] > 1
    assert 0 < gpu.gauges["sm_mhz"] <= gpu.gauges["max_sm_mhz"]
    assert 0 < gpu.gauges["power_w"] < 2 * gpu.gauges["power_limit_w"]
    assert os.getpid() not in gpu.pids
