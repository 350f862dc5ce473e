"""The packing of `ProcessStatus.recent_steps`, on which agents and daemons must agree."""

import struct
from collections.abc import Sequence

MEASURES = ("step", "loader", "gc", "compile")

_MAX_CELL = 2**32 - 1


def pack_cells(series_us: Sequence[Sequence[int]]) -> bytes:
    """Pack one series for each of MEASURES."""
    cells = [min(cell, _MAX_CELL) for series in series_us for cell in series]
    return struct.pack(f"<{len(cells)}I", *cells)


def unpack_cells(packed: bytes, columns: int) -> list[tuple[int, ...]] | None:
    """Return one series for each of MEASURES, or None if the size is wrong."""
    layout = struct.Struct(f"<{columns}I")
    is_whole = len(packed) == layout.size * len(MEASURES)
    return list(layout.iter_unpack(packed)) if is_whole else None
