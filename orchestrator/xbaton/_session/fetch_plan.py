"""Deciding what becomes of each trace that is ready: summarised first, fetched, or left.

In a large session the findings should not wait for every byte to reach the coordinator. So each
agent first sends summaries, and the analysis runs as soon as it has a summary or a trace of every
source. A small session is quicker without: its traces arrive before a summary could be made.
"""

from collections.abc import Iterable
from enum import Enum, auto

from xbaton._model.manifest import FetchMode, HostKind, Manifest, SourceRecord
from xbaton._session.host import Host, Phase, SourceState
from xbaton._session.timing import S, Timing
from xbaton_core.problems import Code, Problem, problem

# Fetching a trace, however small, takes as long as moving this many more bytes.
_OVERHEAD_BYTES = 500_000
# One coordinator gathers this much in about a second, and this much in half a minute.
_WORTH_SUMMARIES_BYTES, _TAKES_LONG_BYTES = 150 * 10**6, 4500 * 10**6
# Under a closer deadline, the time for summaries could cost traces that would have arrived.
_MIN_SPARE_MS = 300_000
# Transfers that take long anyway wait this long at most for the findings, which they would delay.
_HEAD_START_NS = 20 * S


class Action(Enum):
    SUMMARISE = auto()
    FETCH = auto()
    LEAVE = auto()
    WAIT = auto()


class FetchPlan:
    def __init__(self, manifest: Manifest, timing: Timing) -> None:
        self._mode = manifest.policy.fetch
        self._chosen = None if manifest.chosen is None else set(manifest.chosen)
        self._needs_report = not manifest.report_file
        is_hurried = 0 < timing.limit_ms < timing.window_ms + _MIN_SPARE_MS
        self._may_detour = not (is_hurried or manifest.stored_sources)
        self._awaited: set[str] | None = None
        """The addresses of the hosts that the analysis waits for. None until a summary is asked."""
        self.is_analysing = False
        self.held_until_ns: int | None = None
        """While this is set, traces that have a summary are not fetched."""
        self.expected_sources = self._expected_bytes = 0

    @property
    def fetches_all(self) -> bool:
        return self._mode is FetchMode.ALL

    def stays(self, source: SourceRecord) -> bool:
        """Whether it is decided that a trace, which the report covers, is not to be fetched."""
        return source.in_report and self._chosen is not None and source.name not in self._chosen

    def estimate(self, host: Host, host_count: int) -> list[Problem]:
        """Raise the estimate of the session's size, supposing that all hosts are like this one.

        Return a note if that has just shown that fetching everything will take long.
        """
        earlier_bytes = self._cost_bytes
        offers = [each.offer for each in host.sources.values() if each.offer]
        size_bytes = sum(each.size_bytes + each.kineto_bytes for each in offers)
        count = len(host.sources) * host_count
        self.expected_sources = max(self.expected_sources, count)
        self._expected_bytes = max(self._expected_bytes, size_bytes * count // max(1, len(offers)))
        if not (self.fetches_all and earlier_bytes < _TAKES_LONG_BYTES <= self._cost_bytes):
            return []
        size = {"count": self.expected_sources, "total_bytes": self._expected_bytes}
        return [problem(Code.FETCHING_TAKES_LONG, **size)]

    def action_for(self, host: Host, source: SourceState) -> Action:
        if not source.offer or source.has_ended or source.summarising or source.fetching:
            return Action.WAIT
        if self.stays(source.record):
            return Action.LEAVE
        if source.summary is None and host.kind is HostKind.AGENT and self._wants_summaries:
            return Action.SUMMARISE
        if self.fetches_all or not source.is_summarised:
            return Action.WAIT if self.held_until_ns and source.is_summarised else Action.FETCH
        if self._chosen is not None:
            return Action.FETCH if source.record.name in self._chosen else Action.LEAVE
        return Action.LEAVE if self._mode is FetchMode.NONE else Action.WAIT

    def await_hosts(self, hosts: Iterable[Host], now_ns: int) -> None:
        """Call this when a summary is asked for, since an analysis must then follow."""
        if self._awaited is None:
            self._awaited = {host.address for host in hosts if not _is_analysable(host)}
            if self.fetches_all and self._cost_bytes >= _TAKES_LONG_BYTES:
                self.held_until_ns = now_ns + _HEAD_START_NS

    def end_hold_if_due(self, now_ns: int) -> bool:
        is_due = self.held_until_ns is not None and now_ns >= self.held_until_ns
        self.held_until_ns = None if is_due else self.held_until_ns
        return is_due

    def start_analysis_if_due(self, changed: Iterable[Host]) -> bool:
        """Return True once, when every source has a summary, a trace or an error."""
        if self._awaited is None or not self._needs_report:
            return False
        self._awaited.difference_update(host.address for host in changed if _is_analysable(host))
        if self._awaited:
            return False
        self._needs_report, self.is_analysing = False, True
        return True

    def end_analysis(self, suspects: Iterable[str]) -> list[str] | None:
        """Return the names of the sources to fetch, or None for all."""
        self.is_analysing, self.held_until_ns = False, None
        if self._chosen is None and not self.fetches_all:
            self._chosen = set(suspects if self._mode is FetchMode.SUSPECTS else ())
        return None if self._chosen is None else sorted(self._chosen)

    def give_up(self) -> bool:
        """Wait for no analysis. Return whether one was to come."""
        was_due = self.is_analysing or (self._awaited is not None and self._needs_report)
        self._needs_report = self.is_analysing = False
        return was_due

    @property
    def _cost_bytes(self) -> int:
        return self._expected_bytes + self.expected_sources * _OVERHEAD_BYTES

    @property
    def _wants_summaries(self) -> bool:
        is_quicker = self._may_detour and self._cost_bytes >= _WORTH_SUMMARIES_BYTES
        return self._needs_report and (is_quicker or not self.fetches_all)


def _is_analysable(host: Host) -> bool:
    known = (each.has_ended or each.is_summarised for each in host.sources.values())
    return host.phase is Phase.DONE or (host.reported_all and all(known))
