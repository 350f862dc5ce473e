"""Starting a Slurm job's agents from inside the job, as a step that runs beside the job's own."""

import hmac
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from socket import gethostname

from xbaton._discovery.slurm_ports import STEP_NAME, default_port
from xbaton_agent._attach.launch import is_listening
from xbaton_agent._hook.wire import SOCKET_VARIABLE
from xbaton_core.address import Address
from xbaton_core.rpc.tokens import TOKEN_VARIABLE, read_token
from xbaton_core.status import SetupError

_SITE_VARIABLE = "XBATON_SITE_JOB"
"""deploy/slurm/xbaton-prolog sets it to the id of a job that it has given agents."""

_STEP_FLAGS = (
    "--ntasks-per-node=1",
    "--overlap",  # Every CPU, GPU and byte of memory stays free for the job's own steps.
    "--cpu-bind=none",
    "--mpi=none",
    "--export=ALL",
    "--input=none",
    "--open-mode=append",
    # If one agent or node fails, the other agents run on.
    "--kill-on-bad-exit=0",
    "--wait=0",
    "--no-kill",
)
# srun takes defaults from the job's variables, such as its GPUs for each task. It gets only these.
_KEPT_VARIABLES = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT")

# What each node runs. `sbatch --signal` warns every step, which must not end an agent. The status
# is always 0, since Slurm takes the worst of any step for the job's derived exit code.
_ON_EACH_NODE = f"""
trap '' HUP USR1 USR2
trap : INT TERM
umask 077
folder=${{{SOCKET_VARIABLE}%/*}}
mkdir -p "$folder"
if [ -L "$folder" ] || [ ! -O "$folder" ]; then
  echo "error: $folder is not a folder of this user's" >&2
else
  "$@" --name "$SLURMD_NODENAME" && rm -rf "$folder"
fi
exit 0
"""


def start_agents(
    environment: Mapping[str, str], port: str | None, token_file: Path | None, agent_flags: str
) -> Path:
    """Start the job's agents unless it has some, and return their socket. This never waits."""
    if not (job := environment.get("SLURM_JOB_ID")):
        raise SetupError("this is not a Slurm job; use `xbaton slurm` under sbatch or salloc")
    if environment.get(_SITE_VARIABLE) == job:
        return Path(environment[SOCKET_VARIABLE])
    token = _read_token(token_file)
    listen = Address.parse(f"0.0.0.0:{port or default_port(int(job))}")
    # /dev/shm is on each node and open to all users, so the name is one that they cannot foresee.
    run = f"{job} {environment.get('SLURM_RESTART_COUNT', 0)}"
    unique = hmac.new(token.encode(), run.encode(), "sha256").hexdigest()[:16]
    socket = Path(f"/dev/shm/xbaton-{job}-{unique}/agent.sock")
    # Under `srun xbaton slurm`, every task comes here.
    if environment.get("SLURM_PROCID", "0") == "0" and not is_listening(str(socket)):
        agent = [sys.executable, "-P", "-m", "xbaton", "agent", f"--listen={listen}"]
        secrets = {TOKEN_VARIABLE: token, SOCKET_VARIABLE: str(socket)}
        for placement in _placements(environment):
            flags = [f"--jobid={job}", *placement, f"--job-name={STEP_NAME}:{listen.port}"]
            task = ["/bin/sh", "-c", _ON_EACH_NODE, "sh", *agent, *shlex.split(agent_flags)]
            _start_step(job, flags, task, _without_job_defaults(environment) | secrets)
    return socket


def _read_token(file: Path | None) -> str:
    if token := read_token(file):
        return token
    in_home = Path.home() / ".xbaton-token"
    if in_home.exists() and (token := read_token(in_home)):
        return token
    raise SetupError(f"they need a token; put one in {in_home}, or give --token-file")


def _placements(environment: Mapping[str, str]) -> list[list[str]]:
    """Return the flags for one task on each node, for each component of the job."""

    def on_each_node(variable: str) -> list[str]:
        return [f"--nodes={environment[variable]}", f"--ntasks={environment[variable]}"]

    # A job that a heterogeneous job submitted inherits that one's variables.
    if environment.get("SLURM_JOB_ID_HET_GROUP_0") != environment["SLURM_JOB_ID"]:
        return [on_each_node("SLURM_JOB_NUM_NODES")]
    return [
        [f"--het-group={index}", *on_each_node(f"SLURM_JOB_NUM_NODES_HET_GROUP_{index}")]
        for index in range(int(environment["SLURM_HET_SIZE"]))
    ]


def _without_job_defaults(environment: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in environment.items()
        if name in _KEPT_VARIABLES or not name.startswith(("SLURM_", "SRUN_"))
    }


def _start_step(job: str, flags: list[str], task: list[str], environment: dict[str, str]) -> None:
    """Start srun so that the job's command cannot notice it.

    It is no child of ours, which the command might wait for. It is in a session of its own, which
    Ctrl-C does not reach. And it holds none of our streams, whose reader would wait for it.
    """
    if not (srun := shutil.which("srun")):
        raise SetupError("srun is not on the PATH")
    log, logs = f"xbaton-{job}-{gethostname().partition('.')[0]}.log", f"xbaton-{job}-%N.log"
    if not os.access(".", os.W_OK):
        log = logs = os.devnull
    command = [srun, *flags, *_STEP_FLAGS, f"--output={logs}", *task]
    with Path(log).open("ab") as output:
        subprocess.run(
            ["/bin/sh", "-c", '"$@" &', "sh", *command],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=environment,
            start_new_session=True,
            check=True,
        )
