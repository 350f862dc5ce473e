"""The routes about a whole cluster: the jobs that `per_job` groups find, and the nodes at fault."""

from dataclasses import dataclass
from functools import partial

from pydantic import BaseModel, Field

from xbaton._daemon.api import models
from xbaton._daemon.api.group_views import GroupViews
from xbaton._daemon.api.routes import ApiRequest, Route
from xbaton._daemon.config.scope import Scope
from xbaton._daemon.context import Context
from xbaton._daemon.db import store
from xbaton._daemon.db.database import DatabaseError
from xbaton._daemon.fleet.health import JobGist
from xbaton._daemon.job_records import record_of
from xbaton._daemon.nodes import DEFAULT_DAYS, NodeView, blamed_nodes


class JobQuery(models.Query):
    ended: int = Field(100, ge=0, le=2000, description="How many of the ended jobs to add.")


class NodeQuery(models.Query):
    days: int = Field(DEFAULT_DAYS, ge=1, le=180, description="How far back to count.")


class JobView(BaseModel):
    group: str = Field(description="Its sessions have this group, also after its end.")
    parent: str = Field(description="The configured group that found it.")
    kind: str = Field(description="Its owner's, such as PyTorchJob, or `Slurm job`.")
    name: str
    tenant: str = Field(description="namespace/NAME in Kubernetes, and user/NAME in Slurm.")
    state: str = Field(description="ended, waiting (for hosts), unknown, or else its gist's.")
    gist: JobGist | None = Field(None, description="Null once it has ended, or if unknown.")
    error: str | None = Field(None, description="Why its state is unknown.")
    step_ms: float | None = Field(None, description="Now or, once it has ended, in its last hour.")
    seen_ns: int | None = Field(None, description="When it was first found.")
    ended_ns: int | None = None
    last_finding: store.LastFinding | None = None


class JobList(BaseModel):
    jobs: list[JobView] = Field(description="By group, and then the ended ones, latest first.")
    parents: list[str] = Field(description="The groups with `per_job`. Without any, no job shows.")
    warnings: list[str] = Field(description="Why the list may be incomplete or out of date.")


class NodeList(BaseModel):
    nodes: list[NodeView] = Field(description="Those blamed in the most groups come first.")
    days: int


@dataclass
class ClusterRoutes:
    _context: Context
    _views: GroupViews

    def routes(self) -> list[Route]:
        get = partial(Route, "GET", access="read", minds_scope=True)
        return [
            get("/api/v1/jobs", self.list_jobs, reply=JobList, query=JobQuery),
            get("/api/v1/nodes", self.list_nodes, reply=NodeList, query=NodeQuery),
        ]

    async def list_jobs(self, request: ApiRequest) -> JobList:
        """List the jobs that groups with `per_job` have found, with step time and last finding."""
        groups, scope = self._context.groups, request.scope
        await groups.wait_until_known()
        parents = groups.directory.parents_for(scope)
        warnings = groups.why_jobs_are_unknown(scope)
        jobs = await self._present(scope)
        try:
            await self._add_past(jobs, scope, request.query.ended)
        except DatabaseError as error:  # What jobs do now is known without the database.
            warnings.append(f"findings and ended jobs are not known, as {error}")
        return JobList(jobs=list(jobs.values()), parents=parents, warnings=warnings)

    async def list_nodes(self, request: ApiRequest) -> NodeList:
        """Count the findings that blame each node, across jobs."""
        days = request.query.days
        return NodeList(nodes=await blamed_nodes(self._context, days, request.scope), days=days)

    async def _present(self, scope: Scope | None) -> dict[str, JobView]:
        groups, directory = self._context.groups, self._context.groups.directory
        names = [name for name in directory.current_for(scope) if name in directory.jobs]
        jobs = {name: _view(name, record_of(directory.jobs[name]), "waiting") for name in names}
        failing = set(filter(groups.error_of, directory.settings.config.parents))
        for job in jobs.values():
            if job.parent in failing:
                job.state, job.error = "unknown", f"the jobs of {job.parent} cannot be looked up"
        with_hosts = [name for name in names if directory.members[name].addresses]
        for name, gist in (await self._views.gists(with_hosts)).items():
            job = jobs[name]
            if isinstance(gist, str):
                job.state, job.error = "unknown", gist
            else:
                job.gist, job.state, job.step_ms = gist, gist.state, gist.step_ms
        return jobs

    async def _add_past(self, jobs: dict[str, JobView], scope: Scope | None, ended: int) -> None:
        read, known = self._context.database.run, self._context.groups.directory.jobs
        for name, stored in (await read(store.list_jobs, scope, ended)).items():
            # The row of a job that has just gone may not say so yet.
            ended_ns = stored.ended_ns or (known[name].gone_ns if name in known else None)
            if name not in jobs and ended_ns:
                jobs[name] = _view(name, stored.record, "ended")
                jobs[name].ended_ns, jobs[name].step_ms = ended_ns, stored.step_ms
            if name in jobs:
                jobs[name].seen_ns = stored.seen_ns
        for name, finding in (await read(store.last_findings, list(jobs), scope)).items():
            jobs[name].last_finding = finding


def _view(group: str, it: store.JobRecord, state: str) -> JobView:
    return JobView(
        group=group, parent=it.parent, kind=it.kind, name=it.name, tenant=it.tenant, state=state
    )
