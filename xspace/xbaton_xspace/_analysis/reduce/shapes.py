"""Measuring the size of each step's input, which tells whether shapes explain uneven work."""

import math
import re

import numpy as np

from xbaton_xspace._analysis.intervals import Floats, Intervals
from xbaton_xspace._analysis.reduce.events import SourceEvents
from xbaton_xspace._analysis.reduce.lookup import labels_matching

_SHAPES = "Input Dims"
_HEAVY_OP = re.compile(r"aten::(\w*mm|linear|matmul|\w*attention\w*|conv\w*|embedding\w*)$")
_FIRST_SHAPE = re.compile(r"\[\[(\d{1,12}(?:, ?\d{1,12}){0,15})\]")


def input_sizes(events: SourceEvents, steps: Intervals) -> Floats:
    """Return for each step the elements in its heavy ops' first inputs, or 0 without shapes."""
    heavy, sizes = labels_matching(events, _HEAVY_OP), np.zeros(len(steps))
    for line in events.lines(having=heavy):
        for run, timed in line.runs() if line.metadata.reader.stat_key(_SHAPES) else ():
            chosen, codes = np.flatnonzero(np.isin(timed.labels, list(heavy))), dict[str, int]()
            shapes = run.texts(_SHAPES, chosen, codes)
            ops, step_of = timed[chosen].relabelled(shapes).within(steps)
            elements = np.array([*map(_elements, codes), 0])  # The last is for ops without shapes.
            sizes += np.bincount(step_of, elements[ops.labels], len(steps))
    return sizes


def _elements(shapes: str) -> float:
    match = _FIRST_SHAPE.match(shapes)
    return math.prod(map(float, match[1].split(","))) if match else 0
