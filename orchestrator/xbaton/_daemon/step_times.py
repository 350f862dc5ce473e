"""Keeping each group's step time for months, so that "slower than yesterday" needs no baseline."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass

from xbaton._daemon.context import Context
from xbaton._daemon.db import store
from xbaton._daemon.db.database import DatabaseError
from xbaton._daemon.fleet.feeds import Feeds
from xbaton._session.timing import MS, S
from xbaton_core.logs import log

_MINUTE_NS = 60 * S
_DAY_NS = 86_400 * S


@dataclass(frozen=True, slots=True)
class Comparison:
    step_ms: float | None
    """The median of the last ten minutes."""
    yesterday_step_ms: float | None
    """The median of the hour around this time yesterday."""
    ratio: float | None
    """The first over the second: above 1, the job is slower than yesterday."""


async def record_step_times(context: Context, feeds: Feeds) -> None:
    """Store a sample of each of our groups whose job counts steps, once a minute."""
    while True:
        await asyncio.sleep((_MINUTE_NS - context.clock.now_ns() % _MINUTE_NS) / S)
        minute_ns = round(context.clock.now_ns() / _MINUTE_NS) * _MINUTE_NS
        owned = filter(context.share.owns, context.groups.members)
        jobs = {name: feeds.job_state(name) for name in owned}
        samples = {
            name: store.StepSample(minute_ns, 60, job.step_ns / MS, job.steps_per_second or 0)
            for name, job in jobs.items()
            if job.step_ns
        }
        try:
            if samples:
                await context.database.run_fenced(store.add_step_samples, samples)
        except DatabaseError as error:
            context.metrics.failures.labels("database").inc()
            log.error("Step times cannot be recorded.", cause=str(error))


async def compare_with_yesterday(context: Context, groups: Iterable[str]) -> dict[str, Comparison]:
    """Return a comparison for each of the groups, or raise DatabaseError."""
    now_ns, read = context.clock.now_ns(), context.database.run
    recent = await read(store.median_step_ms, now_ns - 10 * _MINUTE_NS, now_ns)
    then_ns, margin_ns = now_ns - _DAY_NS, 30 * _MINUTE_NS
    earlier = await read(store.median_step_ms, then_ns - margin_ns, then_ns + margin_ns)
    pairs = {name: (recent.get(name), earlier.get(name)) for name in groups}
    return {
        name: Comparison(now, then, now / then if now and then else None)
        for name, (now, then) in pairs.items()
    }
