"""Merging traces into one timeline, in constant memory and without parsing an event.

Sources pass through one at a time. While a second thread has the kernel copy one source's bytes,
this thread checks the framing of the next, so that checking costs almost no time. If events must
change, each source is first replaced by an edited copy.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from statistics import median_low

from xbaton_core.files import PendingFile, scratch_folder
from xbaton_core.problems import Code, problem
from xbaton_core.text import distinct, format_ns
from xbaton_protos.xplane_pb2 import XPlane, XSpace
from xbaton_xspace._errors import MergeError, TraceError
from xbaton_xspace._format import environment
from xbaton_xspace._format.environment import Environment
from xbaton_xspace._format.file_types import SUFFIX, explaining_damage, is_gzipped, readable
from xbaton_xspace._format.outline import Outline, peek_environment, read_outline
from xbaton_xspace._format.pieces import write_pieces
from xbaton_xspace._format.rewrite import MAX_SPAN_NS, Shift
from xbaton_xspace._format.verify import verify
from xbaton_xspace._format.wire import MAX_MESSAGE_BYTES, open_data
from xbaton_xspace._merge.editing.edits import Drift, Edits
from xbaton_xspace._merge.event_count import crowding_warning, estimate_events
from xbaton_xspace._merge.messages import IN_OTHER_PART, NO_EVENTS, Messages, message_label
from xbaton_xspace._merge.part import Part, PartLimits, PartSource, Placement
from xbaton_xspace._merge.programs import holds_programs, read_programs
from xbaton_xspace._merge.xprof_cache import clear_xprof_cache

_UNMEASURED = "its clock is unmeasured: it is placed by its own start time, which may be off"
_NO_START = "it records no start time, so it is placed at zero and is not aligned with the others"
_STARTS_LATE = "it starts {} after another source ends: another capture, or a wrong clock"
_PROGRAMS_DIFFER = (
    "its compiled programs differ from the first source's, so XProf cannot link its ops to their "
    "source code in the merged file; its own file still has that"
)


@dataclass(frozen=True, slots=True)
class MergeInput:
    path: Path
    name: str
    """The source's name, unique within the merge."""
    host: str | None = None
    """The host's name, which overrides the one in the file."""
    is_job: bool = True
    """False for a host's counters, which are not expected to have device events."""
    imported: Path | TraceError | None = None
    """If `path` is in another format: the XSpace made from it, or the error that prevented it."""
    drift: Drift | str = "it is not from a session, so its clock was never read"
    """A string says why the drift cannot be corrected."""

    def xspace(self) -> Path:
        if isinstance(self.imported, TraceError):
            raise self.imported
        return self.imported or self.path

    @property
    def label(self) -> str:
        return message_label(self.host or self.name, self.name)


@dataclass(frozen=True, slots=True)
class MergeSettings:
    verify: bool = False
    skip_bad: bool = False
    limits: PartLimits = field(default_factory=PartLimits)
    edits: Edits | None = None


@dataclass(frozen=True, slots=True)
class MergeResult:
    parts: dict[Path, list[str]]
    """Each file written, and the names of the sources in it."""
    messages: Messages
    skipped: dict[MergeInput, str]
    """Each input that was left out, with the cause."""
    split_notes: list[str]


def part_path(output: Path, number: int) -> Path:
    if number == 1:
        return output
    ending = SUFFIX if output.name.endswith(SUFFIX) else output.suffix
    return output.with_name(f"{output.name.removesuffix(ending)}-{number}{ending}")


def peek_file(path: Path) -> Environment | None:
    """Return the environment of a plain XSpace, or None if the file is anything else."""
    with suppress(OSError, TraceError):
        if path.is_file():
            with open_data(path) as data:
                return peek_environment(data)
    return None


def merge(
    inputs: Sequence[MergeInput],
    output: Path,
    messages: Messages | None = None,
    settings: MergeSettings | None = None,
) -> MergeResult:
    """Write `inputs` to `output`, and to numbered parts beside it if they do not fit in one file.

    `messages` are added to the inputs' own. Unless `settings.skip_bad` is set, a bad input raises
    MergeError, and nothing is written.
    """
    with ExitStack() as cleanup, ThreadPoolExecutor(1, "merge-copy") as copier:
        merger = _Merger(output, settings or MergeSettings(), cleanup, copier)
        return merger.run(inputs, messages or Messages())


@dataclass(frozen=True, slots=True)
class _Opened:
    input: MergeInput
    plain_path: Path
    start_ns: int | None
    stop_ns: int | None

    def shift(self, origin_ns: int | None) -> Shift:
        return Shift(self.start_ns or origin_ns or 0, origin_ns or 0)


@dataclass(slots=True)
class _PartFile:
    pending: PendingFile
    part: Part
    inputs: list[MergeInput] = field(default_factory=list)
    hostnames: list[str] = field(default_factory=list)
    estimated_events: int = 0


class _Merger:
    def __init__(
        self, output: Path, settings: MergeSettings, cleanup: ExitStack, copier: ThreadPoolExecutor
    ) -> None:
        self._output = output
        self._settings = settings
        self._cleanup = cleanup
        self._copier = copier
        self._copy: Future[None] | None = None
        self._outputs: list[_PartFile] = []
        self._refused: dict[MergeInput, str] = {}
        self._messages = Messages()
        self._split_reasons: list[str] = []
        self._active_devices: dict[MergeInput, int] = {}
        self._environment: XPlane | None = None
        self._unknown_fields = b""
        self._input_paths: set[Path] = set()

    def run(self, inputs: Sequence[MergeInput], given: Messages) -> MergeResult:
        self._input_paths = {source.path.resolve() for source in inputs}
        opened = self._open_all(inputs)
        origin_ns = min((each.start_ns for each in opened if each.start_ns), default=None)
        if edits := self._settings.edits:
            opened = self._edit(opened, edits, origin_ns)
        for each in opened:
            with self._noting_refusal(each.input), explaining_damage(each.plain_path):
                self._add(each, origin_ns, keep_arrows=bool(edits) or len(opened) == 1)
        self._finish_copy()
        if not self._outputs or (self._refused and not self._settings.skip_bad):
            causes = [f"{each.path}: {cause}" for each, cause in self._refused.items()]
            raise MergeError("\n".join(causes) or "there is nothing to merge")
        opened = [each for each in opened if each.input not in self._refused]
        messages = self._all_messages(given, opened)
        stop_ns = max((each.stop_ns for each in opened if each.stop_ns), default=None)
        self._publish(messages, origin_ns, stop_ns)
        parts = {out.pending.path: [each.name for each in out.inputs] for out in self._outputs}
        split = f"the merged timeline is split by whole sources into {len(parts)} files"
        notes = [f"{split}: {reason}" for reason in distinct(self._split_reasons)]
        return MergeResult(parts, messages, self._refused, notes)

    @contextmanager
    def _noting_refusal(self, source: MergeInput) -> Iterator[None]:
        try:
            yield
        except TraceError as error:
            self._refused[source] = str(error)

    def _open_all(self, inputs: Sequence[MergeInput]) -> list[_Opened]:
        opened = []
        for source in inputs:
            with self._noting_refusal(source):
                plain = self._cleanup.enter_context(readable(source.xspace(), self._output.parent))
                with explaining_damage(plain), open_data(plain) as data:
                    peeked = peek_environment(data)
                    start_ns = peeked.start_ns or read_outline(data).start_ns
                if peeked.merged_part:
                    raise TraceError("it is already a merged file; merge its sources instead")
                opened.append(_Opened(source, plain, start_ns, peeked.stop_ns))
        starts = [each.start_ns for each in opened if each.start_ns]
        middle_ns = median_low(starts or [0])
        for each in opened:
            if each.start_ns and (gap_ns := abs(each.start_ns - middle_ns)) > MAX_SPAN_NS // 2:
                cause = f"it starts {format_ns(gap_ns)} from the others, too far for one timeline"
                self._refused[each.input] = cause
        return [each for each in opened if each.input not in self._refused]

    def _edit(self, opened: list[_Opened], edits: Edits, origin_ns: int | None) -> list[_Opened]:
        from xbaton_xspace._merge.editing.copies import EditSource, edit_all  # NumPy loads slowly.

        originals = [
            EditSource(each.plain_path, each.input.name, each.shift(origin_ns), each.input.drift)
            for each in opened
        ]
        folder = self._cleanup.enter_context(scratch_folder(self._output.parent))
        edited = []
        results = edit_all(originals, edits, folder, to_merge=True)
        for each, result in zip(opened, results, strict=True):
            if isinstance(result, TraceError):
                self._refused[each.input] = str(result)
            else:
                edited.append(replace(each, plain_path=result))
        return edited

    def _add(self, opened: _Opened, origin_ns: int | None, *, keep_arrows: bool) -> None:
        with open_data(opened.plain_path) as data:
            outline = read_outline(data)
            if self._settings.verify:
                verify(data, outline)
            planes = filter(holds_programs, outline.planes)
            programs = [program for plane in planes for program in read_programs(data, plane)]
            events = estimate_events(data, outline.planes)
        if self._refused and not self._settings.skip_bad:
            return  # Nothing will be written; we go on only to name every bad file.
        shift = opened.shift(origin_ns)
        source = PartSource(opened.input.name, outline.planes, programs, shift, keep_arrows)
        output, placement = self._choose_part(source)
        if exceeded_limit := output.part.exceeded_limit(placement):
            self._warn(opened.input, f"it exceeds a limit on its own: {exceeded_limit}")
        if placement.programs_differ and outline.active_devices:
            self._warn(opened.input, _PROGRAMS_DIFFER)
        output.part.add(placement)
        output.estimated_events += events
        self._finish_copy()
        self._copy = self._copier.submit(_copy, opened, placement, output.pending)
        self._record_source(opened, outline, output)

    def _choose_part(self, source: PartSource) -> tuple[_PartFile, Placement]:
        """Place the source in the last part if it fits there, and otherwise in a new part."""
        if self._outputs:
            last = self._outputs[-1]
            placement = last.part.place(source)
            if not (exceeded_limit := last.part.exceeded_limit(placement)):
                return last, placement
            self._split_reasons.append(exceeded_limit)
        part = Part(self._settings.limits)
        placement = part.place(source)
        path = part_path(self._output, len(self._outputs) + 1)
        if path.resolve() in self._input_paths or _must_not_replace(path):
            raise MergeError(f"{path}: the merge would replace this, which is no earlier merge")
        self._outputs.append(_PartFile(self._cleanup.enter_context(PendingFile(path)), part))
        return self._outputs[-1], placement

    def _finish_copy(self) -> None:
        if self._copy:
            self._copy.result()

    def _record_source(self, opened: _Opened, outline: Outline, output: _PartFile) -> None:
        source, header = opened.input, outline.header
        output.inputs.append(source)
        if outline.has_events:
            output.hostnames += [source.host] if source.host else header.hostnames or [source.name]
        self._messages.errors += (f"{source.label}: {text}" for text in header.errors)
        for text in header.warnings:
            self._warn(source, text)
        if not outline.has_events:
            self._warn(source, NO_EVENTS)
        elif source.is_job:
            self._active_devices[source] = outline.active_devices
        if opened.start_ns is None:
            self._warn(source, _NO_START)
        elif outline.environment.clock_bound_ns is None:
            self._warn(source, _UNMEASURED)
        self._environment = self._environment or outline.environment_plane
        for name in ("errors", "warnings", "hostnames"):
            header.ClearField(name)
        self._unknown_fields += header.SerializeToString()

    def _warn(self, source: MergeInput, text: str) -> None:
        self._messages.warnings.append(f"{source.label}: {text}")

    def _all_messages(self, given: Messages, opened: list[_Opened]) -> Messages:
        if any(self._active_devices.values()):
            for source in (each for each, active in self._active_devices.items() if not active):
                self._warn(source, str(problem(Code.NO_DEVICE_EVENTS)))
        first_stop_ns = min((each.stop_ns for each in opened if each.stop_ns), default=None)
        for each in opened:
            if first_stop_ns and each.start_ns and each.start_ns > first_stop_ns:
                gap = format_ns(each.start_ns - first_stop_ns)
                self._warn(each.input, _STARTS_LATE.format(gap))
        for output in self._outputs:
            if (events := output.estimated_events) > self._settings.limits.events:
                self._messages.warnings.append(crowding_warning(output.pending.path.name, events))
        left_out = [f"{each.label}: left out: {cause}" for each, cause in self._refused.items()]
        return Messages(
            distinct(given.errors + self._messages.errors + left_out),
            distinct(given.warnings + self._messages.warnings),
        )

    def _publish(self, messages: Messages, origin_ns: int | None, stop_ns: int | None) -> None:
        for number, output in enumerate(self._outputs, start=1):
            stats = {environment.START: origin_ns, environment.STOP: stop_ns}
            stats |= {environment.MERGED_PART: number, **dict.fromkeys(environment.PER_SOURCE)}
            elsewhere = [
                f"{source.label}: {IN_OTHER_PART.format(other.pending.path.name)}"
                for other in self._outputs
                if other is not output
                for source in other.inputs
            ]
            tail = XSpace(
                planes=[environment.environment_plane(self._environment, stats)],
                errors=messages.errors,
                warnings=messages.warnings + elsewhere,
                hostnames=distinct(output.hostnames),
            )
            content = tail.SerializeToString(deterministic=True) + self._unknown_fields
            if output.part.size_bytes + len(content) > MAX_MESSAGE_BYTES:
                raise MergeError(f"{output.inputs[0].path}: merged, it would pass 2 GiB")
            output.pending.file.write(content)
            output.pending.file.flush()
        for output in self._outputs:
            output.pending.publish(durable=False)
            clear_xprof_cache(output.pending.path)
        self._remove_stale_parts()

    def _remove_stale_parts(self) -> None:
        """Remove the extra parts that an earlier, larger merge to the same name left."""
        for number in count(len(self._outputs) + 1):
            path = part_path(self._output, number)
            if not (existing := peek_file(path)) or existing.merged_part != number:
                return
            path.unlink()


def _must_not_replace(path: Path) -> bool:
    """Whether `path` may be an original trace or a manifest, or is not a regular file."""
    if not path.is_file():
        return path.exists()
    if not path.stat().st_size:
        return False
    if peeked := peek_file(path):
        return not peeked.merged_part
    return path.suffix in (".json", ".riegeli") or is_gzipped(path)


def _copy(opened: _Opened, placement: Placement, pending: PendingFile) -> None:
    try:
        with open_data(opened.plain_path) as data:
            write_pieces(data, placement.pieces, pending.file)
    except TraceError as error:
        raise MergeError(f"{opened.input.path}: {error}") from None
