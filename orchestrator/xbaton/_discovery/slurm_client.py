"""Reads Slurm's jobs, steps, nodes and configuration, with `squeue` and `scontrol`.

Users choose their jobs' names and comments, and squeue prints those as they are, line breaks
included. A name could so pose as a row about another user's job, and draw that user's token to a
port of its choice. Each listing is therefore laid out in a way that a name cannot imitate.
"""

import os
import re
import secrets
import subprocess
from dataclasses import dataclass

from xbaton._discovery.members import TIMEOUT_S, DiscoveryError
from xbaton._discovery.slurm_ports import STEP_NAME

NO_SUCH_JOB = "Slurm knows no such job; `squeue --me` lists yours"

# A step's name is cut shorter than the column before it, so it cannot hold a whole row.
_STEP_ID_WIDTH, _STEP_NAME_WIDTH = 40, 20
_AGENT_STEP = re.compile(rf"{STEP_NAME}(?::([1-9][0-9]{{0,4}}))? *")
_MAX_PORT = 65_535


class _DeniedError(DiscoveryError):
    """Slurm keeps this from the user, as with PrivateData."""


@dataclass(frozen=True, slots=True)
class Record:
    """One of squeue's rows: a job, a job of an array, or a component of a heterogeneous job."""

    number: str
    """Unique to the record. This is its SLURM_JOB_ID."""
    id: str
    """As users write it: 4242, 4242_7 in an array, or 4242+1 for a component."""
    state: str
    reason: str
    restarts: str
    node_list: str
    uid: str
    user_name: str
    account: str
    partition: str
    comment: str
    name: str

    @property
    def user(self) -> str:
        """The name, or the uid of a user whom this machine does not know and so calls `nobody`."""
        return self.uid if self.user_name == "nobody" else self.user_name


# squeue's names for the fields of a Record, in order.
_COLUMNS = (
    "JobID",
    "JobArrayID",
    "State",
    "Reason",
    "RestartCnt",
    "NodeList",
    "UserID",
    "UserName",
    "Account",
    "Partition",
    "Comment",
    "Name",
)


def read_job(job_id: str) -> list[Record]:
    """Return the records that an id stands for, also if they have lately ended."""
    return _read_records("--array", "--states=all", f"--jobs={job_id}")


def read_queue() -> list[Record]:
    """Return the records of all jobs that are not over."""
    return _read_records()


def read_agent_steps() -> dict[str, int | None]:
    """Return the port in the name of each job's first agent step, by the record's number or id."""
    layout = f"--format=%{_STEP_ID_WIDTH}i%{_STEP_NAME_WIDTH}j"
    ports: dict[str, int | None] = {}
    for line in _run("squeue", "--all", "--noheader", "--steps", layout).split("\n"):
        if named := _AGENT_STEP.fullmatch(line[_STEP_ID_WIDTH:]):
            port = int(named[1]) if named[1] else None
            if not port or port <= _MAX_PORT:
                ports.setdefault(line.partition(".")[0], port)
    return ports


def read_node_addresses() -> dict[str, str]:
    """Return the NodeAddr of each node that this user may see."""
    try:
        described = _run("scontrol", "--all", "--oneliner", "show", "nodes")
    except _DeniedError:
        return {}
    return dict(re.findall(r"(?m)^NodeName=(\S+).*? NodeAddr=(\S+)", described))


def has_site_prolog() -> bool:
    """Whether slurm.conf says that deploy/slurm/xbaton-prolog starts agents for every job."""
    return bool(
        re.search(r"(?m)^PrEpParameters *=.*\bxbaton\b", _run("scontrol", "show", "config"))
    )


def _read_records(*flags: str) -> list[Record]:
    # Each field ends with a random mark. It is passed in the environment, which `ps` does not show.
    mark = f"|{secrets.token_hex(8)}"
    layout = ",".join(f"{column}:{mark}" for column in _COLUMNS)
    *fields, rest = _run("squeue", "--all", "--noheader", *flags, SQUEUE_FORMAT2=layout).split(mark)
    size = len(_COLUMNS)
    if rest.strip() or len(fields) % size:
        raise DiscoveryError("squeue ignored the format in SQUEUE_FORMAT2; is it Slurm's own?")
    starts = range(0, len(fields), size)
    return [Record(*map(str.strip, fields[start : start + size])) for start in starts]


def _run(*command: str, **variables: str) -> str:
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
            env=environment | variables,
            timeout=TIMEOUT_S,
            check=False,
        )
    except OSError as error:
        cause = f"cannot run {command[0]} ({error.strerror}); use a login node of the cluster"
        raise DiscoveryError(cause) from None
    except subprocess.TimeoutExpired:
        raise DiscoveryError(f"{command[0]} hung for {TIMEOUT_S} s; try `scontrol ping`") from None
    if "Invalid job id" in done.stderr:
        raise DiscoveryError(NO_SUCH_JOB)
    if done.returncode:
        last_line = (done.stderr or done.stdout).strip().rpartition("\n")[2]
        kind = _DeniedError if "permission denied" in last_line else DiscoveryError
        raise kind(f"{command[0]} failed ({last_line}); try `scontrol ping`")
    return done.stdout
