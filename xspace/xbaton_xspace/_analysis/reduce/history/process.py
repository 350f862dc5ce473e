"""The digest of one process's history."""

from collections.abc import Sequence
from functools import lru_cache

from google.protobuf.message import DecodeError

from xbaton_protos.history_pb2 import Ending, Look, ProcessHistory
from xbaton_xspace._analysis.reduce.history.drifts import (
    Rise,
    Slowdown,
    own_rise,
    slowdown_of,
    steady_since_ns,
)
from xbaton_xspace._analysis.reduce.history.looks import Glimpse, Scenes, shared_scene
from xbaton_xspace._analysis.reduce.history.pauses import (
    EndedPause,
    OpenPause,
    Stillness,
    ended_pauses,
    open_pause,
    stillness,
)
from xbaton_xspace._analysis.reduce.history.places import PlaceCounts, count_places, own_places
from xbaton_xspace._analysis.reduce.history.record import Record
from xbaton_xspace._analysis.reduce.history.steps import Pace, pace_of, skipped_step
from xbaton_xspace._analysis.report import Place

# The usual places are those of the latest samples, outside the latest pauses.
_USUAL_SAMPLES, _USUAL_PAUSES = 600, 50


class ProcessDigest(Record, frozen=True):
    """history.proto describes the fields that have the same names there."""

    program: str
    pid: int
    rank: int | None
    world_size: int
    job: str
    folder: str
    gpus: tuple[str, ...]
    attached_ns: int
    lacks_hook: bool
    is_ever_idle: bool
    step: int
    steps_seen: int
    skipped_step: int | None
    pace: Pace
    slowdown: Slowdown | None

    memory_bytes: int | None
    """At the last reading."""
    steady_since_ns: int
    rise: Rise | None
    usual_places: PlaceCounts
    """Where it was in its ordinary steps."""
    settled_samples: int
    waiting_samples: int
    """Of the samples after its warm-up, those in which it waited."""

    pauses: tuple[EndedPause, ...]
    open_pause: OpenPause | None
    look: Glimpse | None
    """At the present or, if it has ended, the last in its open pause."""
    is_running: bool
    stillness: Stillness | None
    ended_ns: int
    """0 if it still runs."""
    packed_ending: bytes
    last_places: tuple[Place, ...]
    """If it has ended: where it raised its exception, or else was last seen in a pause."""
    scenes: list[bytes]
    """Look messages without times and groups."""

    def __post_init__(self) -> None:
        self.scenes[:] = map(shared_scene, self.scenes)
        _unpack_ending(self.packed_ending)
        indexes = [self.look.scene] if self.look else []
        for pause in self.pauses:
            indexes += (pause.look.scene, *pause.later_scenes) if pause.look else ()
        if indexes and not 0 <= min(indexes) <= max(indexes) < len(self.scenes):
            raise ValueError("one of its looks has no stack")

    @property
    def ending(self) -> Ending:
        """How it has ended, without the time and the stack."""
        return _unpack_ending(self.packed_ending)


def digest_process(history: ProcessHistory, taken_ns: int, session_sources: int) -> ProcessDigest:
    scenes, ending, settled_ns = Scenes(), history.ending, history.settled_at_ns
    pause = next((each for each in history.pauses[-1:] if not each.end_at_ns), None)
    pause_looks = pause.looks[:] if pause else []
    look = _best(pause_looks[-1:] if ending.at_ns else history.present)
    stacks = [ending.stack, *(each.stack for each in reversed(pause_looks))]
    last_stack = next(filter(None, stacks), ending.stack)
    waits = [each.is_waiting for each in history.samples if 0 < settled_ns <= each.at_ns]
    return ProcessDigest(
        program=history.program,
        pid=history.pid,
        rank=history.rank if history.HasField("rank") else None,
        world_size=history.world_size,
        job=history.job,
        folder=history.folder,
        gpus=tuple(history.gpus),
        attached_ns=history.attached_at_ns,
        lacks_hook=history.lacks_hook,
        is_ever_idle=history.is_ever_idle,
        step=history.step,
        steps_seen=history.steps_seen,
        skipped_step=skipped_step(history),
        pace=pace_of(history, session_sources),
        slowdown=slowdown_of(history, taken_ns),
        memory_bytes=history.samples[-1].memory_bytes if history.samples else None,
        steady_since_ns=steady_since_ns(history),
        rise=own_rise(history, taken_ns),
        usual_places=_usual_places(history, taken_ns),
        settled_samples=len(waits),
        waiting_samples=sum(waits),
        pauses=tuple(ended_pauses(history, scenes)),
        open_pause=open_pause(history, pause, taken_ns) if pause else None,
        look=scenes.glimpse(look) if look else None,
        # The agent looks more than once only at a process whose step is long.
        is_running=bool(history.steps) and not pause and len(history.present) < 2,
        stillness=stillness(history, taken_ns),
        ended_ns=ending.at_ns,
        packed_ending=_pack_ending(ending),
        last_places=tuple(own_places(last_stack, history.folder)) if ending.at_ns else (),
        scenes=scenes.all(),
    )


def _best(looks: Sequence[Look]) -> Look | None:
    """The last look that was answered, as one silence may be only a busy host's. Else the last."""
    ranked = sorted(looks, key=lambda each: (each.state == Look.ANSWERED, bool(each.stack)))
    return ranked[-1] if ranked else None


def _usual_places(history: ProcessHistory, taken_ns: int) -> PlaceCounts:
    spans = [(p.start_at_ns, p.end_at_ns or taken_ns) for p in history.pauses[-_USUAL_PAUSES:]]
    since_ns = history.runs[0].start_at_ns if history.runs else taken_ns
    ordinary = (
        sample.place
        for sample in history.samples[-_USUAL_SAMPLES:]
        if (at_ns := sample.at_ns) >= since_ns and not any(a <= at_ns <= b for a, b in spans)
    )
    return count_places(history, ordinary)


def _pack_ending(ending: Ending) -> bytes:
    bare = Ending()
    bare.CopyFrom(ending)
    bare.at_ns = 0
    del bare.stack[:]
    return bare.SerializeToString()


@lru_cache(1024)
def _unpack_ending(packed: bytes) -> Ending:
    try:
        return Ending.FromString(packed)
    except DecodeError:
        raise ValueError("its ending cannot be read") from None
