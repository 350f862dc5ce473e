"""The real nvidia-ml-py, against a stand-in for NVIDIA's libraries."""

import ast
import subprocess
import sys

import pytest

from tests.support.gpus import LOST, SLOWED, StandInGpus
from tests.support.processes import environment
from tests.support.traces import events_of, load, xprof_rows

pytestmark = pytest.mark.heavy

EVALUATE = """
import sys
for line in sys.stdin:
    print(repr(eval(line)), flush=True)
"""
# Each call of read() is a thorough reading, 10 s after the one before.
READER = """
import itertools
from xbaton_agent._counters.devices import DeviceSampler, Pollers
from xbaton_agent._counters.gpus import Gpus
from xbaton_agent._counters.log import HostLog

pollers, driver, times_ns = Pollers(), Gpus(), itertools.count(10**10, 10**10)
sampler, log = DeviceSampler(pollers, 0), HostLog(10**12, pollers)

def read():
    pollers.gpus.latest = driver.read(next(times_ns))
    return {device.name: values for device, values in sampler.row().items()}
"""
JOB = """
import ctypes, os, sys
from types import SimpleNamespace as Module
from xbaton_agent._hook.frameworks.devices import gpus_in_use

def used(contexts, local_rank=None):
    os.environ["STAND_IN_CONTEXTS"] = contexts
    if local_rank is not None:
        os.environ["LOCAL_RANK"] = str(local_rank)
        world = Module(default_pg=Module(size=lambda: 8))
        sys.modules["torch.distributed.distributed_c10d"] = Module(_world=world)
    return gpus_in_use()
"""


@pytest.fixture
def python():
    """Start a program, and return a function that evaluates expressions in it."""
    children = []

    def start(program, env):
        command, pipe = [sys.executable, "-c", program + EVALUATE], subprocess.PIPE
        child = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=environment(env))
        children.append(child)

        def evaluate(expression):
            print(expression, file=child.stdin, flush=True)
            return ast.literal_eval(child.stdout.readline())

        return evaluate

    yield start
    for child in children:
        child.communicate()


@pytest.mark.parametrize("is_blackwell", [0, 1])
def test_every_counter_is_read_and_only_new_errors_count(python, gpus, is_blackwell):
    gpus.set(1, is_blackwell=is_blackwell, pid=77)
    ask = python(READER, gpus.env)
    ask("read()")
    errors = {"ecc_errors": 3, "pcie_replays": 520, "nvlink_errors": 75, "nvlink_recoveries": 4}
    gpus.set(1, **SLOWED, **errors, hot_ns=10**12 + 3 * 10**9, pcie_lanes=8, nvlinks_down=1)
    row = ask("read()")
    assert row["GPU 1"] == {
        "busy_percent": 98,
        "memory_gb": 40,
        "sm_mhz": 600,
        "busy_sm_mhz": 600,
        "max_sm_mhz": 1980,
        "memory_mhz": 2600,
        "power_w": 300,
        "power_limit_w": 700,
        "capped_percent": 0,
        "hot_percent": 30,
        "slowed_percent": 100,
        "ecc_errors": 1,
        "pcie_generation": 5,
        "max_pcie_generation": 5,
        "pcie_lanes": 8,
        "max_pcie_lanes": 16,
        "pcie_replays": 20,
        "nvlinks_down": 1,
        "nvlink_errors": 15,
        "nvlink_recoveries": 3,
        "lost_percent": 0,
    }
    assert [row["GPU 0"][key] for key in errors] == [0, 0, 0, 0]
    assert ask("log.gpus_of(77), log.gpus_of(78)") == ([gpus.uuids[1]], [])
    assert ask(f"log.gpu_use({gpus.uuids})") == (98, 80 * 10**9)


def test_what_cannot_be_read_is_said_and_spares_the_rest(python, nvidia_libraries, tmp_path):
    gpus = StandInGpus(nvidia_libraries, tmp_path / "gpus.txt", count=4)
    gpus.set(0, **LOST)
    gpus.set(1, error=999)
    gpus.set(2, busy_percent=None)
    gpus.set(3, ecc_errors=None, nvlinks=0)
    ask = python(READER, gpus.env)
    row = ask("read()")
    assert row["GPU 0"] == {"lost_percent": 100}
    assert row["GPU 2"]["sm_mhz"] == row["GPU 3"]["sm_mhz"] == 1800
    assert ask("list(sampler.warnings())") == [
        "GPU 0 was lost, so its counters stop there",
        "some counters of GPU 1 are missing (Unknown Error)",
        "GPU 2 does not report its utilisation",
    ]
    assert ask(f"log.gpu_use({gpus.uuids})") is None


def test_a_library_without_its_driver_is_no_fault(python, gpus):
    gpus.set(0, init_error=9)
    assert python(READER, gpus.env)("read(), list(sampler.warnings())") == ({}, [])


def test_a_capture_draws_each_gpu_and_outlasts_a_driver_that_blocks(cluster, gpus):
    gpus.set(1, **SLOWED)
    agent = cluster.agent(name="w0", env=gpus.env)
    # The first capture loads the library, which a busy machine may not finish within its window.
    results = (cluster.capture(agent) for _ in range(20))
    result = next(each for each in results if len(each.hosts[0]["warnings"]) == 1)
    rows = xprof_rows(result.merged)["/host:CPU counters [w0-counters]"]
    drawn = {each["name"]: each["entries"][0][1] for each in rows}
    assert (drawn["GPU 0: SM clock"], drawn["GPU 1: SM clock"]) == (1800, 600)
    assert drawn["Hardware slowdown of the worst GPU"] == 100

    gpus.set(0, blocks=1)
    result = cluster.capture(agent)
    assert result.statuses == ["ok"]
    assert "the NVIDIA driver did not answer in time" in result.hosts[0]["warnings"][-1]
    assert "CPU busy" in {each.name for each in events_of(load(result.merged))}
    agent.process.terminate()
    assert agent.process.wait() == 0


def test_a_job_names_the_gpus_on_which_it_has_a_context(python, nvidia_libraries, tmp_path):
    gpus = StandInGpus(nvidia_libraries, tmp_path / "gpus.txt", count=4)
    ask, uuids = python(JOB, gpus.env), gpus.uuids
    ask("sys.modules.update({'jax._src.xla_bridge': Module(_backends={'cuda': 0})})")
    assert ask("used('12')") == []
    assert not ask("'libcuda' in open('/proc/self/maps').read()")
    ask("bool(ctypes.CDLL('libcuda.so.1'))")
    assert ask("used('12')") == uuids[1:3]
    ask("sys.modules.update({'torch.cuda': Module(_initialized=True)})")
    assert ask("used('02', local_rank=2)") == [uuids[2]]
    assert ask("used('0', local_rank=0)") == [uuids[0]]
    assert ask("used('3', local_rank=1)") == [uuids[3]]
    assert ask("used('0', local_rank=2)") == []
    assert ask("used('023', local_rank=1)") == []
