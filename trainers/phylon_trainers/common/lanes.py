"""Threads that each take whole pieces of a step: shards of a batch, or layers to update.

On small images that is faster than sharing every operation between threads. The pieces are the same
for any number of lanes, and so are the results.
"""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import torch

from phylon.utils.forking import at_fork

T = TypeVar("T")
R = TypeVar("R")


def in_lanes(count: int, function: Callable[[T], R], pieces: Iterable[T]) -> list[R]:
    if count == 1:
        return list(map(function, pieces))
    return list(_pool(count, torch.get_num_threads()).map(function, pieces))


def prepare_thread(threads: int) -> None:
    """Each thread has these for itself, and hands them on to those that it starts."""
    # What belongs to a silent channel decays towards zero, and denormal numbers are very slow.
    torch.set_flush_denormal(True)
    torch.set_num_threads(threads)


@cache
def _pool(count: int, threads: int) -> ThreadPoolExecutor:
    """It lasts, since a thread keeps oneDNN's compiled convolutions."""
    return ThreadPoolExecutor(count, initializer=prepare_thread, initargs=(threads,))


def _forget_threads() -> None:
    """A forked process has none of its parent's threads, and torch would wait for them for ever."""
    torch.set_num_threads(1)
    _pool.cache_clear()


at_fork(after_in_child=_forget_threads)
