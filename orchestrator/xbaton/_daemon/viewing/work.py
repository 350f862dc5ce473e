"""Doing a viewer's jobs."""

import gzip
import hashlib
import math
from dataclasses import replace
from pathlib import Path

import msgspec

from xbaton._daemon.viewing.jobs import (
    Job,
    MadeFile,
    PageJob,
    PerfettoJob,
    Refusal,
    WindowJob,
    gather_command,
)
from xbaton._traces.indexes import Indexes, UnavailableError, local_path, require_room
from xbaton._traces.merging import session_inputs, session_messages
from xbaton._traces.places import locate, stored_trace
from xbaton._traces.report_json import report_from_json
from xbaton._web.report_file import page_with_excerpts
from xbaton_core.files import scratch_folder, write_whole
from xbaton_core.status import SetupError
from xbaton_xspace._errors import MergeError, TraceError
from xbaton_xspace._exporting.export import export
from xbaton_xspace._exporting.timeline import Timeline
from xbaton_xspace._merge.merge import MergeSettings, merge
from xbaton_xspace._merge.part import PartLimits
from xbaton_xspace._timeline.model import MAX_MARKS
from xbaton_xspace._timeline.windows import View, cut_window, extent_ns

# The merged file and Perfetto's together take up to this many times the room of the traces.
_EXPORT_GROWTH = 5


class Workbench:
    def __init__(self, scratch: Path) -> None:
        self._scratch, self._indexes = scratch, Indexes(scratch)
        self._last: tuple[Job, MadeFile] | None = None

    def do(self, job: Job) -> bytes | MadeFile | Refusal:
        try:
            return self._window(job) if isinstance(job, WindowJob) else self._file(job)
        except (MergeError, SetupError, TraceError, UnavailableError) as error:
            return Refusal(str(error))
        except OSError as error:
            return Refusal(f"the daemon cannot write to {self._scratch} ({error.strerror})")

    def _window(self, job: WindowJob) -> bytes:
        sources = self._indexes.of(job.traces, gather_command(job.session_id))
        first_ns, last_ns = extent_ns(sources, job.origin_ns)
        # An event of no length may lie at the very end.
        from_ns, to_ns = job.stretch_ns or (first_ns, last_ns + 1)
        pixel_ns = max(1, (to_ns - from_ns) // job.width)
        view = View(job.origin_ns, from_ns, to_ns, pixel_ns, job.rows)
        window = cut_window(sources, view, MAX_MARKS)
        return gzip.compress(msgspec.json.encode(window), compresslevel=1)

    def _file(self, job: PageJob | PerfettoJob) -> MadeFile:
        """Make a file, and keep it: a download that is checked first, or resumed, asks again."""
        if self._last:
            if self._last[0] == job:
                return self._last[1]
            self._last[1].path.unlink()
            self._last = None
        path = self._page(job) if isinstance(job, PageJob) else self._perfetto(job)
        with path.open("rb") as file:
            self._last = job, MadeFile(path, hashlib.file_digest(file, "sha256").hexdigest())
        return self._last[1]

    def _page(self, job: PageJob) -> Path:
        manifest, gather = job.manifest, gather_command(job.manifest.id)
        report = report_from_json(gzip.decompress(job.report), "the session's report")
        traces = locate(manifest, job.run, (each.name for each in report.sources), gather)
        page = page_with_excerpts(
            report,
            manifest,
            {name: each if isinstance(each, str) else None for name, each in traces.items()},
            lambda name: self._indexes.of({name: traces[name]}, gather)[name],
        )
        write_whole(path := self._scratch / "session.html", page.encode(), durable=False)
        return path

    def _perfetto(self, job: PerfettoJob) -> Path:
        manifest, gather = job.manifest, gather_command(job.manifest.id)
        sources = (each for each in manifest.stored_sources if each.name in job.sources)
        traces = {each.name: stored_trace(manifest, each, job.run) for each in sources}
        with scratch_folder(self._scratch) as folder:
            inputs = []
            for each in (it for it in session_inputs(manifest, job.run) if it.name in traces):
                try:
                    path = local_path(traces[each.name], folder, gather)
                except UnavailableError as error:
                    raise UnavailableError(f"{each.name}: {error}") from None
                inputs.append(replace(each, path=path))
            require_room(folder, _EXPORT_GROWTH * sum(it.size_bytes for it in traces.values()))
            settings = MergeSettings(verify=True, limits=PartLimits(events=math.inf))
            messages = session_messages(manifest, inputs)
            merged = merge(inputs, folder / ".merged.xplane.pb", messages, settings)
            timeline = Timeline(list(merged.parts), "", merged.messages)
            export(timeline, path := self._scratch / "session.pftrace")
        return path
