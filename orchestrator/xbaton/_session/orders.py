"""Making the instructions that move a host's ready traces, and marking those as under way."""

from collections.abc import Sequence

from xbaton._session.clocks import Correction
from xbaton._session.events import Fetch, ReadyTrace, Summarise
from xbaton._session.host import Host, SourceState


def order_fetch(host: Host, source: SourceState, clock: Correction, origin_ns: int) -> Fetch:
    assert source.offer
    source.fetching = True
    return Fetch(
        host.address,
        source.record.key,
        source.record.name,
        source.offer.size_bytes,
        offset_ns=clock.offset_ns,
        bound_ns=clock.bound_ns,
        origin_ns=origin_ns,
        kineto_bytes=source.offer.kineto_bytes,
        kineto_rank=source.record.kineto_rank,
    )


def order_summaries(
    host: Host,
    sources: Sequence[SourceState],
    clock: Correction,
    axis_ns: tuple[int, int],
    session_sources: int,
) -> Summarise:
    """`axis_ns` is the timeline's origin, and the window's end."""
    (origin_ns, stop_ns), traces = axis_ns, []
    for source in sources:
        assert source.offer
        source.summarising, offer = True, source.offer
        own_stop_ns = (
            offer.stop_ns - clock.offset_ns if offer.start_ns and offer.stop_ns else stop_ns
        )
        traces.append(ReadyTrace(source.record.key, source.record.name, min(stop_ns, own_stop_ns)))
    alignment = clock.offset_ns, clock.bound_ns, origin_ns
    return Summarise(host.address, tuple(traces), *alignment, session_sources)
