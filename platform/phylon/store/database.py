"""What the store asks of a database. `sqlite.py` and `postgres.py` each answer it."""

import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar

from sqlalchemy.orm import Session

from phylon.errors import InputError, Outage, Trouble

log = logging.getLogger("phylon")

CHUNK = 500
OUTAGE_SECONDS = 900
RETRY_SECONDS = 1.0

T = TypeVar("T")
Answer = tuple[list[str], list[tuple[Any, ...]]]


def chunks(values: Sequence[T]) -> Iterator[Sequence[T]]:
    """Databases limit the parameters of one statement."""
    return (values[start : start + CHUNK] for start in range(0, len(values), CHUNK))


class Database(ABC):
    name: str  # for messages, and so without a password

    @contextmanager
    def read(self) -> Iterator[Session]:
        """One consistent view, which holds no writer up."""
        with self._explained(), self._reading() as session:
            yield session

    @contextmanager
    def write(self, *, is_alone: bool = True) -> Iterator[Session]:
        """One transaction, committed when the block ends.

        It has the database to itself. A run that only adds rows of its own need not.
        """
        with self._explained(), self._writing(is_alone) as session:
            yield session

    @abstractmethod
    def lock(self, name: str, seconds: float = 0) -> AbstractContextManager[bool]:
        """Gives whether the lock came free in time; -1 is for ever. Its holder's death frees it."""

    @abstractmethod
    def exists(self) -> bool:
        """Whether there is anything to read from."""

    @abstractmethod
    def create(self) -> None:
        """Make it ready for its first migration."""

    @abstractmethod
    def back_up(self, revision: str) -> str | None:
        """Copy it before a migration, and say where to. It is called within that write."""

    @abstractmethod
    def mirror(self, tool: str, build: Callable[[str], None] | None = None) -> str | None:
        """The URL of the store that MLflow or Optuna has beside this one, if it has one.

        With `build`, a missing one is made. A kill while such a tool makes its tables would leave
        them unusable, so `build` gets the URL of a place aside. The caller holds a lock.
        """

    @abstractmethod
    def query(self, sql: str) -> Answer:
        """Run a user's statement, on a connection that can change nothing."""

    @abstractmethod
    def free_bytes(self) -> int:
        """What `compact` would give back."""

    @abstractmethod
    def compact(self) -> None:
        """Clear up after deleted rows."""

    def outlast(self, action: Callable[[], T], on_wait: Callable[[float], None] | None = None) -> T:
        """Call `action`, and again after each outage. It must start from what is committed."""
        while True:
            try:
                return action()
            except Outage as outage:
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
            except Outage as outage:
                if time.monotonic() > deadline:
                    raise Trouble(f"{outage} All that was committed stays.") from None

    @abstractmethod
    def _reading(self) -> AbstractContextManager[Session]: ...

    @abstractmethod
    def _writing(self, is_alone: bool) -> AbstractContextManager[Session]: ...

    @abstractmethod
    def _explained(self) -> AbstractContextManager[None]:
        """Raises Trouble for the errors that are the machine's, and no fault of a statement."""


def refused_query(reason: str, views: Iterable[str]) -> InputError:
    return InputError(
        f"The query failed: {reason}. Queries are read-only, and the views are "
        f"{', '.join(sorted(views))}."
    )
