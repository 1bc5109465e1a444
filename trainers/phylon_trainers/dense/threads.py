"""Running slices of work on all cores. The kernel releases the GIL, so threads are enough."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from time import monotonic
from typing import TypeVar

import scipy.linalg  # noqa: F401  (it loads the BLAS that Numba calls, so that it can be limited)
from numba.core import config
from threadpoolctl import ThreadpoolController

from phylon_trainers.common.clock import working_seconds
from phylon_trainers.dense.training import Training

T = TypeVar("T")
R = TypeVar("R")

ROUND_SECONDS = 0.1


def count() -> int:
    return int(config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]


@contextmanager
def pool() -> Iterator[ThreadPoolExecutor]:
    """BLAS gets one thread in each: its own would only slow products as small as these."""
    with _libraries().limit(limits=1, user_api="blas"), ThreadPoolExecutor(count()) as threads:
        yield threads


def mapped(function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """In order. Only a few results at a time are held in memory."""
    with pool() as threads:
        for start in range(0, len(items), step := 4 * count()):
            yield from threads.map(function, items[start : start + step])


def train_a_round(threads: ThreadPoolExecutor, trainings: Sequence[Training]) -> None:
    """Until one of them is done, or for a moment. Afterwards none is in the middle of a slice.

    Each thread takes the one with most work left, so that all cores are busy to the end.
    """
    waiting, lock, ends = list(trainings), threading.Lock(), monotonic() + ROUND_SECONDS

    def work(own: Training | None) -> None:
        nonlocal ends
        while own:
            began = working_seconds()
            own.advance()
            own.seconds += working_seconds() - began
            if not own.work_left:
                ends = 0
            own = exchange(own) if monotonic() < ends else None

    def exchange(own: Training | None) -> Training:
        with lock:
            waiting.extend([own] if own else [])
            waiting.sort(key=lambda each: each.work_left)
            return waiting.pop()

    list(threads.map(work, [exchange(None) for _ in trainings[: count()]]))


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()
