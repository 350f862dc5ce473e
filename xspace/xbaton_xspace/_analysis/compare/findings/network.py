"""Finding time that goes to transfers, which begin only once every member has arrived.

No trace says how fast its network should be. So a link is called slow against the job's other
groups that make the same calls. If all are alike, the finding is the share of the step they take.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from itertools import compress
from statistics import median_low

import numpy as np

from xbaton_core.text import printable
from xbaton_xspace._analysis.compare.causes import brief, in_ms, share_of
from xbaton_xspace._analysis.compare.evidence import STRAGGLER_SHARE
from xbaton_xspace._analysis.compare.matching.channels import Channel, channel_of
from xbaton_xspace._analysis.compare.matching.cohorts import Cohort
from xbaton_xspace._analysis.compare.replay.replay import Replay
from xbaton_xspace._analysis.intervals import Floats
from xbaton_xspace._analysis.reduce.sources import names_of
from xbaton_xspace._analysis.report import Collective, Finding
from xbaton_xspace._analysis.rows import Rows, stable_order
from xbaton_xspace._format.columns import Ints

# A link is slow if its transfers take this many times the usual, in both halves of the capture.
_SLOW_RATIO = 1.5
# Shares of a step. A host cannot compute beside its own transfers as a device can.
_EXPOSED_SHARE_ON_DEVICES, _EXPOSED_SHARE_ON_HOSTS = 0.1, 0.3
# Any link made for GPUs moves a message of this size faster than this.
_LARGE_BYTES, _MIN_BUS_GB_S = 8 * 10**6, 3
_CHECK_LINKS = "See those links' rates and errors with `xbaton diagnose`, or run nccl-tests there."


@dataclass(frozen=True, slots=True)
class _Link:
    """One source's calls of one kind, on one channel."""

    row: int
    channel: Channel
    name: str
    calls: Ints
    transfer_ms: float


def find_slow_links(cohort: Cohort, replay: Replay) -> Finding | None:
    if not (slow := list(_slow_links(cohort, replay))):
        return None
    transfers_ns = replay.transfers_ns.copy()
    for link, usual_ms in slow:
        transfers_ns[link.calls] *= usual_ms / link.transfer_ms
    gain_ms, step_ms = replay.gain_ms(None, transfers_ns), cohort.mean_step_ms
    if gain_ms < STRAGGLER_SHARE * step_ms:
        return None
    slow.sort(key=lambda pair: len(pair[0].calls) * (pair[1] - pair[0].transfer_ms))
    members = defaultdict(set)
    for link, _ in slow:
        members[link.channel.group, frozenset(link.channel.ends or ())].add(link.row)
    common = set.intersection(*members.values()) if len(members) > 1 else set()
    at_fault = [cohort.sources[row] for row in common if len(common) == 1]
    (worst, usual_ms), rows = slow[0], sorted({link.row for link, _ in slow})
    among = names_of([cohort.sources[row] for row in rows])
    who = f"to and from {at_fault[0].name}" if at_fault else f"between {among}"
    group = f" in group {brief(printable(worst.channel.group), 60)}" if worst.channel.group else ""
    evidence = ["These times begin once the last member has arrived, so they hold no waiting."]
    if at_fault:
        evidence.append(f"{at_fault[0].name} is the only member of all {len(members)} slow groups.")
    return Finding(
        kind="slow_network",
        sources=[each.name for each in at_fault],
        cost_ms=round(gain_ms, 4),
        steps=[],
        where=[],
        text=(
            f"Transfers {who} are slow, which costs {share_of(gain_ms, step_ms)}: "
            f"{brief(printable(worst.name), 60)}{group} takes {in_ms(worst.transfer_ms)}, against "
            f"{in_ms(usual_ms)} elsewhere."
        ),
        advice=_CHECK_LINKS,
        gain_ms=round(gain_ms, 4),
        evidence=evidence,
    )


def find_exposed_transfers(
    cohort: Cohort, replay: Replay | None, collectives: list[Collective], *, is_partial: bool
) -> Finding | None:
    """`is_partial`: some ranks are missing, and waiting for them looks like a transfer.

    The share of a step must then be twice as large.
    """
    profile, step_ms = cohort.sources[0].profile, cohort.mean_step_ms
    if not profile.has_devices and (is_partial or not replay):
        return None
    min_share = _EXPOSED_SHARE_ON_DEVICES if profile.has_devices else _EXPOSED_SHARE_ON_HOSTS
    if (gain_ms := _exposed_ms(cohort, replay)) < min_share * step_ms * (2 if is_partial else 1):
        return None
    if replay and not is_partial:
        what = "counted from when the last member has arrived"
    else:
        what = "which may include waiting for ranks that were not captured"
    largest = max(
        collectives, key=lambda each: (each.transfer_ms or 0) * each.matched, default=None
    )
    evidence = []
    if largest and largest.transfer_ms:
        speed = f", at a bus bandwidth of {largest.bus_gb_s:.3g} GB/s" if largest.bus_gb_s else ""
        each_call = f"{in_ms(largest.transfer_ms)} a call{speed}"
        evidence.append(f"The largest part is {brief(largest.name, 60)}: {each_call}.")
    if (device := profile.device_report) and device.overlap_percent is not None:
        overlap = f"{device.overlap_percent:.0f}%"
        evidence.append(f"{cohort.sources[0].name} computes during {overlap} of its communication.")
    if profile.has_devices and not (largest and _is_slow_for_gpus(largest)):
        kind, opening = (
            "exposed_communication",
            "The devices wait for communication for",
        )
        advice = "Overlap it with compute, by prefetching or smaller buckets, or send less."
    else:
        kind, opening = "slow_network", "Transfers take"
        advice = "Check that the job uses the fast network and not a fallback, or send less."
    if is_partial:
        advice = "Capture all ranks, to tell a late one from the transfers themselves."
    return Finding(
        kind=kind,
        sources=[],
        cost_ms=round(gain_ms, 4),
        steps=[],
        where=[largest.where] if largest and largest.where else [],
        text=f"{opening} {share_of(gain_ms, step_ms)}, {what}.",
        advice=advice,
        gain_ms=round(gain_ms, 4),
        evidence=evidence,
    )


def _exposed_ms(cohort: Cohort, replay: Replay | None) -> float:
    if replay:
        return replay.gain_ms(None, replay.transfers_ns * ~replay.is_matched)
    if len(cohort.peer_groups) > 1:
        return 0  # Even the busiest stage of a pipeline waits, as the pipeline fills and drains.
    return float(np.nanmin(cohort.wait_ms[:, cohort.is_compared], 0).mean())


def _is_slow_for_gpus(collective: Collective) -> bool:
    is_large = (collective.size_bytes or 0) >= _LARGE_BYTES
    return is_large and (collective.bus_gb_s or np.inf) < _MIN_BUS_GB_S


def _slow_links(cohort: Cohort, replay: Replay) -> Iterator[tuple[_Link, float]]:
    """Yield each slow link, with the usual transfer of the links that should be equally fast."""
    kinds = [
        (row, it) for row, each in enumerate(cohort.sources) for it in each.profile.calls.kinds
    ]
    calls = np.flatnonzero(replay.is_matched)
    links = Rows.of(np.bincount(replay.labels[calls], minlength=len(kinds)))
    calls = calls[stable_order(replay.labels[calls])]
    times_ms = replay.shortest_ns(calls) / 1e6
    means_ms, quicker_ms = (links.reduce(it, times_ms) for it in (np.mean, _mean_of_quicker_half))
    alike: dict[Hashable, list[int]] = defaultdict(list)
    for label, ((row, call), count) in enumerate(zip(kinds, links.lengths.tolist(), strict=True)):
        if count > 1:
            # Without a size, how often a call is made tells tensor from data parallelism.
            size = call.size_bytes or (cohort.roles[row], round(count / replay.steps))
            alike[call.name, call.group_size, size].append(label)
    for labels in alike.values():
        usual_ms = median_low(means_ms[labels].tolist())
        for label in compress(labels, quicker_ms[labels] > _SLOW_RATIO * usual_ms):
            row, call = kinds[label]
            channel = channel_of(call, cohort.sources[row])
            yield _Link(row, channel, call.name, calls[links[label]], means_ms[label]), usual_ms


def _mean_of_quicker_half(times_ms: Floats, axis: int) -> Floats:
    halves = np.array_split(times_ms, min(2, times_ms.shape[axis]), axis)
    return np.asarray(np.min([half.mean(axis) for half in halves], 0))
