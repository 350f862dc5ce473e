"""Validating a trace by parsing every byte of it, one window at a time."""

from xbaton_protos.xplane_pb2 import XLine, XPlane
from xbaton_xspace._format.lines import windows
from xbaton_xspace._format.outline import Outline
from xbaton_xspace._format.wire import Data, fields, parse


def verify(data: Data, outline: Outline) -> None:
    """Parse what outlining skipped: the events and their metadata."""
    for plane in outline.planes:
        for line in plane.lines:
            for _ in windows(data, line.body, XLine):
                pass
        for run in plane.event_metadata:
            for entry in fields(data, run):
                parse(XPlane, data.read(*entry.whole), entry.start)
