"""Reading a dump of PyTorch's flight recorder, pickled or JSON: one rank's last collectives."""

import io
import json
import pickle
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, NoReturn

from xbaton_core.text import decode, format_bytes, printable
from xbaton_protos.history_pb2 import Frame, Group, Look, Operation, Ranks
from xbaton_xspace._errors import TraceError, refusing_unreadable
from xbaton_xspace._format.file_types import read_head

_MAX_BYTES = 256 * 10**6
_HEAD_BYTES = 4096
_PICKLE = re.compile(rb"\x80[\x02-\x05]")
_JSON_KEY = re.compile(r'\s*\{.*"(pg_config|pg_status|collective_seq_id)"\s*:', re.DOTALL)
# A profiler's trace also has a "pg_config", within one of these.
_TRACE_KEY = re.compile(r'"(distributedInfo|traceEvents)"\s*:')
_PEER = re.compile(r"\d+(?:->|<-)(\d+)")
_MAX_FRAMES, _MAX_INPUTS, _MAX_DIMENSIONS = 72, 4, 16

_Entry = Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Dump:
    look: Look
    """Its groups come in the order of their oldest pending collectives."""
    last: Mapping[str, Operation]
    """By group, the last collective that the rank began."""
    world_size: int
    """At least this many ranks are in its groups."""


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        named = printable(f"{module}.{name}")[:100]
        raise TraceError(f"its pickle names {named}, but a dump holds only plain values")


def may_be_dump(path: Path) -> bool:
    with refusing_unreadable():
        head = read_head(path, _HEAD_BYTES) if path.is_file() else b""
    text = decode(head)
    return bool(_PICKLE.match(head) or (_JSON_KEY.match(text) and not _TRACE_KEY.search(text)))


def read_dump(path: Path) -> Dump:
    """Raise TraceError for anything but a dump. No code in a pickle is ever run."""
    with refusing_unreadable():
        if path.stat().st_size > _MAX_BYTES:
            raise TraceError(f"it is larger than {format_bytes(_MAX_BYTES)}, which no dump is")
        content = path.read_bytes()
    if not content:
        raise TraceError("it is empty; its process may have died while writing it")
    try:
        is_pickle = _PICKLE.match(content)
        values = _PlainUnpickler(io.BytesIO(content)).load() if is_pickle else json.loads(content)
    except TraceError:
        raise
    except Exception as error:  # noqa: BLE001  A damaged pickle can raise nearly anything.
        raise TraceError(f"it is cut off or damaged ({printable(str(error))[:100]})") from None
    try:
        return _dump_of(values.get("entries") or (), values["pg_config"])
    except (AttributeError, IndexError, KeyError, OverflowError, TypeError, ValueError) as error:
        cause = printable(repr(error))[:100]
        raise TraceError(f"it is not a dump of PyTorch's flight recorder ({cause})") from None


def _dump_of(entries: Sequence[_Entry], configs: Mapping[str, Any]) -> Dump:
    members = {name: _ranks(config["ranks"]) for name, config in configs.items()}
    by_group: dict[str, list[_Entry]] = defaultdict(list)
    pending = [entry for entry in entries if _is_pending(entry)]
    for entry in pending:  # This orders the groups.
        by_group[entry["process_group"][0]] = []
    for entry in entries:
        by_group[entry["process_group"][0]].append(entry)
    look, last = Look(), {}
    for name, own in by_group.items():
        look.groups.append(_group(name, own, members.get(name, [])))
        for entry in [each for each in own if not _is_transfer(each)][-1:]:
            last[name] = _operation(entry, [])
    for frame in (pending[0].get("frames") or ())[:_MAX_FRAMES] if pending else ():
        look.stack.append(Frame(function=frame["name"], file=frame["filename"], line=frame["line"]))
    return Dump(
        look, last, max((max(each, default=-1) for each in members.values()), default=-1) + 1
    )


def _group(name: str, entries: Sequence[_Entry], members: Sequence[int]) -> Group:
    numbers = [int(each["collective_seq_id"]) for each in entries if not _is_transfer(each)]
    pending = [_operation(each, members) for each in entries if _is_pending(each)]
    enqueued = max(int(each["collective_seq_id"]) for each in entries)
    unfinished = [each.number for each in pending if not each.is_transfer]
    is_gloo = entries[0]["profiling_name"].startswith("gloo")
    return Group(
        name=name,
        description=entries[0]["process_group"][1],
        members=[Ranks(first=rank, count=1) for rank in members],
        enqueued=enqueued,
        completed=min(unfinished) - 1 if unfinished else enqueued,
        pending=pending,
        # Gloo records no send or receive, but leaves a gap in the numbers for each.
        is_numbered_apart=is_gloo and any(b - a > 1 for a, b in pairwise(numbers)),
    )


def _is_pending(entry: _Entry) -> bool:
    """Gloo's state never changes, but it retires an entry."""
    return not (entry.get("retired") or entry["state"] == "completed")


def _is_transfer(entry: _Entry) -> bool:
    return bool(entry.get("is_p2p")) or entry["profiling_name"].endswith(":coalesced")


def _operation(entry: _Entry, members: Sequence[int]) -> Operation:
    name, _, route = entry["profiling_name"].partition(":")[2].partition(" ")
    shapes = zip(entry.get("input_dtypes") or (), entry["input_sizes"][:_MAX_INPUTS], strict=False)
    inputs = ", ".join(f"{t:.20}{list(map(int, sizes[:_MAX_DIMENSIONS]))}" for t, sizes in shapes)
    operation = Operation(number=int(entry["collective_seq_id"]), name=name, inputs=inputs)
    operation.is_transfer = _is_transfer(entry)
    if (peer := _PEER.fullmatch(route)) and int(peer[1]) < len(members):  # A rank within the group.
        operation.peer = members[int(peer[1])]
    return operation


def _ranks(listed: str | Sequence[int]) -> list[int]:
    return list(map(int, re.findall(r"\d+", listed) if isinstance(listed, str) else listed))
