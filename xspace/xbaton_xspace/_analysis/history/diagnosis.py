"""Building the report on the histories of a diagnosis, or on flight-recorder dumps."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import median

from xbaton_core.history.endings import describe_ending, is_death
from xbaton_core.history.trends import WARM_UP_STEPS
from xbaton_core.text import distinct, format_ns, plural, printable
from xbaton_xspace._analysis.history.balance import describe_uneven_waiting
from xbaton_xspace._analysis.history.deaths import find_death
from xbaton_xspace._analysis.history.hangs import Standstill, find_standstill
from xbaton_xspace._analysis.history.hosts import Hosts
from xbaton_xspace._analysis.history.jobs import (
    Job,
    Process,
    agree,
    describe_ranks,
    jobs_of,
    names_of,
)
from xbaton_xspace._analysis.history.leaks import find_memory_growth
from xbaton_xspace._analysis.history.sightings import grouped, see_now
from xbaton_xspace._analysis.history.slowdowns import find_job_slowdown
from xbaton_xspace._analysis.history.stalls import find_stalls
from xbaton_xspace._analysis.reduce.history.digest import Digest
from xbaton_xspace._analysis.report import Finding, HistoryReport, Report, SourceReport, Verdict

_NO_STEPS = (
    "until a job counts steps, only its death starts a trigger; one without a PyTorch optimizer, "
    "Keras's fit or JAX's StepTraceAnnotation needs to call xbaton_agent.step()"
)
_ENDS_THE_JOB = ("died", "hang")
# What a kind of finding that has cost no time yet is taken to cost, for their order.
_LEAK_RANK_MS = 10_000


@dataclass(frozen=True, slots=True)
class NamedHistory:
    name: str
    host: str | None
    clock_bound_ns: int
    history: Digest


def diagnose(histories: Sequence[NamedHistory], missing: Sequence[str] = ()) -> Report:
    """`missing` has one sentence for each expected source that is absent."""
    processes = [
        Process(each.name, process, each.host, each.history.taken_ns, each.clock_bound_ns)
        for each in histories
        if (process := each.history.process)
    ]
    hosts = Hosts({each.host: it for each in histories if (it := each.history.host)}, processes)
    findings, notes, stacks = hosts.slow_devices(), hosts.notes(), []
    bygone: dict[Job, list[Finding]] = {}
    states: dict[Process, str] = {}
    jobs = jobs_of(processes)
    stepping = sorted((each for each in processes if each.history.pace.runs), key=_attached_ns)
    for job in jobs:
        stalls, excused = find_stalls(job)
        standstill = find_standstill(job, hosts.dead_links)
        successor = _successor(job, stepping)
        found = [*_endings(job, standstill, successor), *stalls]
        found += filter(None, [find_job_slowdown(job)])
        found += find_memory_growth(job, hosts.gpu_memory)
        if successor:
            bygone[job] = [replace(each, text=f"In an earlier job: {each.text}") for each in found]
        else:
            findings += found
        notes += [*_notes(job, standstill), *excused]
        if not all(each.ended_ns for each in job.members):
            seen = standstill.sightings if standstill else list(map(see_now, job.members))
            waiting = standstill.waiting if standstill else [it for it in seen if it.waits_in]
            stacks += grouped(seen, waiting)
        dead = {name for each in found if each.kind == "died" for name in each.sources}
        states |= {each: _state(each, standstill, dead) for each in job.members}
    latest_first = sorted(bygone, key=_ended_ns, reverse=True)
    findings = _worst_first(findings, [each for job in latest_first for each in bygone[job]])
    verdict, headline = _conclude(findings, jobs, missing)
    if verdict == "healthy" and any(job.members[1:] for job in jobs):
        notes.append("a rank that has always been a little slow shows only in `xbaton capture`")
    origin_ns = min((each.history.start_ns for each in histories), default=None)
    sources = [_source(each, state, origin_ns or 0) for each, state in states.items()]
    step_times = [each.step_ms for each in sources if each.step_ms]
    return Report(
        verdict=verdict,
        headline=headline,
        stragglers=[],
        notes=distinct(each for each in [*notes, *missing] if each not in headline),
        step_ms=round(median(step_times), 4) if step_times else None,
        origin_ns=origin_ns,
        sources=sources,
        collectives=[],
        findings=findings,
        stacks=stacks,
    )


def with_trouble(report: Report, diagnosis: Report) -> Report:
    """Put first in a capture's report what its histories say of a hang or a death."""
    is_stuck = any(each.history and each.history.state == "paused" for each in diagnosis.sources)
    findings = [each for each in diagnosis.findings if each.kind in _ENDS_THE_JOB or is_stuck]
    if not findings:
        return report
    return replace(
        report,
        verdict="straggler" if report.stragglers else "unknown",
        headline=findings[0].text,
        notes=distinct([*report.notes, *diagnosis.notes]),
        findings=findings + [each for each in report.findings if each.kind != "hang"],
        stacks=diagnosis.stacks,
    )


def _endings(
    job: Job, standstill: Standstill | None, successor: Process | None
) -> Iterator[Finding]:
    if death := find_death(job, standstill, successor.first_step_ns if successor else None):
        yield death
    elif standstill and not _is_farewell(job, standstill):
        yield standstill.finding


def _is_farewell(job: Job, standstill: Standstill) -> bool:
    """Whether the pause was only the job's work after its last step, such as saving its model."""
    if not all(each.ended_ns for each in job.members):
        return False
    endings = (each.history.ending for each in job.members)
    return standstill.is_usual or all(each.is_orderly and not each.exception for each in endings)


def _successor(job: Job, stepping: Sequence[Process]) -> Process | None:
    """The first process to begin after the job had ended. `stepping` is in that order."""
    index = bisect_right(stepping, _ended_ns(job), key=_attached_ns)
    is_over = all(each.ended_ns for each in job.members)
    return stepping[index] if is_over and index < len(stepping) else None


def _attached_ns(process: Process) -> int:
    return process.history.attached_ns


def _ended_ns(job: Job) -> int:
    return max(each.ended_ns for each in job.members)


def _worst_first(present: Sequence[Finding], bygone: Sequence[Finding]) -> list[Finding]:
    """What ended an earlier job comes first only if the present one has just its routine pauses.

    `bygone` has the latest job's findings first, and its hangs and deaths keep that order.
    """

    def order(finding: Finding) -> tuple[bool, float]:
        return finding.kind not in _ENDS_THE_JOB, -_weight_ms(finding)

    endings = [each for each in bygone if each.kind in _ENDS_THE_JOB]
    rest = [each for each in bygone if each.kind not in _ENDS_THE_JOB]
    if all(each.kind == "stall" and each.steps[1:] for each in present):
        return [*endings, *sorted([*present, *rest], key=order)]
    return [*sorted(present, key=order), *endings, *sorted(rest, key=order)]


def _weight_ms(finding: Finding) -> float:
    """Of hangs and deaths, the latest is the worst: the job was restarted after the others."""
    if finding.kind in _ENDS_THE_JOB:
        return -finding.cost_ms
    return _LEAK_RANK_MS if finding.kind == "memory_growth" else finding.cost_ms


def _conclude(
    findings: Sequence[Finding], jobs: Sequence[Job], missing: Sequence[str]
) -> tuple[Verdict, str]:
    """No finding makes the verdict "straggler", which promises an entry in `stragglers`."""
    if findings:
        return "unknown", findings[0].text
    members = [each for job in jobs for each in job.members]
    stepping = [each for each in members if each.history.pace.runs]
    steps = max((each.history.pace.steps for each in stepping), default=0)
    if not members:
        return "unknown", "Cannot tell: no process gave a history."
    if stepless := [each for each in members if not (each.history.pace.runs or each.ended_ns)]:
        cause = f"{agree(stepless, 'counts', 'count')} no steps"
        if stepless[0].history.lacks_hook:
            cause = f"{agree(stepless, 'was', 'were')} seen only for a moment"
        return "unknown", f"Cannot tell: {names_of(stepless)} {cause}, and nothing shows a hang."
    if missing or any(job.absent for job in jobs):
        return (
            "unknown",
            "Cannot tell: some ranks gave no history, though the others are well.",
        )
    if max(each.history.steps_seen for each in members) <= WARM_UP_STEPS or not steps:
        return "unknown", f"Cannot tell: the job has made only {plural(steps, 'step')}."
    return _all_clear(jobs, stepping, steps)


def _all_clear(jobs: Sequence[Job], stepping: Sequence[Process], steps: int) -> tuple[Verdict, str]:
    longest = max((each.history.pace for each in stepping), key=lambda each: each.runs)
    pace, span = format_ns(longest.median_ns), format_ns(longest.span_ns)
    ended = ", and ended" if all(each.ended_ns for each in stepping) else ""
    made = f"{plural(len(stepping), 'process')} made {plural(steps, 'step')} of {pace} in {span}"
    if uneven := next(filter(None, map(describe_uneven_waiting, jobs)), None):
        return "unknown", f"No hang, stall, slowdown or leak, but {uneven}."
    return "healthy", f"No hang, stall, slowdown or leak: {made}{ended}."


def _notes(job: Job, standstill: Standstill | None) -> Iterator[str]:
    if job.absent and not all(each.history.lacks_hook for each in job.members):
        yield f"there is no history of {describe_ranks(job.absent)}"
    if not any(each.history.steps_seen or each.history.lacks_hook for each in job.members):
        yield _NO_STEPS
    if standstill and standstill.blame.culprits and (absent := standstill.blame.awaited_absent):
        yield f"ranks also wait for {describe_ranks(absent)}, which may be at fault too"
    for each in standstill.blame.culprits[:3] if standstill else ():
        if each.look and (cause := each.look.why_no_stack):
            yield f"the line of {each.process.name} is not known: {printable(cause)}"
    looks = [each.look for each in standstill.sightings if each.look] if standstill else []
    for cause in distinct(look.why_no_groups for look in looks if look.why_no_groups)[:1]:
        yield f"some ranks' collectives could not be read, so stacks stood in: {printable(cause)}"
    ended = [each for each in job.members if each.ended_ns and not is_death(each.history.ending)]
    if ended and not any(is_death(each.history.ending) for each in job.members):
        how = describe_ending(ended[0].history.ending, is_plural=len(ended) > 1)
        yield f"{names_of(ended)} {how} {format_ns(ended[0].taken_ns - ended[0].ended_ns)} ago"


def _state(process: Process, standstill: Standstill | None, dead: set[str]) -> str:
    if process.ended_ns:
        return "died" if is_death(process.history.ending) or process.name in dead else "exited"
    if standstill and not process.history.is_running:
        return "hung" if standstill.finding.kind == "hang" else "paused"
    return "running" if process.history.pace.runs else "unknown"


def _source(process: Process, state: str, origin_ns: int) -> SourceReport:
    history, pace = process.history, process.history.pace
    return SourceReport(
        name=process.name,
        host=process.host,
        rank=process.rank,
        clock_bound_ns=process.clock_bound_ns,
        events=0,
        step_count=pace.steps,
        step_ms=pace.step_ms,
        step_deviation_ms=pace.deviation_ms,
        compute_ms=None,
        wait_ms=None,
        rest_ms=None,
        excess_ms=None,
        steps=[],
        costs=[],
        activity=None,
        history=HistoryReport(
            state=state,
            step=history.step,
            memory_bytes=history.memory_bytes,
            loader_ms=pace.loader_ms,
            gc_ms=pace.gc_ms,
            compile_ms=pace.compile_ms,
            step_times=[(round((at_ns - origin_ns) / 1e6, 1), ms) for at_ns, ms in pace.points()],
        ),
    )
