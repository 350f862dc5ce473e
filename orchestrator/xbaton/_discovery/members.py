"""The result of a look-up: the hosts that a query matched, or an error."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from xbaton._model.manifest import HostRecord, Manifest
from xbaton._model.problem_records import Severity
from xbaton_core.problems import Problem, ProblemError, relayed
from xbaton_core.status import Status
from xbaton_core.text import natural_key

TIMEOUT_S = 20


class DiscoveryError(ProblemError):
    """A look-up failed. The message says why, and what to do."""

    query: object = None
    """The query that failed."""


class NotYetError(DiscoveryError):
    """The query matches no hosts yet, but may later, as when a job is still starting."""


@dataclass(frozen=True, slots=True)
class Member:
    address: str
    pod: str | None = None
    node: str | None = None
    rank: int | None = None
    absence: Problem | None = None
    """Why the host cannot be captured, if so. `address` is then only an id, and never contacted."""
    namespace: str | None = None
    pod_uid: str | None = None
    token_of: str | None = None
    """The tenant whose token the agent demands, or None for the token that all agents share."""

    @property
    def name(self) -> str | None:
        return self.pod or self.node

    def record(self) -> HostRecord:
        record = HostRecord(
            address=self.address,
            name=self.name or self.address,
            status=Status.UNREACHABLE if self.absence else None,
            pod=self.pod,
            node=self.node,
            rank=self.rank,
            namespace=self.namespace,
            pod_uid=self.pod_uid,
            token_of=self.token_of,
        )
        if self.absence:
            record.report(Severity.ERROR, self.absence)
        return record


@dataclass(frozen=True, slots=True)
class Membership:
    """The hosts that one or more queries matched, or that a user listed."""

    members: tuple[Member, ...] = ()
    warnings: tuple[str, ...] = ()
    queries: tuple[str, ...] = ()
    """The queries that matched the hosts, as the command line writes them."""

    @classmethod
    def listed(cls, addresses: Iterable[str]) -> Self:
        return cls(tuple(map(Member, addresses)))

    @classmethod
    def in_rank_order(cls, members: Iterable[Member], warnings: Iterable[str] = ()) -> Self:
        return cls(tuple(sorted(members, key=_sort_key)), tuple(warnings))

    @classmethod
    def joined(cls, parts: Iterable[Self]) -> Self:
        """Concatenate the results, keeping the first member for each address."""
        members: dict[str, Member] = {}
        warnings: tuple[str, ...] = ()
        queries: tuple[str, ...] = ()
        for part in parts:
            members |= {each.address: each for each in part.members if each.address not in members}
            warnings, queries = warnings + part.warnings, queries + part.queries
        return cls(tuple(members.values()), warnings, queries)

    @property
    def absent(self) -> list[Member]:
        return [member for member in self.members if member.absence]

    @property
    def addresses(self) -> tuple[str, ...]:
        """The addresses of the members that can be contacted."""
        return tuple(member.address for member in self.members if not member.absence)

    def assign_to(self, manifest: Manifest) -> None:
        """Make these members the hosts of a session that has not started."""
        manifest.hosts = [member.record() for member in self.members]
        manifest.options = {**manifest.options, "service_addresses": list(self.addresses)}
        manifest.found_by = list(self.queries)
        manifest.warn(*map(relayed, self.warnings))


@dataclass(frozen=True, slots=True)
class Job:
    """One of the jobs that a query matched. A restart or a new size leaves its key as it was."""

    key: tuple[str, ...]
    """In Kubernetes its owner's namespace, kind in lower case and name. In Slurm, its id."""
    kind: str
    """Its owner's, such as PyTorchJob, or else `Slurm job`."""
    name: str
    tenant: str
    """Whose it is, as `xbaton_core.rpc.tenants` writes that."""
    found: Membership
    """Empty, or with only absent members, while the job waits to start or to start again."""


def _sort_key(member: Member) -> tuple[bool, int, list[tuple[int, str]]]:
    """Sort by rank. Members without one come last, by name, with w10 after w9."""
    natural = natural_key(f"{member.name or ''} {member.address}")
    return member.rank is None, member.rank or 0, natural
