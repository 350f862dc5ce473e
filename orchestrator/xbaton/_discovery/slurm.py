"""Finds Slurm's jobs, and the agents on their nodes.

A job's agents run in a step whose name gives their port, or are started by a site's prolog on a
port that follows from the job's id. An address that two jobs claim is given to neither, since its
agent may be either one's.
"""

import socket
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property

from xbaton._discovery import slurm_client
from xbaton._discovery.members import DiscoveryError, Job, Member, Membership, NotYetError
from xbaton._discovery.queries import AGENT_PORT, Slurm
from xbaton._discovery.slurm_client import NO_SUCH_JOB, Record
from xbaton._discovery.slurm_ports import default_port
from xbaton._model.options.ranges import expand
from xbaton_core.address import Address
from xbaton_core.problems import Code, problem
from xbaton_core.rpc.tenants import user_tenant
from xbaton_core.text import natural_key, printable

_OPT_OUT = "no-xbaton"
_MAX_NAME_LENGTH = 200
_NODES_TO_PROBE, _PROBE_TIMEOUT_S = 3, 1.0


class _Phase(Enum):
    WAITING = auto()
    """It has no processes, but may get some. A state that is new to us counts as this."""
    RUNNING = auto()
    PAUSED = auto()
    """Its processes are stopped on purpose, which must not be taken for a hang."""
    COMPLETING = auto()
    """Its processes are being ended. Slurm says only afterwards whether it was requeued."""
    ENDED = auto()


# squeue shows a job's flag, if it has one, in place of its state. Those not listed are PENDING,
# CONFIGURING, REQUEUED, REQUEUE_FED, REQUEUE_HOLD, RESV_DEL_HOLD, SPECIAL_EXIT and STAGE_OUT.
_PHASES = {
    **dict.fromkeys(("RUNNING", "RESIZING", "SIGNALING"), _Phase.RUNNING),
    **dict.fromkeys(("SUSPENDED", "STOPPED"), _Phase.PAUSED),
    "COMPLETING": _Phase.COMPLETING,
    **dict.fromkeys(("COMPLETED", "CANCELLED", "FAILED", "TIMEOUT", "DEADLINE"), _Phase.ENDED),
    **dict.fromkeys(("NODE_FAIL", "BOOT_FAIL", "OUT_OF_MEMORY", "PREEMPTED"), _Phase.ENDED),
    "REVOKED": _Phase.ENDED,  # Another cluster of the federation has started it.
}


@dataclass(frozen=True)
class _SlurmJob:
    records: Sequence[Record]
    """One, or the components of a heterogeneous job in order."""

    @property
    def leader(self) -> Record:
        return self.records[0]

    @property
    def id(self) -> str:
        return self.leader.id.partition("+")[0]

    @property
    def number(self) -> int:
        """The SLURM_JOB_ID that its tasks see."""
        return int(self.id if "+" in self.leader.id else self.leader.number)

    def is_in(self, *phases: _Phase) -> bool:
        return any(_phase_of(record) in phases for record in self.records)

    @cached_property
    def nodes(self) -> list[str]:
        """In the order of SLURM_NODEID."""
        try:
            names = (node for record in self.records for node in expand(record.node_list))
            return list(dict.fromkeys(names))
        except ValueError as error:
            raise DiscoveryError(f"Slurm's list of nodes is unusable: {error}") from None


class _Queue:
    """The jobs that are not over, and their agents' ports. Reading it takes three commands."""

    def __init__(self, unnamed_port: int) -> None:
        # A row such as 4242_[3-9] stands for the jobs of an array that wait.
        records = (each for each in slurm_client.read_queue() if "[" not in each.id)
        self.jobs = _as_jobs(each for each in records if _phase_of(each) is not _Phase.ENDED)
        self._steps = slurm_client.read_agent_steps()
        self._has_prolog = slurm_client.has_site_prolog()
        self._unnamed_port = unnamed_port
        self._claims: dict[tuple[str, int], set[str]] = defaultdict(set)
        for job in self.jobs:
            for port in self.ports_of(job):
                for node in job.nodes:
                    self._claims[node, port].add(job.id)

    def ports_of(self, job: _SlurmJob) -> list[int]:
        """Return where a job has agents. Its processes attach to those on the first port."""
        ports = [port or self._unnamed_port for port in self._step_ports(job)[:1]]
        if self._has_prolog and _OPT_OUT not in job.leader.comment:
            ports.append(default_port(job.number))
        return ports

    def has_step_without_port(self, job: _SlurmJob) -> bool:
        return self._step_ports(job)[:1] == [None]

    def members_of(self, job: _SlurmJob, port: int, hosts: Mapping[str, str]) -> Membership:
        def checked(member: Member) -> Member:
            if not self._claims.get((member.node or "", port), set()) - {job.id}:
                return member
            return replace(member, absence=problem(Code.JOB_SHARES_PORT, port=str(port)))

        return Membership(tuple(map(checked, _members(job, port, hosts).members)))

    def _step_ports(self, job: _SlurmJob) -> list[int | None]:
        names = (name for record in job.records for name in (record.id, record.number))
        return [self._steps[name] for name in names if name in self._steps]


def find_jobs(query: Slurm) -> list[Job]:
    """Return the jobs that have agents, and have started at least once."""
    queue = _Queue(query.port or AGENT_PORT)
    jobs = [
        job for job in queue.jobs if _matches(job, query) and _has_run(job) and queue.ports_of(job)
    ]
    hosts = slurm_client.read_node_addresses() if jobs else {}

    def described(job: _SlurmJob) -> Job:
        found = Membership()
        # The agents of a completing job may still have to tell how it died.
        if not job.is_in(_Phase.WAITING, _Phase.PAUSED):
            found = queue.members_of(job, queue.ports_of(job)[0], hosts)
        name = printable(job.leader.name[:_MAX_NAME_LENGTH]) or job.id
        return Job((job.id,), "Slurm job", name, user_tenant(job.leader.user), found)

    return [described(job) for job in jobs]


def find_nodes(query: Slurm) -> Membership:
    """Return the agents of one running job."""
    assert query.job
    job = _running_job(query.job)
    hosts = slurm_client.read_node_addresses()
    if query.port:
        return _members(job, query.port, hosts)
    queue = _Queue(AGENT_PORT)
    if queue.has_step_without_port(job):
        # Another such step on its nodes may use any port, so it shows no clash.
        return _members(job, AGENT_PORT, hosts)
    if ports := queue.ports_of(job):
        return queue.members_of(job, ports[0], hosts)
    # Either agents were started by hand, or the job's step is yet to come and `--wait` must retry.
    found = queue.members_of(job, AGENT_PORT, hosts)
    if not all(map(_refuses_connections, found.addresses[:_NODES_TO_PROBE])):
        return found
    absence = problem(Code.JOB_WITHOUT_AGENTS)
    return Membership(tuple(replace(member, absence=absence) for member in found.members))


def _running_job(job_id: str) -> _SlurmJob:
    records = slurm_client.read_job(job_id)
    if not records:
        raise DiscoveryError(NO_SUCH_JOB)
    if len(jobs := _as_jobs(records)) > 1:
        raise DiscoveryError(f"that is an array of jobs; name one of them, such as {jobs[0].id}")
    # One component of a heterogeneous job can be cancelled while the others run on.
    live = [record for record in jobs[0].records if _phase_of(record) is not _Phase.ENDED]
    if not live:
        state = jobs[0].leader.state
        raise DiscoveryError(f"the job has ended ({state}); `squeue --me` lists those that run")
    for record in live:
        if _phase_of(record) is not _Phase.RUNNING:
            state = record.state.lower() if record.state.isalpha() else f"in state {record.state}"
            reason = None if record.reason == "None" else printable(record.reason)
            raise NotYetError(problem(Code.JOB_NOT_RUNNING, state=state, reason=reason))
    return _SlurmJob(live)


def _as_jobs(records: Iterable[Record]) -> list[_SlurmJob]:
    by_id: dict[str, list[Record]] = defaultdict(list)
    for record in sorted(records, key=lambda each: natural_key(each.id)):
        by_id[record.id.partition("+")[0]].append(record)
    return [_SlurmJob(each) for each in by_id.values()]


def _phase_of(record: Record) -> _Phase:
    return _PHASES.get(record.state, _Phase.WAITING)


def _has_run(job: _SlurmJob) -> bool:
    return job.is_in(_Phase.RUNNING, _Phase.PAUSED, _Phase.COMPLETING) or job.leader.restarts != "0"


def _matches(job: _SlurmJob, query: Slurm) -> bool:
    def admits(wanted: str | None, values: Iterable[str]) -> bool:
        return wanted is None or not set(wanted.split(",")).isdisjoint(values)

    # A job that waits may name several partitions.
    partitions = (name for record in job.records for name in record.partition.split(","))
    return (
        admits(query.partition, partitions)
        and admits(query.user, [job.leader.user])
        and admits(query.account, [job.leader.account])
    )


def _members(job: _SlurmJob, port: int, hosts: Mapping[str, str]) -> Membership:
    """Use each node's NodeAddr if Slurm shows it, since the node's name may not resolve."""
    members: dict[str, Member] = {}
    tenant = user_tenant(job.leader.user)
    for rank, node in enumerate(job.nodes):
        try:
            address = str(Address.parse(str(Address(hosts.get(node, node), port))))
        except ValueError as error:
            raise DiscoveryError(f"Slurm's list of nodes is unusable: {error}") from None
        members.setdefault(address, Member(address, node=node, rank=rank, token_of=tenant))
    return Membership(tuple(members.values()))


def _refuses_connections(text: str) -> bool:
    address = Address.parse(text)
    try:
        socket.create_connection((address.host, address.port), _PROBE_TIMEOUT_S).close()
    except OSError as error:
        return isinstance(error, ConnectionRefusedError)
    return False
