"""State that a forked child must not inherit from its parent."""

import os
import threading
from collections.abc import Callable


def before_fork(action: Callable[[], None]) -> None:
    if hasattr(os, "register_at_fork"):  # Windows cannot fork
        os.register_at_fork(before=action)


def after_fork(action: Callable[[], None]) -> None:
    """`action` is called in the child."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=action)


class GlobalLock:
    """A module's re-entrant lock. It is free in a child, where the thread that held it is gone."""

    def __init__(self) -> None:
        self._reset()
        after_fork(self._reset)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *error: object) -> None:
        self._lock.release()

    def _reset(self) -> None:
        self._lock = threading.RLock()
