"""The history changes nothing in the job. benchmarks/history.py makes a thousand diagnoses."""

import os

from tests.support.waiting import wait_for


def test_diagnoses_leave_no_thread_module_or_file_descriptor(host):
    def footprint():
        return host.job.tell("footprint()"), sorted(os.listdir(f"/proc/{host.job.process.pid}/fd"))  # noqa: PTH208

    before = footprint()
    assert [host.diagnose().returncode for _ in range(5)] == [0] * 5
    wait_for(lambda: footprint() == before)  # Reading its memory opens a file for a moment.


def test_a_forked_child_keeps_its_status_and_stays_out_of_its_parents_history(host):
    assert host.job.tell("fork_and_step()") == "7"
    row = host.wait_until(lambda rank: rank["pid"] == host.job.process.pid)
    assert row["step"] <= int(host.job.tell("steps")) + 1
    assert row["state"] != "died"


def test_a_job_outlives_its_agent_and_the_next_one_reads_its_past(host, cluster):
    host.agent.process.kill()
    host.agent.process.wait()
    before = int(host.job.tell("steps"))
    wait_for(lambda: int(host.job.tell("steps")) > before)
    host.agent = cluster.agent(name="w0", socket=host.agent.socket)
    (source,) = host.warm_up().report()["sources"]
    assert source["step_count"] >= before
    host.order("os._exit(5)")
    host.job.should_stay = False
    assert (host.job.process.wait(), host.job.log.read_text()) == (5, "")
