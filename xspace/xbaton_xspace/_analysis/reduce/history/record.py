"""The base of a digest's parts."""

import msgspec


class Record(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """Like a frozen dataclass, but smaller and quicker to decode: a job has a million of these.

    Digests come from other hosts, so a record's `__post_init__` raises ValueError for parts that
    do not fit together.
    """
