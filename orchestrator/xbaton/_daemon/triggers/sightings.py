"""Reading the incidents in an agent's report."""

from collections.abc import Iterator
from typing import get_args

from xbaton._daemon.config.values import IncidentKind
from xbaton._daemon.triggers.incidents import Sighting
from xbaton._engine.following import HostFeed
from xbaton._session.timing import S

_KINDS = get_args(IncidentKind)
_MAX_AGE_NS = 365 * 86_400 * S


def sightings_of(feed: HostFeed) -> Iterator[Sighting]:
    for each in feed.status.incidents:
        if each.kind in _KINDS:  # A newer agent may know more.
            is_open = not (each.HasField("length_ns") or each.kind in ("died", "stall"))
            age_ns = min(each.age_ns, _MAX_AGE_NS)
            length_ns = age_ns if is_open else min(each.length_ns, age_ns)
            yield Sighting(each.id, each.kind, feed.received_ns - age_ns, length_ns, is_open)
