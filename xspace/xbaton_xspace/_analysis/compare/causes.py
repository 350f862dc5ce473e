"""Explaining lost time: the ops, scopes, lines and host counters in which a source stands out."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from statistics import median

import numpy as np

from xbaton_core.text import format_ns, printable
from xbaton_xspace._analysis.reduce.profile import Profile
from xbaton_xspace._analysis.reduce.sources import SourceProfile
from xbaton_xspace._analysis.report import Difference, LineCost, Place, StepCost
from xbaton_xspace._format.columns import Ints
from xbaton_xspace._format.counters import is_of_one_device
from xbaton_xspace._format.samples import frame_name

Counters = Mapping[tuple[str, str], float]

MAX_LISTED_STEPS = 100

_MAX_COSTS = 5
_MAX_PEERS = 64
# A cost is listed, or named in the cause, if it explains this share of the straggler's excess.
_LISTED_SHARE, _NAMED_SHARE = 0.05, 0.2
# A function in which no sample fell may still take this share of the lost time.
_UNSEEN_SHARE = 0.05
_ALL_LINES = "Python code"
_LINE = re.compile(r".* \(.*:\d+\)")
# A counter must differ from the peers' by this much for its unit, and by half the smaller value.
_MIN_DIFFERENCE = {"percent": 10, "GB": 1, "MB/s": 20}


def title(cost: StepCost) -> str:
    if cost.kind != "gap":
        return cost.name
    return f"an untraced gap before {cost.name or 'a collective'}"


def by_title(costs: Iterable[StepCost]) -> dict[str, float]:
    totals: dict[str, float] = {}
    for cost in costs:
        totals[title(cost)] = round(totals.get(title(cost), 0) + cost.ms, 4)
    return totals


def compare_costs(
    own: SourceProfile,
    peers: Sequence[SourceProfile],
    times_ms: Callable[[Profile], Mapping[str, float]] = lambda it: by_title(it.costs.largest),
) -> list[Difference]:
    """Return the source's time and its peers' median, for every cost that any of them has."""
    ours, *theirs = (times_ms(each.profile) for each in (own, *_sample(peers)))
    names = dict.fromkeys(chain(ours, *theirs))
    peers_ms = {name: round(median(each.get(name, 0.0) for each in theirs), 4) for name in names}
    return [Difference(name, "ms", ours.get(name, 0.0), peers_ms[name]) for name in names]


def largest_excesses(differences: Sequence[Difference], excess_ms: float) -> list[Difference]:
    """Several lines count as one, since the edges of samples are too rough to split a gap by."""
    min_ms, parts = _LISTED_SHARE * excess_ms, list(differences)
    lines = [each for each in parts if _LINE.fullmatch(each.name)]
    if sum(abs(each.own - each.peers) > min_ms for each in lines) > 1:
        own_ms, peers_ms = np.sum([(each.own, each.peers) for each in lines], 0).round(4).tolist()
        parts = [each for each in parts if each not in lines]
        parts.append(Difference(_ALL_LINES, "ms", own_ms, peers_ms))
    larger = [each for each in parts if each.own - each.peers > min_ms]
    return sorted(larger, key=lambda each: each.peers - each.own)[:_MAX_COSTS]


def by_place(lines: Iterable[LineCost]) -> dict[Place, float]:
    return {line.place: line.ms for line in lines}


def locate_excess(
    own: SourceProfile,
    peers: Sequence[SourceProfile],
    excess_ms: float,
    times_ms: Callable[[Profile], Mapping[Place, float]] = lambda it: by_place(it.lines),
) -> list[Place]:
    """Return the line in which a source spends its excess over its peers, and its callers."""
    ours, *theirs = (times_ms(each.profile) for each in (own, *_sample(peers)))
    usual_ms = {line: median(each.get(line, 0) for each in theirs) for line in ours}
    more_ms = {line: ms - usual_ms[line] for line, ms in ours.items()}
    return locate([own], more_ms, excess_ms, usual_ms)


def unusual_in(source: SourceProfile, steps: Ints) -> tuple[Counter[str], Counter[Place]]:
    """Return by how much these steps together exceed a median step, by cost and by line."""
    costs, lines = Counter[str](), Counter[Place]()
    for cost, per_step_ms in source.profile.costs.varying.items():
        costs[title(cost)] += (per_step_ms[steps] - np.median(per_step_ms)).sum().item()
    for place, per_step_ms in source.profile.code.varying.items():
        lines[place] += (per_step_ms[steps] - np.median(per_step_ms)).sum().item()
    return costs, lines


def locate(
    sources: Sequence[SourceProfile],
    more_ms: Mapping[Place, float],
    lost_ms: float,
    usual_ms: Mapping[Place, float] | None = None,
) -> list[Place]:
    """Return the line that best explains the lost time, and its callers, or nothing.

    Samples are few, so a function that always takes long can seem to gain the most by chance. We
    take instead the one whose samples are likeliest if all the lost time was spent in it.
    """
    functions = defaultdict(list)
    for place in more_ms:
        functions[place.function, place.file].append(place)

    def log_likelihood(lines: list[Place]) -> float:
        before_ms = sum(map(usual_ms.__getitem__, lines)) if usual_ms else 0
        after_ms = before_ms + sum(map(more_ms.__getitem__, lines))
        return after_ms * math.log1p(lost_ms / (before_ms + _UNSEEN_SHARE * lost_ms)) - lost_ms

    lines = max(functions.values(), key=log_likelihood, default=[]) if lost_ms > 0 else []
    if not lines or log_likelihood(lines) <= 0:
        return []
    place = max(lines, key=more_ms.__getitem__)
    stacks = (each.profile.code.stacks for each in sources)
    return next((each[place] for each in stacks if place in each), [place])


def largest_parts(more_ms: Mapping[str, float], lost_ms: float) -> str:
    parts = largest_excesses([Difference(it, "ms", ms, 0) for it, ms in more_ms.items()], lost_ms)
    names = [brief(each.name, 80) for each in parts[:2] if each.own > _NAMED_SHARE * lost_ms]
    return " and ".join(names) or "many ops"


def place_name(place: Place) -> str:
    return frame_name(place.function, place.file, place.line)


def with_place(cause: str, where: Sequence[Place]) -> str:
    """Add the innermost place to a cause, unless the cause is named after it."""
    name = place_name(where[0]) if where else ""
    return cause if name in cause else f"{cause}, at {name}"


def share_of(lost_ms: float, step_ms: float, max_share: float = math.inf) -> str:
    return f"{in_ms(lost_ms)} a step ({min(max_share, lost_ms / step_ms):.0%} of {in_ms(step_ms)})"


def usual_counters(peers: Iterable[Counters]) -> Counters:
    """Return the medians for whole hosts. "GPU 3" need not do the same work on each."""
    values = defaultdict(list)
    for counters in peers:
        for key, value in counters.items():
            if not is_of_one_device(key[0]):
                values[key].append(value)
    return {key: median(each) for key, each in values.items()}


def differing_counters(own: Counters, peers: Counters) -> Iterator[Difference]:
    """`peers` are the `usual_counters`."""
    for (name, unit), value in own.items():
        usual = peers.get((name, unit), value)
        if abs(value - usual) > max(_MIN_DIFFERENCE.get(unit, 0), min(value, usual) / 2):
            yield Difference(printable(name), printable(unit), round(value, 2), round(usual, 2))


def describe_cause(
    costs: list[Difference],
    counters: list[Difference],
    excess_ms: float,
    device: str | None,
    where: Sequence[Place],
) -> str:
    large = [each for each in costs if each.own - each.peers > _NAMED_SHARE * excess_ms]
    named = large or costs[:2]
    parts = [f"{in_ms(each.own - each.peers)} more in {brief(each.name, 80)}" for each in named]
    text = with_place(" and ".join(parts) or "the time is spread over many ops", where)
    text += f", on {device}" if device else ""
    return "; ".join([text, *map(describe_counter, counters[:2])])


def describe_counter(counter: Difference) -> str:
    unit = "%" if counter.unit == "percent" else f" {counter.unit}"
    return f"{counter.name} is {counter.own:,.0f}{unit}, against {counter.peers:,.0f}{unit}"


def sum_up(source: SourceProfile) -> str:
    """Say where the time of a process goes, if nothing is wrong that it can show by itself."""
    profile, steps, costs = source.profile, source.profile.steps, source.profile.costs.largest
    largest = f"{in_ms(costs[0].ms)} in {brief(title(costs[0]), 80)}"
    if not len(steps):
        return f"{source.name} makes no steps, and spends most time, {largest}."
    step = in_ms(steps.lengths_ns.mean() / 1e6)
    if device := profile.device_report:
        computing = in_ms(device.compute_ms)
        return (
            f"A step of {source.name} takes {step}, of which its device computes for {computing}."
        )
    return f"A step of {source.name} takes {step}, of which the largest part is {largest}."


def in_ms(value_ms: float) -> str:
    return format_ns(round(value_ms * 1e6))


def brief(name: str, longest: int) -> str:
    return name if len(name) <= longest else f"{name[: longest - 3]}..."


def _sample(peers: Sequence[SourceProfile]) -> Sequence[SourceProfile]:
    return peers[:: -(-len(peers) // _MAX_PEERS)]
