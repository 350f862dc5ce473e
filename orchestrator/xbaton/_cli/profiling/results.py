"""Running one session against the private agent, and analysing it into a report and a page."""

import asyncio
import os
import shutil
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from xbaton._engine.children import cause_of_failure
from xbaton._engine.coordinator import Coordinator
from xbaton._engine.links.link import ConnectionSettings
from xbaton._library.planning import Plan
from xbaton._library.running import coordinator_for
from xbaton._model.manifest import Manifest
from xbaton._storage.layout import MERGED_RUN_SUFFIX
from xbaton._traces.report_json import report_from_json
from xbaton_core.problem_codes import DAEMON_TERMS
from xbaton_core.tasks import child_process, in_thread, with_helpers
from xbaton_xspace._analysis.report import Report

_POLL_S = 0.05
_NICENESS = 10
# The advice in a problem names flags that `xbaton profile` lacks.
_TERMS = {flag: f"`xbaton capture {flag}`" for flag in DAEMON_TERMS if flag.startswith("--")}
del _TERMS["--job-budget"]


@dataclass(frozen=True, slots=True)
class Result:
    manifest: Manifest
    run: Path
    page: Path
    report: Report | None = None
    failure: str = ""
    """Why a session that has data has no report."""

    async def discard(self) -> None:
        def remove() -> None:
            for suffix in "", MERGED_RUN_SUFFIX:
                shutil.rmtree(self.run.with_name(self.run.name + suffix), ignore_errors=True)
            self.page.unlink(missing_ok=True)

        await in_thread(remove)


async def run_session(
    plan: Plan, connection: ConnectionSettings, should_stop: Callable[[], bool] = lambda: False
) -> Result:
    """Run the session until it ends or `should_stop`, and analyse what it gave."""
    coordinator = coordinator_for(plan, connection)
    manifest = await with_helpers(coordinator.run(), _stop_when(should_stop, coordinator))
    manifest.reword_all(_TERMS)
    run, page = plan.folder.path, plan.root / f"{manifest.id}.html"
    if not manifest.has_data:
        return Result(manifest, run, page)
    # In a child at low priority, since the job is still running and the agent must answer it.
    arguments = "analyze", "--json", f"--html={page}", "--", str(run)
    async with child_process([sys.executable, "-P", "-m", "xbaton", *arguments], ()) as child:
        with suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, child.pid, _NICENESS)
        output, errors = await child.communicate()
    if child.returncode:
        cause = cause_of_failure(child, errors).removeprefix("error: ")
        return Result(manifest, run, page, failure=cause)
    return Result(manifest, run, page, report_from_json(output, str(run)))


async def _stop_when(is_due: Callable[[], bool], coordinator: Coordinator) -> None:
    while not is_due():  # noqa: ASYNC110
        await asyncio.sleep(_POLL_S)
    coordinator.stop()
