"""Loading a user's subclass of `Problem` or `NetworkProblem`, and calling it repeatably."""

import inspect
import os
import random
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, cached_property, lru_cache
from typing import Any, TypeVar, cast

import numpy as np
from pydantic import Field
from threadpoolctl import threadpool_limits

from phylon.errors import InputError
from phylon.interfaces.data_source import Sources
from phylon.interfaces.problem import BaseProblem
from phylon.interfaces.settings import Settings
from phylon.utils import user_code
from phylon.utils.hashing import digest

P = TypeVar("P", bound=BaseProblem)

# An evaluation reports no steps, so only a long silence is a hang.
IMPLIED = {"hang_seconds": 24 * 3600}


class Threads(Settings):
    threads: int = Field(
        1, ge=1, le=1024, description="CPU threads of torch and NumPy in each evaluation."
    )


def problem_type(source: str, base: type[P]) -> type[P]:
    found = user_code.load(source)
    if not (isinstance(found, type) and issubclass(found, base)):
        raise InputError(f"{source}: expected a subclass of phylon.extending.{base.__name__}.")
    if inspect.isabstract(found):
        missing = ", ".join(f"`{name}`" for name in sorted(found.__abstractmethods__))
        raise InputError(f"{source}: the class must define {missing}.")
    if found.__init__ is not base.__init__:
        raise InputError(
            f"{source}: workers build it from its fields, so it cannot have an `__init__`. Declare "
            "the arguments as fields, and load data in a functools.cached_property."
        )
    return found


@cache
def with_fields_of(problem: type[BaseProblem], settings: type[Settings]) -> type[Settings]:
    """It may give other defaults to the fields that its base class has."""
    base = next(each for each in problem.__mro__ if each.__module__ == BaseProblem.__module__)
    own = problem.model_fields.keys() - cast(BaseProblem, base).model_fields.keys()
    if both := own & settings.model_fields.keys():
        raise InputError(
            f"{problem.__name__} has a field {min(both)!r}, and Phylon has a setting of that name. "
            "Rename the field."
        )
    return type(problem.__name__, (problem, settings), {"__module__": __name__})


def refuse_splits(given: Sources) -> None:
    if given.valid or given.test:
        raise InputError("A problem reads its own data. Leave out `valid` and `test`.")


def prepared(load: Callable[[], type[P]], settings: Mapping[str, Any]) -> P:
    """For a worker. Whatever it draws at random while it loads is the same in every worker."""
    # A library that is imported later reads these, and one that is loaded already does not.
    threads = settings["threads"]
    os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = str(threads)
    seed_libraries(0)
    problem = load().pick(settings)
    threadpool_limits(threads)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(threads)
    for name, _ in inspect.getmembers_static(type(problem), _is_cached):
        seed_libraries(0)
        user_code.call(problem, name, getattr, problem, name)
    return problem


@lru_cache(1024)  # siblings share their seeds
def seed_of(*parts: int | str) -> int:
    return int(digest(parts), 16) % 2**31


def seed_libraries(seed: int) -> None:
    """Otherwise a result that uses their generators would depend on the worker's earlier jobs."""
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        # Seeding every kind of card takes longer than a short episode, even where there is none.
        (torch if _has_card() else torch.default_generator).manual_seed(seed)


@contextmanager
def generators_kept() -> Iterator[None]:
    """In the user's own process, their generators get their states back after `seed_libraries`."""
    torch, states = sys.modules.get("torch"), (random.getstate(), np.random.get_state())
    of_torch = torch and torch.get_rng_state()
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        if torch:
            torch.set_rng_state(of_torch)


@cache
def _has_card() -> bool:
    return bool(sys.modules["torch"].accelerator.device_count())


def _is_cached(member: object) -> bool:
    return isinstance(member, cached_property)
