"""Binning what a source does over time, for the pages' timeline."""

import numpy as np

from xbaton_xspace._analysis.intervals import Intervals
from xbaton_xspace._analysis.report import ActivityBins


def equal_bins(intervals: Intervals, bins: int) -> Intervals:
    """Return bins of equal length that together cover the intervals."""
    if not len(intervals):
        return intervals
    start_ns = int(intervals.starts_ns.min())
    bin_ns = -(-(int(intervals.ends_ns.max()) - start_ns) // bins)
    edges_ns = start_ns + bin_ns * np.arange(bins + 1)
    return Intervals(edges_ns[:-1], edges_ns[1:], np.arange(bins))


def bin_activity(layers: dict[str, Intervals], steps: Intervals, bins: int) -> ActivityBins | None:
    """Give each bin the letter of the layer that fills most of it."""
    frames = equal_bins(Intervals.joined([*layers.values(), steps]), bins)
    if not len(frames):
        return None
    times_ns = np.array([layer.time_in(frames) for layer in layers.values()])
    winners = np.vstack([times_ns, frames.lengths_ns - times_ns.sum(0)]).argmax(0)
    letters = "".join(np.array([*layers, "."])[winners].tolist())
    return ActivityBins(int(frames.starts_ns[0]) / 1e6, int(frames.lengths_ns[0]) / 1e6, letters)
