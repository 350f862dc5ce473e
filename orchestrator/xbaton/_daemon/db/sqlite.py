"""Opening an SQLite file, and noticing that its disk is full or that it was removed."""

import sqlite3
from pathlib import Path

import sqlalchemy as sa

# A quota or a limit on a file's size shows as a failed write, and on NFS as a failed sync.
_DISK_FULL = "SQLITE_FULL", "SQLITE_IOERR_WRITE", "SQLITE_IOERR_FSYNC", "SQLITE_IOERR_SHMSIZE"
_PRAGMAS = (
    "journal_mode = WAL",
    "synchronous = FULL",
    "foreign_keys = ON",
    f"journal_size_limit = {64 << 20}",  # Shrink the log again after a migration.
)


def engine(path: Path, *pragmas: str) -> sa.Engine:
    def connect() -> sqlite3.Connection:
        try:
            return _connect(path, *_PRAGMAS, *pragmas)
        except sqlite3.OperationalError as error:
            if not is_disk_full(error):
                raise
        # An exclusive connection keeps the write-ahead log's index in memory. So it opens on a
        # full disk, where the daemon is needed to make room.
        return _connect(path, "locking_mode = EXCLUSIVE", *_PRAGMAS, *pragmas)

    engine = sa.create_engine(sa.URL.create("sqlite", database=str(path)), creator=connect)
    sa.event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
    return engine


def is_exclusive(db: sa.Connection) -> bool:
    return bool(db.exec_driver_sql("PRAGMA locking_mode").scalar() == "exclusive")


def is_disk_full(error: BaseException | None) -> bool:
    return getattr(error, "sqlite_errorname", None) in _DISK_FULL


def file_identities(path: Path) -> dict[Path, tuple[int, int]]:
    """Return the device and inode of the database and of its write-ahead log, where they exist.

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


def _connect(path: Path, *pragmas: str) -> sqlite3.Connection:
    # By default, Python's driver runs reads and schema changes outside the transaction.
    connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    # One row with a bad byte would otherwise fail every query that meets it.
    connection.text_factory = lambda content: content.decode(errors="replace")
    try:
        for pragma in pragmas:
            connection.execute(f"PRAGMA {pragma}")
    except sqlite3.Error:
        connection.close()
        raise
    return connection
