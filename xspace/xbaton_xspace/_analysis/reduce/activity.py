"""Binning what a source does over time, for the pages' timeline."""

from collections.abc import Iterable

import numpy as np

from xbaton_xspace._analysis.intervals import Intervals
from xbaton_xspace._analysis.report import ActivityBins


def equal_bins(layers: Iterable[Intervals], bins: int) -> Intervals:
    """Return bins of equal length that together cover the layers."""
    if not (layers := [layer for layer in layers if len(layer)]):
        return Intervals.joined([])
    start_ns = min(int(layer.starts_ns.min()) for layer in layers)
    bin_ns = -(-(max(int(layer.ends_ns.max()) for layer in layers) - start_ns) // bins)
    edges_ns = start_ns + bin_ns * np.arange(bins + 1)
    return Intervals(edges_ns[:-1], edges_ns[1:], np.arange(bins))


def bin_activity(layers: dict[str, Intervals], steps: Intervals, bins: int) -> ActivityBins | None:
    """Give each bin the letter of the layer that fills most of it."""
    frames = equal_bins([*layers.values(), steps], bins)
    if not len(frames):
        return None
    times_ns = np.array([layer.time_in(frames) for layer in layers.values()])
    winners = np.vstack([times_ns, frames.lengths_ns - times_ns.sum(0)]).argmax(0)
    letters = "".join(np.array([*layers, "."])[winners].tolist())
    return ActivityBins(int(frames.starts_ns[0]) / 1e6, int(frames.lengths_ns[0]) / 1e6, letters)
