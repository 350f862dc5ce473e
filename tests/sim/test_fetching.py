"""Sessions that are judged from summaries, and fetch only some traces."""

import json

import pytest

from tests.support.traces import load
from xbaton._daemon.sessions.service import ConflictError
from xbaton._engine.analysing import AnalysisError

HOSTS = ["w0", "w1", "w2"]
PLACES = [
    "link.summary",
    "session.early_analysis",
    "trace.store",
    "session.merge",
    "daemon.archive",
]


@pytest.fixture(autouse=True)
def _suspect(world):
    world.analyst.suspects = ("w1",)


def stored(manifest):
    return [source.name for source in manifest.stored_sources]


def gather(world, session_id, *only):
    world.call(world.sessions.gather_again(session_id, merge=False, merge_only=(), only=only))
    world.wait_until_closed()
    return world.get(session_id)


@pytest.mark.parametrize(("fetch", "names"), [("suspects", ["w1"]), ("none", [])])
def test_only_what_is_asked_for_is_fetched_and_gather_brings_the_rest(world, fetch, names):
    world.start()
    manifest = world.capture(hosts=HOSTS, fetch=fetch)
    assert (manifest.state, stored(manifest)) == ("complete", names)
    assert [bool(world.hosts[name].spooled) for name in HOSTS] == [it not in names for it in HOSTS]
    assert world.webhook.posts[0][1]["session"]["summary"]["headline"] == "Fine."
    assert world.metric("verdicts_total", verdict="healthy") == 1
    assert not list(world.data.rglob("*.part"))

    world.hosts["w0"].is_up = False  # It is not asked, as nothing of it is wanted.
    manifest = gather(world, manifest.id, "w2")
    assert (manifest.state, stored(manifest)) == ("complete", [*names, "w2"])
    world.hosts["w0"].is_up = True
    manifest = gather(world, manifest.id)
    assert load(world.data / manifest.merged[0]).hostnames == HOSTS
    assert not any(host.holds_more for host in manifest.hosts)
    assert not any(world.hosts[name].spooled for name in HOSTS)


def test_a_pattern_that_matches_nothing_is_refused(world):
    world.start()
    with pytest.raises(ConflictError, match="only: w7 matches no source"):
        gather(world, world.capture(fetch="none").id, "w7")


def test_the_findings_outlive_traces_that_have_expired_on_their_agents(world):
    world.start()
    first = world.capture(fetch="none", min_hosts=2)
    for name in "w0", "w1":
        world.hosts[name].recordings[first.id].is_freed = True
    manifest = gather(world, first.id)
    assert (manifest.state, stored(manifest)) == ("partial", [])
    assert (manifest.report_file, manifest.summary) == (first.report_file, first.summary)


def test_after_a_failed_gather_another_still_brings_only_what_it_names(world):
    world.start()
    session_id = world.capture(fetch="none").id
    world.hosts["w0"].is_up = False
    assert gather(world, session_id, "w0").state == "partial"
    world.hosts["w0"].is_up = True
    manifest = gather(world, session_id, "w1")
    assert (manifest.state, stored(manifest)) == ("complete", ["w1"])
    assert (manifest.sources[0].left_on_agent, manifest.sources[0].planes) == (True, 1)


def test_sources_that_are_to_be_merged_are_fetched_with_the_suspects(world):
    world.start()
    manifest = world.capture(hosts=HOSTS, fetch="suspects", merge_only=["w2"])
    assert (manifest.state, stored(manifest)) == ("complete", ["w1", "w2"])


def test_a_large_session_shows_its_findings_while_traces_move(world):
    world.start()
    for host in world.hosts.values():
        host.claimed_bytes, host.holds_transfer = 60 * 10**6, True
    session_id = world.submit(hosts=HOSTS)
    world.run_until(lambda: world.get(session_id).summary)
    progress = world.daemon.queue.runs[session_id].progress()
    assert (progress.stage, progress.findings) == ("capturing", ["Fine."])
    assert world.call(world.sessions.report(session_id, early=True))
    with pytest.raises(ConflictError, match="has not ended"):
        world.call(world.sessions.report(session_id))
    for host in world.hosts.values():
        host.holds_transfer = False
    manifest = world.wait(session_id)
    assert (manifest.state, stored(manifest)) == ("complete", HOSTS)


def test_a_small_session_asks_for_no_summary(world):
    world.start()
    world.at("link.summary", lambda: pytest.fail("a summary was asked for"))
    assert world.capture().report_file is None


def test_a_bare_servers_trace_is_fetched_since_nobody_would_keep_it(world):
    world.start()
    manifest = world.capture(hosts=["w0", "bare"], fetch="none")
    assert (manifest.state, stored(manifest)) == ("complete", ["bare"])
    assert [source.in_report for source in manifest.sources] == [True, True]


@pytest.mark.parametrize("fetch", ["suspects", "none"])
def test_a_failed_analysis_is_an_error_and_loses_no_trace(world, fetch):
    world.start()
    world.analyst.error = AnalysisError("its process was killed")
    manifest = world.capture(fetch=fetch)
    assert (manifest.state, stored(manifest)) == ("partial", [])
    assert "could not be analysed (its process was killed" in manifest.errors[0]
    world.analyst.error = None
    manifest = gather(world, manifest.id)
    assert (manifest.state, stored(manifest)) == ("complete", ["w0", "w1"])


def test_abandoning_a_session_ends_its_analysis(world):
    world.start()
    world.analyst.takes_s = 500
    session_id = world.submit(fetch="none")
    world.run_until(lambda: world.analyst.running)
    world.analyst.takes_s = 0
    world.stop(session_id, abandon=True)
    world.run_for(5)
    assert (world.get(session_id).state, world.analyst.running) == ("partial", [])


@pytest.mark.parametrize("place", PLACES)
def test_after_a_crash_the_same_traces_are_fetched(world, place):
    world.start()
    session_id = world.submit(fetch="suspects")
    world.crash_at(place)
    world.run_until(lambda: not world.is_up)
    world.start()
    world.wait_until_closed()
    manifest = world.get(session_id)
    assert (manifest.state, stored(manifest)) == ("complete", ["w1"])
    assert json.loads((world.data / manifest.report_file).read_text())["headline"] == "Fine."
    assert manifest.summary == world.analyst.summary
    assert not list(world.data.rglob("*.part"))


def test_a_triggers_diagnosis_fetches_what_the_trigger_says(world):
    world.start(triggers=[{"name": "watch", "group": "train", "fetch": "Suspects"}])
    world.run_for(10)
    world.strike("died")
    world.run_until(world.all_sessions)
    world.wait_until_closed()
    assert [stored(each) for each in world.all_sessions()] == [["w1"]]
