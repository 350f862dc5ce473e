"""The counters of several like devices as arrays, and the rules' conditions on those."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from math import inf, nan
from typing import Protocol, Self, assert_never

import numpy as np
from numpy.typing import NDArray

from xbaton_xspace._analysis.reduce.history.record import Record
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
from xbaton_xspace._format.device_rules import Rule

Matrix = NDArray[np.float32]
"""A row for each device, and a column for each interval or a single one for all."""
_Shares = NDArray[np.bool_] | NDArray[np.float64]

_FLOAT = np.dtype("<f4")
_MAX_CODES = 256


class Series(Record, frozen=True):
    """One counter of some devices. Most have few distinct values, and take a byte for each."""

    rows: int
    low: float
    high: float
    """The lowest and the highest known value."""
    values: bytes
    """The matrix or, with `codes`, its distinct values."""
    codes: bytes

    @classmethod
    def of(cls, matrix: Matrix) -> Self:
        bits = matrix.astype(_FLOAT).view("<u4")  # As bits, NaN equals itself.
        if (bits == bits[:, :1]).all():
            bits = bits[:, :1]
        distinct, codes = np.unique(bits, return_inverse=True)
        known = distinct.view(_FLOAT)[~np.isnan(distinct.view(_FLOAT))]
        low, high = float(known.min(initial=inf)), float(known.max(initial=-inf))
        if bits.shape[1] == 1 or len(distinct) > _MAX_CODES:
            return cls(len(bits), low, high, bits.tobytes(), b"")
        return cls(len(bits), low, high, distinct.tobytes(), codes.astype(np.uint8).tobytes())

    def fits(self, rows: int, intervals: int) -> bool:
        values, rest = divmod(len(self.values), _FLOAT.itemsize)
        has_shape = self.rows == rows and (len(self.codes) or values) in (rows, rows * intervals)
        return has_shape and values > 0 and not rest

    def matrix(self) -> Matrix:
        values = np.frombuffer(self.values, _FLOAT)
        if self.codes:
            values = values.take(np.frombuffer(self.codes, np.uint8), mode="clip")
        return values.reshape(self.rows, -1)


class Peers(Protocol):
    def high(self, key: str) -> float:
        """No median is higher than this."""

    def medians(self, key: str) -> NDArray[np.float64]:
        """The peers' median in each interval, or a single one for all."""


@dataclass(frozen=True, slots=True)
class Readings:
    """The counters of like devices on one host, beside those of their peers."""

    series: Mapping[str, Series]
    working: Series
    peers: Peers

    def suspects(
        self, rule: Rule, bounds_ns: NDArray[np.int64]
    ) -> Iterator[tuple[int, Iterator[tuple[int, float]]]]:
        """Find the devices that break a rule for long enough in all, gaps aside.

        Yield the row of each, and pairs of an interval's index and its share at fault.
        """
        if (shares := self._shares(rule.condition)) is None:
            return
        lengths_ns = np.diff(bounds_ns)
        shares = np.broadcast_to(shares.astype(float), (self.working.rows, len(lengths_ns)))
        # With a margin for rounding, since the exact test follows.
        is_long = (shares * lengths_ns).sum(axis=1) >= rule.least_s * 1e9 - 1
        is_frequent = np.count_nonzero(shares, axis=1) >= rule.least_times
        for row in np.flatnonzero(is_long & is_frequent).tolist():
            indexes = np.flatnonzero(shares[row])
            yield row, zip(indexes.tolist(), shares[row, indexes].tolist(), strict=True)

    def own(self, key: str) -> NDArray[np.float64]:
        series = self.series.get(key)
        return series.matrix().astype(float) if series else np.full((self.working.rows, 1), nan)

    def _shares(self, condition: Condition) -> _Shares | None:
        """Return None if the condition never holds, which mostly shows without any array."""
        shares: _Shares | None
        match condition:
            case Working():
                shares = self.working.matrix() > 0
            case Share(key, least, whole):
                own = self.own(key)
                shares = np.where(own >= least, np.minimum(1, own / whole), 0)
            case AtLeast(key, limit):
                shares = self.own(key) >= limit
            case Below(key, limit):
                shares = self.own(key) < limit
            case Under():
                shares = self._under(condition)
            case AllOf():
                shares = self._all(condition)
            case AnyOf():
                parts = [it for it in map(self._shares, condition.parts) if it is not None]
                shares = reduce(np.maximum, parts) if parts else None
            case _:
                assert_never(condition)
        return shares if shares is not None and shares.any() else None

    def _all(self, condition: AllOf) -> _Shares | None:
        parts = []
        for part in condition.parts:
            if (shares := self._shares(part)) is None:
                return None
            parts.append(shares)
        return reduce(np.minimum, parts)

    def _under(self, condition: Under) -> _Shares | None:
        key, share, other_key = condition.key, condition.share, condition.other_key
        if key not in self.series or (other_key and other_key not in self.series):
            return None
        high = self.series[other_key].high if other_key else self.peers.high(key)
        if self.series[key].low >= share * high:
            return None
        usual = self.own(other_key) if other_key else self.peers.medians(key)
        return self.own(key) < share * usual
