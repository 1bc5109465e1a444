"""Strategies and trainers are found through entry points, the built-in ones like any other."""

import inspect
from collections.abc import Mapping
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from phylon import user_code
from phylon.engine.protocols import Strategy
from phylon.engine.trainer import Trainer
from phylon.errors import InputError, unknown

STRATEGIES, TRAINERS = "phylon.strategies", "phylon.trainers"


def strategy_named(name: str, trainer: str) -> type[Strategy[Any]]:
    """An installed one, or a user's own by its reference.

    A method that differs by the kind of data registers each further form as `name.trainer`.
    """
    if user_code.is_reference(name):
        found = user_code.load(name)
    else:
        form = f"{name}.{trainer}"
        _check_known("strategy", STRATEGIES, name)
        found = _load(STRATEGIES, form if form in _names(STRATEGIES) else name)
    if not (isinstance(found, type) and issubclass(found, Strategy)) or inspect.isabstract(found):
        raise InputError(
            f"{name}: expected a subclass of phylon.extending.Strategy, with a method `step`."
        )
    return found


def strategies(trainer: str) -> dict[str, type[Strategy[Any]]]:
    """By the names that users give."""
    return {name: strategy_named(name, trainer) for name in _public_names(STRATEGIES)}


def every_strategy() -> dict[str, type[Strategy[Any]]]:
    """By the names under which they are registered."""
    return {name: _load(STRATEGIES, name) for name in _names(STRATEGIES)}


def trainers() -> dict[str, type[Trainer]]:
    return {name: trainer_named(name) for name in _names(TRAINERS)}


def trainer_named(name: str) -> type[Trainer]:
    _check_known("trainer", TRAINERS, name)
    trainer: type[Trainer] = _load(TRAINERS, name)
    return trainer


def trainer_for(source: str, given: Mapping[str, Any] | None = None) -> str:
    """The name of the first trainer that reads this data. Users' own are asked before ours.

    Where two read it, the `given` settings can decide: a trainer's class of settings may have a
    method `rule_out(source, given)`.
    """
    reads = []
    points = entry_points(group=TRAINERS)
    for point in sorted(points, key=lambda p: (p.module.startswith("phylon_trainers."), p.name)):
        trainer = trainer_named(point.name)
        rule_out = getattr(trainer.settings_type, "rule_out", None)
        if not (given and rule_out and rule_out(source, given)) and trainer.accepts(source):
            return point.name
        reads.append(trainer.reads)
    found = "a file of another kind" if Path(source).exists() else "no such file, folder or name"
    raise InputError(f"{source}: expected {'; or '.join(reads)}. Found {found}.")


@cache  # finding entry points takes milliseconds, and a sweep checks thousands of points
def _names(group: str) -> list[str]:
    return sorted(entry_points(group=group).names)


def _public_names(group: str) -> list[str]:
    return [name for name in _names(group) if "." not in name]


def _check_known(what: str, group: str, name: str) -> None:
    if name not in _public_names(group):
        raise unknown(what, name, _public_names(group))


@cache
def _load(group: str, name: str) -> Any:
    return entry_points(group=group)[name].load()
