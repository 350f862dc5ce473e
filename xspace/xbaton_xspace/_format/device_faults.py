"""Applying the rules to one host's devices, and joining what they find into episodes. No NumPy."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress, pairwise
from math import isfinite, nan
from statistics import median_high, median_low
from typing import Protocol, assert_never

from xbaton_xspace._format.counters import CounterTable, Device
from xbaton_xspace._format.device_conditions import (
    AllOf,
    AnyOf,
    AtLeast,
    Below,
    Condition,
    Share,
    Under,
    Working,
)
from xbaton_xspace._format.device_rules import RULES, Rule

# A GPU is busy from this utilisation on, and a port is in use from this traffic on.
BUSY_PERCENT = 50
USED_MB_S = 1
# Of two peers, the median is the better one. For these keys, that is the lower.
LOWER_IS_BETTER = ("power_w",)
# A fault goes on across a gap this long. Error counts are read only every 10 s.
_MAX_GAP_NS = 15 * 10**9
_MIN_BUCKET_NS = 3 * 10**9

Stretch = dict[int, float]
"""Intervals with at most short gaps between them: by index, the time at fault in each."""


class Subject(Protocol):
    """One device under the rules. Each series has a value for each interval."""

    @property
    def device(self) -> Device: ...

    @property
    def bounds_ns(self) -> Sequence[int]: ...

    def own(self, key: str) -> Sequence[float]: ...

    def peers(self, key: str) -> Sequence[float]: ...


@dataclass(frozen=True, slots=True)
class Episode:
    """A stretch of time in which a device broke a rule, with at most short gaps."""

    device: Device
    rule: Rule
    start_ns: int
    end_ns: int
    ago_ns: int
    """From its end to the end of the host's counters."""
    is_fault: bool
    """False for a blip."""
    lost_ns: int
    """The time that a GPU at the peers' clock would have saved."""
    compared: tuple[float, float] | None
    """The value of the rule's metric and the peers', if the peers' is higher."""

    @property
    def goes_on(self) -> bool:
        return self.ago_ns <= _MAX_GAP_NS


def find_episodes(
    table: CounterTable, used: Collection[str], rules: Sequence[Rule] = RULES
) -> Iterator[Episode]:
    """Apply one rule after another to every port, and to the GPUs with these UUIDs."""
    length_ns = bucket_ns([usual_interval_ns(table.bounds_ns)])
    buckets = [end_ns // length_ns for end_ns in table.bounds_ns[1:]]
    groups: dict[tuple[str, str], _Peers] = defaultdict(_Peers)
    subjects = [
        _Subject(table, device, buckets, groups[peer_group(device)])
        for device in table.devices
        if is_judged(device, used)
    ]
    for rule in rules:
        for subject in subjects:
            if subject.device.kind == rule.kind:
                shares = enumerate(subject.shares(rule.condition))
                for stretch in stretches(table.bounds_ns, shares):
                    yield episode(subject, rule, stretch)


def is_judged(device: Device, used: Collection[str]) -> bool:
    return device.kind == "port" or device.id in used or (device.kind == "driver" and bool(used))


def peer_group(device: Device) -> tuple[str, str]:
    """A host's ports may serve networks of different rates, so theirs are on other hosts."""
    return device.id if device.kind == "port" else device.kind, device.model


def usual_interval_ns(bounds_ns: Sequence[int]) -> int:
    return median_high([end - start for start, end in pairwise(bounds_ns)] or [0])


def bucket_ns(usual_intervals_ns: Iterable[int]) -> int:
    """Peers are compared within buckets of time. Each must hold even a thinned interval."""
    return max([_MIN_BUCKET_NS, *usual_intervals_ns])


def is_working(device: Device, series: Mapping[str, Sequence[float]], intervals: int) -> list[bool]:
    if device.kind == "port":
        traffic = *series.get("sent_mb_s", ()), *series.get("received_mb_s", ())
        return [any(each >= USED_MB_S for each in traffic)] * intervals
    return [each >= BUSY_PERCENT for each in series.get("busy_percent") or [nan] * intervals]


def stretches(bounds_ns: Sequence[int], shares: Iterable[tuple[int, float]]) -> Iterator[Stretch]:
    """Group the intervals that have a share. `shares` pairs each with its interval's index."""
    stretch: Stretch = {}
    end_ns = 0
    for index, share in shares:
        if share > 0:
            if stretch and bounds_ns[index] - end_ns > _MAX_GAP_NS:
                yield stretch
                stretch = {}
            end_ns = bounds_ns[index + 1]
            stretch[index] = share * (end_ns - bounds_ns[index])
    if stretch:
        yield stretch


def is_fault(rule: Rule, stretch: Stretch) -> bool:
    return len(stretch) >= rule.least_times and sum(stretch.values()) >= rule.least_s * 1e9


def episode(subject: Subject, rule: Rule, stretch: Stretch) -> Episode:
    bounds_ns, lost_ns, compared = subject.bounds_ns, 0.0, None
    if (is_sure := is_fault(rule, stretch)) and rule.compared:
        own, peers = subject.own(rule.compared), subject.peers(rule.compared)
        if pairs := sorted((own[i], peers[i]) for i in stretch if 0 <= own[i] < peers[i]):
            compared = pairs[len(pairs) // 2]
        own, peers = subject.own("busy_sm_mhz"), subject.peers("busy_sm_mhz")
        slower = (i for i in stretch if 0 <= own[i] < peers[i])
        lost_ns = sum((bounds_ns[i + 1] - bounds_ns[i]) * (1 - own[i] / peers[i]) for i in slower)
    start_ns, end_ns = bounds_ns[min(stretch)], bounds_ns[max(stretch) + 1]
    ago_ns = bounds_ns[-1] - end_ns
    return Episode(
        subject.device, rule, start_ns, end_ns, ago_ns, is_sure, round(lost_ns), compared
    )


class _Peers:
    """The median over the working devices of one model, at each time."""

    def __init__(self) -> None:
        self.members: list[_Subject] = []
        self._medians: dict[str, dict[int, float]] = {}

    def medians(self, key: str) -> dict[int, float]:
        if key not in self._medians:
            buckets = defaultdict(list)
            for each in self.members:
                pairs = zip(each.buckets, each.own(key), strict=True)
                for bucket, value in compress(pairs, each.is_working):
                    if isfinite(value):
                        buckets[bucket].append(value)
            median = median_low if key in LOWER_IS_BETTER else median_high
            self._medians[key] = {at: median(values) for at, values in buckets.items()}
        return self._medians[key]


class _Subject:
    def __init__(
        self, table: CounterTable, device: Device, buckets: Sequence[int], peers: _Peers
    ) -> None:
        self.device, self.bounds_ns, self.buckets = device, table.bounds_ns, buckets
        self._series, self._peers = table.devices[device], peers
        self.is_working = is_working(device, self._series, len(table))
        peers.members.append(self)

    def own(self, key: str) -> Sequence[float]:
        return self._series.get(key) or [nan] * len(self.buckets)

    def peers(self, key: str) -> list[float]:
        medians = self._peers.medians(key)
        return [medians.get(bucket, nan) for bucket in self.buckets]

    def shares(self, condition: Condition) -> Iterable[float]:
        match condition:
            case Working():
                return self.is_working
            case Share(key, least, whole):
                return [min(1, each / whole) if each >= least else 0 for each in self.own(key)]
            case AtLeast(key, limit):
                return [each >= limit for each in self.own(key)]
            case Below(key, limit):
                return [each < limit for each in self.own(key)]
            case Under(key, share, other_key):
                usual = self.own(other_key) if other_key else self.peers(key)
                return [a < share * b for a, b in zip(self.own(key), usual, strict=True)]
            case AllOf() | AnyOf():
                join = min if isinstance(condition, AllOf) else max
                return map(join, *map(self.shares, condition.parts))
        assert_never(condition)
