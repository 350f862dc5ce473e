"""The digest of a host's counters.

A GPU is judged against its peers on all hosts, so a host cannot find its own faults. But it can
tell which rules its devices could break, whatever their peers. It keeps only the counters that
those rules read, and the few that other hosts' devices are compared with.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import groupby
from math import inf, nan

import numpy as np
from numpy.typing import NDArray

from xbaton_core.history.trends import MIN_GROWTH_BYTES
from xbaton_protos.counters_pb2 import HostHistory
from xbaton_xspace._analysis.reduce.history.record import Record
from xbaton_xspace._analysis.reduce.history.series import Matrix, Readings, Series
from xbaton_xspace._errors import TraceError
from xbaton_xspace._format.counters import CounterTable, Device
from xbaton_xspace._format.device_conditions import (
    AtLeast,
    Below,
    Under,
    comparisons_in,
    keys_read_by,
)
from xbaton_xspace._format.device_faults import (
    find_episodes,
    is_working,
    peer_group,
    usual_interval_ns,
)
from xbaton_xspace._format.device_rules import RULES

_INT = np.dtype("<i8")
_KINDS = sorted({rule.kind for rule in RULES})
_COMPARISONS = [each for rule in RULES for each in comparisons_in(rule.condition)]
_PEER_KEYS = {each.key for each in _COMPARISONS if isinstance(each, Under) and not each.other_key}


class DeviceBlock(Record, frozen=True):
    """Neighbouring devices that are each other's peers. Each series has a row for each."""

    devices: tuple[Device, ...]
    working: Series
    series: dict[str, Series]


class Outage(Record, frozen=True):
    """A failure that can make a job hang."""

    device: Device
    state: str
    """Words that follow the device's name."""
    until_ns: int
    """It does not explain a hang that began much later than this."""


class GpuMemory(Record, frozen=True):
    name: str
    gb: Series


class HostDigest(Record, frozen=True):
    packed_bounds: bytes
    usual_interval_ns: int
    blocks: tuple[DeviceBlock, ...]
    outages: tuple[Outage, ...]
    """In the order of the rules."""
    memory: dict[str, GpuMemory]
    """By UUID, of the GPUs whose memory has varied by enough to be a leak."""
    warnings: tuple[str, ...]

    def __post_init__(self) -> None:
        bounds_ns = self.bounds_ns()
        shapes = [(each.gb, 1) for each in self.memory.values()]
        for block in self.blocks:
            shapes += ((it, len(block.devices)) for it in [block.working, *block.series.values()])
        is_ordered = len(bounds_ns) > 0 and (bounds_ns[1:] > bounds_ns[:-1]).all()
        if not is_ordered or not all(n and it.fits(n, len(bounds_ns) - 1) for it, n in shapes):
            raise ValueError("its host's counters do not fit together")

    def bounds_ns(self) -> NDArray[np.int64]:
        """The first interval's start, and then every interval's end."""
        return np.frombuffer(self.packed_bounds, _INT)


def digest_host(history: HostHistory) -> HostDigest:
    try:
        table = CounterTable.from_history(history)
    except ValueError as error:
        raise TraceError(f"its history is damaged: {error}") from None
    devices = [each for kind in _KINDS for each in table.devices if each.kind == kind]
    return HostDigest(
        packed_bounds=np.array(table.bounds_ns, _INT).tobytes(),
        usual_interval_ns=usual_interval_ns(table.bounds_ns),
        blocks=tuple(_block(table, tuple(alike)) for _, alike in groupby(devices, peer_group)),
        outages=tuple(_outages(table)),
        memory=dict(_varying_memory(table)),
        warnings=tuple(history.warnings),
    )


class _BestPeers:
    """Peers that no device can keep up with."""

    def high(self, key: str) -> float:  # noqa: ARG002
        return inf

    def medians(self, key: str) -> NDArray[np.float64]:  # noqa: ARG002
        return np.array([inf])


def _block(table: CounterTable, devices: tuple[Device, ...]) -> DeviceBlock:
    rules = [rule for rule in RULES if rule.kind == devices[0].kind]
    keys = sorted({key for rule in rules for key in keys_read_by(rule.condition)})
    series = {key: Series.of(_coarsened(key, _matrix(table, devices, key))) for key in keys}
    is_at_work = [is_working(each, table.devices[each], len(table)) or [False] for each in devices]
    readings = Readings(series, Series.of(np.array(is_at_work, np.float32)), _BestPeers())
    needed = set(_PEER_KEYS)
    for rule in rules:
        if any(readings.suspects(rule, np.array(table.bounds_ns))):
            needed |= keys_read_by(rule.condition)
    return DeviceBlock(devices, readings.working, {k: series[k] for k in keys if k in needed})


def _matrix(table: CounterTable, devices: Sequence[Device], key: str) -> Matrix:
    unknown = [nan] * (len(table) or 1)
    return np.array([table.devices[each].get(key) or unknown for each in devices], np.float32)


def _coarsened(key: str, matrix: Matrix) -> Matrix:
    """If the rules only hold a counter against limits, round it down to the nearest of those."""
    if not (limits := _only_limits(key)):
        return matrix
    levels = np.array([-inf, *limits], np.float32)
    return np.where(np.isnan(matrix), matrix, levels[np.searchsorted(limits, matrix, "right")])


@cache
def _only_limits(key: str) -> list[float]:
    uses = [each for each in _COMPARISONS if key in keys_read_by(each)]
    limits = sorted(each.limit for each in uses if isinstance(each, AtLeast | Below))
    return limits if len(limits) == len(uses) else []


def _outages(table: CounterTable) -> Iterator[Outage]:
    rules = [rule for rule in RULES if rule.can_hang]
    for each in find_episodes(table, {device.id for device in table.devices}, rules):
        if each.is_fault or each.device.kind != "driver":
            # A job that ran on while a port was down does without that port.
            is_port_down = each.device.kind == "port" and each.rule.least_s
            state = each.rule.past if each.ago_ns else each.rule.present
            yield Outage(each.device, state, each.start_ns if is_port_down else each.end_ns)


def _varying_memory(table: CounterTable) -> Iterator[tuple[str, GpuMemory]]:
    for gpu in (each for each in table.devices if each.kind == "gpu"):
        gb = Series.of(_matrix(table, [gpu], "memory_gb"))
        if (gb.high - gb.low) * 1e9 + 1 >= MIN_GROWTH_BYTES:
            yield gpu.id, GpuMemory(gpu.name, gb)
