"""Migrating from earlier revisions. In 3, a manifest is one value. These run on PostgreSQL too."""

import json
import tracemalloc
from contextlib import closing, contextmanager

import pytest
import sqlalchemy as sa
from alembic import command
from alembic.config import Config

from tests.support.manifests import manifest_of
from xbaton._daemon.db import postgres, sqlite, store
from xbaton._daemon.db.damage import DamagedError
from xbaton._daemon.db.database import Database
from xbaton._model.manifest import Manifest, State
from xbaton._model.totals import Totals
from xbaton_core.status import SetupError


@contextmanager
def transaction(place):
    engine = postgres.engine(place) if isinstance(place, str) else sqlite.engine(place)
    try:
        with engine.begin() as db:
            yield db
    finally:
        engine.dispose()


def migrate(db, revision):
    config = Config(attributes={"connection": db})
    config.set_main_option("script_location", "xbaton._daemon.db:migrations")
    command.upgrade(config, revision)


def store_in_revision_3(place, texts):
    with transaction(place) as db:
        migrate(db, "3")
        insert = sa.text(
            "INSERT INTO sessions (id, state, pinned, size_bytes, manifest) "
            "VALUES (:id, 'complete', false, 0, :text)"
        )
        db.execute(insert, [{"id": name, "text": text} for name, text in texts.items()])


def column(place, query):
    with transaction(place) as db:
        return db.scalars(sa.text(query)).all()


async def test_every_session_reads_as_before_and_gets_its_totals(place):
    manifests = [Manifest(id="c"), manifest_of("b", state=State.RUNNING), manifest_of("a", 12)]
    manifests[2].hosts[0].errors.append("é \0 '; %s :x 🙂")
    store_in_revision_3(place, {each.id: each.model_dump_json() for each in manifests})
    with closing(Database(place)) as database:
        assert await database.run(store.list_sessions, store.SessionFilter(), None, 9) == manifests
        totals = await database.run(store.totals_of, ["a", "b", "c"])
        assert totals == {each.id: Totals.of(each) for each in manifests}
        await database.run(store.save_session, resumed := manifest_of("b", 2, state=State.RUNNING))
        assert await database.run(store.get_session, "b") == resumed
    assert column(place, "SELECT session_id FROM hosts") == ["a"] * 12


def test_unknown_fields_are_kept(place):
    stored = manifest_of("a").model_dump(mode="json")
    for record in stored, stored["hosts"][1], stored["hosts"][1]["sources"][0]:
        record["unknown"] = {"large": 2**70, "small": 1e-7}
    store_in_revision_3(place, {"a": json.dumps(stored)})
    Database(place).close()
    (header,) = map(json.loads, column(place, "SELECT header FROM sessions"))
    hosts = map(json.loads, column(place, "SELECT record FROM hosts ORDER BY position"))
    assert "hosts" not in header
    assert {**header, "hosts": list(hosts)} == stored


async def test_damaged_rows_are_kept_byte_for_byte_and_can_be_repaired(place):
    damaged = {
        "a": manifest_of("a").model_dump_json()[:-40],
        "b": manifest_of("b").model_dump_json().replace("unreachable", "typo"),
        "c": manifest_of("another").model_dump_json(),
        "d": "[]",
        "e": "",
    }
    store_in_revision_3(place, damaged | {"f": manifest_of("f").model_dump_json()})
    with closing(Database(place)) as database:
        assert column(place, "SELECT header FROM sessions ORDER BY id")[:5] == [*damaged.values()]
        assert await database.run(store.get_session, "f") == manifest_of("f")
        for name in damaged:
            with pytest.raises(DamagedError):
                await database.run(store.get_session, name)
        with transaction(place) as db:
            db.execute(
                sa.text("UPDATE sessions SET header = replace(header, 'typo', 'unreachable')")
            )
        assert await database.run(store.get_session, "b") == manifest_of("b")


def test_a_migration_that_fails_part_way_changes_nothing(place):
    texts = {name: manifest_of(name).model_dump_json() for name in "ab"}
    store_in_revision_3(place, texts)
    inserts = []

    def fail_at_the_second_session(db, cursor, statement, *_):
        if statement.startswith("INSERT INTO hosts"):
            inserts.append(statement)
            if len(inserts) == 2:
                db.exec_driver_sql("SELECT no_such_column")

    sa.event.listen(sa.Engine, "before_cursor_execute", fail_at_the_second_session)
    try:
        with pytest.raises(SetupError, match="no_such_column"):
            Database(place)
    finally:
        sa.event.remove(sa.Engine, "before_cursor_execute", fail_at_the_second_session)
    assert column(place, "SELECT version_num FROM alembic_version") == ["3"]
    assert column(place, "SELECT manifest FROM sessions ORDER BY id") == [*texts.values()]
    Database(place).close()
    assert column(place, "SELECT count(*) FROM hosts") == [6]


def test_the_migration_holds_one_manifest_at_a_time(place):
    manifests = [manifest_of(str(n), 1) for n in range(24)]
    for each in manifests:
        each.hosts[0].errors = ["x" * 250_000]
    store_in_revision_3(place, {each.id: each.model_dump_json() for each in manifests})
    tracemalloc.start()
    try:
        Database(place).close()
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 24 * 250_000


async def test_revision_5_keeps_its_open_sessions_firings_and_incidents(place):
    running, firing = manifest_of("a", state=State.RUNNING), store.FiringRecord(7, "a")
    with transaction(place) as db:
        migrate(db, "5")
        db.execute(sa.text("INSERT INTO schedules VALUES ('s', 'hourly', 0)"))
        store.record_firing(db, "s", firing, running)
        store.save_incident(db, store.IncidentRecord("a", "t", "g", "{}"), None)
    with closing(Database(place)) as database:
        assert await database.run(store.unfinished_sessions) == ([running], {})
        assert await database.run(store.track_schedules, {"s": "hourly"}, 9) == {"s": 7}
        assert await database.run(store.track_triggers, [("t", "g")]) == {("t", "g"): ["{}"]}
        await database.run(store.close_session, "a", 9)
        assert await database.run(store.count_open) == (0, 0)
