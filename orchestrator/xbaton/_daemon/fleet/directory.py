"""The groups, schedules and triggers in force: those configured, and a copy for each job found."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from xbaton._daemon.config.admission import refusals
from xbaton._daemon.config.requests import InvalidError, enrol, manifest_for, read_request
from xbaton._daemon.config.schema import Group, Schedule, Trigger
from xbaton._daemon.config.scope import Scope
from xbaton._daemon.config.settings import Settings
from xbaton._daemon.fleet.jobs import JobGroup, name_for_job
from xbaton._discovery.members import Membership
from xbaton._model.manifest import Manifest
from xbaton_core.rpc.tenants import namespace_tenant, user_tenant

_NOBODY = Membership()


@dataclass(frozen=True)
class Directory:
    """A snapshot, which any thread may read. A group with `per_job` is in it only as its jobs."""

    settings: Settings
    looked_up: Mapping[str, Membership]
    """The hosts of each configured group that is looked up."""
    jobs: Mapping[str, JobGroup]

    @cached_property
    def members(self) -> Mapping[str, Membership]:
        """The members of each group at its last look-up."""
        config = self.settings.config
        plain = {name: each for name, each in config.members.items() if name not in config.parents}
        return {**plain, **self.looked_up, **{n: each.job.found for n, each in self.jobs.items()}}

    @cached_property
    def schedules(self) -> Mapping[str, Schedule]:
        return {each.name: each for each, _ in self._schedules_with_origins}

    @cached_property
    def configured_schedule_names(self) -> Mapping[str, str]:
        """For each schedule in force, the name of the configured one that it comes from."""
        return {each.name: origin for each, origin in self._schedules_with_origins}

    @cached_property
    def triggers(self) -> tuple[Trigger, ...]:
        """A job's copy keeps the trigger's name, so only a name and a group together are unique."""
        return tuple(
            trigger.model_copy(update={"group": group})
            for trigger in self.settings.config.triggers
            for group in self._groups_for(trigger.group)
        )

    @cached_property
    def token_of(self) -> Mapping[str, str]:
        """The tenant whose token is sent to an address, for each that is not sent the shared one.

        A group that vouches for the shared token at an address overrules those that do not.
        """
        present = [m for found in self.members.values() for m in found.members if not m.absence]
        shared = {member.address for member in present if not member.token_of}
        return {m.address: m.token_of for m in present if m.token_of and m.address not in shared}

    def has_same_host_as(self, other: "Directory", address: str) -> bool:
        """An address that passes to another job is another host, of which nothing is known yet."""
        ours, theirs = ((it.job_at.get(address), it.token_of.get(address)) for it in (self, other))
        return ours == theirs

    @cached_property
    def job_at(self) -> Mapping[str, tuple[str, ...]]:
        """The key of the job at each address."""
        jobs = (each.job for each in self.jobs.values())
        return {address: job.key for job in jobs for address in job.found.addresses}

    def is_looked_up(self, name: str | None) -> bool:
        return name in self.looked_up or name in self.jobs

    def has_ended(self, name: str) -> bool:
        """Whether this is the lingering group of a job that is gone."""
        return name in self.jobs and self.jobs[name].gone_ns is not None

    def tenant_of(self, name: str | None) -> str | None:
        if name and name in self.jobs:
            return self.jobs[name].job.tenant
        group = self.settings.config.groups.get(name or "")
        namespace = group and group.kubernetes and group.kubernetes.namespace
        return namespace_tenant(namespace) if namespace else None

    def visible_to(self, scope: Scope | None) -> Mapping[str, Membership]:
        if not scope:
            return self.members
        return {n: each for n, each in self.members.items() if scope.covers(n, self.tenant_of(n))}

    def parents_for(self, scope: Scope | None) -> list[str]:
        """The groups with `per_job` that could find a job in the scope."""
        config = self.settings.config
        if not scope:
            return sorted(config.parents)
        named = {config.parent_of(name) or name for name in scope.groups}
        return [
            name
            for name in sorted(config.parents)
            if name in named or any(_may_find(config.groups[name], it) for it in scope.tenants)
        ]

    def current_for(self, scope: Scope | None = None) -> list[str]:
        """The names of the visible groups, without those of the jobs that have ended."""
        return [name for name in self.visible_to(scope) if not self.has_ended(name)]

    def admit(
        self, body: Mapping[Any, Any], requested_by: str, now_ns: int, scope: Scope | None = None
    ) -> Manifest:
        """Turn a request into a pending session, or raise InvalidError."""
        config, groups = self.settings.config, self.members
        if not scope and (parent := str(body.get("group"))) in config.parents:
            jobs = [name for name in self._groups_for(parent) if not self.has_ended(name)]
            example = f"such as {jobs[0]}" if jobs else "but it has none now"
            raise InvalidError([(("group",), f"it has per_job; name one of its jobs, {example}")])
        listed = {name: config.members.get(name, _NOBODY) for name in self.visible_to(scope)}
        request, warnings = read_request(body, listed, now_ns)
        if scope and not request.group:
            raise InvalidError([(("group",), "is required, since the token is limited to some")])
        if faults := list(refusals(request, config, self.settings.base, groups)):
            raise InvalidError(faults)
        manifest = manifest_for(request, warnings, config.limits.max_duration, now_ns)
        if request.group and self.is_looked_up(request.group):
            # The group is looked up again at the start. These hosts only order the queue.
            enrol(groups[request.group], manifest, is_final=False)
        else:
            enrol(Membership.listed(request.service_addresses), manifest)
        manifest.requested_by, manifest.tenant = requested_by, self.tenant_of(request.group)
        return manifest

    @cached_property
    def _schedules_with_origins(self) -> list[tuple[Schedule, str]]:
        def copy_for(group: str, schedule: Schedule) -> Schedule:
            if group == schedule.group:
                return schedule
            name = name_for_job(schedule.name, self.jobs[group].job.key)
            return schedule.model_copy(update={"name": name, "group": group})

        return [
            (copy_for(group, schedule), schedule.name)
            for schedule in self.settings.config.schedules
            for group in self._groups_for(schedule.group)
        ]

    def _groups_for(self, configured: str) -> list[str]:
        if configured not in self.settings.config.parents:
            return [configured]
        return [name for name, each in self.jobs.items() if each.parent == configured]


def _may_find(parent: Group, tenant: str) -> bool:
    """Whether a parent's query admits a tenant's jobs, as far as the configuration shows."""
    name = tenant.partition("/")[2]
    if parent.kubernetes:
        return tenant == namespace_tenant(parent.kubernetes.namespace or name)
    users = (parent.slurm and parent.slurm.user) or name
    return tenant in map(user_tenant, users.split(","))
