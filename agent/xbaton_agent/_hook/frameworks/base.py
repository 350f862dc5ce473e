"""What the hook asks of a framework's profiler."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any

    Options = Mapping[str, Any]
    """ProfileOptions, by field name."""

STEPPED_ASIDE = (
    "the job traced a Session.run, which needs TensorFlow's profiler; from then on only its "
    "RunMetadata, spans and steps were recorded"
)


class Ending:
    """What a framework is told as it stops, and what it tells back."""

    def __init__(
        self, folder: str, steps: list[tuple[int, int, int, int]], *, is_handover: bool
    ) -> None:
        self.folder = folder
        """To export through."""
        self.steps = steps
        """The whole steps that were recorded, as in the journal."""
        self.is_handover = is_handover
        """The job is about to exit, or to start its own profiler."""
        self.warnings: list[str] = []


class Framework:
    """By itself, this stands for plain Python, which has no profiler to start."""

    name = "python"
    prefers_steps = False
    """It is safest to start and stop between two steps."""
    stop_holds_lock = True
    """No Python thread runs while its profiler stops."""
    export_factor = 0.0
    """The memory that stopping its profiler takes at its peak, for each byte of the recording."""

    def __init__(self, make_way: Callable[[], None]) -> None:
        """`make_way` ends our capture, for the job's own profiler is about to start."""
        self._make_way = make_way

    def is_in_use(self) -> bool:
        """Whether the job computes with it, rather than having only imported it."""
        return False

    def rank_and_world_size(self) -> tuple[int, int] | None:
        return None

    def uses_device(self) -> bool:
        return False

    def check(self) -> None:
        """Raise RefusalError if starting now would fail, or could harm the job."""

    def can_start_here(self) -> bool:
        """Whether the calling thread may start it now."""
        return True

    def start(self, options: Options, *, on_stepping_thread: bool) -> list[str]:
        """Return a warning for each option that cannot apply.

        `on_stepping_thread` says that the caller is the one thread that makes the job's steps.
        """
        return []

    def can_stop_here(self) -> bool:
        """Whether the calling thread may stop it now."""
        return True

    def when_it_can_stop(self, stop: Callable[[], None]) -> None:
        """Have the thread that may stop it call `stop`, without waiting for its next step."""

    def stop(self, ending: Ending) -> dict[str, int]:
        """Export the trace, and return descriptors by the kind of their file."""
        return {}

    def discard(self) -> None:
        """Stop without exporting. Does nothing if it is not running."""

    def abandon(self) -> None:
        """The process is exiting while it is on. Stop it, unless that is less safe than not to."""
        self.discard()

    def review(self, files: Mapping[str, int]) -> None:
        """Learn from a trace what the next start must know. The job is not waiting for this."""

    def forget_parent(self) -> None:
        """Called in a forked child."""


def unused(options: Options, names: tuple[str, ...], framework: str) -> list[str]:
    return [f"{name} does not apply to {framework}" for name in names if options.get(name)]


def wants_device(options: Options) -> bool:
    return bool(options["device_tracer_level"]) and options["device_type"] != "CPU"
