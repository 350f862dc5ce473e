"""Queries on each group's step time: a row for each minute of two days, and each hour of 180."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from statistics import fmean, median

import sqlalchemy as sa

from xbaton._daemon.db.database import read_only
from xbaton._daemon.db.tables import step_times

_MINUTE_S, _HOUR_S = 60, 3600
_HOUR_NS = _HOUR_S * 10**9
_KEPT_NS = {_MINUTE_S: 2 * 24 * _HOUR_NS, _HOUR_S: 180 * 24 * _HOUR_NS}
_COLUMNS = step_times.c["time_ns", "span_s", "step_ms", "steps_per_second"]
_IS_MINUTE = step_times.c.span_s == _MINUTE_S


@dataclass(frozen=True, slots=True)
class StepSample:
    time_ns: int
    span_s: int
    """60 for a minute's sample, and 3600 for the summary of the hour from `time_ns`."""
    step_ms: float
    steps_per_second: float


def add_step_samples(db: sa.Connection, samples: Mapping[str, StepSample]) -> None:
    """Add a minute's sample for each group, update its hour, and delete what is too old."""
    time_ns = step_times.c.time_ns
    for group, sample in samples.items():
        _put(db, group, sample)
        hour_ns = sample.time_ns // _HOUR_NS * _HOUR_NS
        is_in_hour = time_ns.between(hour_ns, hour_ns + _HOUR_NS - 1)
        query = sa.select(*_COLUMNS).where(step_times.c.group_name == group, _IS_MINUTE, is_in_hour)
        minutes = db.execute(query).all()
        step_ms = median(row.step_ms for row in minutes)
        rate = fmean(row.steps_per_second for row in minutes)
        _put(db, group, StepSample(hour_ns, _HOUR_S, step_ms, rate))
    now_ns = max(sample.time_ns for sample in samples.values())
    for span_s, kept_ns in _KEPT_NS.items():
        is_old = step_times.c.span_s == span_s, time_ns < now_ns - kept_ns
        db.execute(step_times.delete().where(*is_old))


@read_only
def step_samples(db: sa.Connection, group: str) -> list[StepSample]:
    """Oldest first: the hours whose minutes are gone, and then the minutes."""
    query = sa.select(*_COLUMNS).where(step_times.c.group_name == group)
    samples = [StepSample(*row) for row in db.execute(query.order_by(step_times.c.time_ns))]
    minutes = [each for each in samples if each.span_s == _MINUTE_S]
    first_ns = minutes[0].time_ns if minutes else 2**63
    return [each for each in samples if each.time_ns + _HOUR_NS <= first_ns] + minutes


@read_only
def median_step_ms(db: sa.Connection, from_ns: int, to_ns: int) -> dict[str, float]:
    """Each group's median over the minutes between two instants."""
    is_wanted = _IS_MINUTE, step_times.c.time_ns.between(from_ns, to_ns)
    by_group = defaultdict(list)
    for row in db.execute(sa.select(*step_times.c["group_name", "step_ms"]).where(*is_wanted)):
        by_group[row.group_name].append(row.step_ms)
    return {group: median(values) for group, values in by_group.items()}


def _put(db: sa.Connection, group: str, sample: StepSample) -> None:
    key = {"group_name": group, "span_s": sample.span_s, "time_ns": sample.time_ns}
    db.execute(step_times.delete().filter_by(**key))
    db.execute(step_times.insert().values(group_name=group, **asdict(sample)))
