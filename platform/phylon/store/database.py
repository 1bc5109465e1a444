"""Connections and transactions. What is particular to SQLite stays in this file."""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock
from sqlalchemy import URL, Connection, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError
from sqlalchemy.orm import Session

from phylon.errors import InputError

BUSY_SECONDS = 60
CHUNK = 500

T = TypeVar("T")


def chunks(values: Sequence[T]) -> Iterator[Sequence[T]]:
    """Databases limit the parameters of one statement."""
    return (values[start : start + CHUNK] for start in range(0, len(values), CHUNK))


def workspace_folder(given: str | os.PathLike[str] | None = None) -> Path:
    return Path(given or os.environ.get("PHYLON_WORKSPACE") or ".phylon").expanduser().resolve()


def database_file(workspace: Path) -> Path:
    text = os.environ.get("PHYLON_DATABASE_URL")
    if not text:
        return workspace / "phylon.db"
    # The value is never echoed, as it may hold a password.
    refusal = InputError("PHYLON_DATABASE_URL: expected a SQLite file, as in sqlite:///runs.db.")
    try:
        url = make_url(text)
    except ArgumentError:
        raise refusal from None
    if url.get_backend_name() != "sqlite" or url.database in (None, "", ":memory:"):
        raise refusal
    return Path(url.database).resolve()


class Database:
    def __init__(self, file: Path) -> None:
        self.file = file
        self._engine = create_engine(
            URL.create("sqlite", database=str(file)),
            # Python's driver would begin transactions late, and none at all for a schema change.
            connect_args={"isolation_level": None, "timeout": BUSY_SECONDS},
        )
        event.listen(self._engine, "connect", _configure)
        event.listen(self._engine, "begin", _begin)
        self._writing = self._engine.execution_options(writes=True)
        # SQLite before 3.51.3 can corrupt a WAL that two processes write and checkpoint at once.
        self._writer = FileLock(f"{file}.lock")

    @contextmanager
    def read(self) -> Iterator[Session]:
        """One consistent view, which holds no writer up."""
        with Session(self._engine) as session:
            yield session

    @contextmanager
    def write(self) -> Iterator[Session]:
        """One transaction, committed when the block ends."""
        with (
            self._writer,
            Session(self._writing, expire_on_commit=False) as session,
            session.begin(),
        ):
            yield session

    def create(self) -> None:
        """Make the file if it is missing. Unlike the other settings, WAL is kept in the file."""
        self.file.parent.mkdir(parents=True, exist_ok=True)
        with self._writer, closing(sqlite3.connect(self.file, timeout=BUSY_SECONDS)) as connection:
            connection.execute("PRAGMA journal_mode = WAL")

    def free_bytes(self) -> int:
        """Of the pages that deleted rows have left. New rows use them."""
        _, [(size,)] = self.query(
            "SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size"
        )
        return int(size)

    def compact(self) -> None:
        """Hand the free pages back to the file system."""
        with self._writer, closing(sqlite3.connect(self.file, timeout=BUSY_SECONDS)) as connection:
            connection.execute("VACUUM")
            connection.execute("PRAGMA busy_timeout = 0")  # a reader only puts the rest off
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()

    def query(self, sql: str) -> tuple[list[str], list[tuple[Any, ...]]]:
        """Run a user's statement on a connection that can change nothing."""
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
                reason = str(error).rstrip(".")
                raise InputError(
                    f"The query failed: {reason}. Queries are read-only, and the views are "
                    f"{', '.join(sorted(name for (name,) in views))}."
                ) from None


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
