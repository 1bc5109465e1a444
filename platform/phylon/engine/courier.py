"""Carries data to a cluster's workers, and snapshots back. The scheduler keeps none of it."""

import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any
from uuid import uuid4

from phylon.engine import seat

log = logging.getLogger("phylon")

PIECE_BYTES = 2**24  # the scheduler passes each on, and does nothing else meanwhile
AT_ONCE = 4


class Courier:
    """A call that fails is dropped. Either the worker is gone, or it will ask again."""

    def __init__(self, client: Any) -> None:
        self._client, self._name = client, uuid4().hex
        self._lanes = threading.Semaphore(AT_ONCE)
        self._doors: dict[str, threading.Lock] = defaultdict(threading.Lock)

    def deliver(self, worker: str, parts: Mapping[str, memoryview]) -> None:
        with suppress(Exception), self._doors[worker], self._lanes:
            for name in self._call(worker, seat.missing, list(parts)):
                size = parts[name].nbytes
                for at in range(0, size, PIECE_BYTES):
                    piece = bytes(parts[name][at : at + PIECE_BYTES])
                    self._call(worker, seat.receive, name, self._name, at, piece, size)
                log.debug("Sent %s of %d bytes to %s.", name, size, worker)

    def snapshot(self, worker: str, ticket: str) -> bytes | None:
        with suppress(Exception):
            content: bytes | None = self._call(worker, seat.snapshot, ticket)
            return content
        return None

    def _call(self, worker: str, function: Callable[..., Any], *arguments: Any) -> Any:
        return self._client.run(function, *arguments, workers=[worker])[worker]
