"""Sharing the networks of one kernel call between threads.

Numba's own parallel layers are not used. One dies after a fork, another aborts when two threads
call it, and they spin while they wait, which is very slow on a busy machine. These threads last for
one call, so callers share nothing and a forked process inherits nothing.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

from numba.core import config

# In connections times rows. Less is not worth starting a thread for.
THREAD_WORK = 500_000
PARTS_PER_THREAD = 4  # so that a thread that gets little CPU time delays only a small part


def share(function: Callable[[int, int], None], count: int, work: int) -> None:
    """Call `function(first, end)` for parts that together make up `range(count)`."""
    threads = min(config.NUMBA_NUM_THREADS, count, work // THREAD_WORK)  # type: ignore[attr-defined]
    if threads <= 1:
        function(0, count)
        return
    parts = min(count, PARTS_PER_THREAD * threads)
    waiting = list(pairwise(count * part // parts for part in range(parts + 1)))

    def take_parts() -> None:
        while True:
            try:
                part = waiting.pop()
            except IndexError:
                return
            function(*part)

    with ThreadPoolExecutor(threads - 1) as pool:
        others = [pool.submit(take_parts) for _ in range(threads - 1)]
        take_parts()
        for other in others:
            other.result()
