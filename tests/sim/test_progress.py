"""What a session says of itself while it waits or runs, and after it was abandoned."""

import re

from xbaton._session.timing import S


def progress(world, session_id):
    return world.daemon.queue.runs[session_id].progress()


def activities(world, session_id):
    return [host.activity for host in progress(world, session_id).hosts]


def gather_again(world, session_id):
    world.call(world.sessions.gather_again(session_id, merge=True, merge_only=()))


def abandoned_while_recording(world):
    world.start()
    world.wait_until_recording(session_id := world.submit("5s"))
    world.run_for(1)
    world.stop(session_id, abandon=True)
    world.wait_until_closed(session_id)
    return world.get(session_id)


def test_a_queued_session_names_the_one_that_goes_first(world):
    world.start()
    running, queued = world.submit(0), world.submit()
    world.wait_until_recording(running)
    assert progress(world, queued).behind == running
    assert f"session {running} goes first" in progress(world, queued).waiting
    world.stop(running)
    world.wait_until_recording(queued)
    assert progress(world, queued).waiting is None


def test_a_session_that_is_not_due_says_when_it_is(world):
    world.start()
    session_id = world.submit(start_in_s=120)
    world.run_for(0.1)
    assert progress(world, session_id).waiting.startswith("it is not due before 20")
    assert progress(world, session_id).behind is None


def test_a_session_that_a_shutdown_holds_up_says_so(world):
    world.start()
    world.wait_until_recording(world.submit("20s"))
    queued = world.submit()
    world.request_exit()
    world.run_for(1)
    assert "shutting down" in progress(world, queued).waiting


def test_a_host_that_is_waited_for_has_its_cause(world):
    world.hosts["w1"].is_up = False
    world.start()
    session_id = world.submit(wait_ms=30_000)
    world.run_for(1)
    ready, awaited = progress(world, session_id).hosts
    assert (ready.activity, ready.cause) == ("ready", None)
    assert (awaited.activity, awaited.cause) == ("waiting", "cannot connect (connection refused)")


def test_a_host_that_fails_has_its_cause_while_the_others_record(world):
    world.hosts["w1"].is_up = False
    world.start()
    world.wait_until_recording(session_id := world.submit(0))
    failed = progress(world, session_id).hosts[1]
    assert (failed.status, failed.cause) == ("unreachable", "cannot connect (connection refused)")
    assert not progress(world, session_id).is_gathering


def test_an_abandoned_session_says_so_and_keeps_its_released_state(world):
    manifest = abandoned_while_recording(world)
    assert (manifest.state, [host.status for host in manifest.hosts]) == ("failed", ["lost"] * 2)
    assert [(each.code, each.values) for each in manifest.problems] == [
        ("session_abandoned", {"count": 2, "asked": 2})
    ]
    assert [(host.holds_more, host.warnings) for host in manifest.hosts] == [(True, [])] * 2


def test_gathering_an_abandoned_session_leaves_no_word_of_that(world):
    world.hosts["w1"].holds_export = True
    world.start()
    world.wait_until_recording(session_id := world.submit(0))
    world.stop(session_id)
    world.stop(session_id, abandon=True)
    assert "did not confirm the stop" in world.wait(session_id).hosts[1].warnings[0]
    world.hosts["w1"].holds_export = False
    gather_again(world, session_id)
    manifest = world.wait(session_id)
    assert (manifest.state, manifest.errors, manifest.hosts[1].warnings) == ("complete", [], [])


def test_gathering_again_first_connects_and_counts_from_its_own_start(world):
    session_id = abandoned_while_recording(world).id
    world.run_for(372)
    world.hosts["w1"].holds_export = True
    seen = []
    world.at("link.arm", lambda: seen.append(activities(world, session_id)))
    gather_again(world, session_id)
    world.run_for(2)
    assert seen == [["connecting", "connecting"]]
    held = progress(world, session_id).hosts[1]
    assert (held.activity, round(held.done / S)) == ("exporting", 2)
    assert progress(world, session_id).is_gathering


def test_a_session_says_which_step_it_waits_for(world):
    for host in world.hosts.values():
        host.counted = 1, world.time.monotonic_ns
    world.start()
    session_id = world.submit(0, steps=3, first_step=700)
    world.run_for(10)
    assert re.fullmatch(r"waiting for step 700, now at 9\d", progress(world, session_id).waiting)
    assert [host.cause for host in progress(world, session_id).hosts] == [None, None]
    world.run_until(lambda: world.get(session_id).start_ns)
    world.run_for(1)
    assert progress(world, session_id).waiting == "waiting for step 700"
    world.run_for((world.hosts["w0"].time_of_ns(701) - world.time.monotonic_ns) / S)
    assert progress(world, session_id).waiting is None
    assert activities(world, session_id) == ["recording"] * 2
