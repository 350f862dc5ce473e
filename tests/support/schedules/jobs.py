"""A healthy job: how its ranks are arranged, what its work costs, and what its traces show."""

from dataclasses import dataclass
from typing import NamedTuple

US, MS = 1000, 1_000_000


class Group(NamedTuple):
    axis: str
    """data, tensor, expert, pipeline or world."""
    ranks: range


@dataclass(frozen=True)
class Layout:
    """Ranks are numbered as in Megatron: tensor first, then data, then pipeline."""

    data: int = 1
    tensor: int = 1
    pipeline: int = 1
    expert: int = 1
    """This many neighbouring data replicas share one set of experts."""
    is_sharded: bool = False

    def __str__(self):
        sizes = {"fsdp" if self.is_sharded else "ddp": self.data, "tp": self.tensor}
        sizes |= {"pp": self.pipeline, "ep": self.expert}
        return "-".join(f"{name}{size}" for name, size in sizes.items() if size > 1)

    @property
    def stage_size(self):
        return self.data * self.tensor

    @property
    def size(self):
        return self.stage_size * self.pipeline

    @property
    def axes(self):
        return [a for a in ("data", "tensor", "pipeline", "expert") if getattr(self, a) > 1]

    @property
    def has_several_groups(self):
        return any(getattr(self, axis) < self.size for axis in self.axes)

    def stage(self, rank):
        return rank // self.stage_size

    def replica(self, rank):
        return rank // self.tensor % self.data

    def group(self, axis, rank):
        stride = {"data": self.tensor, "expert": self.tensor, "pipeline": self.stage_size}
        stride, size = stride.get(axis, 1), getattr(self, axis, self.size)
        first = rank - rank // stride % size * stride
        return Group(axis, range(first, first + size * stride, stride))


SMALL = (
    *(Layout(data=size) for size in (2, 3, 4, 8)),
    *(Layout(data=size, is_sharded=True) for size in (2, 4, 8)),
    Layout(tensor=4),
    Layout(data=2, tensor=2),
    Layout(data=4, tensor=2, is_sharded=True),
    Layout(pipeline=4),
    Layout(data=2, pipeline=2),
    Layout(data=2, pipeline=4),
    Layout(tensor=2, pipeline=2),
    Layout(data=2, tensor=2, pipeline=2),
    Layout(data=4, expert=4),
    Layout(data=8, expert=4, is_sharded=True),
)
MEDIUM = (
    Layout(data=32),
    Layout(data=16, is_sharded=True),
    Layout(data=4, tensor=4),
    Layout(data=4, tensor=8, is_sharded=True),
    Layout(data=4, pipeline=4, is_sharded=True),
    Layout(data=2, tensor=2, pipeline=4),
    Layout(data=16, expert=8),
    Layout(data=4, tensor=2, pipeline=2, expert=2),
)
LARGE = (
    Layout(data=512),
    Layout(data=128, is_sharded=True),
    Layout(data=32, tensor=8, is_sharded=True),
    Layout(data=8, tensor=4, pipeline=4),
    Layout(data=32, tensor=8, pipeline=2),
    Layout(data=128, expert=8),
)


@dataclass(frozen=True)
class Job:
    seed: int
    layout: Layout
    steps: int
    layers: int
    """In each stage."""
    microbatches: int
    kernel_ns: int
    """A forward kernel's time. In a large model, one kernel here stands for dozens."""
    op_ns: int
    """The host's time for launching one kernel."""
    load_ns: int
    transfer_ns: dict
    """One collective's transfer, by axis."""
    kernel_noise: float
    transfer_noise: float
    synchronises: str
    """Where the host waits for the device: "after" the optimizer, "before" it, or "never"."""
    buffers_sends: bool
    """Whether a send ends without waiting for its receive."""
    ranks_per_host: int
    clock_bound_ns: int | None
    names_groups: bool
    untraced_axis: str | None
    has_samples: bool

    def __str__(self):
        traits = {
            f"{self.steps} steps": True,
            f"synchronises {self.synchronises}": True,
            "buffered sends": self.buffers_sends and self.layout.pipeline > 1,
            "clocks unmeasured": self.clock_bound_ns is None,
            "no group names": not self.names_groups,
            f"{self.untraced_axis} untraced": self.untraced_axis,
        }
        return f"{self.layout} ({', '.join(text for text, holds in traits.items() if holds)})"


def draw_job(chance, layout, *, has_tiny_kernels=False):
    """Draw a job with balanced stages, which spends at most 8% of a step in exposed transfers."""
    is_large, is_pipeline = layout.size > 64, layout.pipeline > 1
    microbatches = layout.pipeline * (2 if is_large else chance.choice((2, 3, 4)))
    microbatches = microbatches if is_pipeline else 1
    if has_tiny_kernels:
        layers, kernel_ns = chance.randint(24, 36), chance.randint(25, 50) * US
    else:
        layers = 1 if is_pipeline else 3 if is_large else chance.randint(4, 8)
        kernel_ns = int(chance.uniform(80, 900) * MS / (6 * layers * microbatches))
    compute_ns = 6 * kernel_ns * layers * microbatches
    # Each axis gets an equal part of the exposed time, shared by those calls that nothing hides.
    exposed_ns = chance.uniform(0.03, 0.08) * compute_ns / len(layout.axes)
    exposed_calls = {
        "data": 1.5 if layout.is_sharded else 1,
        "tensor": 4 * layers * microbatches,
        "expert": 4 * layers * microbatches,
        "pipeline": 2 * (microbatches + layout.pipeline),
    }
    transfer_ns = {axis: exposed_ns / calls for axis, calls in exposed_calls.items()}
    transfer_ns["data"] = min(transfer_ns["data"], (1.6 if layout.is_sharded else 3) * kernel_ns)
    return Job(
        seed=chance.getrandbits(32),
        layout=layout,
        steps=6 if is_large else chance.randint(8, 14),
        layers=layers,
        microbatches=microbatches,
        kernel_ns=kernel_ns,
        op_ns=10 * US if has_tiny_kernels else int(kernel_ns * chance.uniform(0.01, 0.08)),
        load_ns=int(compute_ns * chance.uniform(0.002, 0.015)),
        transfer_ns=transfer_ns | {"world": 30 * US},
        kernel_noise=chance.uniform(0.005, 0.03),
        transfer_noise=chance.uniform(0.02, 0.12),
        synchronises=chance.choices(("after", "before", "never"), (60, 25, 15))[0],
        buffers_sends=chance.random() < 0.3,
        ranks_per_host=8 if layout.size > 8 else chance.choice((layout.tensor, 4, 8)),
        clock_bound_ns=chance.randint(20, 300) * US if chance.random() < 0.6 else None,
        names_groups=chance.random() > 0.15,
        untraced_axis=chance.choice(layout.axes) if chance.random() < 0.12 else None,
        has_samples=chance.random() < 0.5,
    )
