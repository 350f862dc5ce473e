"""Tracking agents by their reports, rather than by checks in rounds."""

import pytest

from tests.support.clocks import Course, Machine, Path, S
from xbaton._discovery.members import Member
from xbaton._engine.following import HostFeed

MS = 10**6


@pytest.fixture
def host(world):
    """An agent that stamps its reports. `w1` stays an older one."""
    host, steering = world.hosts["w0"], Course(world.time.true_ns(0) + 2 * S)
    host.path = Path(Machine(Course(0, 30), steering), world.time)
    return host


def shown(world, name="w0"):
    return world.daemon.hosts.view(Member(world.hosts[name].address))


def error_ns(world, host):
    health = shown(world)
    then_ns = health.checked_ns - world.time.true_ns(0)
    return abs(host.path.machine.shown_ns(then_ns) - health.checked_ns - health.clock_offset_ns)


def test_an_agent_that_stamps_its_reports_is_checked_once_and_an_older_one_in_rounds(world, host):
    world.start()
    world.run_for(61)
    assert (host.checks, world.hosts["w1"].checks) == (1, 13)
    assert world.time.wall_ns() - shown(world).checked_ns < 1.1 * S
    assert error_ns(world, host) <= shown(world).clock_bound_ns < MS


def test_track_every_is_the_shortest_gap_between_probes(world, host):
    world.start(agents={"track_every": "1m"})
    world.run_for(170)
    assert host.path.probes == 3 * 2


def test_a_prediction_that_has_grown_wide_gives_way_to_the_last_probe(world, host):
    world.start(agents={"track_every": "1h"})
    world.run_for(60)
    assert world.time.wall_ns() - shown(world).checked_ns > 59 * S
    assert error_ns(world, host) <= shown(world).clock_bound_ns < MS


def test_a_job_that_attaches_shows_with_the_next_report(world, host):
    host.source_keys = ()
    world.start()
    world.run_for(10)
    assert (shown(world).sources, bool(shown(world).warning)) == (0, True)
    host.source_keys = ("a", "b")
    world.run_for(1.1)
    assert (shown(world).sources, shown(world).warning, host.checks) == (2, None, 1)


def test_an_agent_that_dies_shows_at_once_and_is_tracked_again_once_it_is_back(world, host):
    world.start(agents={"track_every": "20s"})
    world.run_for(3)
    host.is_up = False
    host.report_now()
    world.run_for(0.1)
    assert (shown(world).status, shown(world).clock_offset_ns) == ("unreachable", None)
    host.is_up = True
    world.run_for(45)
    assert error_ns(world, host) <= shown(world).clock_bound_ns < MS


def test_an_agent_whose_reports_stay_away_is_checked(world, host):
    world.start()
    world.run_for(10)
    for request in host.followers.values():
        request.every_ms = 3_600_000
    world.run_for(6.5)
    assert host.checks == 2


def test_a_clock_that_steps_is_probed_again_at_once(world, host):
    world.start(agents={"track_every": "1h"})
    world.run_for(10)
    host.path.machine.steering.change(world.time.monotonic_ns, jump_ns=-3600 * S)
    world.run_for(0.5)
    assert error_ns(world, host) <= shown(world).clock_bound_ns < MS


def test_a_host_that_is_being_captured_is_not_probed(world, host):
    world.start()
    world.wait_until_recording(world.submit(0))
    probes = host.path.probes
    world.run_for(30)
    assert host.path.probes == probes


def test_a_change_of_the_watched_groups_leaves_the_other_hosts_alone(world, host):
    world.start(groups={"train": world.group("w0"), "other": world.group("w2")})
    world.run_for(1)
    (stream,) = host.followers
    world.daemon.context.groups.watch_only({"train"})
    world.run_for(0.1)
    assert (list(host.followers), host.checks) == ([stream], 1)
    assert (list(world.daemon.hosts.health), world.hosts["w2"].followers) == ([host.address], {})


@pytest.mark.parametrize(("delay_ns", "least_s", "most_s"), [(150_000, 22, 34), (5 * MS, 16, 18)])
def test_among_many_hosts_one_is_probed_as_its_bound_needs_within_a_budget(
    world, host, delay_ns, least_s, most_s
):
    host.path.out_ns = host.path.back_ns = delay_ns
    world.start()
    world.run_for(1)
    others = {f"other{number}:7000": HostFeed("") for number in range(999)}
    world.daemon.hosts.feeds.by_address.update(others)
    world.run_for(100)
    host.path.probes = 0
    world.run_for(200)
    assert 200 // most_s <= host.path.probes / 2 <= 200 // least_s + 1


@pytest.fixture
def recording(world, host):
    """A long capture of a tracked agent, an older agent, one without history and a bare server."""
    world.hosts["w2"].has_history = False
    world.start(groups={"train": world.group("w0", "w1", "w2", "bare")})
    world.run_for(10)
    world.wait_until_recording(session_id := world.submit("2m"))
    world.run_for(20)
    return session_id


@pytest.mark.parametrize("name", ["w0", "w1"])
def test_an_agent_that_is_killed_during_a_capture_shows_as_down_at_once(world, recording, name):
    assert shown(world, name).status == "ok"
    world.hosts[name].is_up = False
    world.hosts[name].report_now()
    world.run_for(0.1)
    assert shown(world, name).status == "unreachable"


@pytest.mark.parametrize("name", ["w2", "bare"])
def test_a_host_that_gives_no_reports_is_not_said_to_be_up_during_a_capture(world, recording, name):
    health = shown(world, name)
    assert (health.status, health.unchecked) == (None, "not checked while recording")
    world.stop(recording)
    world.run_for(3)
    assert (shown(world, name).status, shown(world, name).unchecked) == ("ok", None)


def test_an_agent_that_falls_silent_during_a_capture_is_not_said_to_be_up(world, host, recording):
    checks = host.checks
    for request in host.followers.values():
        request.every_ms = 3_600_000
    world.run_for(6)
    assert (shown(world).status, host.checks) == (None, checks)


def test_an_agent_that_comes_back_during_a_capture_shows_as_up(world, host, recording):
    host.is_up = False
    world.run_for(2)
    host.is_up = True
    world.run_for(6)
    assert shown(world).status == "ok"
