"""Comparing a server's replicas by how long their spans take, where no steps are marked.

A span's length does not depend on how often a replica is asked, or on how many requests overlap.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from operator import attrgetter
from statistics import median

from xbaton_core.text import plural
from xbaton_xspace._analysis.compare import causes
from xbaton_xspace._analysis.compare.causes import brief, in_ms
from xbaton_xspace._analysis.compare.evidence import MIN_STEPS, SUSPECT_SHARE
from xbaton_xspace._analysis.compare.matching.captures import by_capture
from xbaton_xspace._analysis.compare.verdict import CohortVerdict
from xbaton_xspace._analysis.reduce.profile import Profile
from xbaton_xspace._analysis.reduce.sources import SourceProfile, names_of
from xbaton_xspace._analysis.reduce.spans import may_wait_for_requests
from xbaton_xspace._analysis.report import Difference, Finding, Place, SpanLatency, Straggler
from xbaton_xspace._analysis.significance import student_tail

# Replicas get different requests, so they must differ by more than ranks do.
_SLOW_RATIO, _FAR_RATIO = 1.25, 3
_FALSE_ALARM_RATE = 0.01
_MAX_PEERS = 64
_ADVICE = (
    "Take it out of rotation, and compare its host's counters and its requests with the others'."
)

Calls = dict[str, SpanLatency]
"""One span's latency, by source name."""


def judge_replicas(sources: Sequence[SourceProfile]) -> Iterator[CohortVerdict]:
    """Judge those sources that work alone, mark no steps, and share a span with another."""
    alone = [each for each in sources if not each.profile.collectives and each.profile.spans]
    unmarked = [each for each in alone if each.profile.is_guessed or not len(each.profile.steps)]
    for members in by_capture(unmarked, ran_together=False) if unmarked else ():
        spans: dict[str, Calls] = defaultdict(dict)
        for source in members:
            for span in source.profile.spans:
                if span.count >= MIN_STEPS and not may_wait_for_requests(span.name):
                    spans[span.name][source.name] = span
        if shared := [calls for calls in spans.values() if len(calls) > 1]:
            yield _judge([it for it in members if any(it.name in each for each in shared)], shared)


def _judge(sources: list[SourceProfile], spans: list[Calls]) -> CohortVerdict:
    tests, slow, is_level = sum(map(len, spans)), [], True
    against_peers = list(map(_against_peers, spans))
    for source in sources:
        compared = [it[source.name] for it in against_peers if source.name in it]
        min_ms = SUSPECT_SHARE * max(usual.mean_ms for _, usual in compared)
        longer = [pair for pair in compared if _excess_ms(pair) > min_ms and _is_longer(*pair)]
        is_level &= not longer
        if clear := [pair for pair in longer if _is_clear(*pair, tests)]:
            slow.append((source, *max(clear, key=_excess_ms)))
    if slow:
        slow.sort(key=lambda each: each[2].mean_ms - each[1].mean_ms)
        stragglers = [_straggler(*each) for each in slow]
        finding = _finding([each[0] for each in slow], *slow[0][1:], sources)
        return CohortVerdict(sources, "straggler", "", stragglers=stragglers, findings=[finding])
    calls = max(spans, key=lambda it: sum(each.mean_ms * each.count for each in it.values()))
    name, lengths_ms = (
        brief(next(iter(calls.values())).name, 60),
        [s.mean_ms for s in calls.values()],
    )
    if is_level:
        reason = (
            f"{plural(len(sources), 'source')} take about {in_ms(median(lengths_ms))} for {name}"
        )
        return CohortVerdict(sources, "healthy", reason)
    reason = (
        "the sources' spans differ too little, or vary too much, to name one; capture for longer"
    )
    return CohortVerdict(sources, "unknown", reason)


def _against_peers(calls: Calls) -> dict[str, tuple[SpanLatency, SpanLatency]]:
    """Return by source name its latency, and that of the median in a sample of its peers."""
    spans, stride = list(calls.values()), -(-(len(calls) - 1) // _MAX_PEERS)
    pairs = {}
    for index, (name, own) in enumerate(calls.items()):
        peers = spans[:index:stride] + spans[index + 1 + -index % stride :: stride]
        peers.sort(key=attrgetter("mean_ms"))
        pairs[name] = own, peers[(len(peers) - 1) // 2]
    return pairs


def _excess_ms(pair: tuple[SpanLatency, SpanLatency]) -> float:
    return pair[0].mean_ms - pair[1].mean_ms


def _is_longer(own: SpanLatency, usual: SpanLatency) -> bool:
    return own.mean_ms > _SLOW_RATIO * usual.mean_ms


def _is_clear(own: SpanLatency, usual: SpanLatency, tests: int) -> bool:
    error_ms = math.sqrt(sum(each.deviation_ms**2 / (each.count - 1) for each in (own, usual)))
    chance = student_tail(own.mean_ms - usual.mean_ms, error_ms, min(own.count, usual.count) - 1)
    # A long tail spoils the test of the means. So also look for a median, or a tenth of the calls,
    # far beyond nearly all of the peer's.
    far_ms = _FAR_RATIO * usual.p90_ms
    has_far_tail = own.p90_ms > max(far_ms, usual.max_ms) and min(own.count, usual.count) >= 30
    return (
        own.p50_ms > max(far_ms, usual.p99_ms) or has_far_tail or chance * tests < _FALSE_ALARM_RATE
    )


def _straggler(source: SourceProfile, own: SpanLatency, usual: SpanLatency) -> Straggler:
    excess_ms = round(own.mean_ms - usual.mean_ms, 4)
    return Straggler(
        source=source.name,
        excess_ms=excess_ms,
        cause=f"{in_ms(excess_ms)} more in {brief(own.name, 80)}",
        host=source.host,
        rank=source.rank,
        step_ms=own.mean_ms,
        slow_steps=own.count,
        compared_steps=own.count,
        costs=[Difference(own.name, "ms", own.mean_ms, usual.mean_ms)],
        counters=[],
    )


def _finding(
    slow: list[SourceProfile], own: SpanLatency, usual: SpanLatency, everyone: list[SourceProfile]
) -> Finding:
    excess_ms = round(own.mean_ms - usual.mean_ms, 4)
    names = [each.name for each in slow]
    named = set(names)
    peers = [each for each in everyone if each.name not in named] or everyone
    where = causes.locate_excess(slow[0], peers, excess_ms, _work_by_line)
    times = f"{in_ms(own.mean_ms)} for {brief(own.name, 60)}, against {in_ms(usual.mean_ms)}"
    more = f"; {names_of(slow[1:])} {'are' if slow[2:] else 'is'} slow too" if slow[1:] else ""
    return Finding(
        kind="slow_rank",
        sources=names,
        cost_ms=excess_ms,
        steps=[],
        where=where,
        text=causes.with_place(f"{slow[0].name} takes {times} on its peers", where) + f"{more}.",
        advice=_ADVICE,
        gain_ms=excess_ms,
        evidence=[f"On {slow[0].name}: {_spread(own)}.", f"On its median peer: {_spread(usual)}."],
    )


def _spread(span: SpanLatency) -> str:
    return f"{span.count:,} calls, p50 {in_ms(span.p50_ms)}, p90 {in_ms(span.p90_ms)}"


def _work_by_line(profile: Profile) -> dict[Place, float]:
    """Return the time per request in each line, which only inferred steps can tell."""
    return causes.by_place(profile.idle.work_lines if profile.idle else ())
