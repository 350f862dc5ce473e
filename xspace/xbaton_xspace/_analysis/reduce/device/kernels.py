"""Adding up a device's kernels by the op that launched them, and that op's input shapes."""

import numpy as np

from xbaton_core.text import printable
from xbaton_xspace._analysis.intervals import Intervals
from xbaton_xspace._analysis.reduce import roles
from xbaton_xspace._analysis.reduce.breakdown import MAX_NAME_LENGTH
from xbaton_xspace._analysis.reduce.device.launches import read_launches
from xbaton_xspace._analysis.reduce.device.streams import read_work
from xbaton_xspace._analysis.reduce.events import SourceEvents
from xbaton_xspace._analysis.reduce.lookup import labels_matching
from xbaton_xspace._analysis.report import KernelCost
from xbaton_xspace._format.columns import Ints
from xbaton_xspace._format.stat_columns import ABSENT

_MAX_KERNELS = 100


def list_kernels(events: SourceEvents, device: str, steps: Intervals) -> list[KernelCost]:
    """Return the largest kernels and copies. Those that ran side by side each count in full."""
    work, launches, names = read_work(events)[device], read_launches(events), list(events.labels)
    # Such as a TPU's loops, which only contain other ops.
    scopes = set(np.unique(Intervals.joined(events.devices[device].scopes).labels).tolist())
    no_kernels = scopes - labels_matching(events, roles.DEVICE_COPY)
    indexed = work.events.relabelled(np.arange(len(work.events)))
    pieces = indexed[~np.isin(work.events.labels, list(no_kernels))].within(steps)[0]
    times_ns = np.bincount(pieces.labels, pieces.lengths_ns, len(indexed))
    ran = np.unique(pieces.labels)

    launching_ops = launches.of(work.correlations, launches.ops)
    ops = np.where(work.ops == ABSENT, launching_ops, len(names) + work.ops)
    shapes = launches.of(work.correlations, launches.shapes)
    keys = np.array([work.events.labels, ops, shapes])[:, ran]
    firsts, row_of = _group(keys)
    totals_ns, counts = np.bincount(row_of, times_ns[ran]), np.bincount(row_of)
    op_names = names + [each.removesuffix(":") for each in work.op_names]

    def cost(row: int) -> KernelCost:
        name, op, shape = keys[:, firsts[row]].tolist()
        return KernelCost(
            name=_shown(names[name]),
            op=None if op == ABSENT else _shown(op_names[op]),
            shapes=None if shape == ABSENT else _shown(launches.shape_texts[shape]),
            calls=round(int(counts[row]) / len(steps), 4),
            ms=round(float(totals_ns[row]) / len(steps) / 1e6, 4),
        )

    return list(map(cost, np.argsort(-totals_ns, kind="stable")[:_MAX_KERNELS].tolist()))


def _group(keys: Ints) -> tuple[Ints, Ints]:
    """Number equal columns alike. Return the first column of each number, and each's number."""
    firsts = numbers = np.zeros(keys.shape[1], np.int64)
    for row in keys - ABSENT:  # Several times quicker than `np.unique` with an axis.
        combined = numbers * (row.max(initial=0) + 1) + row
        _, firsts, numbers = np.unique(combined, return_index=True, return_inverse=True)
    return firsts, numbers


def _shown(text: str) -> str:
    return printable(text[:MAX_NAME_LENGTH])
