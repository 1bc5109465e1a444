"""SQLite's write-ahead log. Until a checkpoint, committed rows are only in the `-wal` file."""

import sqlite3
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, closing
from pathlib import Path

BUSY_SECONDS = 60
POLL_SECONDS = 0.05


def connect(file: Path) -> sqlite3.Connection:
    return sqlite3.connect(file, timeout=BUSY_SECONDS)


def switch_on(file: Path) -> None:
    """In WAL mode readers do not block writers. Unlike other pragmas, it is stored in the file."""
    with closing(connect(file)) as connection:
        connection.execute("PRAGMA journal_mode = WAL")


def log_of(file: Path) -> Path:
    return file.with_name(f"{file.name}-wal")


def checkpoint(
    file: Path, seconds: float, writer: Callable[[], AbstractContextManager[object]]
) -> bool:
    """Move the log's rows into the file, and return whether all were moved.

    A reader blocks that if its transaction began before the last commit. This waits for such a
    reader in short steps, and releases the write lock between them.
    """
    deadline, log = time.monotonic() + seconds, log_of(file)
    while file.exists() and log.exists() and log.stat().st_size:
        with writer(), closing(sqlite3.connect(file, timeout=0)) as connection:
            [(_, pages, moved)] = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        if pages == moved >= 0:
            break
        if time.monotonic() >= deadline:
            return False
        time.sleep(POLL_SECONDS)
    return True
