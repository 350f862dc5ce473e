"""Applying the rules about devices to all hosts at once, each device beside its peers."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import cache
from itertools import groupby, islice
from math import inf, nan

import numpy as np
from numpy.typing import NDArray

from xbaton_xspace._analysis.reduce.history.host import DeviceBlock, HostDigest
from xbaton_xspace._analysis.reduce.history.series import Matrix, Readings
from xbaton_xspace._format.device_conditions import keys_read_by
from xbaton_xspace._format.device_faults import (
    LOWER_IS_BETTER,
    Episode,
    bucket_ns,
    episode,
    is_fault,
    is_judged,
    peer_group,
    stretches,
)
from xbaton_xspace._format.device_rules import RULES, Rule

# Sorting all hosts' values at once would need several copies of them.
_BATCH_BLOCKS = 100

_Floats = NDArray[np.float64]


def find_faults(
    hosts: Sequence[tuple[HostDigest, Collection[str]]],
) -> Iterator[tuple[int, Episode]]:
    """Each host comes with the UUIDs of the GPUs in use. Yield a host's index with each fault.

    The order is that of the rules.
    """
    length_ns = bucket_ns(digest.usual_interval_ns for digest, _ in hosts)
    groups: dict[tuple[str, str], _PeerGroup] = defaultdict(_PeerGroup)
    blocks: dict[str, list[tuple[int, _Block]]] = defaultdict(list)
    for number, (digest, used) in enumerate(hosts):
        host = _Host(digest, length_ns)
        for each in digest.blocks:
            if rows := [row for row, it in enumerate(each.devices) if is_judged(it, used)]:
                block = _Block(host, each, rows, groups[peer_group(each.devices[0])])
                blocks[each.devices[0].kind].append((number, block))
    for rule in RULES:
        keys = keys_read_by(rule.condition)
        for number, block in blocks[rule.kind]:
            if block.digest.series.keys() >= keys:  # Or its host has ruled the fault out.
                yield from ((number, each) for each in block.faults(rule))


class _Host:
    def __init__(self, digest: HostDigest, bucket_ns: int) -> None:
        self.bounds_ns, self._bucket_ns = digest.bounds_ns(), bucket_ns

    def buckets(self) -> NDArray[np.int64]:
        """The bucket of time in which each interval ends."""
        return self.bounds_ns[1:] // self._bucket_ns


class _PeerGroup:
    """All devices of one model."""

    def __init__(self) -> None:
        self.members: list[_Block] = []
        self.extremes = cache(self._extremes)
        self._medians = cache(self._median_by_bucket)

    def medians(self, key: str, host: _Host) -> _Floats:
        low, high = self.extremes(key)
        if low == high:  # As with link rates, which would otherwise be most of the work.
            return np.array([high])
        buckets, medians = self._medians(key)
        indexes = np.searchsorted(buckets, own := host.buckets())
        return np.where(buckets[indexes] == own, medians[indexes], nan)

    def _extremes(self, key: str) -> tuple[float, float]:
        series = [it for each in self.members if (it := each.digest.series.get(key))]
        lows, highs = [it.low for it in series], [it.high for it in series]
        return min(lows, default=inf), max(highs, default=-inf)

    def _median_by_bucket(self, key: str) -> tuple[NDArray[np.int64], _Floats]:
        """Return the buckets in order and their medians, with a last one that is past all."""
        contents: dict[int, list[Matrix]] = defaultdict(list)
        members = sorted((it for it in self.members if key in it.digest.series), key=len)
        for _, alike in groupby(members, len):
            while batch := list(islice(alike, _BATCH_BLOCKS)):
                for bucket, values in _by_bucket(batch, key):
                    contents[bucket].append(values)
        buckets = sorted(contents)
        medians = [_median(np.concatenate(contents.pop(it), axis=None), key) for it in buckets]
        return np.array([*buckets, np.iinfo(np.int64).max]), np.array([*medians, nan])


def _by_bucket(blocks: Sequence["_Block"], key: str) -> Iterator[tuple[int, Matrix]]:
    """Sort the intervals of equally large blocks into buckets."""
    buckets = np.concatenate([each.host.buckets() for each in blocks])
    order = buckets.argsort(kind="stable")
    values = np.concatenate([each.while_working(key).T for each in blocks])[order]
    distinct, firsts = np.unique(buckets[order], return_index=True)
    return zip(distinct.tolist(), np.split(values, firsts)[1:], strict=True)


def _median(values: NDArray[np.float32], key: str) -> float:
    if not len(known := values[np.isfinite(values)]):
        return nan
    middle = (len(known) - (key in LOWER_IS_BETTER)) // 2
    return float(np.partition(known, middle)[middle])


class _Block:
    """Like devices on one host. `rows` are those that the job uses."""

    def __init__(
        self, host: _Host, digest: DeviceBlock, rows: list[int], group: _PeerGroup
    ) -> None:
        self.host, self.digest, self._rows, self._group = host, digest, rows, group
        group.members.append(self)

    def __len__(self) -> int:
        return len(self._rows)

    def high(self, key: str) -> float:
        return self._group.extremes(key)[1]

    def medians(self, key: str) -> _Floats:
        return self._group.medians(key, self.host)

    def while_working(self, key: str) -> Matrix:
        """A counter of the devices in use, in every interval. It is NaN unless they worked."""
        series, is_working = self.digest.series[key], self.digest.working.matrix() > 0
        values = np.full((series.rows, len(self.host.bounds_ns) - 1), nan, np.float32)
        np.copyto(values, series.matrix(), where=is_working)
        return values[self._rows]

    def faults(self, rule: Rule) -> Iterator[Episode]:
        readings = Readings(self.digest.series, self.digest.working, self)
        for row, shares in readings.suspects(rule, self.host.bounds_ns):
            if row in self._rows:
                subject = _Subject(self, readings, row)
                for stretch in stretches(subject.bounds_ns, shares):
                    if is_fault(rule, stretch):
                        yield episode(subject, rule, stretch)


class _Subject:
    """One device of a block."""

    def __init__(self, block: _Block, readings: Readings, row: int) -> None:
        self.device = block.digest.devices[row]
        self.bounds_ns: Sequence[int] = block.host.bounds_ns.data
        self._readings, self._row = readings, row

    def own(self, key: str) -> list[float]:
        return self._for_each_interval(self._readings.own(key)[self._row])

    def peers(self, key: str) -> list[float]:
        return self._for_each_interval(self._readings.peers.medians(key))

    def _for_each_interval(self, values: _Floats) -> list[float]:
        filled: list[float] = np.broadcast_to(values, len(self.bounds_ns) - 1).tolist()
        return filled
