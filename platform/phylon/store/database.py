"""The interface to a database. `sqlite.py` and `postgres.py` implement it."""
# ruff: noqa: B027  (a server manages its own files, so by default the file methods do nothing)

import threading
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar
from weakref import WeakSet

from sqlalchemy import Engine
from sqlalchemy.orm import Session

from phylon.errors import InfrastructureError, InputError, OutageError
from phylon.utils.forking import at_fork
from phylon.utils.interrupts import deferred
from phylon.utils.logs import log

CHUNK = 500
OUTAGE_SECONDS = 900
RETRY_SECONDS = 1.0

T = TypeVar("T")
Rows = Generator[dict[str, Any]]


def chunks(values: Sequence[T]) -> Iterator[Sequence[T]]:
    """Databases limit the parameters of one statement."""
    return (values[start : start + CHUNK] for start in range(0, len(values), CHUNK))


class Database(ABC):
    """`name` is shown in messages, so it contains no password."""

    def __init__(self, name: str, engine: Engine, for_reads: Engine) -> None:
        self.name, self._engine, self._for_reads = name, engine, for_reads
        self.on_idle: dict[str, Callable[[], None]] = {}  # each closes a mirror's connections
        self._has_written = False
        self._start_in_process()
        _databases.add(self)

    @contextmanager
    def in_use(self, *, writes: bool = True) -> Iterator[None]:
        """When the last such block ends, each SQLite file is checkpointed and closed.

        Each transaction is such a block. Wrap many of them in another, to checkpoint only once.
        """
        with self._mutex:
            self._users += 1
            self._has_written |= writes
        try:
            yield
        finally:
            with self._mutex:
                self._users -= 1
                if not self._users:
                    has_written, self._has_written = self._has_written, False
                    while self.on_idle:
                        self.on_idle.popitem()[1]()
                    self._become_idle(has_written)

    @contextmanager
    def read(self) -> Iterator[Session]:
        """A consistent snapshot, which blocks no writer."""
        with (
            self.in_use(writes=False),
            self._translate_errors(),
            Session(self._for_reads) as session,
        ):
            yield session

    @contextmanager
    def write(self, *, exclusive: bool = True) -> Iterator[Session]:
        """One transaction, committed when the block ends.

        If `exclusive`, it excludes other writers, which a run that adds its own rows does not need.
        An interrupt waits for the commit, or the cut-off connection could keep the write lock.
        """
        with (
            deferred(),
            self.in_use(),
            self._translate_errors(),
            self._writing(exclusive) as session,
        ):
            yield session

    @abstractmethod
    def lock(self, name: str, seconds: float = 0) -> AbstractContextManager[bool]:
        """Gives whether it was acquired in time; -1 waits forever. A dead process frees it."""

    @abstractmethod
    def exists(self) -> bool:
        """Whether there is anything to read from."""

    def create(self) -> None:
        """Prepare it for its first migration. On a server, the administrator does that."""

    def back_up(self, revision: str) -> str | None:
        """Copy it within a migration's transaction, and return the copy's path.

        On a server the administrator makes backups, so it is migrated only on request.
        """

    @abstractmethod
    def mirror(self, tool: str, build: Callable[[str], None] | None = None) -> str | None:
        """The URL of the store that MLflow or Optuna has beside this one, if it has one.

        With `build`, a missing one is created. A kill while the tool creates its tables would leave
        them unusable, so `build` gets the URL of a temporary store. The caller must hold a lock.
        """

    @abstractmethod
    def query(self, sql: str) -> Rows:
        """Stream the rows of a user's statement, on a read-only connection."""

    def checkpoint(self) -> None:
        """Complete the files that a killed process left incomplete, if that needs no waiting."""

    def free_bytes(self) -> int:
        """What `compact` would free. A server keeps the space of deleted rows for new ones."""
        return 0

    @abstractmethod
    def compact(self) -> None:
        """Reclaim the space of deleted rows."""

    def retry_on_outage(
        self, action: Callable[[], T], on_wait: Callable[[float], None] | None = None
    ) -> T:
        """Call `action`, and again after each outage. It must start from what is committed."""
        while True:
            try:
                return action()
            except OutageError as outage:
                log.warning("%s Waiting for it to come back.", outage)
                began = time.monotonic()
                self._wait(began + OUTAGE_SECONDS)
                log.info("The database is back.")
                if on_wait:
                    on_wait(time.monotonic() - began)

    def _wait(self, deadline: float) -> None:
        while True:
            time.sleep(RETRY_SECONDS)
            try:
                with self.read() as session:
                    session.connection()
                return
            except OutageError as outage:
                if time.monotonic() > deadline:
                    raise InfrastructureError(f"{outage} No committed work is lost.") from None

    def _start_in_process(self) -> None:
        """Create the state that belongs to one process. A forked child calls this again."""
        self._mutex, self._users = threading.RLock(), 0

    def _become_idle(self, has_written: bool) -> None:
        """Called when its last use ends. A server's connections stay open: connecting is slow."""

    @abstractmethod
    def _writing(self, exclusive: bool) -> AbstractContextManager[Session]: ...

    @abstractmethod
    def _translate_errors(self) -> AbstractContextManager[None]:
        """Raises InfrastructureError for errors caused by the machine, not by a statement."""


_databases: WeakSet[Database] = WeakSet()


def _close_connections() -> None:
    """A connection cannot be shared with a child process, which would break it by closing it."""
    for database in list(_databases):
        database._engine.dispose()


def _start_in_child() -> None:
    for database in list(_databases):
        database._engine.dispose(close=False)
        database._start_in_process()


at_fork(before=_close_connections, after_in_child=_start_in_child)


def named_rows(cursor: Any, rows: Iterable[Sequence[Any]]) -> Rows:
    """The cursor's `rows` as dicts. A repeated column name gets `_2`, `_3` and so on."""
    names: list[str] = []
    seen: Counter[str] = Counter()
    for row in rows:
        if not names:  # a stream has no description before its first row
            for name, *_ in cursor.description or ():
                seen[name] += 1
                names.append(name if seen[name] == 1 else f"{name}_{seen[name]}")
        yield dict(zip(names, row, strict=True))


def refused_query(reason: str, views: Iterable[str]) -> InputError:
    return InputError(
        f"The query failed: {reason}. Queries are read-only, and the views are "
        f"{', '.join(sorted(views))}."
    )
