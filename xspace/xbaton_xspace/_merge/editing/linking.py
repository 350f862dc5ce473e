"""Rewriting a source's links so that they work in a merged file, and join no other source."""

from collections.abc import Iterable
from hashlib import blake2b
from itertools import count

from xbaton_protos.xplane_pb2 import XEvent, XPlane
from xbaton_xspace._format import links as _links
from xbaton_xspace._format.outline import Plane

# It fits in the 56 bits of a flow's id, and in a number of JavaScript.
_SALT_BITS = 52
_WHOLE = ("uint64_value", "int64_value")


class Linker:
    """XORs each id with a hash of the source's name.

    Ids can fill all 64 bits, so none are free to number the source, and a table that numbered the
    ids anew would grow with the trace. XProf hashes them to 56 bits in any case.

    XProf puts a kernel in its launch's step only if the host's plane is named exactly /host:CPU,
    which none is in a merged file. So each correlation is repeated as a producer and a consumer,
    which it follows in any plane.
    """

    def __init__(self, plane: Plane, source: str) -> None:
        digest = blake2b(source.encode(), digest_size=8).digest()
        salt = int.from_bytes(digest) >> (64 - _SALT_BITS)
        names = {key: each.name for key, each in plane.header.stat_metadata.items()}
        self._correlations = {key for key, name in names.items() if name == _links.CORRELATION}
        self._id_key = self._type_key = None
        if self._correlations:
            ends = (_links.PRODUCER, _links.PRODUCER_TYPE), (_links.CONSUMER, _links.CONSUMER_TYPE)
            self._id_key, self._type_key = (_key_of(plane.header, n) for n in ends[plane.is_device])
        self._salts = {
            key: salt << 2 if name == _links.FLOW else salt
            for key, name in names.items()
            if name in _links.IDS
        }
        self.keys = set(self._salts)
        """Of the stats that it changes."""

    def relink(self, events: Iterable[XEvent]) -> None:
        for event in events:
            stats, correlation, has_id = event.stats, None, False
            for stat in stats:
                key = stat.metadata_id
                if key in self._salts and stat.WhichOneof("value") in _WHOLE:
                    value = (stat.uint64_value or stat.int64_value % 2**64) ^ self._salts[key]
                    stat.uint64_value = value
                    correlation = value if key in self._correlations else correlation
                    has_id |= key == self._id_key
            if correlation is not None and not has_id:
                stats.add(metadata_id=self._type_key, int64_value=_links.LAUNCH_TYPE)
                stats.add(metadata_id=self._id_key, uint64_value=correlation)


def _key_of(header: XPlane, name: str) -> int:
    """Find a stat by its name, or add it."""
    metadata = header.stat_metadata
    known = [key for key, each in metadata.items() if each.name == name]
    key = known[0] if known else next(key for key in count(1) if key not in metadata)
    metadata[key].id, metadata[key].name = key, name
    return key
