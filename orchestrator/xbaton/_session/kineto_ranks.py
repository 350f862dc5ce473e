"""Assigning a rank to each PyTorch process without one: PyTorch's tools need distinct ranks."""

from collections.abc import Sequence

from xbaton._model.manifest import SourceRecord


def lacks_kineto_rank(record: SourceRecord) -> bool:
    return record.framework == "pytorch" and record.rank is None and record.kineto_rank is None


def give_kineto_ranks(records: Sequence[SourceRecord]) -> None:
    """Number all rankless processes at once, so that the order of their traces has no effect."""
    taken = [record.world_size or 0 for record in records]
    taken += [record.kineto_rank + 1 for record in records if record.kineto_rank is not None]
    for rank, record in enumerate(filter(lacks_kineto_rank, records), max(taken)):
        record.kineto_rank = rank
