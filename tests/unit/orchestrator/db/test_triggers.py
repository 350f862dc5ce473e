"""What revision 5 added. These run on PostgreSQL too."""

from contextlib import closing

import sqlalchemy as sa
from alembic import command
from alembic.config import Config

from tests.support.manifests import manifest_of
from tests.unit.orchestrator.db.test_migration import store_in_revision_3, transaction
from xbaton._daemon.db import store
from xbaton._daemon.db.database import Database
from xbaton._model.analysis import Analysis
from xbaton._model.manifest import Manifest, Summary

MINUTE_NS, HOUR_NS = 60 * 10**9, 3600 * 10**9


async def test_revision_4_opens_whole_and_sessions_are_then_found_by_trigger(place):
    store_in_revision_3(place, {"a": manifest_of("a").model_dump_json()})
    with transaction(place) as db:
        config = Config(attributes={"connection": db})
        config.set_main_option("script_location", "xbaton._daemon.db:migrations")
        command.upgrade(config, "4")
        assert db.scalar(sa.text("SELECT version_num FROM alembic_version")) == "4"
    with closing(Database(place)) as database:
        new = Manifest(id="b", trigger="watch")
        await database.run(store.save_incident, store.IncidentRecord("b", "watch", "g", "{}"), new)
        for name, expected in (None, [new, manifest_of("a")]), ("watch", [new]), ("other", []):
            wanted = store.SessionFilter(trigger=name)
            assert await database.run(store.list_sessions, wanted, None, 9) == expected


async def test_incidents_are_replaced_and_go_with_their_trigger_or_its_group(database):
    for row in ("a", "t", "g", "1"), ("a", "t", "g", "2"), ("b", "u", "g", "3"):
        await database.run(store.save_incident, store.IncidentRecord(*row), None)
    tracked = await database.run(store.track_triggers, [("t", "g"), ("u", "h")])
    assert tracked == {("t", "g"): ["2"], ("u", "h"): []}
    assert await database.run(store.track_triggers, [("u", "g")]) == {("u", "g"): []}


async def test_only_a_closed_sessions_analysis_is_amended(database):
    analysis = Analysis(Summary(verdict="unknown", headline="A stall.", kind="stall"), b"new")
    await database.run(store.add_session, manifest_of("a"), None)
    assert await database.run(store.amend_analysis, "a", analysis) is None
    await database.run(store.close_session, "a", 1)
    await database.run(store.amend_analysis, "a", analysis)
    assert (await database.run(store.get_session, "a")).summary == analysis.summary
    assert (await database.run(store.analysis_of, "a")).report == b"new"


async def test_step_times_thin_to_hours_and_then_go(database):
    async def add(time_ns, step_ms):
        sample = store.StepSample(time_ns, 60, step_ms, 1000 / step_ms)
        await database.run(store.add_step_samples, {"g": sample})
        return sample

    for minute, step_ms in enumerate([100, 1000, 125]):
        await add(minute * MINUTE_NS, step_ms)
    assert await database.run(store.median_step_ms, 0, MINUTE_NS) == {"g": 550}
    latest = await add(72 * HOUR_NS, 50)
    hour = store.StepSample(0, 3600, 125, (10 + 1 + 8) / 3)
    assert await database.run(store.step_samples, "g") == [hour, latest]
    latest = await add(200 * 24 * HOUR_NS, 50)
    assert await database.run(store.step_samples, "g") == [latest]
