"""What one process alone shows of its pauses, and of whether it stands still now."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from statistics import median

from xbaton_core.history.stacks import is_in_hook
from xbaton_protos.history_pb2 import Look, Pause, ProcessHistory, Steps
from xbaton_xspace._analysis.reduce.history.looks import Glimpse, Scenes
from xbaton_xspace._analysis.reduce.history.record import Record
from xbaton_xspace._analysis.reduce.history.steps import METERS

_S = 10**9
# The ranks' looks are not taken at quite the same moment.
_MOVING_ON_NS = _S // 10
# A shorter halt is no stall, and on a busy host reading the positions can itself cause one.
_MIN_HALT_NS = _S
# A checkpoint, too, has some barriers and gathers.
_FEW_EXTRA = 8
# A process whose collectives go on, or that is seen in this many functions, is at work.
_MOVING_NS, _MIN_WORKING_STACKS = 2 * _S, 3
_IDLE_CPU_SHARE = 0.02


class EndedPause(Record, frozen=True):
    """Its looks are those from before the ranks may have moved on to the step's rest."""

    step: int
    start_ns: int
    end_ns: int
    usual_ns: int
    place: str
    is_warm_up: bool
    is_captured: bool
    may_be_ours: bool
    """The process was silent, or was starting or stopping a profiler."""
    look: Glimpse | None
    later_scenes: tuple[int, ...]
    has_positions: bool
    keeps_moving: bool | None
    """It got further in its collectives without a long halt. None without two positions."""
    has_extra_collectives: bool
    meter: str | None
    """Words for what the hook has measured to take most of it, if anything did."""


class OpenPause(Record, frozen=True):
    """The overdue step in which a process is, or in which it ended."""

    step: int
    start_ns: int
    usual_ns: int
    allowed_ns: int
    is_at_work: bool
    """The process is getting on with something, such as an evaluation."""


class Stillness(Record, frozen=True):
    """What several looks at the present show, for a job whose pace is not known."""

    first_look_ns: int
    has_one_stack: bool
    is_blocked: bool
    """It used no CPU, or held the GIL throughout."""
    changed_ns: int
    """When it last made a step, began a collective or came to its present place."""
    has_earlier_samples: bool


def ended_pauses(history: ProcessHistory, scenes: Scenes) -> Iterator[EndedPause]:
    if not (pauses := [each for each in history.pauses if each.end_at_ns]):
        return
    steps = {each.end_at_ns: each for each in reversed(history.steps)}
    most_collectives = 2 * median([each.collectives for each in history.steps] or [0]) + _FEW_EXTRA
    for pause in pauses:
        step, looks = steps.get(pause.end_at_ns, Steps()), _midway_looks(pause)
        with_positions = [each for each in looks if each.groups]
        half_ns = (pause.end_at_ns - pause.start_at_ns) / 2
        meters = (words for name, words in METERS.items() if getattr(step, name) > half_ns)
        yield EndedPause(
            step=pause.step,
            start_ns=pause.start_at_ns,
            end_ns=pause.end_at_ns,
            usual_ns=pause.usual_ns,
            place=pause.place,
            is_warm_up=pause.is_warm_up,
            is_captured=pause.is_captured,
            may_be_ours=any(it.state == Look.SILENT or is_in_hook(it.stack) for it in pause.looks),
            look=scenes.glimpse(looks[0]) if looks else None,
            later_scenes=tuple(map(scenes.index, looks[1:])),
            has_positions=bool(with_positions),
            keeps_moving=_keeps_moving(with_positions) if with_positions[1:] else None,
            has_extra_collectives=step.collectives > most_collectives,
            meter=next(meters, None),
        )


def open_pause(history: ProcessHistory, pause: Pause, taken_ns: int) -> OpenPause:
    recent_ns = max(taken_ns - _MOVING_NS, pause.start_at_ns + _S + pause.usual_ns * 3)
    looks = [*pause.looks[-3:], *history.present]
    stacks = {tuple(frame.function for frame in look.stack) for look in looks}
    is_at_work = history.moved_at_ns > recent_ns + _S or len(stacks) >= _MIN_WORKING_STACKS
    return OpenPause(pause.step, pause.start_at_ns, pause.usual_ns, pause.allowed_ns, is_at_work)


def stillness(history: ProcessHistory, taken_ns: int) -> Stillness | None:
    looks, samples = history.present, history.samples
    if len(looks) < 2:
        return None
    first, last = looks[0], looks[-1]
    is_idle = last.cpu_ns - first.cpu_ns <= _IDLE_CPU_SHARE * (last.at_ns - first.at_ns)
    arrived_ns = taken_ns
    for sample in reversed(samples):
        if sample.place != samples[-1].place:
            break
        arrived_ns = sample.at_ns
    return Stillness(
        first_look_ns=first.at_ns,
        has_one_stack=all(each.stack == first.stack for each in looks),
        is_blocked=is_idle or all(each.holds_gil for each in looks),
        changed_ns=max(history.moved_at_ns, arrived_ns),
        has_earlier_samples=bool(samples) and samples[0].at_ns < first.at_ns,
    )


def _midway_looks(pause: Pause) -> list[Look]:
    """The looks from before the ranks may have moved on to the step's rest, or else the first."""
    end_ns = pause.end_at_ns - 2 * pause.usual_ns - _MOVING_ON_NS
    return [each for each in pause.looks if each.at_ns <= end_ns] or pause.looks[:1]


def _keeps_moving(looks: Sequence[Look]) -> bool:
    at_one_position = [list(some) for _, some in groupby(looks, _position)]
    halts_ns = [some[-1].at_ns - some[0].at_ns for some in at_one_position]
    return len(halts_ns) > 1 and max(halts_ns) < _MIN_HALT_NS


def _position(look: Look) -> int:
    return sum(group.enqueued for group in look.groups)
