"""PostgreSQL's advisory locks, which the server frees when their connection ends.

One connection holds all of a process's locks. A server restart frees them too, so a thread takes
them again. If another process took one first, the run's owner token stops this process's writes.
"""

import hashlib
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import psycopg

POLL_SECONDS = 0.05
RENEW_SECONDS = 0.25


def key_of(schema: str, name: str) -> int:
    return int.from_bytes(hashlib.sha256(f"phylon/{schema}/{name}".encode()).digest()[:8]) >> 1


class AdvisoryLocks:
    def __init__(self, connect: Callable[[], psycopg.Connection[Any]]) -> None:
        self._connect = connect
        self._connection: psycopg.Connection[Any] | None = None
        self._held: dict[int, bool] = {}  # each key, and whether the server has granted it
        self._mutex, self._is_renewing = threading.RLock(), False
        self._process = os.getpid()

    def acquire(self, key: int, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not self._try_acquire(key):
            if seconds >= 0 and time.monotonic() >= deadline:
                return False
            time.sleep(POLL_SECONDS)
        return True

    def release(self, key: int) -> None:
        with self._mutex, suppress(psycopg.Error):  # then the connection is gone, and the lock too
            if self._held.pop(key):
                self._select(f"pg_advisory_unlock({key})")

    def disconnect(self) -> None:
        if self._connection and os.getpid() == self._process:  # a child must leave it open
            self._connection.close()
        self._connection, self._held = None, dict.fromkeys(self._held, False)

    def _try_acquire(self, key: int) -> bool:
        with self._mutex:
            with suppress(psycopg.Error):  # a stale connection is reopened below
                self._renew()
            # The server would grant it twice to one connection, and so to two threads.
            if key in self._held or not self._select(f"pg_try_advisory_lock({key})"):
                return False
            self._held[key] = True
            if not self._is_renewing:
                self._is_renewing = True
                threading.Thread(target=self._renew_in_background, daemon=True).start()
            return True

    def _renew_in_background(self) -> None:
        while True:
            time.sleep(RENEW_SECONDS)
            with self._mutex, suppress(psycopg.Error):
                if not self._held:
                    self._is_renewing = False
                    return
                self._renew()

    def _renew(self) -> None:
        self._select("true")
        for key in [key for key, is_granted in self._held.items() if not is_granted]:
            self._held[key] = self._select(f"pg_try_advisory_lock({key})")

    def _select(self, expression: str) -> bool:
        try:
            self._connection = self._connection or self._connect()
            [(answer,)] = self._connection.execute(f"SELECT {expression}".encode())
            return bool(answer)
        except BaseException:
            self.disconnect()  # after Ctrl-C too, since the state of the locks is unknown
            raise
