"""Work on all cores. Each piece has one thread, so that their number changes no result."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import torch
from threadpoolctl import threadpool_limits

from phylon_trainers.common.lanes import prepare_thread

T = TypeVar("T")
R = TypeVar("R")


def mapped(count: int, function: Callable[[T], R], pieces: Iterable[T]) -> Generator[R]:
    """In order, with only a few pieces begun ahead. Close it, if it is not used up."""
    before, begun = torch.get_num_threads(), deque[Future[R]]()
    pool = ThreadPoolExecutor(count, initializer=prepare_thread, initargs=(1,))
    with threadpool_limits(1, "blas"):
        try:
            for piece in pieces:
                begun.append(pool.submit(function, piece))
                if len(begun) > 2 * count:
                    yield begun.popleft().result()
            while begun:
                yield begun.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)
            torch.set_num_threads(before)  # this is the user's own process
