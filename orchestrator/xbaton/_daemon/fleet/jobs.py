"""Turning the jobs that a `per_job` group finds into groups of their own. It does no I/O.

A job's group is named after the job alone. So every replica, and every later daemon, gives a job
the same name without asking any other, and a job that comes back finds its own past.
"""

import hashlib
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from xbaton._discovery.members import Job, Member, Membership
from xbaton._session.timing import S
from xbaton_core.problems import relayed

LINGER_NS = 600 * S
"""How long a job that is gone keeps its group, so that its last incident is still announced."""

# A job that crashes can leave Slurm's queue before its agents have told of the death.
_HOSTS_LINGER_NS = 10 * S
_MAX_NAME_LENGTH, _DIGEST_LENGTH = 63, 8


@dataclass(frozen=True, slots=True)
class JobGroup:
    parent: str
    job: Job
    gone_ns: int | None = None
    """When a look-up first missed the job."""

    def without_hosts(self) -> "JobGroup":
        return replace(self, job=replace(self.job, found=Membership()))


def name_for_job(configured: str, key: Sequence[str]) -> str:
    """Name a job's own copy of a group or a schedule, as in `all.ml.pytorchjob.train`.

    A name that had to be changed or cut ends in a digest, so that no two jobs share one.
    """
    whole = ".".join([configured, *key])
    valid = re.sub(r"[^A-Za-z0-9._-]", "-", whole)
    if valid == whole and len(whole) <= _MAX_NAME_LENGTH:
        return whole
    digest = hashlib.sha256(whole.encode(errors="replace")).hexdigest()[:_DIGEST_LENGTH]
    return f"{valid[: _MAX_NAME_LENGTH - _DIGEST_LENGTH - 1]}-{digest}"


def after_look_up(
    known: Mapping[str, JobGroup], parent: str, found: Sequence[Job] | None, now_ns: int
) -> dict[str, JobGroup]:
    """Return a parent's groups by name, given those before. `found` is None after a failure.

    A failed look-up ends no job, since it shows nothing.
    """
    if found is None:
        return {name: each.without_hosts() for name, each in known.items()}
    present = {name_for_job(parent, job.key): JobGroup(parent, job) for job in _unshared(found)}
    taken = {address for job in found for address in job.found.addresses}
    missed = {}
    for name in known.keys() - present.keys():
        gone_ns = known[name].gone_ns or now_ns
        group, addresses = replace(known[name], gone_ns=gone_ns), known[name].job.found.addresses
        if now_ns < gone_ns + _HOSTS_LINGER_NS and taken.isdisjoint(addresses):
            missed[name] = group
        elif now_ns < gone_ns + LINGER_NS:
            missed[name] = group.without_hosts()
    return dict(sorted((missed | present).items()))


def _unshared(jobs: Sequence[Job]) -> list[Job]:
    """Leave an address that two jobs claim to neither, since its agent may be either one's."""
    claims = Counter(address for job in jobs for address in job.found.addresses)

    def checked(member: Member) -> Member:
        if member.absence or claims[member.address] == 1:
            return member
        cause = f"another job's agent has the address {member.address} too; give one another port"
        return replace(member, absence=relayed(cause))

    return [
        replace(job, found=replace(job.found, members=tuple(map(checked, job.found.members))))
        for job in jobs
    ]
