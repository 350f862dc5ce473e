"""Which line of the job's own code runs at each instant, from sampled stacks or Python tracing.

Samples give the line that was running, and the hook has marked whose code each frame is. A tracer
gives the line on which a function begins, and shortens its path, so there we guess from the path.
"""

import re
import sys
from functools import cached_property

import numpy as np

from xbaton_core.text import printable
from xbaton_xspace._analysis.intervals import Intervals
from xbaton_xspace._analysis.reduce import chunks
from xbaton_xspace._analysis.report import Place
from xbaton_xspace._format.samples import CODE_LEVEL, GARBAGE_COLLECTION
from xbaton_xspace._format.stats import Stats

_SAMPLED = re.compile(r"(?P<function>.*?) \((?P<file>.*):(?P<line>\d{1,9})\)")
_TRACED = (
    re.compile(r"(?P<file>.+\.py)\((?P<line>\d{1,9})\): (?P<function>.+)"),  # PyTorch's.
    re.compile(r"\$(?P<file>.+\.py):(?P<line>\d{1,9}) (?P<function>.+)"),  # XLA's.
)
_OWN, _PACKAGE, _FRAMEWORK = range(3)
_FRAMEWORKS = re.compile(
    r"(torch|jax|jaxlib|tensorflow|keras|numpy|xbaton_agent)/"
    # XLA's tracer keeps only a file's name. These are JAX's, on the way to a compiled function.
    r"|(api|compiler|core|dispatch|dtypes|mesh|mlir|partial_eval|pjit|pxla|profiler|sharding\w*"
    r"|(\w+_)?util)\.py$"
)
_PACKAGES = re.compile(
    r"(accelerate|datasets|deepspeed|flax|lightning|megatron|optax|pytorch_lightning|ray|torch\w+"
    r"|tqdm|transformers|triton|vllm)/|.*-packages/"
)
_WAITING = re.compile(r"^(threading|queue|selectors|socket|multiprocessing/connection)\.py$")
_MAX_STACK = 8
_MAX_CHARS = 200


class PythonFrames:
    """Collects a source's frames. Read its properties only once all lines have been added."""

    def __init__(self) -> None:
        self.places: dict[int, Place] = {}
        """By label."""
        self.threads_with_spans: set[str] = set()
        self._levels: dict[int, int] = {}
        self._collection_labels: list[int] = []
        self._sampled: list[Intervals] = []
        self._sampled_names: list[str] = []
        self._instants_ns = np.zeros(0, np.int64)
        self._traced: list[Intervals] = []

    def learn(self, label: int, name: str, stats: Stats) -> None:
        """Note the first host event of a name, which may be a frame."""
        level = stats.get(CODE_LEVEL)
        patterns = (_SAMPLED,) if isinstance(level, int) else _TRACED
        if name == GARBAGE_COLLECTION:
            self._collection_labels.append(label)
        elif match := next(filter(None, (each.fullmatch(name) for each in patterns)), None):
            function, file = (printable(match[key][-_MAX_CHARS:]) for key in ("function", "file"))
            self.places[label] = Place(function, file, int(match["line"]))
            self._levels[label] = level if isinstance(level, int) else _guess_level(match["file"])

    def add_samples(self, name: str, thread: Intervals) -> None:
        """Add a sampled line. The hook writes the main thread's first."""
        self._sampled.append(thread)
        self._sampled_names.append(name)

    def add_sample_times(self, samples: Intervals) -> None:
        self._instants_ns = np.unique([samples.starts_ns, samples.ends_ns])

    def add_calls(self, thread: Intervals) -> None:
        self._traced.append(thread)

    @cached_property
    def threads(self) -> list[Intervals]:
        """Each thread's nested frames, the main thread's first."""
        sampled = [each[np.isin(each.labels, list(self.places))] for each in self._sampled]
        return [each for each in sampled if len(each)] or sorted(self._traced, key=len)[::-1]

    @property
    def frames(self) -> Intervals:
        """The main thread's nested frames."""
        return self.threads[0] if self.threads else Intervals.joined([])

    @cached_property
    def own(self) -> Intervals:
        """The main thread's innermost frame of the job's own code, sorted and disjoint."""
        return self._own_in(self.frames)

    def own_during(self, times: Intervals) -> Intervals:
        """Label sorted, disjoint times with the main thread's own frames, by the samples in them.

        Samples can be further apart than a step is long, so a frame as drawn spills over into what
        came before and after it. Where the trace gives exact times, such as those of all waits,
        only the samples taken within those times should speak for them.
        """
        if not (len(self._instants_ns) and len(times)):
            return self.own.within(times)[0]
        instants_ns = self._instants_ns[times.indexes_at(self._instants_ns) >= 0]
        if not len(instants_ns):
            return times[:0]
        # Each sample stands for the part of `times` that is nearest to it, with the rest cut out.
        offsets_ns, totals_ns = times.time_before(instants_ns), np.cumsum(times.lengths_ns)
        middles_ns = (offsets_ns[:-1] + offsets_ns[1:]) // 2
        holders = np.searchsorted(totals_ns, middles_ns)
        inner_ns = times.ends_ns[holders] - (totals_ns[holders] - middles_ns)
        edges_ns = np.concatenate([times.starts_ns[:1], inner_ns, times.ends_ns[-1:]])
        labels = np.append(self.own.labels, -1)[self.own.indexes_at(instants_ns)]
        pieces = Intervals(edges_ns[:-1], edges_ns[1:], labels)[labels >= 0].within(times)[0]
        return pieces[pieces.lengths_ns > 0]

    @property
    def own_at_work(self) -> Intervals:
        """The same for the threads with spans, or else all, except while they wait for another."""
        named = zip(self._sampled_names, self._sampled, strict=True)
        threads = [each for name, each in named if name in self.threads_with_spans] or self.threads
        waits = [label for label, place in self.places.items() if _WAITING.search(place.file)]
        innermost = map(chunks.innermost, threads)
        pairs = zip(map(self._own_in, threads), innermost, strict=True)
        return Intervals.joined([own.outside(it[np.isin(it.labels, waits)]) for own, it in pairs])

    @property
    def collections(self) -> Intervals:
        """The garbage collections, which stop all threads."""
        sampled = Intervals.joined(self._sampled)
        return sampled[np.isin(sampled.labels, self._collection_labels)].disjoint()

    def _own_in(self, thread: Intervals) -> Intervals:
        return chunks.innermost(thread[np.isin(thread.labels, self._own_labels)])

    def stack_of(self, label: int) -> list[Place]:
        """Return a frame's place and its callers in the job's own code, at its longest call."""
        frames = next(each for each in self.threads if (each.labels == label).any())
        longest = np.where(frames.labels == label, frames.lengths_ns, -1).argmax()
        encloses = frames.starts_ns <= frames.starts_ns[longest]
        encloses &= frames.ends_ns >= frames.ends_ns[longest]
        labels = frames[encloses & np.isin(frames.labels, self._own_labels)].in_order().labels
        callers = labels[: np.flatnonzero(labels == label).max(initial=0)].tolist()
        return [self.places[each] for each in (label, *callers[::-1])][:_MAX_STACK]

    @cached_property
    def _own_labels(self) -> list[int]:
        """The job's own frames or, if it is installed as a package, those of any package."""
        best = min([_PACKAGE, *self._levels.values()])
        return [label for label, level in self._levels.items() if level == best]


def _guess_level(file: str) -> int:
    module = file.partition("/")[0].removesuffix(".py")
    if module in sys.stdlib_module_names or _FRAMEWORKS.match(file):
        return _FRAMEWORK
    return _PACKAGE if _PACKAGES.match(file) else _OWN
