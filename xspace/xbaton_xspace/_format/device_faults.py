"""The rules that say when a GPU or a link is faulty or throttled, for the agent and the analysis.

The obvious rules cry wolf. A working GPU sits at its power cap, an idle one lowers its clock and
narrows its PCIe link, and one that waits in a collective counts as busy, at its highest clock. So
most rules apply only while a GPU is busy, and compare it with its peers at that same time.
docs/counters.md lists them. No NumPy.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress, pairwise
from math import isfinite, nan
from statistics import median_high, median_low

from xbaton_xspace._format.counters import CounterTable, Device

# A GPU is busy from this utilisation on, and a port is in use from this traffic on.
BUSY_PERCENT = 50
USED_MB_S = 1
# A fault goes on across a gap this long. Error counts are read only every 10 s.
_MAX_GAP_NS = 15 * 10**9
_MIN_THROTTLED_PERCENT = 20
_MIN_ERRORS = 10
_MIN_BUCKET_NS = 3 * 10**9

Host = tuple[CounterTable, Collection[str]]
"""A host's counters, and the UUIDs of the GPUs that the job uses there."""


class _Peers:
    """The median over devices of one model, at each time. Of two devices, it is the better one."""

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
            median = median_low if key == "power_w" else median_high
            self._medians[key] = {at: median(values) for at, values in buckets.items()}
        return self._medians[key]


class _Subject:
    """One device under the rules. Each series has a value for each interval."""

    def __init__(
        self, table: CounterTable, device: Device, buckets: Sequence[int], peers: _Peers
    ) -> None:
        self.device, self.bounds_ns, self.buckets = device, table.bounds_ns, buckets
        self._series, self._peers = table.devices[device], peers
        self.is_working = [each >= BUSY_PERCENT for each in self.own("busy_percent")]
        if device.kind == "port":
            traffic = *self.own("sent_mb_s"), *self.own("received_mb_s")
            self.is_working = [any(each >= USED_MB_S for each in traffic)] * len(table)
        peers.members.append(self)

    def own(self, key: str) -> Sequence[float]:
        return self._series.get(key) or [nan] * len(self.buckets)

    def peers(self, key: str) -> list[float]:
        medians = self._peers.medians(key)
        return [medians.get(bucket, nan) for bucket in self.buckets]

    def under(self, key: str, share: float, other_key: str | None = None) -> list[bool]:
        """Whether a value is under a share of the peers', or of another of the device's values."""
        usual = self.own(other_key) if other_key else self.peers(key)
        return [own < share * other for own, other in zip(self.own(key), usual, strict=True)]

    def at_least(self, key: str, least: float) -> list[bool]:
        return [value >= least for value in self.own(key)]

    def share(self, key: str, least_percent: float = 0) -> list[float]:
        return [value / 100 if value >= least_percent else 0 for value in self.own(key)]


def _while(subject: _Subject, *conditions: Iterable[float]) -> Iterable[float]:
    """The share of each interval in which the device worked and all conditions held."""
    return map(min, subject.is_working, *conditions)


def _is_slowed(gpu: _Subject) -> Iterable[float]:
    return _while(gpu, gpu.share("slowed_percent", _MIN_THROTTLED_PERCENT))


def _is_hot(gpu: _Subject) -> Iterable[float]:
    # Some models report heat while they lose only a few MHz.
    is_slow = map(max, gpu.under("busy_sm_mhz", 0.9), gpu.under("busy_sm_mhz", 0.7, "max_sm_mhz"))
    return _while(gpu, gpu.share("hot_percent", _MIN_THROTTLED_PERCENT), is_slow)


def _has_low_limit(gpu: _Subject) -> Iterable[float]:
    is_capped = gpu.at_least("capped_percent", _MIN_THROTTLED_PERCENT)
    return _while(gpu, gpu.under("power_limit_w", 0.9), is_capped)


def _has_low_clock(gpu: _Subject) -> Iterable[float]:
    # At its power cap, a GPU that draws more than its peers is slower because it has more work.
    is_free = (each < _MIN_THROTTLED_PERCENT for each in gpu.own("capped_percent"))
    is_unexplained = map(max, is_free, gpu.under("power_w", 1.1))
    return _while(gpu, gpu.under("busy_sm_mhz", 0.8), is_unexplained)


def _has_slow_pcie(key: str) -> Callable[[_Subject], Iterable[float]]:
    # Some machines give every GPU less than it could take.
    return lambda gpu: _while(gpu, gpu.under(key, 1, f"max_{key}"), gpu.under(key, 1))


def _has_low_rate(port: _Subject) -> Iterable[float]:
    has_dropped = port.under("rate_gbit_s", 1, "best_rate_gbit_s")
    return _while(port, map(max, has_dropped, port.under("rate_gbit_s", 1)))


@dataclass(frozen=True, slots=True)
class Rule:
    kind: str
    present: str
    """Follows the device's name."""
    past: str
    advice: str
    shares: Callable[[_Subject], Iterable[float]]
    """The share of each interval in which the fault showed."""
    compared: str | None = None
    """The metric to quote beside the peers'."""
    least_s: float = 5
    """How long the fault must have shown in all."""
    least_times: int = 1
    """In how many intervals."""
    can_hang: bool = False


_CHECK_GPU = "Look for Xid errors in the host's `dmesg`, and move the job off this GPU."
_CHECK_PORT = "Check the port's cable and its switch, with `ibstat` and `mlxlink`."
_CHECK_SLOT = "Move the job off this GPU, and have it reseated. `lspci -vv` shows its link."
_CHECK_NVLINK = "See `nvidia-smi nvlink -e` and the host's `dmesg`, and move the job off this GPU."

# A device is reported under the first rule that it breaks.
RULES = (
    Rule(
        "gpu", "is lost", "was lost", _CHECK_GPU,
        lambda gpu: gpu.share("lost_percent"), least_s=1.5, can_hang=True,
    ),
    Rule(
        "gpu", "has uncorrected memory errors", "had uncorrected memory errors", _CHECK_GPU,
        lambda gpu: gpu.at_least("ecc_errors", 1), least_s=0, can_hang=True,
    ),
    Rule(
        "gpu", "is slowed by its hardware", "was slowed by its hardware",
        "Check the host's cooling and power supply; `nvidia-smi -q -d PERFORMANCE` says which.",
        _is_slowed, "busy_sm_mhz",
    ),
    Rule(
        "gpu", "is throttled by heat", "was throttled by heat",
        "Check the host's cooling, with `nvidia-smi -q -d TEMPERATURE`.",
        _is_hot, "busy_sm_mhz",
    ),
    Rule(
        "gpu", "is held back by a low power limit", "was held back by a low power limit",
        "Give it the limit of its peers, with `nvidia-smi --power-limit`.",
        _has_low_limit, "power_limit_w", least_s=10, least_times=3,
    ),
    Rule(
        "gpu", "runs at a low clock", "ran at a low clock",
        "See whether its clock is locked, with `nvidia-smi -q -d CLOCK,PERFORMANCE`.",
        _has_low_clock, "busy_sm_mhz", least_s=10, least_times=3,
    ),
    Rule(
        "gpu", "has an NVLink down", "had an NVLink down", _CHECK_NVLINK,
        lambda gpu: (min(1, down) if down > 0 else 0 for down in gpu.own("nvlinks_down")),
        can_hang=True,
    ),
    Rule(
        "gpu", "has had to recover an NVLink", "had to recover an NVLink", _CHECK_NVLINK,
        lambda gpu: gpu.at_least("nvlink_recoveries", 1), least_s=0, least_times=2, can_hang=True,
    ),
    Rule(
        "gpu", "has rising NVLink errors", "had rising NVLink errors", _CHECK_NVLINK,
        lambda gpu: gpu.at_least("nvlink_errors", _MIN_ERRORS), least_s=0, least_times=3,
    ),
    Rule(
        "gpu", "has a narrow PCIe link", "had a narrow PCIe link", _CHECK_SLOT,
        _has_slow_pcie("pcie_lanes"), "pcie_lanes", least_s=10, least_times=3,
    ),
    Rule(
        "gpu", "has a slow PCIe link", "had a slow PCIe link", _CHECK_SLOT,
        _has_slow_pcie("pcie_generation"), "pcie_generation", least_s=10, least_times=3,
    ),
    Rule(
        "gpu", "has rising PCIe replays", "had rising PCIe replays", _CHECK_SLOT,
        lambda gpu: gpu.at_least("pcie_replays", _MIN_ERRORS), least_s=0, least_times=3,
    ),
    Rule(
        "driver", "does not answer", "did not answer",
        "Look for Xid errors in the host's `dmesg`, and see whether `nvidia-smi` answers.",
        lambda driver: driver.share("silent_percent"), least_s=30, can_hang=True,
    ),
    Rule(
        "port", "is down", "was down", _CHECK_PORT,
        lambda port: port.share("down_percent"), can_hang=True,
    ),
    Rule(
        "port", "has gone down and up", "went down and up", _CHECK_PORT,
        lambda port: _while(port, port.at_least("link_downs", 1)),
        least_s=0, least_times=2, can_hang=True,
    ),
    Rule(
        "port", "runs below its usual rate", "ran below its usual rate", _CHECK_PORT,
        _has_low_rate, "rate_gbit_s", least_s=15, least_times=3,
    ),
    Rule(
        "port", "has rising errors", "had rising errors", _CHECK_PORT,
        lambda port: _while(port, port.at_least("link_errors", _MIN_ERRORS)),
        least_s=0, least_times=3,
    ),
)  # fmt: skip


@dataclass(frozen=True, slots=True)
class Episode:
    """A stretch of time in which a device broke a rule, with at most short gaps."""

    host: int
    """An index into the hosts that were given."""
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


def find_episodes(hosts: Sequence[Host]) -> Iterator[Episode]:
    """Apply the rules to every port, and to the GPUs in use. Yield in the order of RULES."""
    # Peers are compared within buckets of time. Each must hold even a thinned interval.
    steps_ns = [sorted(b - a for a, b in pairwise(table.bounds_ns)) for table, _ in hosts]
    bucket_ns = max([_MIN_BUCKET_NS, *(each[len(each) // 2] for each in steps_ns if each)])
    groups: dict[tuple[str, str], _Peers] = defaultdict(_Peers)
    subjects = []
    for number, (table, used) in enumerate(hosts):
        buckets = [end_ns // bucket_ns for end_ns in table.bounds_ns[1:]]
        for device in table.devices:
            if device.kind == "port":  # A host's ports may serve networks of different rates.
                peers = groups[device.id, device.model]
            elif device.id in used or (device.kind == "driver" and used):
                peers = groups[device.kind, device.model]
            else:
                continue
            subjects.append((number, _Subject(table, device, buckets, peers)))
    for rule in RULES:
        for number, subject in subjects:
            if subject.device.kind == rule.kind:
                for run in _runs(subject.bounds_ns, rule.shares(subject)):
                    yield _episode(number, subject, rule, run)


def _runs(bounds_ns: Sequence[int], shares: Iterable[float]) -> Iterator[dict[int, float]]:
    """Group the intervals that have a share. Yield the time at fault in each, by index."""
    run: dict[int, float] = {}
    end_ns = 0
    for index, share in enumerate(shares):
        if share > 0:
            if run and bounds_ns[index] - end_ns > _MAX_GAP_NS:
                yield run
                run = {}
            end_ns = bounds_ns[index + 1]
            run[index] = share * (end_ns - bounds_ns[index])
    if run:
        yield run


def _episode(host: int, subject: _Subject, rule: Rule, run: dict[int, float]) -> Episode:
    bounds_ns, lost_ns, compared = subject.bounds_ns, 0.0, None
    is_fault = len(run) >= rule.least_times and sum(run.values()) >= rule.least_s * 1e9
    if is_fault and rule.compared:
        own, peers = subject.own(rule.compared), subject.peers(rule.compared)
        if pairs := sorted((own[i], peers[i]) for i in run if 0 <= own[i] < peers[i]):
            compared = pairs[len(pairs) // 2]
        own, peers = subject.own("busy_sm_mhz"), subject.peers("busy_sm_mhz")
        slower = (i for i in run if 0 <= own[i] < peers[i])
        lost_ns = sum((bounds_ns[i + 1] - bounds_ns[i]) * (1 - own[i] / peers[i]) for i in slower)
    start_ns, end_ns = bounds_ns[min(run)], bounds_ns[max(run) + 1]
    ago_ns = bounds_ns[-1] - end_ns
    return Episode(
        host, subject.device, rule, start_ns, end_ns, ago_ns, is_fault, round(lost_ns), compared
    )
