"""The rules that say when a GPU or a link is faulty or throttled, for the agent and the analysis.

The obvious rules cry wolf. A working GPU sits at its power cap, an idle one lowers its clock and
narrows its PCIe link, and one that waits in a collective counts as busy, at its highest clock. So
most rules apply only while a GPU is busy, and compare it with its peers at that same time.
docs/counters.md lists them.
"""

from dataclasses import dataclass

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

_MIN_THROTTLED_PERCENT = 20
_MIN_ERRORS = 10


@dataclass(frozen=True, slots=True)
class Rule:
    kind: str
    present: str
    """Follows the device's name."""
    past: str
    advice: str
    condition: Condition
    compared: str | None = None
    """The metric to quote beside the peers'."""
    least_s: float = 5
    """How long the fault must have shown in all."""
    least_times: int = 1
    """In how many intervals."""
    can_hang: bool = False


def _while(*conditions: Condition) -> Condition:
    """The device worked, and all conditions held."""
    return AllOf(*conditions, Working())


def _has_slow_pcie(key: str) -> Condition:
    # Some machines give every GPU less than it could take.
    return _while(Under(key, 1, f"max_{key}"), Under(key, 1))


# Some models report heat while they lose only a few MHz.
_IS_HOT = _while(
    Share("hot_percent", _MIN_THROTTLED_PERCENT),
    AnyOf(Under("busy_sm_mhz", 0.9), Under("busy_sm_mhz", 0.7, "max_sm_mhz")),
)
_HAS_LOW_LIMIT = _while(
    Under("power_limit_w", 0.9), AtLeast("capped_percent", _MIN_THROTTLED_PERCENT)
)
# At its power cap, a GPU that draws more than its peers is slower because it has more work.
_HAS_LOW_CLOCK = _while(
    Under("busy_sm_mhz", 0.8),
    AnyOf(Below("capped_percent", _MIN_THROTTLED_PERCENT), Under("power_w", 1.1)),
)
_HAS_LOW_RATE = _while(AnyOf(Under("rate_gbit_s", 1, "best_rate_gbit_s"), Under("rate_gbit_s", 1)))

_CHECK_GPU = "Look for Xid errors in the host's `dmesg`, and move the job off this GPU."
_CHECK_PORT = "Check the port's cable and its switch, with `ibstat` and `mlxlink`."
_CHECK_SLOT = "Move the job off this GPU, and have it reseated. `lspci -vv` shows its link."
_CHECK_NVLINK = "See `nvidia-smi nvlink -e` and the host's `dmesg`, and move the job off this GPU."

# A device is reported under the first rule that it breaks.
RULES = (
    Rule(
        "gpu", "is lost", "was lost", _CHECK_GPU,
        Share("lost_percent"), least_s=1.5, can_hang=True,
    ),
    Rule(
        "gpu", "has uncorrected memory errors", "had uncorrected memory errors", _CHECK_GPU,
        AtLeast("ecc_errors", 1), least_s=0, can_hang=True,
    ),
    Rule(
        "gpu", "is slowed by its hardware", "was slowed by its hardware",
        "Check the host's cooling and power supply; `nvidia-smi -q -d PERFORMANCE` says which.",
        _while(Share("slowed_percent", _MIN_THROTTLED_PERCENT)), "busy_sm_mhz",
    ),
    Rule(
        "gpu", "is throttled by heat", "was throttled by heat",
        "Check the host's cooling, with `nvidia-smi -q -d TEMPERATURE`.",
        _IS_HOT, "busy_sm_mhz",
    ),
    Rule(
        "gpu", "is held back by a low power limit", "was held back by a low power limit",
        "Give it the limit of its peers, with `nvidia-smi --power-limit`.",
        _HAS_LOW_LIMIT, "power_limit_w", least_s=10, least_times=3,
    ),
    Rule(
        "gpu", "runs at a low clock", "ran at a low clock",
        "See whether its clock is locked, with `nvidia-smi -q -d CLOCK,PERFORMANCE`.",
        _HAS_LOW_CLOCK, "busy_sm_mhz", least_s=10, least_times=3,
    ),
    Rule(
        "gpu", "has an NVLink down", "had an NVLink down", _CHECK_NVLINK,
        Share("nvlinks_down", whole=1), can_hang=True,
    ),
    Rule(
        "gpu", "has had to recover an NVLink", "had to recover an NVLink", _CHECK_NVLINK,
        AtLeast("nvlink_recoveries", 1), least_s=0, least_times=2, can_hang=True,
    ),
    Rule(
        "gpu", "has rising NVLink errors", "had rising NVLink errors", _CHECK_NVLINK,
        AtLeast("nvlink_errors", _MIN_ERRORS), least_s=0, least_times=3,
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
        AtLeast("pcie_replays", _MIN_ERRORS), least_s=0, least_times=3,
    ),
    Rule(
        "driver", "does not answer", "did not answer",
        "Look for Xid errors in the host's `dmesg`, and see whether `nvidia-smi` answers.",
        Share("silent_percent"), least_s=30, can_hang=True,
    ),
    Rule(
        "port", "is down", "was down", _CHECK_PORT,
        Share("down_percent"), can_hang=True,
    ),
    Rule(
        "port", "has gone down and up", "went down and up", _CHECK_PORT,
        _while(AtLeast("link_downs", 1)),
        least_s=0, least_times=2, can_hang=True,
    ),
    Rule(
        "port", "runs below its usual rate", "ran below its usual rate", _CHECK_PORT,
        _HAS_LOW_RATE, "rate_gbit_s", least_s=15, least_times=3,
    ),
    Rule(
        "port", "has rising errors", "had rising errors", _CHECK_PORT,
        _while(AtLeast("link_errors", _MIN_ERRORS)),
        least_s=0, least_times=3,
    ),
)  # fmt: skip
