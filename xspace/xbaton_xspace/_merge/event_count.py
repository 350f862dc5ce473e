"""Warning that a file has more events than XProf shows well, without counting them all."""

from collections.abc import Iterable

from xbaton_xspace._format.lines import EVENT_START
from xbaton_xspace._format.outline import Plane
from xbaton_xspace._format.pieces import size_of
from xbaton_xspace._format.wire import Data, Span

_SAMPLE_BYTES = 1024
_STRIDE_BYTES = 1 << 20
_MIN_SAMPLES = 4


def estimate_events(data: Data, planes: Iterable[Plane]) -> int:
    """Estimate the number of events from samples that are spread evenly over the lines."""
    bodies = [line.body for plane in planes for line in plane.lines if line.has_events]
    size = size_of(bodies)
    stride = max(size // max(size // _STRIDE_BYTES, _MIN_SAMPLES), _SAMPLE_BYTES)
    ahead, events = stride // 2, 0.0
    for body in bodies:
        for middle in range(body.start + ahead, body.end, stride):
            start = max(middle - _SAMPLE_BYTES // 2, body.start)
            sample = Span(start, min(start + _SAMPLE_BYTES, body.end))
            events += len(EVENT_START.findall(data.read(*sample))) * stride / sample.size
        ahead = (ahead - body.size) % stride
    return round(events)


def crowding_warning(name: str, events: int) -> str:
    millions = float(f"{events / 1e6:.2g}")
    return (
        f"{name} holds about {millions:,g} million events: XProf needs gigabytes to open it, and "
        "its older viewer shows only the first 5 million; for fewer, run `xbaton merge` on its "
        "sources with --min-duration 10us, or with --from and --to"
    )
