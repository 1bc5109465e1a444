"""Strategies and trainers are found through entry points, the built-in ones like any other."""

import inspect
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from phylon import user_code
from phylon.engine.protocols import Strategy
from phylon.engine.trainer import Trainer
from phylon.errors import InputError, unknown

STRATEGIES, TRAINERS = "phylon.strategies", "phylon.trainers"


def strategy_named(name: str) -> type[Strategy[Any]]:
    """An installed one, or a user's own by its reference."""
    is_own = user_code.is_reference(name)
    found = user_code.load(name) if is_own else _load("strategy", STRATEGIES, name)
    if not (isinstance(found, type) and issubclass(found, Strategy)) or inspect.isabstract(found):
        raise InputError(
            f"{name}: expected a subclass of phylon.extending.Strategy, with a method `step`."
        )
    return found


def strategies() -> dict[str, type[Strategy[Any]]]:
    return {name: strategy_named(name) for name in sorted(entry_points(group=STRATEGIES).names)}


def trainers() -> dict[str, type[Trainer]]:
    return {name: trainer_named(name) for name in sorted(entry_points(group=TRAINERS).names)}


def trainer_named(name: str) -> type[Trainer]:
    trainer: type[Trainer] = _load("trainer", TRAINERS, name)
    return trainer


def trainer_for(source: str) -> str:
    """The name of the first trainer that reads this data. Users' own are asked before ours."""
    reads = []
    points = entry_points(group=TRAINERS)
    for point in sorted(points, key=lambda p: (p.module.startswith("phylon_trainers."), p.name)):
        trainer = trainer_named(point.name)
        if trainer.accepts(source):
            return point.name
        reads.append(trainer.reads)
    found = "a file of another kind" if Path(source).exists() else "no such file, folder or name"
    raise InputError(f"{source}: expected {'; or '.join(reads)}. Found {found}.")


@cache  # finding entry points takes milliseconds, and a sweep checks thousands of points
def _load(what: str, group: str, name: str) -> Any:
    points = entry_points(group=group)
    if name not in points.names:
        raise unknown(what, name, points.names)
    return points[name].load()
