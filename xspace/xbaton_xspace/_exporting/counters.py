"""Turning the events of a line of counters into the points of graphs."""

import numpy as np

from xbaton_xspace._exporting.arguments import TEXT, Categorical
from xbaton_xspace._exporting.batches import Graph, Points, Slices


def points_of(events: Slices) -> Points:
    """Make a point of each finite number. An event with several feeds a graph for each."""
    numbers = events.arguments[events.arguments.types != TEXT]
    has_several = np.bincount(numbers.owners, minlength=len(events)) > 1
    numbers = numbers[np.isfinite(numbers.as_doubles())]
    owners, texts = numbers.owners, numbers.texts
    traits = events.tracks.codes[owners], events.names.codes[owners], numbers.name_codes
    keys = np.ravel_multi_index(
        (*traits, has_several[owners]), (len(events.tracks.values), len(texts), len(texts), 2)
    )
    _, firsts, codes = np.unique(keys, return_index=True, return_inverse=True)
    # Graphs are shown in the order of their first points.
    order = firsts.argsort()
    graphs = []
    for row in firsts[order].tolist():
        track, name, unit = (int(column[row]) for column in traits)
        title = f"{texts[name]} {texts[unit]}" if has_several[owners[row]] else texts[name]
        graphs.append(Graph(events.tracks.values[track], title, texts[unit]))
    return Points(Categorical(order.argsort()[codes], graphs), events.starts_ns[owners], numbers)
