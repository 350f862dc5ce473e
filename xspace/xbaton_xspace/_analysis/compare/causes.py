"""Explaining a straggler: the ops, scopes and host counters in which it differs from its peers."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from statistics import median

from xbaton_core.text import format_ns, printable
from xbaton_xspace._analysis.reduce.sources import SourceProfile
from xbaton_xspace._analysis.report import Difference, StepCost
from xbaton_xspace._format.counters import is_of_one_device

Counters = Mapping[tuple[str, str], float]

_MAX_COSTS = 5
_MAX_PEERS = 64
# A cost is listed, or named in the cause, if it explains this share of the straggler's excess.
_LISTED_SHARE, _NAMED_SHARE = 0.05, 0.2
# A counter must differ from the peers' by this much for its unit, and by half the smaller value.
_MIN_DIFFERENCE = {"percent": 10, "GB": 1, "MB/s": 20}


def title(cost: StepCost) -> str:
    if cost.kind != "gap":
        return cost.name
    return f"an untraced gap before {cost.name or 'a collective'}"


def compare_costs(
    own: SourceProfile, peers: Sequence[SourceProfile], *, without_idle: bool = False
) -> list[Difference]:
    """Return the source's time and its peers' median, for every cost that any of them has."""
    sample = peers[:: -(-len(peers) // _MAX_PEERS)]
    ours, *theirs = (_by_title(each, without_idle=without_idle) for each in (own, *sample))
    names = dict.fromkeys(chain(ours, *theirs))
    peers_ms = {name: round(median(each.get(name, 0.0) for each in theirs), 4) for name in names}
    return [Difference(name, "ms", ours.get(name, 0.0), peers_ms[name]) for name in names]


def largest_excesses(differences: Sequence[Difference], excess_ms: float) -> list[Difference]:
    larger = [each for each in differences if each.own - each.peers > _LISTED_SHARE * excess_ms]
    return sorted(larger, key=lambda each: each.peers - each.own)[:_MAX_COSTS]


def differing_counters(own: Counters, peers: Sequence[Counters]) -> Iterator[Difference]:
    """Compare whole hosts. "GPU 3" need not be the straggler's, nor do the same work elsewhere."""
    for (name, unit), value in own.items():
        if is_of_one_device(name):
            continue
        if values := [each[name, unit] for each in peers if (name, unit) in each]:
            usual = median(values)
            if abs(value - usual) > max(_MIN_DIFFERENCE.get(unit, 0), min(value, usual) / 2):
                yield Difference(printable(name), printable(unit), round(value, 2), round(usual, 2))


def describe_cause(
    costs: list[Difference], counters: list[Difference], excess_ms: float, device: str | None
) -> str:
    large = [each for each in costs if each.own - each.peers > _NAMED_SHARE * excess_ms]
    named = large or costs[:2]
    parts = [f"{in_ms(each.own - each.peers)} more in {brief(each.name, 80)}" for each in named]
    text = " and ".join(parts) or "the time is spread over many ops"
    text += f", on {device}" if device else ""
    for each in counters[:2]:
        unit = "%" if each.unit == "percent" else f" {each.unit}"
        text += f"; {each.name} is {each.own:,.0f}{unit}, against {each.peers:,.0f}{unit}"
    return text


def in_ms(value_ms: float) -> str:
    return format_ns(round(value_ms * 1e6))


def brief(name: str, longest: int) -> str:
    return name if len(name) <= longest else f"{name[: longest - 3]}..."


def _by_title(source: SourceProfile, *, without_idle: bool) -> dict[str, float]:
    idle = source.profile.idle
    totals: dict[str, float] = {}
    for cost in idle.work_costs if without_idle and idle else source.profile.costs:
        totals[title(cost)] = round(totals.get(title(cost), 0) + cost.ms, 4)
    return totals
