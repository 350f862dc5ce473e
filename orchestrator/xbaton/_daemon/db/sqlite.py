"""What the daemon needs to know of SQLite: opening it, and how its disk can fail it."""

import sqlite3
from pathlib import Path

import sqlalchemy as sa

# A quota or a limit on a file's size shows as a failed write, and on NFS as a failed sync.
_NO_ROOM = (
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR_WRITE,
    sqlite3.SQLITE_IOERR_FSYNC,
    sqlite3.SQLITE_IOERR_SHMSIZE,
)


def engine(path: Path) -> sa.Engine:
    def connect() -> sqlite3.Connection:
        try:
            return _connect(path, "NORMAL")
        except sqlite3.OperationalError as error:
            if not is_disk_full(error):
                raise
        # A connection that shares the file with nobody keeps its log's index in memory. So it
        # opens on a full disk, where the daemon is needed to make room.
        return _connect(path, "EXCLUSIVE")

    engine = sa.create_engine(sa.URL.create("sqlite", database=str(path)), creator=connect)
    sa.event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
    return engine


def is_disk_full(error: BaseException | None) -> bool:
    return getattr(error, "sqlite_errorcode", None) in _NO_ROOM


def file_identities(path: Path) -> dict[Path, tuple[int, int]]:
    """The device and inode of the database and of its write-ahead log, where they exist.

    SQLite goes on writing to a file that was removed, and reports success.
    """
    identities = {}
    for file in path, Path(f"{path.resolve()}-wal"):
        try:
            status = file.stat()
        except (FileNotFoundError, NotADirectoryError):
            continue
        identities[file] = status.st_dev, status.st_ino
    return identities


def _connect(path: Path, locking_mode: str) -> sqlite3.Connection:
    # Left to itself, Python's driver runs reads and schema changes outside the transaction.
    connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    # One row with a bad byte would otherwise fail every query that meets it.
    connection.text_factory = lambda content: content.decode(errors="replace")
    try:
        connection.execute(f"PRAGMA locking_mode = {locking_mode}")
        for pragma in "journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON":
            connection.execute(f"PRAGMA {pragma}")
    except sqlite3.Error:
        connection.close()
        raise
    return connection
