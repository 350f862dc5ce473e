"""Measuring the size of each step's input, which tells whether shapes explain uneven work."""

import math
import re

import numpy as np

from xbaton_xspace._analysis.intervals import Floats, Intervals
from xbaton_xspace._analysis.reduce.events import SourceEvents

_SHAPES = "Input Dims"
_HEAVY_OP = re.compile(r"aten::(\w*mm|linear|matmul|\w*attention\w*|conv\w*|embedding\w*)")
_FIRST_SHAPE = re.compile(r"\[\[(\d{1,12}(?:, \d{1,12})*)\]")
# Each op's shapes are parsed by Python code, so a long trace gives only its first steps' sizes.
_MAX_OPS = 20_000


def input_sizes(events: SourceEvents, steps: Intervals) -> Floats | None:
    """Return for each step the elements in its heavy ops' first inputs, or NaN if unknown."""
    names = {each.name for plane in events.planes for each in plane.header.stat_metadata.values()}
    if _SHAPES not in names:
        return None
    heavy = [label for name, label in events.labels.items() if _HEAVY_OP.fullmatch(name)]
    sizes = np.zeros(len(steps))
    for line in events.lines(having=heavy):
        read = 0
        for run, timed in line.runs():
            chosen = np.flatnonzero(np.isin(timed.labels, heavy))
            step_of = np.searchsorted(steps.starts_ns, timed.starts_ns[chosen], "right") - 1
            if (read := read + len(chosen)) > _MAX_OPS:
                sizes[max(0, step_of[0]) :] = np.nan
                break
            for index, step in zip(chosen.tolist(), step_of.tolist(), strict=True):
                shapes = str(line.metadata.stats(run.event(index)).get(_SHAPES))
                is_within = step >= 0 and timed.starts_ns[index] < steps.ends_ns[step]
                if is_within and (match := _FIRST_SHAPE.match(shapes)):
                    sizes[step] += math.prod(map(float, match[1].split(",")))
    return sizes
