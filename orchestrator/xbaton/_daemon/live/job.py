"""Summing up what a job is doing now, from its agents' latest reports."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import islice
from statistics import median, median_low

from xbaton._daemon.fleet.feeds import job_state
from xbaton._daemon.fleet.health import JobGist
from xbaton._daemon.live.model import Gap, LiveJob, Names, Position, Spread
from xbaton._engine.following import HostFeed, host_names, rank_table, source_name
from xbaton._model.ranks import ENDED_STATES, STUCK_STATES, RankStatus
from xbaton._session.timing import MS, S

_MAX_NAMES, _MAX_POSITIONS, _MAX_GAPS, _MAX_RANKS = 8, 12, 5, 256
_HELD_UP = STUCK_STATES | {"paused"}
_NUMBER = re.compile(r"\d+")
# A killed process's end shows only once the kernel has freed its memory.
_KILL_LAG_NS = 1 * S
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
    deaths_ns = _deaths_ns(feeds)
    ranks = sorted(table.ranks, key=lambda it: deaths_ns.get(it.source, math.inf))
    running = [each for each in table.ranks if each.state not in ENDED_STATES]
    ages_ms = (each.step_age_ms for each in running if each.state in _HELD_UP)
    return LiveJob(
        time_ns=time_ns,
        report_every_ms=max((feed.every_ms for feed in feeds if not feed.error), default=0),
        gist=job_gist(feeds),
        held_ms=max(ages_ms, default=None),
        states=Counter(map(_shown_state, table.ranks)),
        positions=_positions(ranks, deaths_ns),
        memory_bytes=_spread((each.memory_bytes or None, each.source) for each in running),
        gpu_percent=_spread((each.gpu_percent, each.source) for each in running),
        gpu_memory_bytes=_spread((each.gpu_memory_bytes, each.source) for each in running),
        ranks=ranks[:_MAX_RANKS],
        unwatched=gaps((host.name or host.address, host.error) for host in table.unwatched),
        warnings=table.warnings,
    )


def held_up(feeds: Sequence[HostFeed]) -> list[Position]:
    """The positions of the processes that live."""
    ranks = rank_table(feeds, (), for_daemon=True).ranks
    return _positions([each for each in ranks if each.state != "died"], {})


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


def _deaths_ns(feeds: Sequence[HostFeed]) -> dict[str, int]:
    """About when each dead process died, by its name. That is too rough to blame one."""
    deaths_ns, watched = {}, [feed for feed in feeds if not feed.error]
    for feed, host in zip(watched, host_names(watched), strict=True):
        ages_ns = {
            each.subject: each.age_ns for each in feed.status.incidents if each.kind == "died"
        }
        for each in feed.processes:
            if each.state == "died" and each.suffix in ages_ns:
                is_killed = each.detail.startswith("was killed") and "SIGABRT" not in each.detail
                age_ns = ages_ns[each.suffix] + _KILL_LAG_NS * is_killed
                deaths_ns[source_name(host, each.suffix)] = feed.received_ns - age_ns
    return deaths_ns


def _positions(ranks: Sequence[RankStatus], deaths_ns: Mapping[str, int]) -> list[Position]:
    alike = defaultdict(list)
    for rank in ranks:
        if rank.state in _HELD_UP or rank.state == "died":
            # The errors that follow another rank's death differ only in addresses and counts.
            is_error = rank.state == "died" and rank.detail.startswith("raised")
            likeness = _NUMBER.sub("", rank.detail) if is_error else rank.detail
            alike[rank.state, rank.is_waiting, likeness].append(rank)
    deaths = sum(rank.state == "died" for rank in ranks)
    some_wait = any(is_waiting for _, is_waiting, _ in alike)
    ordered = []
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
        died_ns = min(deaths_ns.get(each.source, math.inf) for each in members)
        order = state != "died", died_ns, not is_suspect, is_waiting, len(members)
        ordered.append((order, position))
    positions = [position for _, position in sorted(ordered, key=lambda pair: pair[0])]
    # Keep the last, since that is where most ranks wait.
    del positions[_MAX_POSITIONS - 1 : -1]
    return positions


def _spread(values: Iterable[tuple[int | None, str]]) -> Spread | None:
    if not (known := [(value, source) for value, source in values if value is not None]):
        return None
    (low, lowest), (high, highest) = min(known), max(known)
    middle = median(value for value, _ in known)
    return Spread(low=low, median=middle, high=high, lowest=lowest, highest=highest)
