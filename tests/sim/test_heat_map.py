"""A group's heat map of ranks by step, and when agents are asked for it."""

from tests.sim.harness.live import fresh_heat, heat
from xbaton._daemon.live.heat_map import COLUMNS


def test_a_heat_map_that_a_stall_of_the_daemon_cut_off_blames_no_agent(world, job):
    fresh_heat(world)
    world.run_for(2)
    heat(world)
    world.run_for(0.0005)
    world.time.freeze(4)
    world.run_for(0.1)
    found = heat(world)
    assert (len(found.rows), found.missing) == (4, [])


def test_a_heat_map_has_each_rank_on_the_same_steps_and_names_older_agents(world, job):
    job.too_old.add("w0")
    job.loader_us[3] = 7000
    found = fresh_heat(world)
    assert [(row.name, list(row.cells_us)) for row in found.rows] == [
        ("w1-rank2", ["step"]),
        ("w1-rank3", ["step", "loader"]),
    ]
    assert (found.first_step, job.grids[0].last_column) == (500 - COLUMNS, 499)
    assert [(gap.hosts.first, "too old" in gap.cause) for gap in found.missing] == [(["w0"], True)]


def test_ranks_that_count_their_own_steps_each_end_at_their_last(world, job):
    job.change(0, 1, step=90_000)
    assert fresh_heat(world).first_step is None
    assert not job.grids[0].HasField("last_column")


def test_agents_are_asked_for_steps_only_while_somebody_looks_and_once_for_all(world, job):
    world.run_for(60)
    assert job.grids == []
    for _ in range(300):
        heat(world)
        world.run_for(0.05)
    asked = len(job.grids)
    assert asked == 2 * 10
    world.run_for(60)
    assert len(job.grids) == asked
    assert heat(world).rows == [], "a map from an earlier visit is given as the present one"


def test_agents_are_not_asked_for_steps_during_a_capture(world, job):
    before = fresh_heat(world)
    world.wait_until_recording(world.submit("1m"))
    for _ in range(30):
        world.run_for(1)
        during = heat(world)
    assert (during.read_ns, len(job.grids)) == (before.read_ns, 2)
    assert "during a capture" in during.put_off
