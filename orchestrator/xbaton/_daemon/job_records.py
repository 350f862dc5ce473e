"""Keeping the jobs in the database, to list them after their end and to know them at a restart."""

import asyncio

from xbaton._daemon.context import Context
from xbaton._daemon.db import store
from xbaton._daemon.db.database import DatabaseError
from xbaton._daemon.fleet.jobs import LINGER_NS, JobGroup
from xbaton._daemon.wakeup import Wakeup
from xbaton._discovery.members import Job, Membership
from xbaton_core.logs import log

_RETRY_S, _IDLE_S = 5, 600


def record_of(group: JobGroup) -> store.JobRecord:
    job = group.job
    return store.JobRecord(group.parent, job.key, job.kind, job.name, job.tenant)


async def recall_jobs(context: Context) -> None:
    """Raise DatabaseError. The jobs have no hosts until they are looked up."""
    stored = await context.database.run(store.jobs_since, context.clock.now_ns() - LINGER_NS)
    groups = {}
    for name, each in stored.items():
        it = each.record
        job = Job(it.key, it.kind, it.name, it.tenant, Membership())
        groups[name] = JobGroup(it.parent, job, each.ended_ns)
    context.groups.recall(groups)


async def record_jobs(context: Context, changed: Wakeup) -> None:
    """The leader records the jobs of all replicas, since every replica looks all of them up."""
    while True:
        try:
            if context.share.leads:
                await _record(context)
            await changed.sleep(_IDLE_S)
        except DatabaseError as error:
            context.metrics.failures.labels("database").inc()
            log.error("Jobs cannot be recorded.", cause=str(error))
            await asyncio.sleep(_RETRY_S)


async def _record(context: Context) -> None:
    groups, now_ns = context.groups, context.clock.now_ns()
    jobs = groups.directory.jobs.items()
    present = {name: record_of(each) for name, each in jobs if not each.gone_ns}
    unsure = list(filter(groups.error_of, context.settings.job_queries))
    await context.database.run_fenced(store.track_jobs, present, unsure, now_ns)
