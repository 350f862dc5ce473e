"""Old traces are removed by the configured rules, and their reports later."""

import pytest

from xbaton._daemon.config.schema import Retention
from xbaton._daemon.db.store import RemovableSession
from xbaton._daemon.sessions.retention import expired
from xbaton._daemon.sessions.service import ConflictError, NotFoundError


def unexpired(world):
    world.run_for(0.1)
    return [each.id for each in world.all_sessions() if not each.expired]


def test_each_retention_rule():
    holdings = [RemovableSession(f"s{age}", (100 - age) * 10**9, 10) for age in range(5)]

    def removed(**rules):
        return [name for name, _ in expired(holdings, Retention(**rules), 100 * 10**9)]

    assert removed() == []
    assert (
        removed(max_age="2500ms") == removed(max_count=3) == removed(max_bytes=39) == ["s3", "s4"]
    )
    assert removed(max_bytes=1) == ["s1", "s2", "s3", "s4"]
    holdings[:0] = [RemovableSession(f"failed{n}", 100 * 10**9, 0) for n in range(3)]
    assert removed(max_count=2) == ["failed2", "s2", "s3", "s4"]
    assert removed(max_bytes=1) == ["s1", "s2", "s3", "s4"]


def test_retention_removes_old_traces_and_keeps_pinned_ones(world):
    world.start(retention={"max_count": 2})
    pinned = world.submit()
    world.call(world.sessions.pin(pinned, True))
    kept = [pinned, *[world.capture().id for _ in range(3)][1:]]
    assert (unexpired(world), world.stored_ids()) == (kept, set(kept))


def test_a_session_that_ends_last_is_the_newest_to_retention(world):
    world.start(retention={"max_count": 1})
    long = world.submit(0)
    world.capture(hosts=["w2"])
    world.stop(long)
    world.wait_until_closed()
    assert unexpired(world) == [long]


def test_age_counts_from_the_end_of_the_capture_however_long_the_analysis_takes(world):
    world.analyst.takes_s = 6
    world.start(retention={"max_age": "8s"})
    session_id = world.capture().id
    assert unexpired(world) == [session_id]
    world.run_for(4.1)
    assert unexpired(world) == []


def test_a_report_outlasts_its_traces_until_its_own_rule_or_a_delete(world):
    def report(session_id):
        return world.call(world.sessions.report(session_id))

    world.start(retention={"max_count": 1})
    first, second, last = (world.capture().id for _ in range(3))
    assert (unexpired(world), world.stored_ids()) == ([last], {last})
    manifest = world.get(first)
    assert (manifest.files, manifest.summary) == ([], world.analyst.summary)
    assert report(first)
    with pytest.raises(ConflictError, match="retention has removed"):
        world.call(world.sessions.gather_again(first, merge=True, merge_only=()))
    world.call(world.sessions.delete(first))
    with pytest.raises(NotFoundError, match="no such session"):
        report(first)

    world.configure(retention={"max_report_bytes": "1B"})
    world.run_for(2)
    with pytest.raises(NotFoundError, match="no such session"):
        world.get(second)
    with pytest.raises(NotFoundError, match="max_report_bytes"):
        report(last)
    assert (world.data / world.get(last).merged[0]).exists()
