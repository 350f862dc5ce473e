"""Telling which calls on different sources may be one operation, by what the traces call them."""

import json
from functools import lru_cache
from typing import NamedTuple

from xbaton_xspace._analysis.reduce.communication import Call, may_link_stages
from xbaton_xspace._analysis.reduce.sources import SourceProfile


class Channel(NamedTuple):
    """Calls that may meet each other."""

    name: str
    """Empty for sends and receives."""
    group: str
    ends: tuple[int, int] | None = None
    """The ranks that send and receive, if known."""


def channel_of(call: Call, source: SourceProfile) -> Channel:
    if not may_link_stages(call.name):
        return Channel(call.name, call.group)
    ranks = ranks_of(call.group)
    if call.peer is None or call.peer >= len(ranks) or source.rank is None:
        return Channel("", call.group)
    ends = source.rank, ranks[call.peer]
    return Channel("", call.group, ends if "send" in call.name else (ends[1], ends[0]))


@lru_cache(4096)
def ranks_of(group: str) -> tuple[int, ...]:
    """Return the ranks that a process group's name ends in, or none if that list is abridged."""
    try:
        return tuple(map(int, json.loads(group[group.rindex("[") :])))
    except (ArithmeticError, TypeError, ValueError):
        return ()
