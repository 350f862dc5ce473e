"""Finds a Slurm job's nodes, with `squeue` and `scontrol`."""

import os
import re
import subprocess

from xbaton._discovery.members import TIMEOUT_S, DiscoveryError, Member, Membership, NotYetError
from xbaton._discovery.queries import Slurm
from xbaton._model.options.ranges import expand
from xbaton_core.address import Address
from xbaton_core.problems import Code, problem

_NO_JOB = "Slurm knows no such job; `squeue --me` lists yours"
_WAITING_STATES = ("PENDING", "CONFIGURING", "REQUEUED", "SUSPENDED")


def find_nodes(query: Slurm) -> Membership:
    """Rank the nodes by their order in the job's node list, as SLURM_NODEID does."""
    node_list = _node_list(query.job)
    # Use each node's NodeAddr, since its name in Slurm may not resolve.
    described = _run("scontrol", "--oneliner", "show", "nodes", node_list)
    hosts = dict(re.findall(r"(?m)^NodeName=(\S+).*? NodeAddr=(\S+)", described))
    members: dict[str, Member] = {}
    try:
        for rank, node in enumerate(dict.fromkeys(expand(node_list))):
            address = str(Address.parse(str(Address(hosts.get(node, node), query.port))))
            members.setdefault(address, Member(address, node=node, rank=rank))
    except ValueError as error:
        raise DiscoveryError(f"Slurm's list of nodes is unusable: {error}") from None
    return Membership(tuple(members.values()))


def _node_list(job: str) -> str:
    flags = ("--noheader", "--array", "--states=all", f"--jobs={job}", "--format=%i|%T|%N|%r")
    listed = _run("squeue", *flags)
    rows = [row for line in listed.splitlines() if len(row := line.strip().split("|", 3)) == 4]
    if not rows:
        raise DiscoveryError(_NO_JOB)
    # A heterogeneous job has a row for each of its parts, and an array one for each of its jobs.
    if rows[1:] and "_" in rows[0][0]:
        example = min(row[0] for row in rows)
        raise DiscoveryError(f"that is an array of jobs; name one of them, such as {example}")
    for _, state, _, reason in rows:
        if state in _WAITING_STATES:
            why = None if reason == "None" else reason
            raise NotYetError(problem(Code.JOB_NOT_RUNNING, state=state.lower(), reason=why))
        if state != "RUNNING":
            raise DiscoveryError(f"the job has ended ({state}); `squeue --me` lists those that run")
    return ",".join(nodes for _, _, nodes, _ in sorted(rows, key=lambda r: (len(r[0]), r[0])))


def _run(*command: str) -> str:
    # A user's defaults for these programs could hide the job, or change what they print.
    prefixes = "SQUEUE_", "SCONTROL_"
    environment = {name: text for name, text in os.environ.items() if not name.startswith(prefixes)}
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            env=environment,
            timeout=TIMEOUT_S,
            check=False,
        )
    except OSError as error:
        cause = f"cannot run {command[0]} ({error.strerror}); use a login node of the cluster"
        raise DiscoveryError(cause) from None
    except subprocess.TimeoutExpired:
        raise DiscoveryError(f"{command[0]} hung for {TIMEOUT_S} s; try `scontrol ping`") from None
    if "Invalid job id" in done.stderr:
        raise DiscoveryError(_NO_JOB)
    if done.returncode:
        last_line = (done.stderr or done.stdout).strip().rpartition("\n")[2]
        raise DiscoveryError(f"{command[0]} failed ({last_line}); try `scontrol ping`")
    return done.stdout
