"""The time by which jobs are charged."""

import threading
from time import monotonic

from numba.core import event


class _WorkingClock(event.Listener):
    """Numba's own timer adds a compilation up only at its end, which turns other threads back."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._compiling, self._since, self._skipped = 0, 0.0, 0.0

    def on_start(self, _: object) -> None:
        with self._lock:
            if not self._compiling:
                self._since = monotonic()
            self._compiling += 1

    def on_end(self, _: object) -> None:
        with self._lock:
            self._compiling -= 1
            if not self._compiling:
                self._skipped += monotonic() - self._since

    def seconds(self) -> float:
        """It stands still while a kernel is compiled or loaded, or the first job would pay."""
        with self._lock:
            return (self._since if self._compiling else monotonic()) - self._skipped


_clock = _WorkingClock()
event.register("numba:compiler_lock", _clock)
working_seconds = _clock.seconds
