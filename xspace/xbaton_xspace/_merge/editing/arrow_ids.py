"""Rewriting a source's arrow ids, so that in a merged file no arrow joins two sources."""

from collections.abc import Iterable
from hashlib import blake2b

from xbaton_protos.xplane_pb2 import XEvent
from xbaton_xspace._format import arrows
from xbaton_xspace._format.outline import Plane
from xbaton_xspace._format.stats import ensure_stat_id, stat_names, stat_value

# A salt of this size fits in the 56 bits of a flow's id, and in a JavaScript number.
_SALT_BITS = 52


class ArrowIdRewriter:
    """XORs each id with a salt, which is a hash of the source's name.

    Ids can fill all 64 bits, so no bits are free for a source number, and a table of new ids would
    grow with the trace. XProf hashes ids to 56 bits in any case.

    XProf puts a kernel in its launch's step only if the host's plane is named exactly /host:CPU,
    which is never so in a merged file. So each correlation id is repeated as a producer and a
    consumer id, which XProf follows in any plane.
    """

    def __init__(self, plane: Plane, source: str) -> None:
        digest = blake2b(source.encode(), digest_size=8).digest()
        salt = int.from_bytes(digest) >> (64 - _SALT_BITS)
        names = stat_names(plane.header)
        self._correlations = {key for key, name in names.items() if name == arrows.CORRELATION}
        self._id_key = self._type_key = None
        if self._correlations:
            ends = (arrows.PRODUCER, arrows.PRODUCER_TYPE), (arrows.CONSUMER, arrows.CONSUMER_TYPE)
            keys = (ensure_stat_id(plane.header, name) for name in ends[plane.is_device])
            self._id_key, self._type_key = keys
        ids = {key: name for key, name in names.items() if name in arrows.IDS}
        self.salts = {key: salt << 2 if name == arrows.FLOW else salt for key, name in ids.items()}

    def rewrite(self, events: Iterable[XEvent]) -> None:
        salts, no_names = self.salts, dict[int, str]()
        for event in events:
            stats, correlation, has_id = event.stats, None, False
            for stat in stats:
                key = stat.metadata_id
                if key in salts and isinstance(old := stat_value(stat, no_names), int):
                    stat.uint64_value = value = old % 2**64 ^ salts[key]
                    correlation = value if key in self._correlations else correlation
                    has_id |= key == self._id_key
            if correlation is not None and not has_id:
                stats.add(metadata_id=self._type_key, int64_value=arrows.LAUNCH_TYPE)
                stats.add(metadata_id=self._id_key, uint64_value=correlation)
