"""Compiling kernels with Numba, wherever Phylon is installed."""

from collections.abc import Callable
from functools import cache
from typing import Any

from numba import njit

from phylon.utils.logs import log


def compiler(**options: Any) -> Any:
    """A decorator like `njit`. What it compiles is cached, if there is a folder for that."""

    def compiled(function: Callable[..., Any]) -> Any:
        try:
            return njit(cache=True, **options)(function)
        except RuntimeError:  # Numba can write neither beside the code nor in the user's home
            _say_uncached()
            return njit(**options)(function)

    return compiled


@cache
def _say_uncached() -> None:
    log.info(
        "Numba has no folder to write to, so each process compiles its kernels again. To keep "
        "them, set NUMBA_CACHE_DIR."
    )
