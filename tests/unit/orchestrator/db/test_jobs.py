"""The queries on jobs, scopes and blame, in each database. tests/sim has the rules."""

import pytest

from xbaton._daemon.config.scope import Scope
from xbaton._daemon.db import store
from xbaton._model.analysis import Analysis
from xbaton._model.manifest import HostRecord, Manifest, SourceRecord, Summary

DAY_NS = 86_400 * 10**9
SESSIONS = {
    "a": ("all.ml.job.a", "namespace/ml"),
    "b": ("all.vision.job.b", "namespace/vision"),
    "c": ("allied", None),
    "d": (None, None),
}


def job(name, parent="all"):
    return store.JobRecord(parent, ("ml", "job", name), "Job", name, "namespace/ml")


def session(session_id, group="g", tenant=None):
    host = HostRecord(address="w0:1", name="w0", node="n0", sources=[SourceRecord(name="rank0")])
    return Manifest(id=session_id, group=group, tenant=tenant, hosts=[host])


@pytest.mark.parametrize(
    ("scope", "ids"),
    [
        (Scope(tenants=("namespace/ml",)), "a"),
        (Scope(groups=("allied",)), "c"),
        (Scope(prefixes=("all.",)), "ba"),
        (Scope(tenants=("namespace/vision",), groups=("allied",)), "cb"),
        (Scope(prefixes=("ALL.", "al_.", "%")), ""),
    ],
)
async def test_the_database_and_the_scope_agree_on_what_is_covered(database, scope, ids):
    for key, owner in SESSIONS.items():
        await database.run(store.add_session, session(key, *owner), None)
    listed = await database.run(store.list_sessions, store.SessionFilter(scope=scope), None, 9)
    assert [each.id for each in listed] == list(ids)
    for key, owner in SESSIONS.items():
        assert await database.run(store.is_in_scope, key, scope) == scope.covers(*owner)


async def test_a_job_ends_only_if_its_parent_is_sure_and_is_forgotten_after_180_days(database):
    async def ends():
        stored = await database.run(store.list_jobs, None, 9)
        return {name: (each.ended_ns, each.step_ms) for name, each in stored.items()}

    await database.run(store.track_jobs, {"a": job("a"), "b": job("b", "other")}, [], 1)
    await database.run(store.add_step_samples, {"a": store.StepSample(0, 60, 25, 40)})
    await database.run(store.track_jobs, {}, ["other"], 2)
    assert await ends() == {"b": (None, None), "a": (2, 25)}
    await database.run(store.track_jobs, {}, [], 181 * DAY_NS)
    assert await ends() == {"b": (181 * DAY_NS, None)}


async def test_the_last_finding_is_of_the_latest_session_that_has_one_and_still_exists(database):
    facts = {"sources": ["rank0"], "cost_ms": 1, "gain_ms": None, "where": [], "advice": ""}
    for key, kinds in {"a": ["hang"], "b": ["died", "stall"], "c": []}.items():
        await database.run(store.add_session, manifest := session(key), None)
        findings = [{"kind": kind, "text": "A\0b", **facts} for kind in kinds]
        manifest.summary = Summary(verdict="unknown", headline="", findings=findings)
        await database.run(store.save_analysis, manifest, Analysis(manifest.summary, b"report"))
    for session_id, kind in ("b", "died"), ("a", "hang"):
        (last,) = (await database.run(store.last_findings, ["g", "other"])).values()
        assert (last.session, last.kind, last.culprits[0].node) == (session_id, kind, "n0")
        await database.run(store.delete_session, session_id)


async def test_a_session_counts_once_against_a_node(database):
    for key, is_new in ("a", True), ("a", False), ("b", True):
        assert await database.run(store.add_blames, session(key), "hang", {"n0"}, 5) == is_new
    counted = await database.run(store.count_blames, 5, Scope(groups=("g",)))
    assert counted == [store.BlameCount("n0", "hang", "g", 2, 5)]
    assert await database.run(store.count_blames, 6, None) == []
