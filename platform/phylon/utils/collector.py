"""Making Python's garbage collector run less often.

At its usual threshold of 700, it takes a third of the time of importing torch, and a seventh of a
quick search. Each full collection visits all the objects of the libraries.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

THRESHOLD = 50_000


@contextmanager
def collecting_rarely() -> Iterator[None]:
    """For the user's own process, which gets its threshold back."""
    before = gc.get_threshold()
    if not 0 < before[0] < THRESHOLD:  # 0 turns the collector off
        yield
        return
    gc.set_threshold(THRESHOLD)
    try:
        yield
    finally:
        gc.set_threshold(*before)
