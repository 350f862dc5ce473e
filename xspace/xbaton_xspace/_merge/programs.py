"""Storing each compiled program only once in a merged file.

The "/host:metadata" plane holds one entry for each HLO program. It is often most of a trace, and
mostly the same on every host. XProf reads only the plane with exactly that name, and looks programs
up by the id in their names.

Equal programs are not equal bytes: each process numbers its entries its own way, and serialises the
maps inside a program in its own order. So we compare what neither affects: a program's name, its
size, and the sum of its bytes.
"""

import re
import zlib
from dataclasses import dataclass, field, replace

from xbaton_protos.xplane_pb2 import XEventMetadata, XStat
from xbaton_xspace._format.outline import Plane
from xbaton_xspace._format.pieces import read_blocks, size_of
from xbaton_xspace._format.wire import Data, Span, fields, parse

PROGRAMS_PLANE = "/host:metadata"

_MAP_VALUE = 2
_PROGRAM_ID = re.compile(r"\((\d+)\)$")

Fingerprint = tuple[str, int, int]


@dataclass(frozen=True, slots=True)
class HloProgram:
    entry: Span
    id: str | None
    fingerprint: Fingerprint


@dataclass(slots=True)
class HloPrograms:
    """The programs that one merged file holds."""

    known: set[Fingerprint] = field(default_factory=set)
    _by_id: dict[str | None, Fingerprint] = field(default_factory=dict)

    def conflict_with(self, programs: list[HloProgram]) -> bool:
        """Whether XProf would find a different program under the id of one of these."""
        return any(p.id and self._by_id.get(p.id, p.fingerprint) != p.fingerprint for p in programs)

    def without_known(self, plane: Plane, programs: list[HloProgram]) -> Plane:
        new = (program.entry for program in programs if program.fingerprint not in self.known)
        return replace(plane, event_metadata=tuple(new))

    def add(self, programs: list[HloProgram]) -> None:
        if not self.known:
            self._by_id = {program.id: program.fingerprint for program in programs}
        self.known.update(program.fingerprint for program in programs)


def holds_programs(plane: Plane) -> bool:
    return plane.name == PROGRAMS_PLANE and not plane.lines


def read_programs(data: Data, plane: Plane) -> list[HloProgram]:
    return [
        _read_program(data, entry.whole, value.body)
        for run in plane.event_metadata
        for entry in fields(data, run)
        for value in fields(data, entry.body)
        if value.number == _MAP_VALUE
    ]


def _read_program(data: Data, entry: Span, body: Span) -> HloProgram:
    name = ""
    contents = []
    for part in fields(data, body):
        if part.number == XEventMetadata.NAME_FIELD_NUMBER:
            name = parse(XEventMetadata, data.read(*part.whole), part.start).name
        elif part.number == XEventMetadata.STATS_FIELD_NUMBER:
            values = fields(data, part.body)
            contents += [v.whole for v in values if v.number != XStat.METADATA_ID_FIELD_NUMBER]
        elif part.number != XEventMetadata.ID_FIELD_NUMBER:
            contents.append(part.whole)
    checksum = 0
    for block in read_blocks(data, contents):
        checksum = zlib.adler32(block, checksum)
    match = _PROGRAM_ID.search(name)
    # The low half of an Adler checksum is the plain sum of the bytes.
    return HloProgram(entry, match and match[1], (name, size_of(contents), checksum & 0xFFFF))
