"""Building the report on the histories of a diagnosis, or on flight-recorder dumps."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import median, pstdev

from xbaton_core.history.endings import describe_ending, is_death
from xbaton_core.history.trends import WARM_UP_STEPS
from xbaton_core.text import distinct, format_ns, plural, printable
from xbaton_protos.history_pb2 import History
from xbaton_xspace._analysis.history.balance import describe_uneven_waiting
from xbaton_xspace._analysis.history.deaths import find_death
from xbaton_xspace._analysis.history.drifts import find_job_slowdown, find_memory_growth
from xbaton_xspace._analysis.history.hangs import Standstill, find_standstill, see_now
from xbaton_xspace._analysis.history.hosts import Hosts
from xbaton_xspace._analysis.history.jobs import (
    Job,
    Process,
    agree,
    describe_ranks,
    jobs_of,
    names_of,
)
from xbaton_xspace._analysis.history.sightings import grouped
from xbaton_xspace._analysis.history.stalls import find_stalls
from xbaton_xspace._analysis.report import Finding, HistoryReport, Report, SourceReport, Verdict

_NO_STEPS = (
    "until a job counts steps, only its death starts a trigger; one without a PyTorch optimizer, "
    "Keras's fit or JAX's StepTraceAnnotation needs to call xbaton_agent.step()"
)
_ENDS_THE_JOB = ("died", "hang")
# What a kind of finding that has cost no time yet is taken to cost, for their order.
_LEAK_RANK_MS = 10_000
_TOTAL_POINTS, _MIN_POINTS, _MAX_POINTS = 50_000, 20, 300


@dataclass(frozen=True, slots=True)
class NamedHistory:
    name: str
    host: str | None
    clock_bound_ns: int
    history: History


def diagnose(histories: Sequence[NamedHistory], missing: Sequence[str] = ()) -> Report:
    """`missing` has one sentence for each expected source that is absent."""
    processes = [
        Process(
            each.name,
            each.history.process,
            each.host,
            each.history.taken_at_ns,
            each.clock_bound_ns,
        )
        for each in histories
        if each.history.HasField("process")
    ]
    hosts = Hosts(
        {each.host: each.history.host for each in histories if each.history.HasField("host")},
        processes,
    )
    findings, notes, stacks = hosts.slow_devices(), hosts.notes(), []
    bygone: list[Finding] = []
    states: dict[Process, str] = {}
    jobs = jobs_of(processes)
    for job in jobs:
        standstill = find_standstill(job, hosts.dead_links)
        stalls, excused = find_stalls(job)
        found = [*_endings(job, standstill), *stalls, *filter(None, [find_job_slowdown(job)])]
        found += find_memory_growth(job, hosts.gpu_memory(job))
        if _is_succeeded(job, jobs):
            bygone += (replace(each, text=f"In an earlier job: {each.text}") for each in found)
        else:
            findings += found
        notes += [*_notes(job, standstill), *excused]
        if not all(each.ended_ns for each in job.members):
            seen = standstill.sightings if standstill else list(map(see_now, job.members))
            stacks += grouped(
                seen, set(standstill.waiting) if standstill else {s for s in seen if s.waits_in}
            )
        dead = {name for each in found if each.kind == "died" for name in each.sources}
        states |= {each: _state(each, standstill, dead) for each in job.members}
    findings = _worst_first(findings, bygone)
    verdict, headline = _conclude(findings, jobs, missing)
    if verdict == "healthy" and any(job.members[1:] for job in jobs):
        notes.append("a rank that has always been a little slow shows only in `xbaton capture`")
    origin_ns = min((each.history.start_at_ns for each in histories), default=None)
    points = min(_MAX_POINTS, max(_MIN_POINTS, _TOTAL_POINTS // (len(processes) or 1)))
    sources = [_source(each, state, origin_ns or 0, points) for each, state in states.items()]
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


def _endings(job: Job, standstill: Standstill | None) -> Iterator[Finding]:
    if death := find_death(job, standstill):
        yield death
    elif standstill and not _is_farewell(job, standstill):
        yield standstill.finding


def _is_farewell(job: Job, standstill: Standstill) -> bool:
    """Whether the pause was only the job's work after its last step, such as saving its model."""
    endings = [each.history.ending for each in job.members]
    has_finished = all(each.at_ns and not each.exception and each.is_orderly for each in endings)
    return has_finished or (all(each.at_ns for each in endings) and standstill.is_usual)


def _is_succeeded(job: Job, jobs: Sequence[Job]) -> bool:
    """Whether the job has ended, and another has since begun to make steps."""
    ends_ns = [each.ended_ns for each in job.members]
    histories = (each.history for other in jobs for each in other.members)
    return all(ends_ns) and any(h.attached_at_ns > max(ends_ns) and h.runs for h in histories)


def _worst_first(present: Sequence[Finding], bygone: Sequence[Finding]) -> list[Finding]:
    """What ended an earlier job comes first only if the present one has just its routine pauses."""

    def order(finding: Finding) -> tuple[bool, float]:
        return finding.kind not in _ENDS_THE_JOB, -_weight_ms(finding)

    if all(each.kind == "stall" and each.steps[1:] for each in present):
        return sorted([*present, *bygone], key=order)
    return [*sorted(present, key=order), *sorted(bygone, key=order)]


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
    stepping = [each for each in members if each.history.runs]
    counts = (sum(run.count for run in each.history.runs) for each in stepping)
    steps = max(counts, default=0)
    if not members:
        return "unknown", "Cannot tell: no process gave a history."
    if stepless := [each for each in members if each not in stepping and not each.ended_ns]:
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
    runs = max((each.history.runs for each in stepping), key=len)
    pace = format_ns(round(median(run.median_ns for run in runs)))
    span = format_ns(runs[-1].end_at_ns - runs[0].start_at_ns)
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
    if standstill and not see_now(process).is_running:
        return "hung" if standstill.finding.kind == "hang" else "paused"
    return "running" if process.history.runs else "unknown"


def _source(process: Process, state: str, origin_ns: int, points: int) -> SourceReport:
    history, runs = process.history, process.history.runs
    count = sum(run.count for run in runs)

    def mean_ms(totals_ns: Iterable[int]) -> float | None:
        return round(sum(totals_ns) / count / 1e6, 4) if count else None

    longest = sorted(history.steps, key=lambda each: each.median_ns)[-points // 4 :]
    shown = sorted(
        [*runs[:: len(runs) // (points * 3 // 4) + 1], *longest], key=lambda s: s.start_at_ns
    )
    latest_ms = [each.median_ns / 1e6 for each in history.steps]
    return replace(
        SourceReport.without_steps(process.name, process.rank),
        host=process.host,
        clock_bound_ns=process.clock_bound_ns,
        step_count=count,
        step_ms=mean_ms(run.end_at_ns - run.start_at_ns for run in runs),
        step_deviation_ms=round(pstdev(latest_ms), 4) if latest_ms else None,
        history=HistoryReport(
            state=state,
            step=history.step,
            memory_bytes=history.samples[-1].memory_bytes if history.samples else None,
            loader_ms=mean_ms(run.loader_ns for run in runs),
            gc_ms=mean_ms(run.gc_ns for run in runs),
            compile_ms=mean_ms(run.compile_ns for run in runs),
            step_times=[
                (round((each.start_at_ns - origin_ns) / 1e6, 1), round(each.median_ns / 1e6, 3))
                for each in shown
            ],
        ),
    )
