"""The interface through which a capture drives a framework's profiler."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any

    Options = Mapping[str, Any]
    """ProfileOptions, by field name."""

TRACED_RUN_WARNING = (
    "the job traced a Session.run, which needs TensorFlow's profiler; from then on only its "
    "RunMetadata, spans and steps were recorded"
)


class StopContext:
    """The arguments of `Framework.stop`, and the warnings that it adds."""

    def __init__(
        self, folder: str, steps: list[tuple[int, int, int, int]], *, is_forced: bool
    ) -> None:
        self.folder = folder
        """A temporary folder for the export."""
        self.steps = steps
        """The whole steps that were recorded, as in the journal."""
        self.is_forced = is_forced
        """The job forces this stop: it is about to exit, or to start its own profiler."""
        self.warnings: list[str] = []


class Framework:
    """The base of all frameworks. By itself it stands for plain Python, which has no profiler."""

    name = "python"
    prefers_steps = False
    """The profiler is safest to start and stop between two steps."""
    stop_holds_gil = True
    """No Python thread runs while its profiler stops."""
    export_factor = 0.0
    """The memory that stopping its profiler takes at its peak, for each byte of the recording."""

    def __init__(self, stop_for_job: Callable[[], None]) -> None:
        """`stop_for_job` ends our capture. Call it before the job's own profiler starts."""
        self._stop_for_job = stop_for_job

    def is_in_use(self) -> bool:
        """Whether the job computes with the framework, rather than having only imported it."""
        return False

    def rank_and_world_size(self) -> tuple[int, int] | None:
        return None

    def uses_device(self) -> bool:
        return False

    def device_peak_bytes(self, *, on_stepping_thread: bool) -> int:
        """The most that the job has had allocated on one device, or 0 if asking is not safe."""
        return 0

    def check(self) -> None:
        """Raise NoTraceError if starting now would fail, or could harm the job."""

    def can_start_here(self) -> bool:
        """Whether the calling thread may start the profiler now."""
        return True

    def start(self, options: Options, *, on_stepping_thread: bool) -> list[str]:
        """Start the profiler, and return a warning for each option that cannot apply.

        `on_stepping_thread` says that the caller is the one thread that makes the job's steps.
        """
        return []

    def can_stop_here(self) -> bool:
        """Whether the calling thread may stop the profiler now."""
        return True

    def call_when_stoppable(self, stop: Callable[[], None]) -> None:
        """Have the thread that may stop the profiler call `stop`, before its next step ends."""

    def stop(self, context: StopContext) -> dict[str, int]:
        """Stop and export, and return file descriptors by the kinds of file in wire.py."""
        return {}

    def discard(self) -> None:
        """Stop without exporting. Does nothing if the profiler is off."""

    def abandon(self) -> None:
        """Discard the recording as the process exits, unless leaving the profiler on is safer."""
        self.discard()

    def review(self, files: Mapping[str, int]) -> None:
        """Scan the trace for hazards to the next start. This runs on the capture's thread."""

    def reset_after_fork(self) -> None:
        """Make the profiler's inherited state harmless, in a forked child."""


def unused_options(options: Options, names: tuple[str, ...], framework: str) -> list[str]:
    """Return a warning for each of these options that is set."""
    return [f"{name} does not apply to {framework}" for name in names if options.get(name)]


def wants_device(options: Options) -> bool:
    return bool(options["device_tracer_level"]) and options["device_type"] != "CPU"
