"""When a source's main thread was fetching input, and when it was compiling.

The frameworks' own marks are exact, so Python frames are used only where there is no mark: sampled
frames have rough edges, and adding them to the marks could only ever lengthen those. Other threads
do not count, since fetching or compiling in the background is just what a job should do.
"""

import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass

import numpy as np

from xbaton_xspace._analysis.intervals import Intervals
from xbaton_xspace._analysis.reduce import roles
from xbaton_xspace._analysis.reduce.events import ReadLine, SourceEvents
from xbaton_xspace._analysis.reduce.lookup import labelled, labels_matching, once_per_source
from xbaton_xspace._analysis.reduce.roles import Role
from xbaton_xspace._analysis.report import Place

_MAIN_SPANS = "MainThread spans"
# TensorFlow runs a function's ops on threads with these prefixes, while the main thread waits.
_EXECUTOR_THREADS = ("tf_Compute", "tf_data_iterator_get_next")

_INPUT = re.compile(r"enumerate\(DataLoader\)#|(\S+[: ])?IteratorGetNext(AsOptional|Sync|Op)?\b")
# XLA's tracer keeps only a file's name, so these go by name: PyTorch, Grain and Accelerate,
# tf.data, and Hugging Face's datasets.
_LOADER_FILE = re.compile(
    r"(^|/)(data_?loader|iterator_ops|dataset_ops|(arrow|iterable)_dataset)\.py$"
    r"|(^|/)(grain/_src|torch/utils/data)/"
)
_LOADER_FUNCTION = re.compile(r"(\w+\.)*(__(next|iter|getitems?)__|get_next|_next_internal)")
_LIKE_INPUT = re.compile(
    r"(?<![a-z])((load|next|get|fetch|read)[_ -]?(next[_ -]?)?batch(es)?|(load|fetch)[_ -]?data"
    r"|(data|batch)[_ -]?load(er|ing)?(_next)?)(?!\w)",
    re.IGNORECASE,
)

_XLA_COMPILERS = r"backend_compile(_and_load)?|lower_sharding_computation"
_COMPILATION = re.compile(
    rf"({_XLA_COMPILERS}|dynamo|entire_(frame|backward)_compile|.* \(dynamo_timed\))$"
    r"|XlaCompiler::Compile"
)
_COMPILER_FRAME = re.compile(
    r"(.*/)?(convert_frame\.py _compile|compile_fx\.py compile_fx(_inner)?"
    r"|triton/compiler/compiler\.py compile|func_graph\.py func_graph_from_py_func"
    rf"|\w+\.py ({_XLA_COMPILERS}))"
)
_JITTED_CALL = re.compile(r"PjitFunction")


@dataclass(frozen=True, slots=True)
class Marks:
    """Each field is sorted and disjoint, and labelled with the marks or frames that show it."""

    input: Intervals
    likely_input: Intervals
    """`input`, and the job's own functions and spans that are named like input."""
    compilation: Intervals


@once_per_source
def find_marks(events: SourceEvents) -> Marks:
    fetching = labels_matching(events, _INPUT)
    named = _named_like_input(events)
    marked = _fetches(events, fetching | named)
    known = _or_frames(labelled(marked, fetching), events, _is_loader)
    guessed = _or_frames(labelled(marked, named), events, _is_like_input)
    idle = labelled(Intervals.joined(events.annotations), {events.labels.get(roles.IDLE_SPAN, -1)})
    return Marks(
        input=known.outside(idle),
        likely_input=Intervals.joined([known, guessed]).disjoint().outside(idle),
        compilation=_or_frames(_compilations(events), events, _is_compiler),
    )


def driving_lines(events: SourceEvents) -> list[ReadLine]:
    """Return the host's lines that mark steps or call the framework, as a backward pass's does."""
    return _host_lines(events, _step_labels(events) | labels_matching(events, roles.LAUNCH))


def frames_where(events: SourceEvents, test: Callable[[Place], bool]) -> Intervals:
    """Return when the main thread was in any frame that passes the test."""
    labels = [label for label, place in events.python.places.items() if test(place)]
    return labelled(events.python.frames, labels).in_order().disjoint()


def _named_like_input(events: SourceEvents) -> set[int]:
    named = {label for name, label in events.labels.items() if _LIKE_INPUT.search(name)}
    return named - events.python.places.keys() - labels_matching(events, _INPUT)


def _fetches(events: SourceEvents, labels: set[int]) -> Intervals:
    if not labels:
        return Intervals.joined([])
    lines, main = _host_lines(events, labels), set(map(id, _main_lines(events)))
    waiting = [it for it in lines if id(it) in main or it.line.name.startswith(_EXECUTOR_THREADS)]
    # Annotations are at hand, whereas other events must be read again.
    if len(waiting) == len(lines) and all(
        each.labels & labels <= each.metadata.annotations for each in lines
    ):
        return labelled(Intervals.joined(events.annotations), labels)
    return Intervals.joined([labelled(each.events, labels) for each in waiting])


def _main_lines(events: SourceEvents) -> Iterable[ReadLine]:
    """Yield the lines that mark steps and, if none of those runs ops, the busiest that do."""
    yield from (each for each in events.lines() if each.line.name == _MAIN_SPANS)
    stepping = _host_lines(events, _step_labels(events))
    yield from stepping
    launches = labels_matching(events, roles.LAUNCH)
    if all(each.labels.isdisjoint(launches) for each in stepping):
        launching = _host_lines(events, launches)
        # A thread that only prepares batches runs few kinds of op.
        most = max((len(each.labels) for each in launching), default=0)
        yield from (each for each in launching if 2 * len(each.labels) >= most)


def _compilations(events: SourceEvents) -> Intervals:
    if not (labels := labels_matching(events, _COMPILATION)):
        return Intervals.joined([])
    jitted, parts = labels_matching(events, _JITTED_CALL), []
    for line in driving_lines(events):
        if not line.labels.isdisjoint(labels):
            everything = line.events
            parts.append(_with_tracing(labelled(everything, labels), labelled(everything, jitted)))
    return Intervals.joined(parts)


def _with_tracing(marks: Intervals, calls: Intervals) -> Intervals:
    """Extend marks back to the start of their jitted calls, since JAX does not mark its tracing."""
    inside, call_of = marks.within(outermost := calls.in_order().disjoint())
    starts_ns = np.minimum(inside.starts_ns, outermost.starts_ns[call_of])
    return Intervals.joined([marks, Intervals(starts_ns, inside.ends_ns, inside.labels)])


def _or_frames(marks: Intervals, events: SourceEvents, test: Callable[[Place], bool]) -> Intervals:
    return marks.in_order().disjoint() if len(marks) else frames_where(events, test)


def _is_loader(place: Place) -> bool:
    return bool(_LOADER_FUNCTION.fullmatch(place.function) and _LOADER_FILE.search(place.file))


def _is_like_input(place: Place) -> bool:
    return bool(_LIKE_INPUT.search(place.function.rpartition(".")[2]))


def _is_compiler(place: Place) -> bool:
    return bool(_COMPILER_FRAME.fullmatch(f"{place.file} {place.function}"))


def _host_lines(events: SourceEvents, labels: Collection[int]) -> list[ReadLine]:
    return [each for each in events.lines(labels) if not each.plane.is_device]


def _step_labels(events: SourceEvents) -> set[int]:
    planes = {each.metadata for each in events.lines()}
    known = (pair for each in planes for pair in each.labels_and_roles.values())
    return {label for label, role in known if role is Role.STEP}
