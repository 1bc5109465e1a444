"""The database of one machine: a SQLite file, with lock files beside it.

Until a checkpoint, committed rows are only in its write-ahead log, the `-wal` file.
"""

import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from sqlalchemy import URL, Connection, create_engine, event
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

from phylon.errors import InfrastructureError, InputError, first_line
from phylon.store import sqlite_functions
from phylon.store.database import Database, Rows, named_rows, refused_query
from phylon.utils.logs import log

OLDEST = (3, 31)  # as for MLflow
MIRRORS = ("mlflow", "optuna")
BUSY_SECONDS, POLL_SECONDS = 60, 0.05
READER_SECONDS = 3.0  # the longest wait for a reader that blocks a checkpoint
INFRASTRUCTURE_CODES = {
    *(sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY),
    *(sqlite3.SQLITE_BUSY, sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB),
}


class Sqlite(Database):
    def __init__(self, file: Path, workspace: Path) -> None:
        if sqlite3.sqlite_version_info < OLDEST:
            raise InputError(
                f"Phylon needs SQLite {OLDEST[0]}.{OLDEST[1]} or later, and this Python has "
                f"{sqlite3.sqlite_version}. Use a newer build of Python, such as uv's or conda's, "
                "or set PHYLON_DATABASE_URL to a PostgreSQL database."
            )
        self.file, self._workspace = file, workspace
        engine = create_engine(url_of(file), creator=lambda: _open(file), max_overflow=-1)
        event.listen(engine, "connect", _configure)
        event.listen(engine, "begin", _begin)
        self._for_writes = engine.execution_options(writes=True)
        super().__init__(str(file), engine, for_reads=engine)

    @contextmanager
    def lock(self, name: str, seconds: float = 0) -> Iterator[bool]:
        lock = FileLock(self.file.parent / "locks" / name)
        try:
            lock.acquire(timeout=seconds)
        except Timeout:
            yield False
            return
        except OSError as error:
            raise InfrastructureError(f"Cannot lock the workspace: {error}.") from None
        try:
            yield True
        finally:
            lock.release()

    def exists(self) -> bool:
        return self.file.exists()

    def create(self) -> None:
        self.file.parent.mkdir(parents=True, exist_ok=True)
        with self._translate_errors(), self._writer:
            _switch_to_wal(self.file)

    def back_up(self, revision: str) -> str:
        copy = self.file.with_name(f"{self.file.name}.schema-{revision}.backup")
        partial = copy.with_suffix(".partial")
        try:
            with closing(_open(self.file)) as source, closing(sqlite3.connect(partial)) as target:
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
            _switch_to_wal(partial)
            partial.replace(file)
        return url_of(file) if file.exists() else None

    def query(self, sql: str) -> Rows:
        try:
            with self._translate_errors(), closing(_open(self.file, may_write=False)) as connection:
                yield from _rows(connection, sql)
        finally:
            self.checkpoint()  # the query may have blocked another command's checkpoint

    def checkpoint(self) -> None:
        self._checkpoint(0)

    def free_bytes(self) -> int:
        sql = "SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size"
        with self.read() as session:
            return int(session.connection().exec_driver_sql(sql).scalar_one())

    def compact(self) -> None:
        with self.in_use(), self._translate_errors(), self._writer, closing(_open(self.file)) as db:
            db.execute("VACUUM")

    def _start_in_process(self) -> None:
        super()._start_in_process()
        # SQLite before 3.51.3 can corrupt a WAL that two processes write and checkpoint at once.
        self._writer = FileLock(f"{self.file}.lock")
        self._thread_lock = threading.RLock()  # threads would otherwise poll for the file's lock

    def _become_idle(self, has_written: bool) -> None:
        self._engine.dispose()  # the last connection to close removes the log
        for file in self._checkpoint(READER_SECONDS) if has_written else ():
            log.warning(
                "Another program is in the middle of reading %s, so the latest rows are only in "
                "%s. Copy both, or run any phylon command once that program has finished.",
                file,
                _log_of(file).name,
            )

    def _checkpoint(self, seconds: float) -> list[Path]:
        """Returns the files whose checkpoint a reader blocked."""
        incomplete = []
        for file in (self.file, *(self._workspace / f"{tool}.db" for tool in MIRRORS)):
            # The file may be read-only. And if the lock is taken, its owner will checkpoint later.
            with suppress(OSError, sqlite3.Error):
                if not self._empty_log(file, seconds):
                    incomplete.append(file)
        return incomplete

    def _empty_log(self, file: Path, seconds: float) -> bool:
        """Move the log's rows into the file, and return whether all were moved.

        A reader blocks that if its transaction began before the last commit. This waits for such a
        reader in short steps, and releases the write lock between them.
        """
        deadline, wal = time.monotonic() + seconds, _log_of(file)
        while file.exists() and wal.exists() and wal.stat().st_size:
            with self._writer.acquire(seconds), closing(sqlite3.connect(file, timeout=0)) as db:
                [(_, pages, moved)] = db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            if pages == moved >= 0:
                break
            if time.monotonic() >= deadline:
                return False
            time.sleep(POLL_SECONDS)
        return True

    @contextmanager
    def _writing(self, exclusive: bool) -> Iterator[Session]:
        with (
            self._thread_lock,
            self._writer,
            Session(self._for_writes, expire_on_commit=False) as session,
            session.begin(),
        ):
            yield session

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (DBAPIError, sqlite3.Error) as error:
            cause = getattr(error, "orig", error)
            if getattr(cause, "sqlite_errorcode", 0) & 0xFF not in INFRASTRUCTURE_CODES:
                raise
            raise InfrastructureError(f"Cannot use the database {self.name}: {cause}.") from None


def url_of(file: Path) -> str:
    return URL.create("sqlite", database=str(file)).render_as_string()


def _log_of(file: Path) -> Path:
    return file.with_name(f"{file.name}-wal")


def _switch_to_wal(file: Path) -> None:
    """In WAL mode readers do not block writers. Unlike other pragmas, it is stored in the file."""
    with closing(sqlite3.connect(file, timeout=BUSY_SECONDS)) as connection:
        connection.execute("PRAGMA journal_mode = WAL")


def _open(file: Path, *, may_write: bool = True) -> sqlite3.Connection:
    place = file.as_uri() if may_write else f"{file.as_uri()}?mode=ro"
    # Even to read, SQLite makes the log, unless it is told that the file will not change.
    if not os.access(file.parent, os.W_OK) and not _log_of(file).exists():
        place = f"{file.as_uri()}?mode=ro&immutable=1"
    # Python's driver would begin transactions late, and not at all for a schema change.
    return sqlite3.connect(
        place, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=True
    )


def _rows(connection: sqlite3.Connection, sql: str) -> Rows:
    connection.execute("PRAGMA query_only = ON")
    sqlite_functions.add_to(connection)
    connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)  # ATTACH and VACUUM INTO write
    # Calling back into Python is what lets Ctrl-C end a long query.
    connection.set_progress_handler(lambda: 0, 100_000)
    try:
        with closing(connection.execute(sql)) as cursor:
            yield from named_rows(cursor, cursor)
    except sqlite3.Error as error:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_INTERRUPT:
            raise KeyboardInterrupt from None
        views = connection.execute("SELECT name FROM sqlite_master WHERE type = 'view'")
        raise refused_query(first_line(error), (name for (name,) in views)) from None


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
