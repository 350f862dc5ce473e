"""Finding who is at fault in the flight-recorder dumps of a hung job."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from xbaton_core.text import plural
from xbaton_protos.history_pb2 import ProcessHistory
from xbaton_xspace._analysis.history.explaining import explain
from xbaton_xspace._analysis.history.jobs import Job, Process, describe_ranks
from xbaton_xspace._analysis.history.scenes import Scene
from xbaton_xspace._analysis.history.sightings import Sighting, grouped
from xbaton_xspace._analysis.history.waiting import blame_positions
from xbaton_xspace._analysis.reduce.history.looks import positions_of
from xbaton_xspace._analysis.reduce.history.process import digest_process
from xbaton_xspace._analysis.report import Finding, Report, SourceReport
from xbaton_xspace._importing.flight_recorder import Dump

_ASSUMPTION = "a dump does not say how long its rank had waited, so this assumes that the job hung"


def analyse_dumps(dumps: Mapping[int, tuple[str, Dump]], missing: Sequence[str]) -> Report:
    """`dumps` has each rank's name and dump, and `missing` a sentence for each unreadable one."""
    world_size = max(max(rank + 1, dump.world_size) for rank, (_, dump) in dumps.items())
    if not any(group.pending for _, dump in dumps.values() for group in dump.look.groups):
        _reopen_timed_out([dump for _, dump in dumps.values()])
    blank = digest_process(ProcessHistory(world_size=world_size), 0, len(dumps))
    sightings = [
        Sighting(
            Process(name, replace(blank, rank=rank)), Scene(dump.look, ""), positions_of(dump.look)
        )
        for rank, (name, dump) in sorted(dumps.items())
    ]
    absent = Job([each.process for each in sightings]).absent
    notes = [*missing, *([f"there is no dump of {describe_ranks(absent)}"] if absent else [])]
    headline = f"Cannot tell: no collective is pending in {plural(len(dumps), 'dump')}."
    findings, stacks = [], []
    if blame := blame_positions(sightings, absent):
        found = explain(blame, sightings)
        headline, stacks = f"The job hangs: {found.text}.", grouped(sightings, found.waiting)
        findings = [Finding("hang", found.sources, 0, [], found.where, headline, found.advice)]
        if blame.culprits and blame.awaited_absent:
            awaited = describe_ranks(blame.awaited_absent)
            notes.append(f"ranks also wait for {awaited}, which may be at fault too")
        notes.append(_ASSUMPTION)
    sources = [
        SourceReport.without_steps(each.process.name, each.process.rank) for each in sightings
    ]
    return Report(
        "unknown", headline, [], notes, None, None, sources, [], findings=findings, stacks=stacks
    )


def _reopen_timed_out(dumps: Sequence[Dump]) -> None:
    """Gloo retires a collective that has timed out. It was pending if a member never began it."""
    numbers = defaultdict(set)
    for group in (group for dump in dumps for group in dump.look.groups):
        numbers[group.name].add(-1 if group.is_numbered_apart else group.enqueued)
    for dump in dumps:
        for group in dump.look.groups:
            if 0 <= min(numbers[group.name]) < group.enqueued and group.name in dump.last:
                group.pending.append(dump.last[group.name])
                group.completed = group.enqueued - 1
