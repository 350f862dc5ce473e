"""What a group's page is told: the job's state and its incidents."""

import asyncio

import pytest

from tests.sim.harness.agents import AgentLink
from tests.sim.harness.live import BLOCKED, WAITING, Job, S, fresh_heat, live
from tests.sim.test_triggers import finding, watch
from xbaton._daemon.live.heat_map import MAX_ROWS
from xbaton_core.status import CaptureError, Status
from xbaton_protos.agent_pb2 import Incident


def death(subject, age_ms=0):
    return Incident(id="a", kind="died", subject=subject, age_ns=age_ms * 10**6, length_ns=0)


def suspects(now):
    return [(each.sources.first, each.detail) for each in now.positions if each.is_suspect]


def test_a_running_job_shows_its_pace_and_its_extremes(world, job):
    job.change(gpu_percent=90)
    job.change(2, memory_bytes=3 * 10**9, gpu_percent=0)
    now = live(world)
    assert (now.gist.state, now.gist.step, now.gist.step_ms) == ("running", 500, 1000)
    assert (now.memory_bytes.median, now.memory_bytes.highest) == (10**9, "w1-rank2")
    assert (now.gpu_percent.low, now.gpu_percent.lowest) == (0, "w1-rank2")
    assert (now.gpu_memory_bytes, now.positions, now.incidents) == (None, [], [])


def test_a_hang_leads_to_its_rank_and_line_without_a_trigger(world, job):
    job.change(**WAITING)
    job.change(3, **BLOCKED, is_waiting=False)
    world.strike("hang", ago_s=5)
    now = live(world)
    assert (now.gist.state, now.states) == ("hang", {"overdue": 1, "waiting": 3})
    assert suspects(now) == [(["w1-rank3"], "open_shard, data.py:41")]
    assert [(each.kind, each.goes_on, each.session) for each in now.incidents] == [
        ("hang", True, None)
    ]


@pytest.mark.parametrize(
    ("everyone", "last"),
    [(WAITING, {}), (BLOCKED, {}), (WAITING, {"is_waiting": False, "detail": ""})],
    ids=["all wait", "none waits", "its stack has yet to be read"],
)
def test_nobody_is_suspected_without_grounds(world, job, everyone, last):
    job.change(**everyone)
    job.change(3, **last)
    now = live(world)
    assert (now.gist.state, suspects(now)) == ("overdue", [])


def test_of_several_deaths_the_odd_one_comes_first_and_none_is_blamed(world, job):
    for rank in range(3):
        job.change(rank, state="died", detail=f"raised RuntimeError: closed by peer 10.0.0.{rank}")
    job.change(3, state="died", detail="was killed by SIGKILL")
    now = live(world)
    assert (now.gist.state, suspects(now)) == ("died", [])
    assert [(each.sources.count, each.detail[:10]) for each in now.positions] == [
        (1, "was killed"),
        (3, "raised Run"),
    ]


@pytest.mark.parametrize(
    ("ending", "age_ms", "order"),
    [
        ("was killed by SIGKILL", 4996, ["w1-rank3", "w0-rank0"]),
        ("raised ValueError: no such shard", 5100, ["w1-rank3", "w0-rank0"]),
        ("was killed by SIGKILL", 1000, ["w0-rank0", "w1-rank3"]),
        ("was killed by SIGABRT", 4900, ["w0-rank0", "w1-rank3"]),
    ],
    ids=["a kill shows late", "an earlier error", "a later kill", "an abort that followed"],
)
def test_deaths_are_listed_in_the_order_in_which_they_came(world, job, ending, age_ms, order):
    job.change(0, state="died", detail="raised RuntimeError: Connection closed by peer")
    job.change(3, state="died", detail=ending)
    job.more_incidents = {"w0": [death("rank0", age_ms=5000)], "w1": [death("rank3", age_ms)]}
    now = live(world)
    assert [each.sources.first[0] for each in now.positions] == order
    assert [each.source for each in now.ranks[:2]] == order


@pytest.mark.parametrize(
    ("detail", "shown"),
    [
        ("word " * 40, "word " * 39 + "word"),
        ("worded " * 40, "worded " * 27 + "worded..."),
        ("at " + "x" * 300, "at " + "x" * 194 + "..."),
    ],
)
def test_a_long_error_is_cut_after_a_word_and_says_so(world, job, detail, shown):
    job.change(0, state="died", detail=detail)
    assert live(world).positions[0].detail == shown


@pytest.fixture
def timeouts(monkeypatch):
    """Give calls to agents a time limit, as the real link does, and make checks take a while."""
    follow, identify = AgentLink.follow, AgentLink.identify

    async def in_time(answer):
        try:
            async with asyncio.timeout(10):
                return await answer
        except TimeoutError:
            raise CaptureError(Status.UNREACHABLE, "the agent stopped answering") from None

    async def follow_in_time(link, request):
        reports = follow(link, request)
        while report := await in_time(anext(reports, None)):
            yield report

    async def identify_in_time(link):
        await in_time(asyncio.sleep(0.5))
        return await identify(link)

    monkeypatch.setattr(AgentLink, "follow", follow_in_time)
    monkeypatch.setattr(AgentLink, "identify", identify_in_time)


@pytest.mark.parametrize("stall_s", [7, 15])
@pytest.mark.parametrize("after_s", [3, 5.7], ids=["between checks", "during a check"])
def test_no_agent_is_blamed_for_a_stall_of_the_daemon(world, timeouts, job, after_s, stall_s):
    world.run_for(after_s)
    world.time.freeze(stall_s)
    hosts, causes = world.daemon.hosts, set()
    for _ in range(200):
        causes |= {
            it.error.worded(for_daemon=True) for it in hosts.feeds.snapshot("train") if it.error
        }
        assert {each.status for each in hosts.health.values()} == {"ok"}
        world.run_for(0.0005)
    assert causes == {"the daemon itself was stalled, and awaits the next report"}
    assert live(world, after_s=0).gist.unwatched_hosts == 0


def test_an_agent_that_died_during_a_stall_of_the_daemon_is_named(world, timeouts, job):
    world.run_for(3)
    world.hosts["w0"].is_up = False
    world.time.freeze(15)
    (gap,) = live(world, after_s=0.1).unwatched
    assert (gap.hosts.first, gap.cause) == (["w0"], "cannot connect (connection refused)")


def test_a_host_that_is_gone_or_silent_counts_for_nothing_and_is_named(world, job):
    world.run_for(2)
    world.hosts["w0"].is_up = False
    for request in world.hosts["w1"].followers.values():
        request.every_ms = 3_600_000
    now = live(world, after_s=8)
    assert (now.gist.state, now.gist.step, now.ranks) == ("unknown", None, [])
    assert [(gap.hosts.first, gap.cause) for gap in now.unwatched] == [
        (["w0"], "cannot connect (connection refused)"),
        (["w1"], "its agent has fallen silent"),
    ]


def test_old_agents_and_bare_servers_are_named(world):
    world.hosts["w1"].has_history = False
    world.start(groups={"train": world.group("w0", "w1", "bare")})
    now = live(world)
    assert (now.gist.state, now.gist.unwatched_hosts) == ("running", 2)
    old, bare = (gap.cause for gap in now.unwatched)
    assert "too old" in old
    assert "bare profiler server" in bare


def test_incidents_are_remembered_for_a_day_though_nobody_looked(world):
    world.start()
    world.run_for(1)
    began_ns = world.time.wall_ns()
    world.strike("hang")
    world.run_for(30)
    world.heal()
    world.run_for(11)
    world.time.monotonic_ns += 3600 * S
    (mark,) = live(world).incidents
    assert (mark.kind, round(mark.length_ms), mark.goes_on) == ("stall", 30_000, False)
    assert abs(mark.began_ns - began_ns) < S // 100
    world.time.monotonic_ns += 86_400 * S
    assert live(world).incidents == []


def test_a_hang_whose_hosts_are_lost_is_neither_a_stall_nor_said_to_go_on(world, job):
    world.strike("hang", ago_s=5)
    live(world)
    for host in world.hosts.values():
        host.is_up = False
    now = live(world)
    assert now.gist.state == "unknown"
    assert [(each.kind, each.goes_on) for each in now.incidents] == [("hang", False)]


def test_a_death_is_kept_though_its_host_leaves_the_group_at_once(world, job):
    world.run_for(11)
    job.more_incidents["w1"] = [death("rank3")]
    world.run_for(1.1)
    world.configure(groups={"train": world.group("w0")})
    (mark,) = live(world, after_s=30).incidents
    assert (mark.kind, mark.subjects.first) == ("died", ["w1-rank3"])


@pytest.mark.parametrize("kind", ["died", "slowdown", "memory_growth"])
def test_a_process_counts_once_though_a_restart_renames_it(world, job, kind):
    for rename in "", "-job-4242":
        for host, subject in ("w0", "rank0"), ("w1", "rank3"):
            ended = Incident(id=host, kind=kind, subject=subject + rename, length_ns=0)
            job.more_incidents[host] = [ended]
        (mark,) = live(world).incidents
        assert (mark.subjects.count, mark.subjects.first) == (2, ["w0-rank0", "w1-rank3"])


@pytest.mark.parametrize(
    ("places", "names", "detail"),
    [
        ({3: "load, a.py:4"}, ["w1-rank3"], "held the job up in load, a.py:4"),
        ({0: "save, a.py:9", 3: "load, a.py:4"}, ["w0-rank0", "w1-rank3"], "held the job up"),
        (
            dict.fromkeys(range(4), "load, a.py:4"),
            ["w0-rank0", "w0-rank1", "w1-rank2", "w1-rank3"],
            "was held up in load, a.py:4",
        ),
        ({}, None, ""),
    ],
    ids=["one rank", "two places", "none waits", "all wait"],
)
def test_an_undiagnosed_hang_keeps_its_rank_and_line(world, job, places, names, detail):
    job.change(**WAITING)
    for rank, place in places.items():
        job.change(rank, detail=place, is_waiting=False)
    world.strike("hang", ago_s=5)
    world.run_for(15)
    job.change(state="running", detail="", is_waiting=False)
    world.heal()
    for after_s in 11, 1000, 11:
        (mark,) = live(world, after_s).incidents
        assert (mark.subjects and mark.subjects.first, mark.detail) == (names, detail)


def test_a_faulty_device_is_named_with_its_fault(world, job):
    fault = Incident(id="a", kind="slow_device", subject="GPU 2", detail="is throttled by heat")
    job.more_incidents["w1"] = [fault]
    (mark,) = live(world).incidents
    assert (mark.subjects.first, mark.detail) == (["GPU 2 of w1"], "is throttled by heat")


def test_each_incident_leads_to_its_own_diagnosis_even_after_a_restart(world):
    watch(world, "hang", cooldown="1s")
    for _ in range(2):
        world.strike("hang", ago_s=5)
        world.run_for(10)
        world.heal()
        world.run_for(200)
    newest_first = [each.id for each in world.all_sessions()][::-1]
    marks = live(world).incidents
    assert [(each.kind, each.session.id) for each in marks] == [("stall", i) for i in newest_first]

    world.shut_down()
    world.run_for(300)
    world.start()
    marks = live(world).incidents
    assert [(each.session.id, each.length_ms) for each in marks] == [
        (i, None) for i in newest_first
    ]


def test_an_incident_is_told_by_its_own_finding_though_the_history_holds_worse(world):
    watch(world)
    world.analyst.findings = [
        finding("slow_device"),
        finding("stall", cost_ms=60_000, text="An earlier one."),
        finding("stall", cost_ms=4900, text="This one."),
    ]
    world.strike("stall", length_s=5)
    assert [each.session.finding for each in live(world, after_s=5).incidents] == ["This one."]


def test_a_users_diagnosis_is_linked_only_if_it_reaches_back_to_the_incident(world, job):
    world.strike("stall", length_s=5)
    world.run_for(120)
    ids = []
    for since in "1m", "10m":
        ids.append(world.submit(0, since_ms=since, labels={"incident": "stall"}))
        world.wait_until_closed()
    assert [(each.length_ms, each.session.id) for each in live(world).incidents] == [
        (None, ids[0]),
        (5000, ids[1]),
    ]


def test_the_state_is_shown_while_the_database_is_down(world, job):
    world.run_for(2)
    world.database.is_down = True
    now = live(world, after_s=0)
    assert now.gist.state == "running"
    assert "sessions are not known" in now.warnings[0]


def test_the_replies_about_a_large_job_are_bounded_and_hold_its_odd_ranks(world):
    job = Job(world, hosts=10, ranks_per_host=60)
    job.loader_us[577] = 100_000
    job.change(**WAITING)
    job.change(590, **BLOCKED, is_waiting=False)
    world.start()
    now, found = live(world), fresh_heat(world)
    assert (now.gist.processes, len(now.ranks), now.ranks[0].source) == (600, 256, "w9-rank590")
    assert (found.row_count, len(found.rows)) == (600, MAX_ROWS)
    assert [row.name for row in found.rows[:3]] == ["w9-rank577", "w9-rank590", "w0-rank0"]


def test_any_replica_shows_the_job_or_says_that_its_owner_does_not_answer(replicas):
    Job(replicas)
    owner = replicas.join()
    replicas.run_for(2)
    other = replicas.join()
    replicas.run_for(2)
    assert owner.groups == {"train"}
    views = other.daemon.views
    now = replicas.call(views.live("train"))
    assert (now.gist.state, now.owner) == ("running", owner.daemon.context.share.name)
    replicas.call(views.heat_map("train"))
    replicas.run_for(1)
    assert len(replicas.call(views.heat_map("train")).rows) == 4

    owner.database.is_connected.clear()
    now, found = replicas.call(views.live("train")), replicas.call(views.heat_map("train"))
    assert (now.gist.state, now.ranks, found.rows) == ("unknown", [], [])
    assert "does not answer" in now.unwatched[0].cause
