"""Sends data to a cluster's workers, and snapshots back. The scheduler keeps none of it."""

import threading
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any
from uuid import uuid4

from phylon.errors import InfrastructureError, first_line
from phylon.executors.dask import worker_task
from phylon.utils.logs import log

PIECE_BYTES = 2**24  # the scheduler passes each on, and does nothing else meanwhile
AT_ONCE = 4
MOST_FAILURES = 2


class Transfer:
    """A call that fails is dropped. Either the worker is gone, or it will ask again."""

    def __init__(self, client: Any) -> None:
        self._client, self._name = client, uuid4().hex
        self._in_all = threading.Semaphore(AT_ONCE)
        self._per_worker: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._failures: dict[str, list[str]] = defaultdict(list)

    def deliver(self, worker: str, parts: Mapping[str, memoryview]) -> None:
        """Raises if the worker is alive to ask, and yet cannot be reached."""
        if len(failures := self._failures[worker]) >= MOST_FAILURES:
            raise InfrastructureError(
                f"Cannot send data to the worker {worker}: {failures[-1]}. The scheduler must be "
                "able to connect to its workers."
            )
        try:
            with self._per_worker[worker], self._in_all:
                for name in self._call(worker, worker_task.missing, list(parts)):
                    self._send(worker, name, parts[name])
            failures.clear()
        except Exception as error:
            failures.append(first_line(error))

    def _send(self, worker: str, name: str, part: memoryview) -> None:
        for at in range(0, part.nbytes, PIECE_BYTES):
            piece = bytes(part[at : at + PIECE_BYTES])
            self._call(worker, worker_task.receive, name, self._name, at, piece, part.nbytes)
        log.debug("Sent %s of %d bytes to %s.", name, part.nbytes, worker)

    def snapshot(self, worker: str, task_key: str) -> bytes | None:
        with suppress(Exception):
            content: bytes | None = self._call(worker, worker_task.snapshot, task_key)
            return content
        return None

    def _call(self, worker: str, function: Callable[..., Any], *arguments: Any) -> Any:
        return self._client.run(function, *arguments, workers=[worker])[worker]
