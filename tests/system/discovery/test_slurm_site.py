"""A site with deploy/slurm/xbaton-prolog and a daemon, on a real Slurm cluster."""

import json
import re
import sys
from contextlib import closing

import pytest

from tests.support.cli import invoke
from tests.support.faults import Receiver
from tests.support.paths import ROOT
from tests.support.processes import XBATON
from tests.support.slurm import UIDS, running_slurm, write_program
from tests.support.waiting import wait_for
from xbaton_core.rpc.tenants import tenant_token

pytestmark = pytest.mark.heavy

KEY = "the-sites-key"
SETTINGS = """
Prolog={0}
TaskProlog={0}
Epilog={0}
PrologFlags=Alloc
PrEpParameters=xbaton
"""

TRAIN = """
import os, time, xbaton_agent
job, rank = os.environ["SLURM_JOB_ID"], int(os.environ["SLURM_PROCID"])

def open_shard():
    while os.path.exists(f"hang-{job}"):
        time.sleep(0.05)

print("started", flush=True)
while not os.path.exists(f"crash-{job}"):
    time.sleep(0.02)
    if rank == 1:
        open_shard()
    xbaton_agent.step()
raise OSError("the disk is full")
"""
JOB = "--nodes=2", f"--wrap=srun {sys.executable} train.py"
SHOW = "echo ${XBATON_SOCKET-none} ${PYTHONPATH-none}"


@pytest.fixture(scope="module")
def shared_site(program, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    (key := folder / "tenant.key").write_text(KEY)
    key.chmod(0o600)
    assert invoke("hook", folder / "hook").returncode == 0
    script = (ROOT / "deploy/slurm/xbaton-prolog").read_text()
    for name, path in {"xbaton": XBATON, "hook": folder / "hook", "key": key}.items():
        script = re.sub(rf"(?m)^{name}=\S+", f"{name}={path}", script)
    write_program(folder / "prolog", script)
    with running_slurm(program, folder, SETTINGS.format(folder / "prolog")) as site:
        for user in site.alice, site.bob:
            given = invoke("token", f"user/{user.home.name}", "--key-file", key).stdout
            (user.home / ".xbaton-token").write_text(given)
            (user.home / "train.py").write_text(TRAIN)
        yield site


@pytest.fixture
def site(shared_site):
    """Whatever a test did, nothing is left of its jobs, and no node is drained."""
    yield shared_site
    shared_site.cancel_all()
    spools = [shared_site.path_on(node, "/var/spool/xbaton") for node in ("n9", "n10")]
    wait_for(lambda: not [each for spool in spools for each in spool.glob("*")])
    assert not shared_site.processes("xbaton agent")
    wait_for(lambda: shared_site.ask("sinfo", "--partition=all", "--format=%D %t") == "2 idle")


def test_a_daemon_finds_two_users_jobs_and_shows_a_hang_to_its_owner_alone(site, cluster):
    def get(path, user="admin"):
        return daemon.http("GET", path, headers={"Authorization": f"Bearer token-of-{user}"})

    def states(user="admin"):
        return {job["group"]: job["state"] for job in get("jobs", user).json["jobs"]}

    def alert(kind):
        return next((body for _, body in receiver.deliveries if body.get("kind") == kind), None)

    trigger = {"name": "watch", "group": "jobs", "alert_after": "1s", "when": ["hang", "died"]}
    tokens = [{"name": "admin"}, *({"name": name, "users": [name]} for name in ("alice", "bob"))]
    with site.on_login_node(), closing(Receiver()) as receiver:
        config = {
            "groups": {"jobs": {"slurm": {}, "per_job": True}},
            "triggers": [trigger],
            "webhook": {"url": receiver.url},
            "agents": {"tenant_key_file": str(site.folder / "tenant.key"), "track_every": "1s"},
            "tokens": [token | {"env": token["name"].upper()} for token in tokens],
        }
        secrets = {token["name"].upper(): f"token-of-{token['name']}" for token in tokens}
        daemon = cluster.daemon(config, secrets)
        hers, his = site.alice.submit(*JOB), site.bob.submit(*JOB)
        site.bob.submit("--comment=no-xbaton", "--wrap=sleep 600")
        site.bob.submit("--hold", *JOB)
        both = [f"jobs.{hers}", f"jobs.{his}"]
        wait_for(lambda: states() == dict.fromkeys(both, "running"), needs=daemon)

        (site.alice.home / f"hang-{hers}").touch()
        hang = wait_for(lambda: alert("hang"), needs=daemon)
        assert [each["node"] for each in hang["culprits"]] == ["n10"]
        assert hang["finding"]["where"][0]["function"] == "open_shard"
        session = f"sessions/{hang['session']['id']}"
        stored = get(session, "alice").json
        assert (stored["group"], stored["summary"]["sources"]) == (both[0], ["n10-rank1"])
        wait_for(lambda: [each["node"] for each in get("nodes").json["nodes"]] == ["n10"])

        assert list(states("bob")) == [both[1]]
        assert get(session, "bob").status == 404
        assert get("sessions", "bob").json["sessions"] == get("nodes", "bob").json["nodes"] == []
        stolen = json.loads(site.bob.xbaton("capture", f"slurm://{hers}", "--json").stdout)
        assert [host["status"] for host in stolen["hosts"]] == ["denied"] * 2

        (site.bob.home / f"crash-{his}").touch()
        assert wait_for(lambda: alert("died"), needs=daemon)["session"]["group"] == both[1]
        site.cancel_all()
        wait_for(lambda: states() == dict.fromkeys(both, "ended"), needs=daemon)
        assert get(f"{session}/analysis", "alice").status == 200


def test_an_agent_has_only_its_users_rights_and_its_folder_is_removed_without_following_links(site):
    (kept := site.folder / "kept").mkdir()
    (kept / "file").touch()
    script = f"""
        folder=${{XBATON_SOCKET%/*}}
        until [ -S "$XBATON_SOCKET" ]; do sleep 0.1; done
        ln -s {kept} "$folder/link"
        xbaton slurm -- cp "$folder/../token" copy
        sleep 600
    """
    job = site.alice.submit("--nodelist=n9", f"--wrap={script}")
    token = tenant_token(KEY, "user/alice")
    copy = site.alice.home / "copy"
    wait_for(lambda: copy.exists() and copy.read_text().strip() == token)
    (agent,) = site.processes("xbaton agent")
    assert {*agent.uids(), *agent.gids()} == {UIDS["alice"]}
    assert site.processes(token) == site.processes(KEY) == []
    peek = site.bob.run("srun", "--nodelist=n9", "cat", f"/var/spool/xbaton/{job}/token")
    assert "Permission denied" in peek.stderr
    site.cancel_all()
    wait_for(lambda: not list(site.path_on("n9", "/var/spool/xbaton").glob("*")))
    assert (kept / "file").exists()


def test_a_task_gets_the_hook_and_its_own_jobs_socket_unless_it_opts_out(site):
    def shown(*flags, **env):
        done = site.alice.run("srun", *flags, "sh", "-c", f"echo $SLURM_JOB_ID; {SHOW}", **env)
        assert (done.returncode, done.stderr) == (0, "")
        job, socket, path = done.stdout.split()
        return socket.replace(f"/{job}/", "/JOB/"), path

    hook, socket = str(site.folder / "hook"), "/var/spool/xbaton/JOB/agent/agent.sock"
    anothers = {"XBATON_SOCKET": "/var/spool/xbaton/999/agent/agent.sock"}
    long_path = ":".join(["/a/folder"] * 1000)
    assert shown(PYTHONPATH=long_path, **anothers) == (socket, f"{hook}:{long_path}")
    assert shown(SHELLOPTS="nounset:errexit", PYTHONPATH=hook) == (socket, hook)
    assert shown("--comment=no-xbaton", PYTHONPATH="/a", **anothers) == ("none", "/a")
    assert shown(XBATON_SOCKET="/tmp/own.sock", PYTHONPATH="/a") == ("/tmp/own.sock", "/a")


def test_a_job_runs_although_the_key_is_missing(site):
    key = site.folder / "tenant.key"
    moved = key.rename(key.with_suffix(".moved"))
    try:
        job = site.alice.submit("--nodelist=n9", "--wrap=until [ -e go ]; do sleep 0.1; done")
        log = site.path_on("n9", f"/var/spool/xbaton/{job}/log")
        wait_for(lambda: log.exists() and "cannot read the token" in log.read_text())
    finally:
        moved.rename(key)
    (site.alice.home / "go").touch()
    assert site.wait_for_end(job) == (0, 0)


def test_a_heterogeneous_job_is_found_by_its_id_and_stays_listed_while_it_is_requeued(site):
    parts = ["-N1", "--nodelist=n10", ":", "-N1", "--nodelist=n9"]
    job = site.bob.submit(f"--wrap=srun --het-group=0,1 {sys.executable} train.py", *parts)
    wait_for(lambda: site.bob.output(job).count("started") == 2)
    wait_for(lambda: site.bob.xbaton("doctor", f"slurm://{job}").stdout.count("1 python") == 2)
    site.root.run("scontrol", "requeuehold", job)
    wait_for(lambda: site.jobs()[job].found.members == ())
