"""`xbaton slurm` and `slurm://JOB` on a real Slurm cluster, for users who are not root.

The cluster has PrivateData=nodes and a hidden partition. test_slurm_site.py has the prolog.
"""

import json
import sys

import pytest

from tests.support.paths import ROOT
from tests.support.slurm import HERE, running_slurm
from tests.support.waiting import wait_for
from xbaton._discovery.members import NotYetError
from xbaton._discovery.queries import Slurm
from xbaton._discovery.slurm import find_nodes

pytestmark = pytest.mark.heavy

SCRIPT = ROOT / "deploy/slurm/train.sbatch"
JOB = """
import os, signal, time, xbaton_agent
job = os.environ["SLURM_JOB_ID"]
signal.signal(signal.SIGUSR1, lambda *_: print("warned", flush=True))
print("started", flush=True)
while not os.path.exists(f"stop-{job}"):
    with xbaton_agent.span("work"):
        time.sleep(0.05)
raise SystemExit(7)
"""
TRAIN = sys.executable, "-c", JOB
# A step with an agent's name is all that a look-up sees, and it starts much sooner than an agent.
STAND_IN = "--wrap=srun --no-kill --job-name=xbaton-agent:{} sleep 600"


@pytest.fixture(scope="module")
def shared_slurm(program, tmp_path_factory):
    with running_slurm(program, tmp_path_factory.mktemp("slurm")) as slurm:
        for user in slurm.root, slurm.alice, slurm.bob:
            (user.home / ".xbaton-token").write_text(f"secret-of-{user.home.name}\n")
        yield slurm


@pytest.fixture
def slurm(shared_slurm):
    yield shared_slurm
    shared_slurm.cancel_all()


def sources_of(done):
    assert done.returncode == 0, done.stdout + done.stderr
    return [
        (host["address"], host["node"], host["rank"], [each["name"] for each in host["sources"]])
        for host in json.loads(done.stdout)["hosts"]
    ]


def wait_for_ranks(user, job, each_node):
    wait_for(lambda: user.output(job).count("started") == 2 * each_node)  # Cheaper to poll.
    wait_for(
        lambda: user.xbaton("doctor", f"slurm://{job}").stdout.count(f"{each_node} python") == 2
    )


def test_two_jobs_that_share_nodes_are_each_captured_by_its_id(slurm):
    alice = slurm.alice
    first = alice.submit("--partition=secret", SCRIPT, *TRAIN)
    second = alice.submit("--ntasks-per-node=1", SCRIPT, *TRAIN)
    wait_for_ranks(alice, first, 2)
    wait_for_ranks(alice, second, 1)
    alice.run("scancel", "--signal=USR1", first)
    wait_for(lambda: alice.output(first).count("warned") == 4)

    capture = "capture", "--duration=200ms", "--json"
    port = 61000 + int(first)
    assert sources_of(alice.xbaton(*capture, f"slurm://{first}", SQUEUE_PARTITION="another")) == [
        (f"n9:{port}", "n9", 0, ["n9-rank0", "n9-rank1"]),
        (f"n10:{port}", "n10", 1, ["n10-rank2", "n10-rank3"]),
    ]
    inside = ["srun", "--jobid", second, "--overlap", "-N1", "-n1", "xbaton", "doctor"]
    checked = alice.run(*inside, f"slurm://{second}", "--token-file=.xbaton-token")
    assert (checked.returncode, checked.stdout.count("1 python")) == (0, 2)
    assert not slurm.processes("secret-of-alice")

    (alice.home / f"stop-{first}").touch()
    assert slurm.wait_for_end(first)[0] == 7
    assert "has ended (FAILED)" in alice.xbaton("capture", f"slurm://{first}").stderr
    wait_for(lambda: not list(slurm.path_on("n10", "/dev/shm").glob(f"xbaton-{first}-*")))


def test_a_capture_waits_for_agents_that_start_after_their_job(slurm):
    later = f"until [ -e go ]; do sleep 0.1; done; xbaton slurm -- srun {sys.executable} train.py"
    (slurm.bob.home / "train.py").write_text(JOB)
    job = slurm.bob.submit("--nodes=1", f"--wrap={later}")
    slurm.wait_for_state(job, "RUNNING")
    capture = f"xbaton capture slurm://{job} --token-file .xbaton-token --duration 200ms --wait 2m"
    go_once_it_waits = "until grep -qs 'no agents' said; do sleep 0.1; done; touch go"
    # Without its own output, the loop cannot hold the test up after a capture that fails.
    done = slurm.bob.run("sh", "-c", f"({go_once_it_waits}) >&- 2>&- & {capture} --json 2>said")
    assert len(sources_of(done)) == 1


def test_the_released_script_still_works_on_port_8471(slurm):
    # With memory given for each CPU, Slurm refuses that script's step if the job's starts first.
    job = slurm.root.submit("--ntasks-per-node=1", "--mem=500", HERE / "released.sbatch", *TRAIN)
    wait_for_ranks(slurm.root, job, 1)
    assert slurm.jobs()[job].found.addresses == ("192.0.2.9:8471", "192.0.2.10:8471")
    with slurm.on_login_node():
        assert find_nodes(Slurm(job=job, port=8500)).addresses[0] == "192.0.2.9:8500"


def test_the_agents_take_nothing_from_the_job(slurm):
    script = """
        until squeue --steps --jobs=$SLURM_JOB_ID --format=%j | grep -q xbaton; do sleep 0.1; done
        srun --immediate=60 --exact --mem=1000 sh -c 'echo GPU $CUDA_VISIBLE_DEVICES'
    """
    whole_nodes = "--nodes=2", "--ntasks=2", "--cpus-per-task=8", "--gpus-per-task=1", "--mem=1000"
    (slurm.bob.home / "all.sh").write_text(script)
    # The pipe would never close if the agents held it.
    job = slurm.bob.submit(*whole_nodes, "--wrap=xbaton slurm -- sh all.sh | cat")
    assert slurm.wait_for_end(job) == (0, 0)
    assert slurm.bob.output(job) == "GPU 0\nGPU 0\n"


def test_a_job_runs_although_its_agents_fail(slurm):
    until_they_fail = "until grep -qs Error xbaton-$SLURM_JOB_ID-n10.log; do sleep 0.1; done"
    command = f"xbaton slurm --agent-flags='--quota none' -- sh -c '{until_they_fail}'"
    job = slurm.bob.submit("--nodes=2", f"--wrap={command}")
    assert slurm.wait_for_end(job) == (0, 0)
    assert "--quota" in (slurm.bob.home / f"xbaton-{job}-n10.log").read_text()


def test_a_heterogeneous_job_is_one_job_with_agents_in_all_its_parts(slurm):
    parts = ["-N1", "--nodelist=n10", ":", "-N1", "--nodelist=n9"]
    (slurm.alice.home / "train.py").write_text(JOB)
    command = f"xbaton slurm -- srun --het-group=0,1 {sys.executable} train.py"
    job = slurm.alice.submit(f"--wrap={command}", *parts)
    wait_for_ranks(slurm.alice, job, 1)
    ((key, found),) = slurm.jobs().items()
    assert (key, [(each.node, each.rank) for each in found.found.members]) == (
        job,
        [("n10", 0), ("n9", 1)],
    )


def test_only_jobs_with_agents_are_listed_whatever_their_names(slurm):
    name = "a|b\n7|7|RUNNING|None|0|n9|bob\n"
    forged_step = "$(printf 'x\\n%-40sxbaton-agent:7000' $SLURM_JOB_ID.0)"
    slurm.bob.submit("--wrap", f'srun --job-name="{forged_step}" sleep 600')
    slurm.bob.submit("--hold", STAND_IN.format(7001))
    odd = slurm.alice.submit(
        "-psecret", "--account=ml", f"--job-name={name}", STAND_IN.format(7002)
    )
    array = slurm.bob.submit("--array=1-9%2", STAND_IN.format("710$SLURM_ARRAY_TASK_ID"))
    wait_for(lambda: "xbaton-agent:7000" in slurm.ask("squeue", "--steps", "--format=%j"))
    wait_for(lambda: len(slurm.jobs()) >= 3)

    jobs = slurm.jobs()
    assert {key: (job.tenant, job.found.addresses[0][-4:]) for key, job in jobs.items()} == {
        odd: ("user/alice", "7002"),
        f"{array}_1": ("user/bob", "7101"),
        f"{array}_2": ("user/bob", "7102"),
    }
    assert jobs[odd].name == "a|b 7|7|RUNNING|None|0|n9|bob"
    assert jobs[odd].found.members[0].token_of == "user/alice"
    assert list(slurm.jobs(partition="secret,other")) == list(slurm.jobs(user="alice")) == [odd]
    assert list(slurm.jobs(account="ml")) == [odd]


def test_a_port_that_two_jobs_claim_on_a_node_is_given_to_neither(slurm):
    wide = slurm.alice.submit("--nodes=2", STAND_IN.format(7000))
    narrow = slurm.bob.submit("--nodelist=n10", STAND_IN.format(7000))
    wait_for(lambda: len(slurm.jobs()) == 2)
    assert slurm.jobs(user="alice")[wide].found.addresses == ("192.0.2.9:7000",)
    checked = slurm.bob.xbaton("doctor", f"slurm://{narrow}")
    assert "another job's agents have the port 7000" in " ".join(checked.stdout.split())


def test_a_job_that_is_resized_paused_or_requeued_has_not_ended(slurm):
    def refusal():
        with slurm.on_login_node(), pytest.raises(NotYetError) as raised:
            find_nodes(Slurm(job=job))
        return str(raised.value)

    job = slurm.alice.submit("--nodes=2", "--requeue", STAND_IN.format(7003))
    wait_for(slurm.jobs)
    slurm.root.run("scontrol", "update", f"JobId={job}", "NodeList=n9")
    assert slurm.jobs()[job].found.addresses == ("192.0.2.9:7003",)

    slurm.root.run("scancel", "--signal=STOP", job)
    slurm.wait_for_state(job, "STOPPED")
    assert "is stopped" in refusal()
    assert slurm.jobs()[job].found.members == ()
    slurm.root.run("scancel", "--signal=CONT", job)
    slurm.wait_for_state(job, "RUNNING")

    slurm.root.run("scontrol", "requeuehold", "State=SpecialExit", job)
    slurm.wait_for_state(job, "SPECIAL_EXIT")
    assert "is in state SPECIAL_EXIT" in refusal()


def test_a_job_that_has_no_nodes_is_explained(slurm):
    held = slurm.alice.submit("--hold", "--wrap=true")
    array = slurm.alice.submit("--hold", "--array=1-2", "--wrap=true")
    for job, cause in (
        (held, "the job is pending (JobHeld"),
        (array, f"name one of them, such as {array}_1"),
        (f"{array}_2", "the job is pending"),
        ("999", "Slurm knows no such job"),
    ):
        done = slurm.alice.xbaton("capture", f"slurm://{job}")
        assert (done.returncode, cause in done.stderr) == (1, True), done.stderr
