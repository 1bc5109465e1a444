"""Keeping Ctrl-C out of code that it would leave holding a lock."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def deferred() -> Iterator[None]:
    """The first interrupt is raised when the block ends. A second one does not wait."""
    is_main, received = threading.current_thread() is threading.main_thread(), list[int]()
    numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
    replaced = [each for each in numbers if signal.getsignal(each) is signal.default_int_handler]

    def note(number: int, frame: object) -> None:
        if received:
            raise KeyboardInterrupt
        received.append(number)

    try:
        for number in replaced:
            signal.signal(number, note)
        yield
    finally:
        for number in replaced:
            signal.signal(number, signal.default_int_handler)
        if received:
            raise KeyboardInterrupt
