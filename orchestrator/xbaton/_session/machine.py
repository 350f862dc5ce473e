"""A session's logic: events and the time go in, and instructions come out.

    waiting -> connecting -> ready -> recording -> gathering -> done

Every host is prepared before a start is chosen, and every clock is measured again before any trace
moves, since bulk transfers would spoil the measurement. A host can drop to `done` from any phase,
and none can hold the others up past a deadline. `fetch_plan` decides what is gathered.
"""

from collections import Counter
from typing import Self, assert_never

from xbaton._model.manifest import HostKind, Manifest, SourceRecord, State, Summary
from xbaton._model.problem_records import Severity
from xbaton._model.selection import matches
from xbaton._session import events as ev
from xbaton._session.budget import Overrun, early_end_warning
from xbaton._session.clocks import Correction, correct
from xbaton._session.fetch_plan import Action, FetchPlan
from xbaton._session.host import Host, Phase, SourceState
from xbaton._session.host_index import HostIndex
from xbaton._session.kineto_ranks import give_kineto_ranks, lacks_kineto_rank
from xbaton._session.orders import order_fetch, order_summaries
from xbaton._session.outcome import compare_peers, judge, ranks_elsewhere
from xbaton._session.steps import first_step, next_poll_ns, why_no_steps
from xbaton._session.timing import FRESH_NS, MS, STALL_NS, S, Timing, lead_ns, save_allowance_ns
from xbaton_core.budget import is_earlier_end
from xbaton_core.clock.offsets import MAX_DRIFT_PPM
from xbaton_core.failpoints import failpoint
from xbaton_core.problems import Code, Problem, problem
from xbaton_core.status import Status
from xbaton_core.text import Names, distinct, file_safe

_PREPARING = (Phase.WAITING, Phase.CONNECTING)
_UNDER_WAY = (Phase.RECORDING, Phase.GATHERING)
_RETRY_NS = 250 * MS
_WIND_UP_NS = 20 * S
# How long transfers wait for the last agent's clock to be measured.
_QUIET_NS, _QUIET_FOR_EACH_NS = 1 * S, 3 * MS


class SessionMachine:
    def __init__(self, manifest: Manifest, timing: Timing) -> None:
        """Begin the session that a pending manifest describes."""
        self.id = manifest.id
        self.timing = timing
        self.hosts = HostIndex(Host.awaited(host, timing.prepare_ns) for host in manifest.hosts)
        self._manifest = manifest.model_copy(update={"hosts": []}).model_copy(deep=True)
        self._plan = FetchPlan(manifest, timing)
        self.policy = manifest.policy
        self._source_names = Names(s.name for host in manifest.hosts for s in host.sources)
        self._deadline_ns: int | None = None
        """Set only by max_session_duration_ms."""
        self._last_progress_ns = 0
        self._orders_due_ns = 0
        """Orders to record that go out after this may make their hosts late."""
        self._handover_ns = self._slowest_round_trip_ns = 0
        self._stop_asked = False
        self._overrun: Overrun | None = None
        self._refreshed = False
        self._transfers_open = False
        self._retry_busy_until_ns = 0
        self._instructions: list[ev.Instruction] = []
        self.is_finished = False

    @classmethod
    def resumed(cls, manifest: Manifest, timing: Timing, now_ns: int, bound_ns: int = 0) -> Self:
        """Take over a session that was armed, to fetch whatever its agents still hold.

        Our clock is within `bound_ns` of the one that the earlier coordinator followed.
        """
        session = cls(manifest.model_copy(update={"state": State.RUNNING}), timing)
        session._manifest.replace_records(manifest.records(Severity.WARNING))
        session._handover_ns = manifest.own_clock_bound_ns + bound_ns
        start_ns, stop_ns = session.window
        session._deadline_ns = timing.deadline_ns(max(now_ns, start_ns))
        session._last_progress_ns = now_ns
        session._stop_asked = stop_ns < start_ns + timing.window_ms * MS
        left = (each for each in manifest.sources if each.left_on_agent)
        staying = {each.name for each in left if session._plan.stays(each)}
        session.hosts = HostIndex(Host.restored(host, staying) for host in manifest.hosts)
        for record, host in zip(manifest.hosts, session.hosts.values(), strict=True):
            if host.phase is Phase.RECORDING and host.kind is HostKind.SERVER:
                host.fail(Status.LOST, problem(Code.LOST_WITH_COORDINATOR))
            elif host.phase is Phase.RECORDING:
                session._order_to_record(host)
            if host.phase is Phase.DONE or any(source.has_trace for source in record.sources):
                session._correction_for(host, now_ns)
        return session

    @property
    def start_ns(self) -> int | None:
        return self._manifest.start_ns

    @property
    def stop_ns(self) -> int | None:
        return self._manifest.stop_ns

    @property
    def window(self) -> tuple[int, int]:
        if self.start_ns is None or self.stop_ns is None:
            raise AssertionError("the session has no window before it is armed")
        return self.start_ns, self.stop_ns

    @property
    def steps(self) -> range:
        first = self._manifest.first_step or 0
        return range(first, first + self.policy.steps)

    @property
    def records(self) -> list[SourceRecord]:
        return [source.record for host in self.hosts.values() for source in host.sources.values()]

    @property
    def summary(self) -> Summary | None:
        return self._manifest.summary

    @property
    def notes(self) -> list[Problem]:
        return [record.problem for record in self._manifest.records(Severity.NOTE)]

    def manifest(self) -> Manifest:
        hosts = [host.record() for host in self.hosts.values()]
        return self._manifest.model_copy(deep=True).model_copy(update={"hosts": hosts})

    def handle(self, event: ev.Event, now_ns: int) -> list[ev.Instruction]:
        if self.is_finished:
            return []
        changed: list[Host] = []
        match event:
            case ev.Tick():
                pass
            case ev.StopRequested():
                self._stop(now_ns)
            case ev.AbandonRequested():
                self._give_up(Status.LOST, Code.ABANDONED, now_ns)
                self._stop(now_ns)
            case ev.Analysed() | ev.AnalysisFailed():
                self._end_analysis(event, now_ns)
                changed = self.hosts.of(Phase.GATHERING)
            case _:
                # Ignore a host that has ended, or was dropped as a duplicate.
                if (host := self.hosts.get(event.address)) and host.phase is not Phase.DONE:
                    self._handle_host_event(host, event, now_ns)
                    changed = [host]
        if self.start_ns is None:
            self._advance_preparing(now_ns)
        else:
            self._advance_gathering(changed, now_ns)
        if self.hosts.count(Phase.DONE) == len(self.hosts) and not self._plan.is_analysing:
            self._finish()
        instructions, self._instructions = self._instructions, []
        return instructions

    def next_tick_ns(self) -> int | None:
        """When to send a Tick, if nothing else has happened by then."""
        if self.start_ns is None:
            waiting = self.hosts.first(Phase.WAITING)
            instants = [self._prepare_deadline_ns(), waiting.due_ns if waiting else None]
        else:
            quiet_until_ns = None if self._transfers_open else self._quiet_until_ns()
            instants = [self._give_up_at_ns(), quiet_until_ns, self._plan.held_until_ns]
        return min((instant for instant in instants if instant is not None), default=None)

    def expect_busy_hosts(self) -> None:
        """Give busy hosts a little time: they are winding up a session that was abandoned."""
        self._retry_busy_until_ns = self.timing.prepare_ns + _WIND_UP_NS

    def postpone_if_late(self, now_ns: int, save_ns: int) -> bool:
        """Move the start if saving it, which took `save_ns`, has left no time for the orders.

        Call this only before any order to record has gone out. A moved start must be saved again.
        """
        if now_ns <= self._orders_due_ns or self._stop_asked or self.is_finished:
            return False
        hosts = self.hosts.of(Phase.RECORDING)
        lead = self._lead_for(len(hosts))
        self._transfers_open = False
        self._set_start(hosts, now_ns + 2 * save_ns + lead)
        return True

    def _handle_host_event(self, host: Host, event: ev.HostEvent, now_ns: int) -> None:
        match event:
            case ev.Prepared():
                self._prepared(host, event, now_ns)
            case ev.HostFailed() if self._may_retry(host, event.status, now_ns):
                host.failure, host.before = (event.status, event.cause), None
                self._retry(host, now_ns)
            case ev.HostFailed():
                self._fail(host, event.status, event.cause, now_ns)
            case ev.WindowClosed():
                self._window_closed(host, event, now_ns)
            case ev.Reported():
                self._reported(host, event)
            case ev.BudgetReached():
                self._end_early(host, event)
            case ev.Summarised():
                self._summarised(host, event, now_ns)
            case ev.Stored():
                self._stored(host, event, now_ns)
            case ev.FetchFailed():
                host.sources[event.key].fail(event.status, event.cause)
            case _:
                assert_never(event)

    def _prepared(self, host: Host, event: ev.Prepared, now_ns: int) -> None:
        host.name, host.kind, host.instance = event.name or host.name, event.kind, event.instance
        host.before, host.expected, host.failure = event.clock, event.sources, None
        host.warnings = list(event.warnings)
        self._slowest_round_trip_ns = max(self._slowest_round_trip_ns, host.round_trip_ns)
        may_wait = now_ns < self.timing.wait_until_ns
        if may_wait and host.awaits_job(with_steps=bool(self.policy.steps)):
            self._retry(host, now_ns)
        else:
            host.move_to(Phase.READY)

    def _window_closed(self, host: Host, event: ev.WindowClosed, now_ns: int) -> None:
        host.move_to(Phase.GATHERING)
        if host.correction is None:  # Otherwise stored files already use that correction.
            host.before = event.clock_before or host.before
            host.after = event.clock and event.clock.widened(self._handover_ns)
            self._correction_for(host, now_ns)

    def _reported(self, host: Host, event: ev.Reported) -> None:
        for news in event.sources:
            self._source(host, news).apply_update(news)
        host.warnings = distinct([*host.warnings, *event.warnings])
        host.reported_all = event.finished

    def _summarised(self, host: Host, event: ev.Summarised, now_ns: int) -> None:
        self._last_progress_ns = now_ns
        for key, result in event.results.items():
            source = host.sources[key]
            source.summarising, source.summary = False, result
            if isinstance(result, Problem) and not self._plan.fetches_all:
                host.warnings = distinct(
                    [*host.warnings, problem(Code.NOT_SUMMARISED, cause=result)]
                )

    def _end_analysis(self, event: ev.Analysed | ev.AnalysisFailed, now_ns: int) -> None:
        manifest, self._last_progress_ns = self._manifest, now_ns
        if isinstance(event, ev.AnalysisFailed):
            self._plan.end_analysis(())
            if not self._plan.fetches_all:  # Otherwise the traces are analysed once they are here.
                manifest.report(Severity.ERROR, problem(Code.NOT_ANALYSED, cause=event.cause))
            return
        manifest.summary, manifest.report_file = event.summary, event.report_file
        wanted, patterns = list(event.suspects), self.policy.merge_only
        for host in self.hosts.values():
            for source in host.sources.values():
                source.record.in_report = source.is_summarised or bool(source.record.file)
                if patterns and matches(patterns, source.record.name, host.name, host.address):
                    wanted.append(source.record.name)
        manifest.chosen = self._plan.end_analysis(wanted)
        self._instructions.append(ev.Save())

    def _stored(self, host: Host, event: ev.Stored, now_ns: int) -> None:
        self._last_progress_ns = now_ns
        source = host.sources[event.key]
        source.store(event, self._correction_for(host, now_ns).offset_ns)
        self._compare_with_request(source)
        if host.kind is HostKind.SERVER:  # A bare server's trace cannot be fetched again.
            self._instructions.append(ev.Save())

    def _compare_with_request(self, source: SourceState) -> None:
        start_ns, stop_ns = self.window
        # If a budget ended the window, one warning on the session says so for all sources.
        if self.policy.steps:
            source.compare_with_steps(1 if self._overrun else self.policy.steps)
        elif not self.policy.since_ms:
            has_set_end = not (self.timing.is_open_ended or self._overrun)
            source.compare_with_window(start_ns, stop_ns if has_set_end else None)

    def _end_early(self, host: Host, event: ev.BudgetReached) -> None:
        known = self._overrun
        if is_earlier_end(event.end_step, known.end_step if known else None):
            name = host.sources[event.key].record.name if event.key in host.sources else host.name
            # A source without steps proposes 0, and another then picks the step. Name the first.
            cause = known.source if known and not known.end_step else name
            self._overrun = Overrun(cause, event.end_step)
            self._instructions.append(ev.EndAtStep(event.end_step))

    def _may_retry(self, host: Host, status: Status, now_ns: int) -> bool:
        until_ns = {
            Status.UNREACHABLE: self.timing.wait_until_ns,
            Status.BUSY: self._retry_busy_until_ns,
        }
        return host.phase is Phase.CONNECTING and now_ns < until_ns.get(status, 0)

    def _retry(self, host: Host, now_ns: int) -> None:
        host.move_to(Phase.WAITING)
        host.due_ns = now_ns + _RETRY_NS

    def _advance_preparing(self, now_ns: int) -> None:
        deadline_ns = self._prepare_deadline_ns()
        if deadline_ns is not None and now_ns >= deadline_ns:
            for host in self.hosts.of(*_PREPARING):
                if host.before and host.phase is Phase.WAITING:
                    host.move_to(Phase.READY)
                else:
                    too_late = Status.TIMED_OUT, problem(Code.NOT_READY_IN_TIME)
                    self._fail(host, *(host.failure or too_late), now_ns)
        # Every retry waits equally long, so the host that has waited longest is due first.
        while (due := self.hosts.first(Phase.WAITING)) and now_ns >= due.due_ns:
            self._prepare(due, now_ns)
        if self.hosts.count(*_PREPARING):
            return
        # Hosts that answered early in a long wait have drifted since, and their jobs may have gone.
        ready = self.hosts.of(Phase.READY)
        stale = [host for host in ready if host.before and now_ns - host.before.taken_ns > FRESH_NS]
        if due_ns := next_poll_ns(ready, self.policy, self.timing, now_ns):
            for host in ready:
                host.move_to(Phase.WAITING)
                host.due_ns = due_ns
        elif stale and not self._refreshed and (deadline_ns is None or now_ns + S < deadline_ns):
            self._refreshed = True
            for host in stale:
                self._prepare(host, now_ns)
        else:
            self._arm(now_ns)

    def _prepare(self, host: Host, now_ns: int) -> None:
        host.asked_ns = now_ns
        host.move_to(Phase.CONNECTING)
        self._instructions.append(ev.Prepare(host.address))

    def _prepare_deadline_ns(self) -> int | None:
        """When to give up on unprepared hosts, so as to keep a start that the user has fixed."""
        fixed_ns = self.timing.start_timestamp_ns
        return fixed_ns - self._lead_ns() if fixed_ns and self.hosts.count(Phase.READY) else None

    def _lead_ns(self) -> int:
        return self._lead_for(self.hosts.count(Phase.READY))

    def _lead_for(self, hosts: int) -> int:
        return lead_ns(hosts, self._slowest_round_trip_ns, is_diagnosis=bool(self.policy.since_ms))

    def _arm(self, now_ns: int) -> None:
        failpoint("session.choose_start")
        self._drop_duplicate_agents()
        self._name_hosts()
        if not (ready := self.hosts.of(Phase.READY)):
            return
        if (able := sum(host.can_record for host in ready)) < self.policy.min_hosts:
            counts = {"count": able, "asked": len(self.hosts), "minimum": self.policy.min_hosts}
            self._cancel_start(problem(Code.TOO_FEW_READY, **counts), Code.OTHERS_NOT_READY, now_ns)
            return
        if self.policy.steps and (why := why_no_steps(ready, self.policy, self.timing, now_ns)):
            self._cancel_start(*why, now_ns)
            return
        self._set_start(ready, self.timing.start_ns(now_ns, self._lead_ns()))
        self._instructions.append(ev.Save())
        for host in ready:
            host.move_to(Phase.RECORDING)
            host.was_armed = True
            self._order_to_record(host)

    def _set_start(self, hosts: list[Host], start_ns: int) -> None:
        manifest = self._manifest
        manifest.state, manifest.start_ns = State.RUNNING, start_ns
        manifest.stop_ns = start_ns + self.timing.window_ms * MS
        self._deadline_ns = self.timing.deadline_ns(start_ns)
        lead = self._lead_for(len(hosts))
        self._orders_due_ns = start_ns - lead + save_allowance_ns(len(hosts))
        kept = (r for r in manifest.records() if not r.problem.has_code(Code.START_POSTPONED))
        manifest.replace_records(kept)
        if (late_ns := start_ns - (self.timing.start_timestamp_ns or start_ns)) > 10 * MS:
            manifest.warn(problem(Code.START_POSTPONED, late_ns=late_ns))
        if self.policy.steps:
            manifest.first_step = first_step(hosts, self.policy, start_ns)
        for host in hosts:
            for news in host.expected:
                if not news.is_tentative:
                    record = self._source(host, news).record
                    record.first_step = manifest.first_step if news.step else None

    def _cancel_start(self, error: Problem, for_hosts: Code, now_ns: int) -> None:
        self._manifest.report(Severity.ERROR, error)
        for host in self.hosts.of(Phase.READY):
            for news in host.expected:
                self._source(host, news).apply_update(news)
            self._fail(host, Status.EMPTY, problem(for_hosts), now_ns)

    def _order_to_record(self, host: Host) -> None:
        offset_ns = host.before.middle_ns if host.before and not self.policy.trust_clocks else 0
        self._instructions.append(ev.Record(host.address, offset_ns, host.round_trip_ns))

    def _drop_duplicate_agents(self) -> None:
        first: dict[str, Host] = {}
        for host in self.hosts.of(Phase.READY):
            if host.instance and (same := first.setdefault(host.instance, host)) is not host:
                same.warnings.append(problem(Code.DUPLICATE_ADDRESS, address=host.address))
                self.hosts.remove(host)
                self._instructions.append(ev.Drop(host.address))

    def _name_hosts(self) -> None:
        """Give each host a distinct name. Processes on one machine all report the same one."""
        names, uses = Names(), Counter(host.name.casefold() for host in self.hosts.values())
        for host in self.hosts.values():
            with_port = f"{host.name}-{host.address.rpartition(':')[2]}"
            host.name = names.claim(host.name if uses[host.name.casefold()] == 1 else with_port)

    def _source(self, host: Host, news: ev.SourceUpdate) -> SourceState:
        if news.key not in host.sources:
            wanted = file_safe(f"{host.name}-{news.suffix}" if news.suffix else host.name)
            name = self._source_names.claim(wanted)
            record = SourceRecord(name=name, key=news.key, kind=news.kind)
            host.sources[news.key] = SourceState(record)
            host.sources[news.key].identify(news)
        return host.sources[news.key]

    def _give_up_at_ns(self) -> int:
        return self._deadline_ns or max(self.window[1], self._last_progress_ns) + STALL_NS

    def _advance_gathering(self, changed: list[Host], now_ns: int) -> None:
        if now_ns >= self._give_up_at_ns():
            code = Code.DEADLINE_PASSED if self._deadline_ns else Code.STALLED
            self._give_up(Status.TIMED_OUT, code, now_ns, self.timing.limit_ms * MS or STALL_NS)
        if self._have_steps_ended():
            self._close_window(max(now_ns, self.window[0] + 1))
        if self._open_transfers_if_due(now_ns) or self._plan.end_hold_if_due(now_ns):
            changed = [*self.hosts.of(Phase.GATHERING), *changed]
        for host in (each for each in changed if each.phase is Phase.GATHERING):
            if self._transfers_open:
                self._move_traces(host, now_ns)
            if not host.reported_all:
                continue
            left = [source for source in host.sources.values() if not source.has_ended]
            if host.sources and not left:
                host.move_to(Phase.DONE)
            elif not any(source.offer for source in left):
                self._fail(host, Status.LOST, problem(Code.SOURCES_UNACCOUNTED), now_ns)
        if self._plan.start_analysis_if_due(changed):
            self._instructions.append(ev.Analyse())

    def _open_transfers_if_due(self, now_ns: int) -> bool:
        if self._transfers_open:
            return False
        measuring = any(host.kind is HostKind.AGENT for host in self.hosts.view(Phase.RECORDING))
        self._transfers_open = not measuring or now_ns >= self._quiet_until_ns()
        return self._transfers_open

    def _have_steps_ended(self) -> bool:
        """Whether the window ends at a step, and every host that counts steps has reached it."""
        recording = self.hosts.view(Phase.RECORDING)
        if self.policy.steps:
            return not any(host.counts_steps for host in recording)
        return self._overrun is not None and not any(host.has_steps for host in recording)

    def _quiet_until_ns(self) -> int:
        stop_ns, quiet_ns = self.window[1], max(_QUIET_NS, _QUIET_FOR_EACH_NS * len(self.hosts))
        if self._deadline_ns is None:
            return stop_ns + quiet_ns
        return stop_ns + min(quiet_ns, (self._deadline_ns - stop_ns) // 4)

    def _move_traces(self, host: Host, now_ns: int) -> None:
        plan, clock, to_summarise = self._plan, self._correction_for(host, now_ns), []
        self._manifest.report(Severity.NOTE, *plan.estimate(host, len(self.hosts)))
        for source in host.sources.values():
            match plan.action_for(host, source):
                case Action.SUMMARISE:
                    to_summarise.append(source)
                case Action.FETCH:
                    if lacks_kineto_rank(source.record):
                        give_kineto_ranks(self.records)
                    self._instructions.append(order_fetch(host, source, clock, self._origin_ns()))
                case Action.LEAVE:
                    source.leave(clock.offset_ns)
                    self._compare_with_request(source)
        if to_summarise:
            plan.await_hosts(self.hosts.values(), now_ns)
            times, count = (self._origin_ns(), self.window[1]), plan.expected_sources
            self._instructions.append(order_summaries(host, to_summarise, clock, times, count))

    def _origin_ns(self) -> int:
        """Return the timeline's zero. It precedes the start: XProf shows no event before zero."""
        if self._manifest.origin_ns is None:
            start_ns, stop_ns = self.window
            readings = [host.before.at(stop_ns) for host in self.hosts.values() if host.before]
            slack_ns = max(reading.distance_ns(reading.middle_ns) for reading in readings)
            first_ns = start_ns
            if since_ms := self.policy.since_ms:
                known_ns = min(host.history_start_ns for host in self.hosts.values() if host.before)
                first_ns = min(start_ns, max(start_ns - since_ms * MS, known_ns))
                slack_ns += (start_ns - first_ns) * MAX_DRIFT_PPM // 10**6
            self._manifest.origin_ns = first_ns - (slack_ns // MS + 2) * MS
        return self._manifest.origin_ns

    def _correction_for(self, host: Host, now_ns: int) -> Correction:
        if host.correction is None and host.before:
            start_ns, stop_ns = self.window if self.start_ns else (now_ns, now_ns)
            # A host that has closed its window or is lost records nothing after now.
            # A host that records whole steps may have run past the window, until it closed its own.
            closed_ns = host.after.taken_ns if host.after else now_ns
            stop_ns = max(start_ns, closed_ns if host.has_steps else min(stop_ns, now_ns))
            trust = self.policy.trust_clocks
            host.correction = correct(host.before, host.after, start_ns, stop_ns, trust=trust)
        return host.correction or Correction(0, 0)

    def _stop(self, now_ns: int) -> None:
        if self.stop_ns is None:
            self._stop_asked = True
            self._name_hosts()
            for host in self.hosts.of(*_PREPARING, Phase.READY):
                self._fail(host, *(host.failure or (Status.EMPTY, problem(Code.CANCELLED))), now_ns)
        else:
            self._close_window(now_ns)

    def _close_window(self, now_ns: int) -> None:
        if now_ns < self.window[1] and not self._stop_asked:
            self._stop_asked = True
            self._manifest.stop_ns = max(now_ns, self.window[0])
            self._instructions += [ev.StopRecording(), ev.Save()]

    def _give_up(
        self, status: Status, code: Code, now_ns: int, limit_ns: int | None = None
    ) -> None:
        if self._plan.give_up() and not self._plan.fetches_all:
            cause = problem(code, limit_ns=limit_ns)
            self._manifest.report(Severity.ERROR, problem(Code.NOT_ANALYSED, cause=cause))
        for host in self.hosts.of(*_UNDER_WAY):
            hint = problem(Code.STILL_ON_AGENT) if host.kind is HostKind.AGENT else None
            if self._stop_asked and host.phase is Phase.RECORDING and host.kind is HostKind.AGENT:
                host.warnings.append(problem(Code.STOP_UNCONFIRMED))
            self._fail(host, status, problem(code, limit_ns=limit_ns, hint=hint), now_ns)

    def _fail(self, host: Host, status: Status, cause: Problem, now_ns: int) -> None:
        self._correction_for(host, now_ns)
        host.fail(status, cause)
        self._instructions.append(ev.Drop(host.address))

    def _finish(self) -> None:
        ranks = (host.placement.get("rank") for host in self.hosts.values())
        if self._manifest.found_by and all(rank is None for rank in ranks):
            self.hosts = HostIndex(sorted(self.hosts.values(), key=lambda host: host.lowest_rank))
        manifest, hosts = self._manifest, self.hosts.values()
        compare_peers(hosts)
        cancelled = self._stop_asked and self.stop_ns == self.start_ns
        manifest.state, errors = judge(hosts, self.policy, cancelled=cancelled)
        if manifest.errors and manifest.state is State.COMPLETE:
            manifest.state = State.PARTIAL
        if manifest.start_ns is not None or not manifest.errors:
            manifest.report(Severity.ERROR, *errors)
        manifest.warn(*ranks_elsewhere(hosts))
        if self._overrun:
            manifest.warn(*early_end_warning(self._overrun, self.records, self.policy, self.timing))
        if self.timing.is_open_ended and manifest.state in (State.COMPLETE, State.PARTIAL):
            self._infer_stop()
        self.is_finished = True

    def _infer_stop(self) -> None:
        """Take an open-ended window's end from its sources: the coordinator may have been down."""
        manifest, (start_ns, stop_ns) = self._manifest, self.window
        last_ns = max((each.stop_ns for each in self.records if each.stop_ns), default=stop_ns)
        if last_ns < stop_ns - S:
            manifest.stop_ns = max(start_ns, last_ns)
        elif not self._stop_asked:
            is_cap = self.timing.window_ms == self.timing.cap_ms
            code = Code.CAP_REACHED if is_cap else Code.HALF_LIMIT_REACHED
            manifest.warn(problem(code, recorded_ns=self.timing.window_ms * MS))
