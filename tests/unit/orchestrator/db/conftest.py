from contextlib import closing

import pytest

from xbaton._daemon.db.database import Database


@pytest.fixture
def place(tmp_path):
    """Where an empty database is. tests/system/daemon/test_database.py puts PostgreSQL here."""
    return tmp_path / "xbaton.sqlite"


@pytest.fixture
def database(place):
    with closing(Database(place)) as database:
        yield database
