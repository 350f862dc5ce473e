"""Capturing a hooked job (see worker.py) without depending on how fast anything runs."""

import signal
from contextlib import suppress

import psutil

from tests.support.waiting import wait_for
from xbaton._clock import SteadyClock

IS_RECORDING = "__import__('xbaton_agent').is_recording()"
# Freed memory is overwritten, and a damaged heap aborts.
STRICT_HEAP = {"MALLOC_PERTURB_": "165", "PYTHONFAULTHANDLER": "1"}
# py-spy's threads sleep two to five times for each sample, and it takes 100 samples a second.
_PY_SPY_SLEEPS = 200


def make_steps(job, count):
    for _ in range(count):
        job.tell("0")  # Each answer takes a step.


def wait_until_recording(job):
    """Return once the job has made some whole steps within a capture."""
    wait_for(lambda: job.tell(IS_RECORDING) == "True", needs=job)
    make_steps(job, 4)


def wait_until_sampled(agent, job):
    """Return once the agent's py-spy has taken some dozens of samples of the job."""

    def find_py_spy():
        for child in psutil.Process(agent.process.pid).children():
            with suppress(psutil.NoSuchProcess):
                if f"--pid={job.process.pid}" in child.cmdline():
                    return child
        return None

    def sleeps():
        threads = (psutil.Process(thread.id) for thread in py_spy.threads())
        return sum(thread.num_ctx_switches().voluntary for thread in threads)

    py_spy = wait_for(find_py_spy, needs=agent)
    wait_for(lambda: sleeps() >= _PY_SPY_SLEEPS, needs=agent)


def stop(capture):
    """End an open-ended capture as Ctrl-C does, and return its result."""
    capture.process.send_signal(signal.SIGINT)
    return capture.result()


def record(cluster, jobs, *arguments):
    """Capture for as long as it takes each of these jobs to make some steps."""
    capture = cluster.start_capture(*arguments, duration="0")
    for job in jobs:
        wait_until_recording(job)
    return stop(capture)


def record_steps(cluster, job, agent, count):
    """Capture by steps. The job is held until its order has come, so it cannot miss them."""
    assert job.tell("hold()") == "None"
    return cluster.capture(agent, "--steps", count, duration=None)


def wall_minus_monotonic_ns():
    return -SteadyClock().to_monotonic_ns(0)
