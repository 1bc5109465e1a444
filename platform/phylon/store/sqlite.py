"""The database of one machine: a SQLite file, with lock files beside it."""

import os
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from sqlalchemy import URL, Connection, create_engine, event
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

from phylon.errors import Trouble, first_line
from phylon.store.database import Answer, Database, refused_query

BUSY_SECONDS = 60
MACHINES_FAULTS = {
    *(sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY),
    *(sqlite3.SQLITE_BUSY, sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB),
}


class Sqlite(Database):
    def __init__(self, file: Path, workspace: Path) -> None:
        self.file, self.name, self._workspace = file, str(file), workspace
        self._engine = create_engine(
            url_of(file),
            # Python's driver would begin transactions late, and none at all for a schema change.
            connect_args={"isolation_level": None, "timeout": BUSY_SECONDS},
            max_overflow=-1,
        )
        event.listen(self._engine, "connect", _configure)
        event.listen(self._engine, "begin", _begin)
        self._for_writes = self._engine.execution_options(writes=True)
        # SQLite before 3.51.3 can corrupt a WAL that two processes write and checkpoint at once.
        self._writer = FileLock(f"{file}.lock")
        self._turn = threading.RLock()  # threads would otherwise poll for the file's lock

    @contextmanager
    def lock(self, name: str, seconds: float = 0) -> Iterator[bool]:
        lock = FileLock(self.file.parent / "locks" / name)
        try:
            lock.acquire(timeout=seconds)
        except Timeout:
            yield False
            return
        except OSError as error:
            raise Trouble(f"Cannot lock the workspace: {error}.") from None
        try:
            yield True
        finally:
            lock.release()

    def exists(self) -> bool:
        return self.file.exists()

    def create(self) -> None:
        self.file.parent.mkdir(parents=True, exist_ok=True)
        with self._explained(), self._writer:
            _use_wal(self.file)

    def back_up(self, revision: str) -> str:
        copy = self.file.with_name(f"{self.file.name}.schema-{revision}.backup")
        partial = copy.with_suffix(".partial")
        try:
            with closing(_connect(self.file)) as source, closing(_connect(partial)) as target:
                source.backup(target)
            partial.replace(copy)
        finally:
            partial.unlink(missing_ok=True)
        return str(copy)

    def mirror(self, tool: str, build: Callable[[str], None] | None = None) -> str | None:
        file = self._workspace / f"{tool}.db"
        if build and not file.exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            for pattern in (f"{tool}.partial*", f"{tool}.db-*"):
                for leftover in file.parent.glob(pattern):
                    leftover.unlink()
            # The name is new each time because MLflow keeps one engine for each URL.
            partial = file.with_name(f"{tool}.partial-{os.urandom(4).hex()}")
            build(url_of(partial))
            _use_wal(partial)
            partial.replace(file)
        return url_of(file) if file.exists() else None

    def query(self, sql: str) -> Answer:
        uri = f"{self.file.as_uri()}?mode=ro"
        with closing(sqlite3.connect(uri, uri=True, timeout=BUSY_SECONDS)) as connection:
            connection.execute("PRAGMA query_only = ON")
            connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)  # ATTACH and VACUUM INTO write
            # Calling back into Python is what lets Ctrl-C end a long query.
            connection.set_progress_handler(lambda: 0, 100_000)
            try:
                cursor = connection.execute(sql)
                return [column[0] for column in cursor.description or ()], cursor.fetchall()
            except sqlite3.Error as error:
                if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_INTERRUPT:
                    raise KeyboardInterrupt from None
                views = connection.execute("SELECT name FROM sqlite_master WHERE type = 'view'")
                raise refused_query(first_line(error), (name for (name,) in views)) from None

    def free_bytes(self) -> int:
        _, [(size,)] = self.query(
            "SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size"
        )
        return int(size)

    def compact(self) -> None:
        with self._explained(), self._writer, closing(_connect(self.file)) as connection:
            connection.execute("VACUUM")
            connection.execute("PRAGMA busy_timeout = 0")  # a reader only puts the rest off
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()

    def _reading(self) -> Session:
        return Session(self._engine)

    @contextmanager
    def _writing(self, is_alone: bool) -> Iterator[Session]:
        with (
            self._turn,
            self._writer,
            Session(self._for_writes, expire_on_commit=False) as session,
            session.begin(),
        ):
            yield session

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (DBAPIError, sqlite3.Error) as error:
            cause = getattr(error, "orig", error)
            if getattr(cause, "sqlite_errorcode", 0) & 0xFF not in MACHINES_FAULTS:
                raise
            raise Trouble(f"Cannot use the database {self.name}: {cause}.") from None


def url_of(file: Path) -> str:
    return URL.create("sqlite", database=str(file)).render_as_string()


def _connect(file: Path) -> sqlite3.Connection:
    return sqlite3.connect(file, timeout=BUSY_SECONDS)


def _use_wal(file: Path) -> None:
    """Then a reader holds no writer up. Unlike the other settings, it is kept in the file."""
    with closing(_connect(file)) as connection:
        connection.execute("PRAGMA journal_mode = WAL")


def _configure(connection: sqlite3.Connection, record: object) -> None:
    connection.execute("PRAGMA synchronous = NORMAL")
    # Hashes scatter each commit over an index's pages, so the usual 2 MB and 4 MB are soon full.
    connection.execute("PRAGMA cache_size = -32000")
    connection.execute("PRAGMA wal_autocheckpoint = 8000")
    connection.execute("PRAGMA foreign_keys = ON")


def _begin(connection: Connection) -> None:
    # A write that began as a read would fail at once, and not wait, if another came in between.
    writes = connection.get_execution_options().get("writes")
    connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")
