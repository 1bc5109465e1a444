"""State that a forked child must not inherit from its parent."""

import os
import threading
from collections.abc import Callable


def at_fork(**actions: Callable[[], None]) -> None:
    """`os.register_at_fork`, which Windows lacks since it cannot fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**actions)


class GlobalLock:
    """A module's re-entrant lock. It is free in a child, where the thread that held it is gone."""

    def __init__(self) -> None:
        self._reset()
        at_fork(after_in_child=self._reset)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *error: object) -> None:
        self._lock.release()

    def _reset(self) -> None:
        self._lock = threading.RLock()
