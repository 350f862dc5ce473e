"""Small traces of a host and its devices, written event by event. Times are in milliseconds."""

from itertools import count

from tests.support.traces import EPOCH_NS, built, save
from xbaton_xspace._analysis.reduce.sources import AnalysisInput, read_sources
from xbaton_xspace._format.arrows import CORRELATION
from xbaton_xspace._format.builder import CATEGORY, TraceBuilder, step_stats
from xbaton_xspace._format.samples import CODE_LEVEL, SAMPLES_SUFFIX, frame_name

LOADER = "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__"
NCCL = "ncclDevKernel_AllReduce_Sum_f32_RING_LL"
GPU = "/device:GPU:0"


class Trace:
    """Whatever is added happens in every step, or in those of `only`, counted from its start."""

    def __init__(self, steps=4, step_ms=100, step_name="train"):
        self.builder, self._steps, self._step_ms = TraceBuilder(), steps, step_ms
        self._correlations = count(1)
        for number in range(steps):
            self.host(step_name, 0, step_ms, only=[number], **step_stats(number))

    def host(self, name, start, end, line="main", only=None, **stats):
        return self._add(self.builder.plane().line(line), name, (start, end), only, stats)

    def device(self, name, start, end, line="Stream #7", plane=GPU, only=None, **stats):
        return self._add(self.builder.plane(plane).line(line), name, (start, end), only, stats)

    def annotation(self, name, start, end, **options):
        return self.host(name, start, end, **options, **{CATEGORY: "user_annotation"})

    def frame(self, function, file, start, end, level=0):
        name, line = frame_name(function, file, 7), f"MainThread{SAMPLES_SUFFIX}"
        return self.host(name, start, end, line, **{CODE_LEVEL: level})

    def launch(self, kernel, at, start, end, op="aten::mm", call="cudaLaunchKernel", **stats):
        """An op takes the host 0.1 ms from `at`, and its kernel runs from `start` to `end`."""
        self.host(op, at, at + 0.1, **stats)
        for step in range(self._steps):
            shared = {CORRELATION: next(self._correlations), CATEGORY: "kernel"}
            self.host(call, at + 0.09, at + 0.1, only=[step], **shared)
            self.device(kernel, start, end, only=[step], **shared)
        return self

    def tiny_kernels(self, start, end):
        """The host launches an op every 0.2 ms, and each kernel runs at once, for 0.02 ms."""
        for number in range(round((end - start) / 0.2)):
            at = start + 0.2 * number
            self.launch("add", at, at + 0.1, at + 0.12, "aten::add")
        return self

    def read(self, folder, name="w0"):
        path = save(built(self.builder), folder / f"{name}.xplane.pb")
        (source,) = read_sources([AnalysisInput(name, path)])
        return source

    def _add(self, line, name, times_ms, only, stats):
        for step in range(self._steps) if only is None else only:
            start_ns, end_ns = (round((step * self._step_ms + ms) * 1e6) for ms in times_ms)
            line.add(name, EPOCH_NS + start_ns, end_ns - start_ns, stats)
        return self
