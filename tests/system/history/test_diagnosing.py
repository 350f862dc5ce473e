"""`xbaton diagnose` on one real process. test_distributed.py has ranks that wait for each other."""

import json
import signal
import sys

import pytest

from tests.support.cli import invoke
from tests.support.failpoints import preloading
from tests.support.processes import HERE, Worker, group_of
from tests.support.traces import xprof_rows
from tests.support.waiting import wait_for

SCRIPT = (HERE / "obedient_job.py").read_text().splitlines()


def body_of(function):
    return {"function": function, "file": "obedient_job.py", "line": line_of(function)}


def line_of(function):
    return SCRIPT.index(f"def {function}():") + 2


def finding_at(report, function):
    """A crowded machine may stall the job elsewhere too."""
    (found,) = [each for each in report["findings"] if body_of(function) in each["where"]]
    return found


def test_a_hang_is_named_and_is_a_stall_once_it_has_ended(host, cluster):
    host.hang_in("open_shard")
    hung = host.report()
    assert finding_at(hung, "open_shard")["kind"] == "hang"
    assert hung["headline"] == finding_at(hung, "open_shard")["text"]
    assert json.loads(invoke("analyze", cluster.out, "--json").stdout) == hung
    (merged,) = cluster.out.glob("plugins/profile/*/merged.xplane.pb")
    assert json.loads(invoke("analyze", merged, "--json").stdout)["findings"] == hung["findings"]
    assert "open_shard" in {each["name"] for row in xprof_rows(merged).values() for each in row}

    assert host.job.tell("") == "None"
    host.wait_until(lambda rank: rank["state"] == "running")
    stall = finding_at(host.report(), "open_shard")
    assert (stall["kind"], stall["steps"]) == ("stall", hung["findings"][0]["steps"])


def test_a_held_gil_is_named_with_its_line(host):
    host.hang_in("tokenize")
    assert "holds Python's lock" in finding_at(host.report(), "tokenize")["text"]


def test_without_py_spy_a_held_gil_is_named_by_its_silence(new_host, cluster):
    hidden = "import shutil; shutil.which = lambda *_, **__: None"
    host = new_host(env=preloading(cluster.folder, hidden)).start_job().warm_up()
    host.order("tokenize()")
    host.wait_until(lambda rank: rank["state"] == "silent")
    (found, *_) = host.report()["findings"]
    assert (found["kind"], found["sources"], found["where"]) == ("hang", ["w0"], [])
    assert "xbaton[pyspy]" in found["advice"]


def test_a_stopped_process_is_named_with_the_way_to_resume_it(host):
    host.job.process.send_signal(signal.SIGSTOP)
    host.wait_until(lambda rank: rank["state"] == "stopped")
    assert f"kill -CONT {host.job.process.pid}" in host.report()["findings"][0]["advice"]


def test_an_exception_is_kept_after_its_process_and_after_a_restart(host):
    host.job.should_stay = False
    host.order("parse_record()")
    host.wait_until(lambda rank: rank["state"] == "died")
    report = host.start_job().warm_up().report()
    assert "ValueError: bad record" in finding_at(report, "parse_record")["text"]
    assert [each["history"]["state"] for each in report["sources"]].count("died") == 1


def test_it_works_on_a_python_that_lacks_linuxs_newer_calls_as_condas_does(new_host, cluster):
    lacking = "os.memfd_create, os.pidfd_open, fcntl.F_ADD_SEALS, fcntl.F_GET_SEALS"
    env = preloading(cluster.folder, f"import fcntl, os; del {lacking}")
    host = new_host(env=env).start_job(env).warm_up()
    host.job.should_stay = False
    host.job.process.kill()
    host.wait_until(lambda rank: rank["state"] == "died")


def test_a_normal_exit_is_no_death(host):
    host.order("sys.exit()")
    host.wait_until(lambda rank: rank["state"] == "exited")
    assert {each["kind"] for each in host.report()["findings"]} <= {"stall"}


def test_a_capture_of_a_hung_job_gives_the_diagnosis(host, cluster):
    host.hang_in("open_shard")
    done = invoke("capture", host.agent.address, "--duration=300ms", "--out", cluster.out)
    assert f"open_shard, obedient_job.py:{line_of('open_shard')}" in done.stdout
    assert "The job has hung" in done.stdout


def test_a_diagnosis_does_not_disturb_a_capture(host, cluster):
    capture = cluster.start_capture(host.agent, duration="0")
    wait_for(lambda: host.job.tell("xbaton_agent.is_recording()") == "True")
    assert host.diagnose().returncode == 0
    assert host.job.tell("xbaton_agent.is_recording()") == "True"
    capture.process.send_signal(signal.SIGINT)
    assert capture.result().statuses == ["ok"]


def test_a_capture_of_a_job_that_has_died_says_how(host, cluster):
    host.job.should_stay = False
    host.order("parse_record()")
    host.wait_until(lambda rank: rank["state"] == "died")
    done = invoke("capture", host.agent.address, "--duration=300ms", "--out", cluster.out)
    assert "ValueError: bad record" in done.stdout


def test_a_daemon_diagnoses_a_group(host, cluster):
    daemon = cluster.daemon(group_of(host.agent))
    host.hang_in("open_shard")
    done = invoke("diagnose", "--coordinator", daemon.url, "--group", "train", "--json")
    assert finding_at(json.loads(done.stdout), "open_shard")["kind"] == "hang"


def test_a_process_without_a_hook_is_read_from_outside(cluster):
    job = cluster.start(Worker, [sys.executable, HERE / "obedient_job.py"], None)
    assert job.tell("print('stuck', flush=True) or open_shard()") == "stuck"
    done = invoke("diagnose", "--pid", job.process.pid, "--out", cluster.out, "--json")
    assert finding_at(json.loads(done.stdout), "open_shard")["kind"] == "hang"


@pytest.mark.parametrize(
    ("flags", "env", "cause"),
    [(["--history=0"], {}, "--history"), ([], {"XBATON_HISTORY": "0"}, "XBATON_HISTORY")],
)
def test_without_a_history_captures_work_and_a_diagnosis_says_why_not(
    new_host, cluster, flags, env, cause
):
    host = new_host(flags=flags).start_job(env)
    host.agent.wait_for_sources()
    done = host.diagnose()
    assert done.returncode != 0
    assert cause in done.stdout + done.stderr
    assert cluster.capture(host.agent).statuses == ["ok"]
