"""Placing sources in one merged file so that XProf shows all of them, and mixes none up."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from xbaton_protos.xplane_pb2 import XPlane
from xbaton_xspace._format import arrows
from xbaton_xspace._format.outline import CUSTOM_PREFIX, GPU_PREFIX, TPU_PREFIX, Plane
from xbaton_xspace._format.pieces import Piece, size_of
from xbaton_xspace._format.rewrite import Shift, plane_pieces
from xbaton_xspace._format.wire import MAX_MESSAGE_BYTES
from xbaton_xspace._merge.programs import PROGRAMS_PLANE, HloProgram, HloPrograms, holds_programs

_PROGRAM_STATS = frozenset({"program_id"})

_HOST = "host"


@dataclass(frozen=True, slots=True)
class PartLimits:
    """What one merged file can hold. Past these counts, XProf draws two planes in one row."""

    size_bytes: int = MAX_MESSAGE_BYTES - (16 << 20)  # Leave room for errors and warnings.
    devices: int = 500
    custom_planes: int = 200
    events: float = 5_000_000
    """XProf's older viewer drops any further events. The newer one does not, so we only warn."""


@dataclass(frozen=True, slots=True)
class PartSource:
    name: str
    planes: Sequence[Plane]
    programs: list[HloProgram]
    shift: Shift
    keep_arrows: bool


@dataclass(frozen=True, slots=True)
class Placement:
    """The bytes that one source would add to one part, and the counts that limits apply to."""

    pieces: list[Piece]
    plane_counts: Counter[str]
    programs: list[HloProgram]
    programs_differ: bool


@dataclass(slots=True)
class Part:
    limits: PartLimits
    size_bytes: int = 0
    plane_counts: Counter[str] = field(default_factory=Counter)
    programs: HloPrograms = field(default_factory=HloPrograms)

    def place(self, source: PartSource) -> Placement:
        programs_differ = self.programs.conflict_with(source.programs)
        hidden = _PROGRAM_STATS if programs_differ else frozenset()
        if not source.keep_arrows:
            hidden |= arrows.IDS
        pieces: list[Piece] = []
        counts: Counter[str] = Counter()
        for plane in source.planes:
            kind = _kind(plane)
            header = XPlane()
            header.CopyFrom(plane.header)
            # XProf draws planes of the same kind and id in one row, so ids must differ.
            header.id = self.plane_counts[kind] + counts[kind]
            header.name = f"{plane.name} [{source.name}]"
            kept = plane
            if holds_programs(plane):
                kept = self.programs.without_known(plane, source.programs)
                if not kept.event_metadata:
                    continue
                if not self.programs.known:
                    header.name = PROGRAMS_PLANE
            else:
                _hide_stats(header, hidden)
            pieces += plane_pieces(replace(kept, header=header), source.shift)
            counts[kind] += 1
        return Placement(pieces, counts, source.programs, programs_differ)

    def exceeded_limit(self, placement: Placement) -> str | None:
        """Describe the limit that this placement would exceed, or return None if it fits."""
        counts = self.plane_counts + placement.plane_counts
        if self.size_bytes + size_of(placement.pieces) > self.limits.size_bytes:
            return "a protobuf message ends at 2 GiB"
        if max(counts[GPU_PREFIX], counts[TPU_PREFIX]) > self.limits.devices:
            return f"XProf shows at most {self.limits.devices} devices from one file"
        if counts[CUSTOM_PREFIX] > self.limits.custom_planes:
            return f"XProf shows at most {self.limits.custom_planes} custom planes from one file"
        if counts[GPU_PREFIX] and counts[TPU_PREFIX]:
            return "XProf hides TPUs in a file that has GPUs"
        return None

    def add(self, placement: Placement) -> None:
        self.size_bytes += size_of(placement.pieces)
        self.plane_counts += placement.plane_counts
        self.programs.add(placement.programs)


def _kind(plane: Plane) -> str:
    kinds = (GPU_PREFIX, TPU_PREFIX, CUSTOM_PREFIX)
    return next((prefix for prefix in kinds if plane.name.startswith(prefix)), _HOST)


def _hide_stats(header: XPlane, names: frozenset[str]) -> None:
    for stat in header.stat_metadata.values():
        if stat.name in names:
            stat.name = arrows.LOCAL_PREFIX + stat.name
