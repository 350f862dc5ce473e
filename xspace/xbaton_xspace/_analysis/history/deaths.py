"""Finding the process that went first, among the many that one death takes with it."""

import re
from collections.abc import Sequence

from xbaton_core.history.endings import describe_ending, is_death, is_normal, was_asked
from xbaton_core.text import format_bytes, format_ns
from xbaton_xspace._analysis.history.hangs import MIN_WATCHDOG_NS, Standstill
from xbaton_xspace._analysis.history.jobs import (
    Job,
    Process,
    agree,
    describe_ranks,
    names_of,
    ranks_of,
)
from xbaton_xspace._analysis.report import Finding, Place

_S = 10**9
# What a rank raises when it has lost a peer.
_LOST_PEER = re.compile(
    r"(?i)connection (closed|reset) by (remote )?peer|Dist(Backend|Network)Error|ncclRemoteError"
    r"|gloo.*(failed|error|timed out)|coordination service"
)
_TOGETHER_NS = _S // 50
# A killed process's end shows only once the kernel has freed its memory.
_KILL_LAG_NS = _S
_ABORT = -6


def find_death(job: Job, standstill: Standstill | None, resumed_ns: int | None) -> Finding | None:
    """Return the finding, unless the job ended as asked, or only because it was hanging.

    `resumed_ns` is when a later job began to make steps, if one did.
    """
    ended = sorted((each for each in job.members if each.ended_ns), key=lambda each: each.ended_ns)
    live = [each for each in job.members if not each.ended_ns]
    has_deaths = any(is_death(each.history.ending) for each in ended)
    is_missed = bool(standstill and live and any(was_asked(each.history.ending) for each in ended))
    if not (has_deaths or is_missed):
        return None
    first = _first_to_go(ended)
    if standstill and _ended_by_hang(first or ended[:1], standstill):
        return None
    skippers = [each for each in job.members if each.history.skipped_step is not None]
    if (
        first
        and first[0].history.ending.status == _ABORT
        and 0 < len(skippers) <= len(job.members) / 2
    ):
        return _skipped(first[0], skippers, resumed_ns)
    if not first:
        return _lost_peer(job, ended, resumed_ns)
    lead, at_fault = first[0], set(first)
    rest, where = [each for each in ended if each not in at_fault], list(lead.history.last_places)
    text = f"{names_of(first)} {_how(first)}{_in_step(lead)}{_circumstances(lead, where)}"
    if is_normal(lead.history.ending):
        text += ", while the others still needed it"
    if rest:
        gap_ns = max(abs(it.ended_ns - lead.ended_ns) + _clock_error_ns(it, lead) for it in rest)
        text += f"; {ranks_of(rest)} ended within {format_ns(gap_ns)} of that"
    if standstill and standstill.waiting and live:
        waiting = [each.process for each in standstill.waiting]
        text += f"; {ranks_of(waiting)} {agree(waiting, 'waits', 'wait')} for it"
    cost_ms = _lost_ms(lead, resumed_ns)
    steps = [lead.history.step] if lead.history.steps_seen else []
    return Finding(
        "died", [each.name for each in first], cost_ms, steps, where, f"{text}.", _advice(lead)
    )


def _first_to_go(ended: Sequence[Process]) -> list[Process]:
    """Return those that ended of their own accord, and before all others that did."""

    def order_ns(each: Process) -> int:
        ending = each.history.ending
        is_killed = not ending.is_orderly and ending.status != _ABORT and not was_asked(ending)
        return each.ended_ns - _KILL_LAG_NS * is_killed

    own = [each for each in ended if not _LOST_PEER.search(each.history.ending.exception)]
    dead = [each for each in ended if is_death(each.history.ending)]
    # A launcher ends the rest after a death. And in a healthy job, some ranks finish before others.
    if dead:
        limit_ns = dead[0].ended_ns + dead[0].clock_bound_ns + _TOGETHER_NS
        last_step = max(each.history.step for each in dead)
        is_victim = dead[0] not in own
        own = [
            each
            for each in own
            if is_death(each.history.ending)
            or (
                each.ended_ns <= limit_ns
                and (was_asked(each.history.ending) or is_victim)
                and each.history.step <= last_step + 1
            )
        ]
    if not own:
        return []
    lead = min(own, key=order_ns)
    return [
        each
        for each in own
        if order_ns(each) - order_ns(lead) <= _TOGETHER_NS + _clock_error_ns(each, lead)
        and describe_ending(each.history.ending) == describe_ending(lead.history.ending)
    ]


def _clock_error_ns(one: Process, other: Process) -> int:
    return 0 if one.host == other.host else one.clock_bound_ns + other.clock_bound_ns


def _ended_by_hang(first: Sequence[Process], standstill: Standstill) -> bool:
    is_long = first[0].ended_ns - standstill.start_ns >= MIN_WATCHDOG_NS
    at_fault = {each.process for each in standstill.blame.culprits}
    died_at_fault = any(each in at_fault and is_death(each.history.ending) for each in first)
    return is_long and not died_at_fault and not first[0].history.ending.is_out_of_memory


def _skipped(aborted: Process, skippers: Sequence[Process], resumed_ns: int | None) -> Finding:
    step = skippers[0].history.skipped_step or 0
    text = (
        f"{names_of(skippers)} left out a collective in step {step}, so the ranks' collectives no "
        f"longer matched, and {aborted.name} {describe_ending(aborted.history.ending)}."
    )
    advice = "Look for a collective under a condition that differs between ranks."
    cost_ms = _lost_ms(aborted, resumed_ns)
    return Finding("died", [each.name for each in skippers], cost_ms, [step], [], text, advice)


def _lost_peer(job: Job, ended: Sequence[Process], resumed_ns: int | None) -> Finding:
    lead = ended[0]
    text = f"{ranks_of(ended)} ended after losing a peer{_in_step(lead)}"
    text += f", and nothing is known of {describe_ranks(job.absent)}" if job.absent else ""
    text += f"; the first, {lead.name}, {describe_ending(lead.history.ending)}."
    advice = "Check whether those hosts are up." if job.absent else "Check the network."
    sources = [f"rank{rank}" for rank in job.absent] if len(job.absent) == 1 else []
    cost_ms = _lost_ms(lead, resumed_ns)
    return Finding("died", sources, cost_ms, [lead.history.step], [], text, advice)


def _lost_ms(process: Process, resumed_ns: int | None) -> float:
    return round(max(0, (resumed_ns or process.taken_ns) - process.ended_ns) / 1e6, 1)


def _how(first: Sequence[Process]) -> str:
    return describe_ending(first[0].history.ending, is_plural=len(first) > 1)


def _in_step(process: Process) -> str:
    return f" in step {process.history.step}" if process.history.steps_seen else ""


def _circumstances(process: Process, where: Sequence[Place]) -> str:
    text = f", in {where[0]}" if where else ""
    size_bytes = process.history.memory_bytes
    if size_bytes is not None and not process.history.ending.is_orderly:
        text += f", with {format_bytes(size_bytes)} of memory at the last reading"
    return text


def _advice(process: Process) -> str:
    ending = process.history.ending
    if ending.is_out_of_memory or "OutOfMemory" in ending.exception:
        return "Give it more memory or a smaller batch, or find what grows."
    if is_normal(ending):
        return "Check that all ranks get the same number of batches."
    if ending.is_orderly:
        return "Read that process's log. Any other rank's errors only follow from it."
    return "Look in its host's `dmesg` and the scheduler's log for who killed it, or for a crash."
