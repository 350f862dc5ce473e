"""Reading how far this rank has got in each of PyTorch's process groups.

PyTorch's flight recorder has a cheap status, with two numbers for each group, and a dump of each
collective, which holds the GIL for 40 ms and more. With NCCL that dump also queries CUDA events,
which can block on a sick GPU and spoil a graph capture, so we read only the status. Gloo's status
does not name its groups, so there we take the dump, but only while this rank is waiting anyway.
"""

from __future__ import annotations

import sys
from json import loads
from time import sleep

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

C10D = "torch.distributed.distributed_c10d"

# These keep the answer within a packet.
_MAX_GROUPS, _MAX_PENDING, _MAX_RANGES, _MAX_CHARS = 64, 3, 16, 80
_STILL_WAITING_S = 0.02


def count_collectives() -> int:
    """How many collectives this rank has begun, in all its groups."""
    return sum(_enqueued(group) or 0 for group in _members())


class GroupReader:
    def __init__(self) -> None:
        self._dumped: tuple[object, dict[str, list[dict[str, object]]]] = None, {}
        """Gloo's status at the last dump, and the collectives then pending, by group."""

    def read(self) -> list[dict[str, object]]:
        """Describe each group with the fields of Group in history.proto, the busy ones first."""
        if not (members := _members()):
            return []
        native = sys.modules["torch"]._C._distributed_c10d
        nccl_status = _dump(native, "_dump_nccl_trace_json", entries=False).get("pg_status", {})
        in_gloo, groups = self._pending_in_gloo(native), []
        for group, ranks in members.items():
            if not (enqueued := _enqueued(group)) and len(ranks) < 2:
                continue
            nccl_id = _nccl_id(group)
            pending = in_gloo.get(group.group_name) or _pending_in_nccl(
                nccl_status.get(str(nccl_id)), enqueued or 0
            )
            numbers: list[Any] = [each["number"] for each in pending if not each.get("is_transfer")]
            groups.append(
                {
                    "name": group.group_name[:_MAX_CHARS],
                    "description": getattr(group, "group_desc", "")[:_MAX_CHARS],
                    "members": _as_ranges(ranks),
                    "enqueued": enqueued or 0,
                    "completed": min(numbers) - 1 if numbers else enqueued or 0,
                    "pending": pending[:_MAX_PENDING],
                    "is_numbered_apart": nccl_id is None,
                }
            )
        return sorted(groups, key=lambda each: not each["pending"])[:_MAX_GROUPS]

    def _pending_in_gloo(self, native: Any) -> dict[str, list[dict[str, object]]]:
        def read_status() -> Any:
            return _dump(native, "_dump_fr_trace_json", entries=False).get("pg_status", {})

        status = read_status()
        if not any(map(_unfinished, status.values())):
            return {}
        if status != self._dumped[0]:
            sleep(_STILL_WAITING_S)
            if read_status() != status:
                return {}
            pending: dict[str, list[dict[str, object]]] = {}
            for entry in _dump(native, "_dump_fr_trace_json", entries=True).get("entries", ()):
                if not entry["retired"]:
                    pending.setdefault(entry["process_group"][0], []).append(_operation(entry))
            self._dumped = status, pending
        return self._dumped[1]


def _members() -> dict[Any, Any]:
    """Each process group that this rank is in, and its global ranks."""
    world = getattr(sys.modules.get(C10D), "_world", None)
    listed = dict(world.pg_group_ranks) if world else {}
    return {group: ranks for group, ranks in listed.items() if not isinstance(group, int)}


def _enqueued(group: Any) -> int | None:
    try:
        return int(group._get_sequence_number_for_group())
    except Exception:  # Only gloo, NCCL and UCC count.
        return None


def _nccl_id(group: Any) -> int | None:
    """The number under which NCCL's status lists a group, or None for another backend."""
    try:
        return int(group._get_backend(sys.modules["torch"].device("cuda")).uid)
    except Exception:
        return None


def _dump(native: Any, function: str, *, entries: bool) -> Any:
    dump = getattr(native, function, None)
    return loads(dump(entries, False)) if dump else {}


def _unfinished(status: dict[str, Any]) -> range:
    completed = max(0, int(status["last_completed_collective"]))
    return range(completed + 1, int(status["last_enqueued_collective"]) + 1)


def _pending_in_nccl(status: dict[str, Any] | None, enqueued: int) -> list[dict[str, object]]:
    """Sends and receives have numbers of their own, which show in the status too."""
    if not (status and (numbers := _unfinished(status))):
        return []
    if numbers[-1] != enqueued:
        return [{"number": numbers[0], "is_transfer": True}]
    return [{"number": number} for number in sorted({numbers[0], enqueued})]


def _operation(entry: dict[str, Any]) -> dict[str, object]:
    inputs = ", ".join(f"{t}{s}" for t, s in zip(entry["input_dtypes"], entry["input_sizes"]))
    name = entry["profiling_name"].rpartition(":")[2]
    return {"number": entry["collective_seq_id"], "name": name, "inputs": inputs[:_MAX_CHARS]}


def _as_ranges(ranks: Iterable[int]) -> list[dict[str, int]]:
    """Write ranks as evenly spaced stretches. Return none if there would be too many."""
    ranges: list[dict[str, int]] = []
    for rank in sorted(ranks):
        last = ranges[-1] if ranges else None
        if last and last["count"] == 1:
            last.update(count=2, stride=rank - last["first"])
        elif last and rank == last["first"] + last["count"] * last["stride"]:
            last["count"] += 1
        else:
            ranges.append({"first": rank, "count": 1, "stride": 1})
    return ranges if len(ranges) <= _MAX_RANGES else []
