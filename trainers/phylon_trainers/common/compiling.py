"""Compiling kernels with Numba, wherever Phylon is installed."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from numba import njit
from numba.extending import register_jitable

from phylon.utils.logs import log

Function = TypeVar("Function", bound=Callable[..., Any])

# A call that is not inlined goes to the first copy of its function that the process loaded. The
# copy that Numba has just compiled rounds differently from the one that it cached inside a caller.
ALWAYS = {"forceinline": True, "error_model": "numpy"}


def compiler(**options: Any) -> Any:
    """A decorator like `njit`. What it compiles is cached, if there is a folder for that."""
    options |= ALWAYS | {"nogil": True}

    def compiled(function: Callable[..., Any]) -> Any:
        try:
            return njit(cache=True, **options)(function)
        except RuntimeError:  # Numba can write neither beside the code nor in the user's home
            _say_uncached()
            return njit(**options)(function)

    return compiled


def inner_compiler(**options: Any) -> Callable[[Function], Function]:
    """A decorator for functions that only kernels call. It compiles faster than `compiler`."""
    return register_jitable(**options, **ALWAYS)


@cache
def _say_uncached() -> None:
    log.info(
        "Numba has no folder to write to, so each process compiles its kernels again. To keep "
        "them, set NUMBA_CACHE_DIR."
    )
