"""The session's logic, with no I/O and no clock."""

import cProfile
import random

import pytest

from tests.support.sampling import counts
from xbaton._model.manifest import FetchMode, HostKind, HostRecord, Manifest, Policy, Summary
from xbaton._session import events as ev
from xbaton._session.host import Phase
from xbaton._session.machine import SessionMachine
from xbaton._session.timing import MS, STALL_NS, S, Timing
from xbaton_core.clock.offsets import Reading
from xbaton_core.problems import relayed
from xbaton_core.status import Status

T0 = 1000 * S
REFUSED = relayed("refused")
SUMMARY = Summary(verdict="healthy", headline="No straggler.")


class Story:
    def __init__(self, *addresses, policy=None, **timing):
        hosts = [HostRecord(address=address, name=address) for address in addresses]
        manifest = Manifest(id="s", hosts=hosts, policy=policy or Policy())
        self.timing = Timing(T0, **{"duration_ms": 1000, "cap_ms": 60_000, **timing})
        self.session = SessionMachine(manifest, self.timing)
        self.now_ns = T0

    def tell(self, event):
        return self.session.handle(event, self.now_ns)

    def tick(self):
        self.now_ns = max(self.now_ns, self.session.next_tick_ns())
        return self.tell(ev.Tick())

    def reading(self, offset_ns=0):
        return Reading(offset_ns - 100_000, offset_ns + 100_000, self.now_ns)

    def prepared(self, address, offset_ns=0, kind=HostKind.AGENT, keys=("job",), **news):
        sources = tuple(ev.SourceUpdate(key, **news) for key in keys)
        return ev.Prepared(address, "w", kind, address, self.reading(offset_ns), sources)

    def armed(self, *addresses):
        self.tick()
        for address in addresses:
            self.tell(self.prepared(address))
        self.now_ns = self.session.stop_ns
        return self

    def closes(self, address, **news):
        self.tell(ev.WindowClosed(address, self.reading()))
        return self.tell(
            ev.Reported(address, (ev.SourceUpdate("job", status=Status.OK, **news),), True)
        )


def test_nobody_is_armed_until_everybody_has_answered_and_each_gets_its_own_offset():
    story = Story("a:1", "b:1")
    assert story.tick() == [ev.Prepare("a:1"), ev.Prepare("b:1")]
    assert story.tell(story.prepared("a:1", 2 * S)) == []
    assert story.tell(story.prepared("b:1", -S)) == [
        ev.Save(),
        ev.Record("a:1", 2 * S, 200_000),
        ev.Record("b:1", -S, 200_000),
    ]
    assert story.session.start_ns - T0 < 110 * MS


def test_no_trace_moves_while_an_agents_clock_is_being_measured_but_not_for_ever():
    story = Story("a:1", "b:1").armed("a:1", "b:1")
    assert story.closes("a:1") == []
    (fetch,) = story.tick()
    assert (fetch.address, story.now_ns) == ("a:1", story.session.stop_ns + S)


def test_a_silent_host_does_not_use_up_a_tight_limit_for_the_others():
    story = Story("a:1", "b:1", limit_ms=1400).armed("a:1", "b:1")
    story.closes("a:1")
    assert [type(order) for order in story.tick()] == [ev.Fetch]
    story.tell(ev.Stored("a:1", "job", "file", 1, ev.Contents(1, 0)))
    story.tick()
    assert story.now_ns == story.session.start_ns + 1400 * MS
    assert [host.status for host in story.session.manifest().hosts] == ["ok", "timed_out"]


@pytest.mark.parametrize(
    ("duration_ms", "steps"), [(1000, 0), (0, 0), (0, 5)], ids=["timed", "open-ended", "by steps"]
)
@pytest.mark.parametrize("is_resumed", [False, True])
def test_a_session_without_a_limit_still_gives_up_on_a_host_that_never_delivers(
    duration_ms, steps, is_resumed
):
    story = Story("a:1", policy=Policy(steps=steps), duration_ms=duration_ms)
    story.tick()
    story.tell(story.prepared("a:1", step=7))
    if is_resumed:
        story.session = SessionMachine.resumed(story.session.manifest(), story.timing, story.now_ns)
    while not story.session.is_finished:
        story.tick()
    (host,) = story.session.manifest().hosts
    assert story.now_ns == story.session.stop_ns + STALL_NS
    assert (host.status, host.holds_more) == ("timed_out", True)


def test_a_session_without_a_limit_goes_on_while_traces_keep_arriving():
    addresses = "a:1", "b:1", "c:1"
    story = Story(*addresses).armed(*addresses)
    for address in addresses:
        story.closes(address)
    for address in addresses:
        story.now_ns += STALL_NS - S
        story.tell(ev.Stored(address, "job", address, 1, ev.Contents(1, 0)))
    assert story.session.manifest().state == "complete"


def test_a_start_that_was_saved_in_time_stays():
    story = Story("a:1").armed("a:1")
    assert not story.session.postpone_if_late(T0 + 10 * MS, save_ns=10 * MS)


def test_a_start_that_was_slow_to_save_moves_with_its_steps_and_leaves_time_to_save_again():
    story = Story("a:1", policy=Policy(steps=2), duration_ms=0)
    story.tick()
    story.tell(story.prepared("a:1", step=100, step_ns=10 * MS))
    assert story.session.postpone_if_late(T0 + 3 * S, save_ns=3 * S)
    assert not story.session.postpone_if_late(T0 + 7 * S, save_ns=4 * S)
    manifest = story.session.manifest()
    step_at_start = 100 + (manifest.start_ns - T0) // (10 * MS)
    assert manifest.hosts[0].sources[0].first_step == manifest.first_step > step_at_start


def test_a_fixed_start_that_had_to_move_says_so_once():
    story = Story("a:1", start_timestamp_ns=T0 + S).armed("a:1")
    assert not story.session.postpone_if_late(T0 + 500 * MS, save_ns=500 * MS)
    for now_ns in T0 + 2 * S, T0 + 9 * S:
        assert story.session.postpone_if_late(now_ns, save_ns=S)
    (warning,) = story.session.manifest().warnings
    assert "10.1 s after start_timestamp_ns" in warning


def test_clocks_are_measured_close_to_a_distant_start():
    story = Story("a:1", delay_ms=3_600_000)
    assert story.tell(ev.Tick()) == []
    assert story.tick() == [ev.Prepare("a:1")]
    story.tell(story.prepared("a:1"))
    assert story.session.start_ns - story.now_ns < 11 * S
    assert 0 <= story.session.start_ns - (T0 + 3600 * S) < S


def test_after_a_long_wait_the_early_hosts_are_measured_again():
    story = Story("a:1", "b:1", wait_ms=300_000)
    story.tick()
    story.tell(story.prepared("a:1"))
    story.tell(ev.HostFailed("b:1", Status.UNREACHABLE, REFUSED))
    assert story.tick() == [ev.Prepare("b:1")]
    story.now_ns += 100 * S
    assert story.tell(story.prepared("b:1")) == [ev.Prepare("a:1")]
    assert ev.Record("a:1", 3 * MS, 200_000) in story.tell(story.prepared("a:1", 3 * MS))


@pytest.mark.parametrize(("follows_abandoned", "waited_s"), [(False, 0), (True, 20)])
def test_a_busy_host_is_waited_for_only_after_an_abandoned_session(follows_abandoned, waited_s):
    story = Story("a:1")
    if follows_abandoned:
        story.session.expect_busy_hosts()
    while not story.session.is_finished:
        assert story.tick() == [ev.Prepare("a:1")]
        story.tell(ev.HostFailed("a:1", Status.BUSY, REFUSED))
    assert story.now_ns == T0 + waited_s * S
    assert story.session.manifest().hosts[0].status == "busy"


def test_waiting_for_hosts_costs_the_same_for_each_however_many_there_are():
    def calls_for_each(count):
        story = Story(*(f"h{n}:1" for n in range(count)), wait_ms=60_000)
        with cProfile.Profile() as profile:
            for order in story.tick():
                story.tell(ev.HostFailed(order.address, Status.UNREACHABLE, REFUSED))
                story.session.next_tick_ns()
            assert len(story.tick()) == count
        return sum(entry.callcount for entry in profile.getstats()) / count

    assert calls_for_each(1000) <= calls_for_each(10)


def test_a_fixed_start_does_not_wait_for_a_silent_host():
    story = Story("a:1", "b:1", start_timestamp_ns=T0 + 2 * S)
    story.tick()
    story.tell(story.prepared("a:1"))
    story.tick()
    assert story.session.start_ns == T0 + 2 * S
    assert [host.status for host in story.session.manifest().hosts] == [None, "timed_out"]


def test_a_source_that_misses_part_of_the_window_says_so():
    story = Story("a:1").armed("a:1")
    start_ns, stop_ns = story.session.window
    story.closes("a:1", start_ns=start_ns + 80 * MS, stop_ns=stop_ns - 300 * MS)
    story.tell(ev.Stored("a:1", "job", "file", 1, ev.Contents(1, 0)))
    late, early = story.session.manifest().hosts[0].warnings
    assert ("80 ms late" in late, "300 ms early" in early) == (True, True)


@pytest.mark.parametrize(("limit_ms", "first"), [(601_000, ev.Summarise), (60_000, ev.Fetch)])
def test_large_traces_get_a_hint_and_are_summarised_first_unless_time_is_short(limit_ms, first):
    story = Story("a:1", "b:1", "c:1", limit_ms=limit_ms).armed("a:1", "b:1", "c:1")
    story.closes("a:1", size_bytes=2 * 10**9)
    assert list(map(type, story.tick())) == [first]
    (note,) = story.session.notes
    assert "about 3 traces (6.0 GB) takes a while; `--fetch suspects`" in str(note)


def test_long_transfers_let_the_findings_go_first_but_not_for_ever():
    story = Story("a:1", "b:1", "c:1").armed("a:1", "b:1", "c:1")
    story.closes("a:1", size_bytes=2 * 10**9)
    story.tick()
    assert story.tell(ev.Summarised("a:1", {"job": ev.Contents(1, 0)})) == []
    (fetch,) = story.tick()
    assert (type(fetch), story.now_ns) == (ev.Fetch, story.session.stop_ns + 21 * S)


def answers(story, order, chance):
    """What a host might say to an instruction, in order."""
    failure = (chance.choice(list(Status)[1:]), relayed("it went wrong"))
    match order:
        case ev.Prepare(address):
            keys = ["x", "y"][: chance.randint(0, 2)]
            script = [story.prepared(address, kind=chance.choice(list(HostKind)), keys=keys)]
        case ev.Record(address):
            keys = chance.sample(["x", "y", "z"], chance.randint(0, 3))
            news = [
                ev.SourceUpdate(
                    key,
                    status=chance.choice([Status.OK] * 5 + [Status.BUSY]),
                    errors=(REFUSED,),
                    size_bytes=chance.choice([1, 1, 10**9]),
                )
                for key in keys
            ]
            script = [
                ev.Reported(address, tuple(news[:1]), False),
                ev.WindowClosed(address, chance.choice([None, story.reading()])),
                ev.Reported(address, tuple(news), True),
            ]
        case ev.Fetch(address, key, name):
            stored = ev.Stored(address, key, name, 1, ev.Contents(1, chance.randint(0, 1)))
            return [stored if chance.random() < 0.9 else ev.FetchFailed(address, key, *failure)]
        case ev.Summarise(address, traces):
            results = {it.key: chance.choice([ev.Contents(1, 0)] * 5 + [REFUSED]) for it in traces}
            script = [ev.Summarised(address, results)]
        case ev.Analyse():
            names = [each.name for each in story.session.records if chance.random() < 0.4]
            done = ev.Analysed(SUMMARY, "report.json", tuple(names))
            return [done if chance.random() < 0.8 else ev.AnalysisFailed("it was killed")]
        case _:
            return []
    if chance.random() < 0.15:
        script[chance.randrange(len(script)) :] = [ev.HostFailed(address, *failure)]
    return script


def check_step(session, fresh, ended):
    """What must hold after every event. `ended` remembers the status that each host ended with."""
    for phase in Phase:
        assert session.hosts.of(phase) == [h for h in session.hosts.values() if h.phase is phase]
    for host in session.hosts.values():
        assert host.status == ended.get(host.address, host.status), "a host ended twice"
        ended |= {host.address: host.status} if host.status else {}
    for order in fresh:
        if isinstance(order, ev.Prepare):
            assert session.start_ns is None
        if isinstance(order, ev.Record):
            assert not session.hosts.count(Phase.WAITING, Phase.CONNECTING, Phase.READY)
        if isinstance(order, ev.Fetch):
            assert session.hosts[order.address].correction.offset_ns == order.offset_ns
        if isinstance(order, ev.Analyse):
            sources = [it for host in session.hosts.values() for it in host.sources.values()]
            assert all(each.is_summarised or each.has_ended for each in sources)
            assert all(host.reported_all or host.status for host in session.hosts.values())
    assert len(ended) == len(session.hosts) or not session.is_finished


def play(story, chance):
    """Run a session with its hosts' answers interleaved at random. Return its instructions."""
    scripts = [[ev.StopRequested()]] * (chance.random() < 0.2)
    scripts += [[ev.AbandonRequested()]] * (chance.random() < 0.05)
    orders, event, ended = [], ev.Tick(), {}
    for _ in range(2000):
        fresh = story.tell(event)
        orders += fresh
        check_step(story.session, fresh, ended)
        if story.session.is_finished:
            return orders
        scripts = [s for s in scripts + [answers(story, order, chance) for order in fresh] if s]
        tick_ns = story.session.next_tick_ns()
        assert scripts or tick_ns is not None, "the session waits for nothing"
        assert not story.session.start_ns or tick_ns is not None, "the session has no deadline"
        assert tick_ns is None or tick_ns > story.now_ns, "the session would spin"
        if tick_ns is not None and (not scripts or chance.random() < 0.05):
            story.now_ns, event = tick_ns, ev.Tick()
        else:
            story.now_ns += chance.choice([MS, 100 * MS, 100 * MS, 4 * S])
            event = chance.choice(scripts).pop(0)
    pytest.fail("the session does not end")


def check_ending(manifest, orders):
    sources = [source for host in manifest.hosts for source in host.sources]
    assert len({source.name.lower() for source in sources}) == len(sources)
    assert all(source.has_trace == (source.status == "ok") for source in sources)
    left = [source for source in sources if source.left_on_agent]
    assert not any(source.file for source in left)
    assert not left or manifest.policy.fetch != "all"
    assert manifest.state != "complete" or all(source.in_report for source in left)
    assert not {source.name for source in left} & set(manifest.chosen or ()) or manifest.errors
    assert sum(isinstance(order, ev.Analyse) for order in orders) <= 1
    for host in manifest.hosts:
        assert host.status is not None
        assert host.status == "ok" or host.errors
        assert host.status != "ok" or all(source.has_trace for source in host.sources)
        assert host.holds_more or not any(source.left_on_agent for source in host.sources)
    assert manifest.state != "complete" or all(host.status == "ok" for host in manifest.hosts)
    assert manifest.state not in ("complete", "partial") or manifest.has_data
    fetches = [order for order in orders if isinstance(order, ev.Fetch)]
    assert len({(fetch.address, fetch.key) for fetch in fetches}) == len(fetches)
    offsets = {host.address: host.clock_offset_ns for host in manifest.hosts}
    for fetch in fetches:
        assert (fetch.origin_ns, fetch.offset_ns) == (manifest.origin_ns, offsets[fetch.address])
    for record in manifest, *manifest.hosts, *sources:
        texts = [each.text for each in record.problems]
        assert sorted(texts) == sorted(
            record.errors + record.warnings + vars(record).get("notes", [])
        )
    assert Manifest.model_validate_json(manifest.to_json()) == manifest


@counts(200, 10_000)
def test_every_ordering_of_events_ends_in_a_true_manifest_and_so_does_resuming_it(count):
    states = set()
    for seed in range(count):
        chance = random.Random(seed)
        story = Story(
            *(f"h{n}:1" for n in range(chance.randint(1, 4))),
            policy=Policy(min_hosts=chance.choice([0, 0, 2]), fetch=chance.choice(list(FetchMode))),
            duration_ms=chance.choice([0, 1000]),
            limit_ms=chance.choice([0, 1500, 601_000]),
            wait_ms=chance.choice([0, 20_000]),
            start_timestamp_ns=chance.choice([0, 0, T0 + 5 * S]),
        )
        orders = play(story, chance)
        first = story.session.manifest()
        check_ending(first, orders)
        states.add(first.state)
        if first.start_ns:
            if chance.random() < 0.5:
                first.reopen(merge=False, merge_only=(), only=chance.choice([(), ["h0"]]))
            story.session = SessionMachine.resumed(first, story.timing, story.now_ns)
            orders = play(story, chance)
            again = story.session.manifest()
            check_ending(again, orders)
            assert {s.file for s in first.stored_sources} <= {s.file for s in again.stored_sources}
    assert states == {"complete", "partial", "failed", "cancelled"}


def recording_with_steps(*stepping, others=()):
    story = Story(*stepping, *others, duration_ms=60_000)
    story.tick()
    for address in *stepping, *others:
        story.tell(story.prepared(address, step=100 * (address in stepping)))
    story.now_ns = story.session.start_ns + S
    return story


def test_only_an_earlier_end_is_passed_on_and_hosts_without_steps_stop_last():
    story = recording_with_steps("a:1", "b:1", others=["c:1"])
    assert story.tell(ev.BudgetReached("a:1", "job", 120)) == [ev.EndAtStep(120)]
    assert story.tell(ev.BudgetReached("b:1", "job", 121)) == []
    assert story.tell(ev.BudgetReached("c:1", "job", 0)) == []
    assert story.tell(ev.BudgetReached("b:1", "job", 119)) == [ev.EndAtStep(119)]
    assert story.tell(ev.WindowClosed("a:1", story.reading())) == []
    assert ev.StopRecording() in story.tell(ev.WindowClosed("b:1", story.reading()))


def test_a_source_without_steps_is_named_though_another_chose_the_last_step():
    story = recording_with_steps("a:1", others=["c:2"])
    assert story.tell(ev.BudgetReached("c:2", "job", 0)) == [ev.EndAtStep(0)]
    assert story.tell(ev.BudgetReached("a:1", "job", 110)) == [ev.EndAtStep(110)]
    for address in "a:1", "c:2":
        story.closes(address, start_ns=story.session.start_ns, stop_ns=story.now_ns)
    for address in "a:1", "c:2":
        story.tell(ev.Stored(address, "job", address, 1, ev.Contents(1, 0)))
    manifest = story.session.manifest()
    assert (manifest.state, [host.warnings for host in manifest.hosts]) == ("complete", [[], []])
    assert "after 1 s of the 60 s, as w-2 reached its --job-budget" in manifest.warnings[0]


def test_spare_ranks_follow_the_hosts_whichever_trace_is_ready_first():
    story = Story("a:1", "b:1")
    story.tick()
    for address in "a:1", "b:1":
        story.tell(story.prepared(address, framework="pytorch"))
    story.now_ns = story.session.stop_ns + 2 * S
    orders = [
        *story.closes("b:1", framework="pytorch", kineto_bytes=1),
        *story.closes("a:1", framework="pytorch", kineto_bytes=1),
    ]
    fetches = [(each.address, each.kineto_rank) for each in orders if isinstance(each, ev.Fetch)]
    assert fetches == [("b:1", 1), ("a:1", 0)]
