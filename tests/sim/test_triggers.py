"""Triggers record each incident once and at once, and alert only when it matters."""

import gzip
import json

import pytest

from tests.sim.harness.agents import Host
from xbaton._daemon.db import store
from xbaton._engine.analysing import AnalysisError

WHERE = [{"function": "open_shard", "file": "data.py", "line": 41}]


def finding(kind, **changes):
    facts = {"kind": kind, "sources": ["w1-rank0"], "cost_ms": 5000, "steps": [1201]}
    return {**facts, "where": WHERE, "text": f"It is a {kind}.", "advice": "Look.", **changes}


def watch(world, *kinds, config=None, **trigger):
    """Start a daemon with one trigger. Each diagnosis has findings of these kinds."""
    world.analyst.findings = list(map(finding, kinds))
    trigger = {"name": "watch", "group": "train", "cooldown": "1m", "alert_after": "30s", **trigger}
    world.start(triggers=[trigger], **config or {})
    world.run_for(1)


def causes(world):
    return [each.labels.get("incident", "capture") for each in world.all_sessions()]


def events(world):
    return [(body["event"], body["kind"]) for _, body in world.webhook.posts]


def report_of(world, manifest):
    return json.loads(gzip.decompress(world.call(world.sessions.report(manifest.id))))


def test_a_hang_that_many_hosts_report_gives_one_session_at_once(world):
    names = [f"n{number}" for number in range(40)]
    world.hosts |= {name: Host(name) for name in names}
    watch(world, "hang", config={"groups": {"train": world.group(*names)}})
    world.strike("hang", names[0], ago_s=5)
    world.run_for(0.2)
    (first,) = world.all_sessions()
    for number, name in enumerate(names[1:]):
        world.strike("hang", name, ago_s=5 + number % 3 / 10)
        world.run_for(0.05)
    world.run_for(3)
    (manifest,) = world.all_sessions()
    assert (manifest.id, manifest.trigger, manifest.state) == (first.id, "watch", "complete")
    assert manifest.summary.kind == "hang"
    assert 605_000 <= manifest.policy.since_ms < 606_000
    assert world.metric("incidents_total", trigger="watch", kind="hang") == 1
    assert world.webhook.posts == []


def test_a_hang_alerts_once_it_has_lasted_and_again_when_it_ends(world):
    watch(world, "hang")
    world.strike("hang", ago_s=5)
    world.run_for(24)
    assert events(world) == []
    world.run_for(3)
    ((_, alert),) = world.webhook.posts
    assert (alert["finding"], alert["trigger"]) == (finding("hang"), "watch")
    assert "It is a hang." in alert["text"]
    world.run_for(60)
    world.heal()
    world.run_for(10)
    assert events(world) == [("incident.alert", "hang"), ("incident.ended", "stall")]
    assert world.webhook.posts[1][1]["text"] == "The hang has ended, after 92 s."
    assert causes(world) == ["hang"]


def test_a_pause_that_ends_early_wakes_nobody_and_is_recorded_as_a_stall(world):
    watch(world, "hang", "memory_growth")
    world.strike("hang", ago_s=5)
    world.run_for(15)
    world.heal()
    world.run_for(60)
    (manifest,) = world.all_sessions()
    report = report_of(world, manifest)
    text = "A pause in step 1201 ended after 20 s; "
    text += "w1-rank0 held the job up in open_shard, data.py:41."
    stall, other = report["findings"]
    assert stall == finding("stall", cost_ms=20_000, text=text, advice=stall["advice"])
    assert other == finding("memory_growth")
    assert (manifest.summary.kind, manifest.summary.headline) == ("stall", text)
    assert [each.kind for each in manifest.summary.findings] == ["stall", "memory_growth"]
    assert report["headline"] == text
    assert text in next(world.data.rglob("session.json")).read_text()
    assert events(world) == []


def test_a_death_and_the_deaths_and_hangs_that_it_causes_are_one_incident(world):
    watch(world, "died", config={"groups": {"train": world.group("w0", "w1", "w2")}}, cooldown=0)
    world.strike("died", "w1")
    world.run_for(3)
    assert events(world) == [("incident.alert", "died")]
    world.strike("died", "w2")
    world.run_for(3)
    world.strike("hang", "w0", ago_s=6)
    world.run_for(60)
    world.heal()
    world.strike("died", "w0")
    world.run_for(10)
    assert (causes(world), events(world)) == (["died"], [("incident.alert", "died")])


def test_a_hang_that_ends_in_a_death_is_not_called_a_stall(world):
    watch(world, "hang", "died")
    world.strike("hang", ago_s=5)
    world.run_for(15)
    world.heal()
    world.strike("died")
    world.run_for(10)
    assert causes(world) == ["hang", "died"]
    assert world.all_sessions()[0].summary.kind == "hang"
    assert events(world) == [("incident.alert", "died")]


def test_a_hang_whose_job_is_stopped_by_its_user_stays_a_hang(world):
    watch(world, "hang")
    world.strike("hang", ago_s=40)
    world.run_for(5)
    world.heal(hang_becomes="hang")
    world.run_for(5)
    assert [each.summary.kind for each in world.all_sessions()] == ["hang"]
    assert events(world) == [("incident.alert", "hang"), ("incident.ended", "died")]


def test_a_pause_in_which_the_job_is_at_work_is_told_from_an_earlier_stall(world):
    watch(world)
    earlier, present = finding("stall", steps=[7]), finding("stall")
    world.analyst.findings = [earlier, present]
    world.analyst.rest_of_report = {"sources": [{"history": {"state": "paused", "step": 1201}}]}
    world.strike("hang", ago_s=40)
    world.run_for(5)
    assert world.webhook.posts[0][1]["finding"] == present
    world.heal()
    world.run_for(5)
    findings = report_of(world, world.all_sessions()[0])["findings"]
    assert [each["cost_ms"] for each in findings] == [5000, 45_000]


def test_a_death_is_diagnosed_although_the_agent_exits_right_after_reporting_it(world):
    watch(world, "died")
    assert all(request.diagnoses for request in world.hosts["w0"].followers.values())
    world.strike("died", "w0")
    world.run_for(0.5)
    world.hosts["w0"].is_up = False
    world.run_for(5)
    assert [each.state for each in world.all_sessions()] == ["complete"]


@pytest.mark.parametrize(
    ("when", "pause_s", "expected"),
    [
        ("hang", 2, []),
        ("hang", 12, ["hang"]),
        ("stall", 2, ["stall"]),
        ("stall", 12, ["stall"]),
        ("died", 12, []),
    ],
)
def test_when_chooses_the_kinds(world, when, pause_s, expected):
    watch(world, when=[when])
    if pause_s < 5:
        world.strike("stall", length_s=pause_s)
    else:
        world.strike("hang", ago_s=5)
        world.run_for(pause_s - 5)
        assert causes(world) == ["hang"] * (when == "hang")
        world.heal()
    world.run_for(2)
    assert causes(world) == expected


def test_a_long_stall_alerts_with_its_own_finding(world):
    watch(world, when=["stall"])
    world.analyst.findings = [finding("stall", cost_ms=ms) for ms in (90_000, 40_100, 2000)]
    world.strike("stall", length_s=40)
    world.run_for(10)
    assert [body["finding"]["cost_ms"] for _, body in world.webhook.posts] == [40_100]


def test_the_cooldown_of_a_stall_hides_stalls_but_no_hang_or_death(world):
    watch(world)
    for _ in range(3):
        world.strike("stall", length_s=2)
        world.run_for(5)
    world.strike("hang", ago_s=5)  # It began just as the last stall ended.
    world.run_for(1)
    assert causes(world) == ["stall", "hang"]
    world.heal()
    world.run_for(15)
    world.strike("died")
    world.run_for(60)
    assert causes(world) == ["stall", "hang", "died"]
    assert world.metric("incidents_total", trigger="watch", kind="stall") == 3


def test_a_hang_outgrows_the_cooldown_of_a_short_pause(world):
    watch(world, cooldown="10m")
    for length_s in 8, 10, 17:
        world.strike("hang", ago_s=5)
        world.run_for(length_s - 5)
        assert len(causes(world)) == 1 + (length_s == 17)
        world.heal()
        world.run_for(10)


@pytest.mark.parametrize("kind", ["hang", "slowdown"])
def test_what_goes_on_after_a_cooldown_is_diagnosed_then(world, kind):
    watch(world, kind, alert_after="6s")
    world.strike("hang", ago_s=5)
    world.run_for(5)
    world.heal()
    world.run_for(10)
    world.strike(kind, ago_s=5)
    world.run_for(44)
    assert causes(world) == ["hang"]
    world.run_for(5)
    assert causes(world) == ["hang", kind]
    assert events(world)[-1] == ("incident.alert", kind)


@pytest.mark.parametrize("crash_after_s", [0.1, 0.3, 10, 40])
def test_a_restart_neither_repeats_nor_loses_a_session_or_an_alert(world, crash_after_s):
    watch(world, "hang", cooldown=0)
    world.strike("hang", ago_s=5)
    world.run_for(crash_after_s)
    world.crash()
    world.run_for(5)
    world.start()
    world.run_for(40)
    world.crash()
    world.heal()
    for _ in range(2):
        world.start()
        world.run_for(5)
        assert [each.summary.kind for each in world.all_sessions()] == ["stall"]
        world.shut_down()
    assert events(world) == [("incident.alert", "hang"), ("incident.ended", "stall")]


def test_neither_a_reload_nor_a_deletion_makes_an_incident_new(world):
    watch(world, "slowdown", cooldown=0)
    world.strike("slowdown", ago_s=60)
    world.run_for(3)
    (manifest,) = world.all_sessions()
    assert manifest.policy.since_ms >= 3_660_000
    world.call(world.sessions.delete(manifest.id))
    world.configure(drain_timeout="9s")
    world.run_for(5)
    world.shut_down()
    world.start()
    world.run_for(5)
    assert (causes(world), events(world)) == ([], [("incident.alert", "slowdown")])


def test_a_reload_adds_a_trigger_even_during_a_capture(world):
    world.start()
    world.wait_until_recording(world.submit("60s"))
    world.configure(triggers=[{"name": "new", "group": "train"}])
    world.run_for(3)
    world.strike("died")
    world.run_for(1)
    wanted = store.SessionFilter(trigger="new")
    (manifest,) = world.call(world.sessions.page(wanted, None, 9)).sessions
    assert manifest.state == "complete"


def test_an_incident_is_recorded_once_the_database_is_back(world):
    watch(world, "died")
    world.database.is_down = True
    world.strike("died")
    world.run_for(8)
    world.database.is_down = False
    world.run_for(8)
    assert (causes(world), events(world)) == (["died"], [("incident.alert", "died")])


def test_a_hang_whose_agents_vanish_is_not_said_to_have_ended(world):
    watch(world, "hang")
    world.strike("hang", ago_s=40)
    world.run_for(5)
    world.hosts["w0"].is_up = world.hosts["w1"].is_up = False
    world.run_for(310)
    assert events(world) == [("incident.alert", "hang"), ("incident.ended", "hang")]
    assert world.all_sessions()[0].summary.kind == "hang"


@pytest.mark.parametrize(
    ("kind", "error", "text"),
    [
        ("slowdown", None, None),
        ("hang", None, "but the diagnosis found no cause"),
        ("died", AnalysisError("no memory"), "it has no analysis: no memory"),
    ],
)
def test_no_finding_is_claimed_that_the_report_lacks(world, kind, error, text):
    watch(world, "memory_growth")
    world.analyst.error = error
    world.strike(kind, ago_s=40)
    world.run_for(5)
    said = [(body["finding"], text in body["text"]) for _, body in world.webhook.posts]
    assert said == [(None, True)] * bool(text)


def test_a_capture_follows_only_once_the_job_moves_and_raises_no_alert(world):
    watch(world, "hang", capture={"profiler_options": {"duration_ms": "1s"}})
    world.strike("hang", ago_s=5)
    world.run_for(10)
    assert causes(world) == ["hang"]
    world.heal()
    world.run_for(20)
    diagnosis, capture = world.all_sessions()
    assert (capture.trigger, capture.labels) == ("watch", {"diagnosis": diagnosis.id})
    assert (capture.state, capture.policy.since_ms) == ("complete", None)
    assert events(world) == []


def test_slack_gets_a_sentence_in_which_the_jobs_text_stays_text(world):
    watch(world, config={"webhook": {"url": "http://webhook.invalid/", "format": "slack"}})
    world.analyst.findings = [finding("died", text="<!channel> R&D's <module> died.")]
    world.strike("died")
    world.run_for(3)
    capture = world.capture()
    alert, ended = (body for _, body in world.webhook.posts)
    assert alert["text"].startswith(
        "train: &lt;!channel&gt; R&amp;D's &lt;module&gt; died. Look.\n"
    )
    text = f"train: Session {capture.id} has ended (complete). Fine."
    assert ended == {"text": text, "mrkdwn": False}


def test_an_agent_that_reports_too_much_is_not_watched(world):
    watch(world)
    for _ in range(9000):
        world.strike("died", "w0")
    world.run_for(0.5)
    (feed,) = world.daemon.hosts.feeds.job_state("train").unwatched
    assert "too large" in str(feed.error)
    assert causes(world) == []


def test_hosts_that_cannot_be_watched_say_why_and_are_tried_again(world):
    world.hosts["w1"].has_history, world.hosts["w2"].is_up = False, False
    watch(world, config={"groups": {"train": world.group("w0", "w1", "w2", "bare")}})

    def unwatched():
        feeds = world.daemon.hosts.feeds.job_state("train").unwatched
        return [str(feed.error).partition(",")[0].partition(";")[0] for feed in feeds]

    assert unwatched() == [
        "the agent is too old to keep a history",
        "cannot connect (connection refused)",
        "it is a bare profiler server",
    ]
    world.hosts["w1"].has_history = world.hosts["w2"].is_up = True
    world.run_for(31)
    assert unwatched() == ["it is a bare profiler server"]
    assert len(world.logged("not watched")) == 3
