"""Summing up what a job is doing now, from its agents' latest reports."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import islice
from statistics import median, median_low

from xbaton._daemon.fleet.feeds import job_state
from xbaton._daemon.fleet.health import JobGist
from xbaton._daemon.live.model import Gap, LiveJob, Names, Position, Spread
from xbaton._engine.following import HostFeed, rank_table
from xbaton._model.ranks import STUCK_STATES, RankStatus
from xbaton._session.timing import MS

_MAX_NAMES, _MAX_POSITIONS, _MAX_GAPS, _MAX_RANKS = 8, 12, 5, 256
_HELD_UP = STUCK_STATES | {"paused"}
_NUMBER = re.compile(r"\d+")
_ENDED = frozenset({"died", "exited"})
# A job is in the first of these states that any of its processes is in.
_TELLING_FIRST = ("paused", "running", "held", "starting", "idle", "no_history", "exited")


def job_gist(feeds: Sequence[HostFeed]) -> JobGist:
    job, processes = job_state(feeds), [each for feed in feeds for each in feed.processes]
    states = {process.state for process in processes}
    if "died" in states:
        state = "died"
    elif job.hangs:
        state = "hang"
    elif states & STUCK_STATES:
        state = "overdue"
    elif states:
        state = next(filter(states.__contains__, _TELLING_FIRST), "unknown")
    else:
        state = "unknown" if job.unwatched or not feeds else "no_job"
    steps = [process.step for process in processes if process.step]
    return JobGist(
        state=state,
        processes=len(processes),
        hosts=len(feeds),
        unwatched_hosts=len(job.unwatched),
        step=median_low(steps) if steps else None,
        step_ms=job.step_ns and job.step_ns / MS,
        steps_per_second=job.steps_per_second,
    )


def live_job(feeds: Sequence[HostFeed], warnings: Sequence[str], time_ns: int) -> LiveJob:
    table = rank_table(feeds, warnings, for_daemon=True)
    running = [each for each in table.ranks if each.state not in _ENDED]
    ages_ms = (each.step_age_ms for each in running if each.state in _HELD_UP)
    return LiveJob(
        time_ns=time_ns,
        report_every_ms=max((feed.every_ms for feed in feeds if not feed.error), default=0),
        gist=job_gist(feeds),
        held_ms=max(ages_ms, default=None),
        states=Counter(map(_shown_state, table.ranks)),
        positions=_positions(table.ranks),
        memory_bytes=_spread((each.memory_bytes or None, each.source) for each in running),
        gpu_percent=_spread((each.gpu_percent, each.source) for each in running),
        gpu_memory_bytes=_spread((each.gpu_memory_bytes, each.source) for each in running),
        ranks=table.ranks[:_MAX_RANKS],
        unwatched=gaps((host.name or host.address, host.error) for host in table.unwatched),
        warnings=table.warnings,
    )


def names_of(names: Collection[str]) -> Names:
    return Names(count=len(names), first=list(islice(names, _MAX_NAMES)))


def gaps(causes: Iterable[tuple[str, str]]) -> list[Gap]:
    """Group hosts by their cause, the commonest first. The rarest causes share the last group."""
    hosts = defaultdict(list)
    for host, cause in causes:
        hosts[cause].append(host)
    groups = sorted(hosts.items(), key=lambda group: -len(group[1]))
    if groups[_MAX_GAPS:]:
        rare = groups[_MAX_GAPS - 1 :]
        names = [name for _, some in rare for name in some]
        groups[_MAX_GAPS - 1 :] = [(f"for various reasons, such as: {rare[0][0]}", names)]
    return [Gap(hosts=names_of(names), cause=cause) for cause, names in groups]


def _shown_state(rank: RankStatus) -> str:
    return "waiting" if rank.state == "overdue" and rank.is_waiting else rank.state


def _positions(ranks: Sequence[RankStatus]) -> list[Position]:
    alike = defaultdict(list)
    for rank in ranks:
        if rank.state in _HELD_UP or rank.state == "died":
            # The errors that follow another rank's death differ only in addresses and counts.
            is_error = rank.state == "died" and rank.detail.startswith("raised")
            likeness = _NUMBER.sub("", rank.detail) if is_error else rank.detail
            alike[rank.state, rank.is_waiting, likeness].append(rank)
    deaths = sum(rank.state == "died" for rank in ranks)
    some_wait = any(is_waiting for _, is_waiting, _ in alike)
    positions = []
    for (state, is_waiting, _), members in alike.items():
        detail = members[0].detail
        if state == "died":  # Which of several went first takes a diagnosis.
            is_suspect = deaths == 1
        else:  # Until its stack has been read, an overdue process may be waiting too.
            is_busy = bool(detail or state == "silent") and not is_waiting
            is_suspect = state == "stopped" or (some_wait and is_busy)
        position = Position(
            sources=names_of([each.source for each in members]),
            state=state,
            is_waiting=is_waiting,
            is_suspect=is_suspect,
            detail=detail,
            step=min(each.step for each in members),
        )
        positions.append(position)
    positions.sort(
        key=lambda it: (it.state != "died", not it.is_suspect, it.is_waiting, it.sources.count)
    )
    # Keep the last, since that is where most ranks wait.
    del positions[_MAX_POSITIONS - 1 : -1]
    return positions


def _spread(values: Iterable[tuple[int | None, str]]) -> Spread | None:
    if not (known := [(value, source) for value, source in values if value is not None]):
        return None
    (low, lowest), (high, highest) = min(known), max(known)
    middle = median(value for value, _ in known)
    return Spread(low=low, median=middle, high=high, lowest=lowest, highest=highest)
