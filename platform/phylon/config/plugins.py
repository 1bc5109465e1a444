"""Strategies and trainers are found through entry points, the built-in ones like any other."""

import inspect
from collections.abc import Mapping
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from phylon.errors import InputError, unknown
from phylon.interfaces.family import Family
from phylon.interfaces.strategy import Strategy
from phylon.utils import user_code

STRATEGIES, FAMILIES = "phylon.strategies", "phylon.families"


def strategy_named(name: str, family: str) -> type[Strategy[Any]]:
    """An installed one, or a user's own by its reference.

    A method that differs by the kind of data registers each further form as `name.trainer`.
    """
    if user_code.is_reference(name):
        found = user_code.load(name)
    else:
        form = f"{name}.{family}"
        _check_known("strategy", STRATEGIES, name)
        found = _load(STRATEGIES, form if form in _names(STRATEGIES) else name)
    if not (isinstance(found, type) and issubclass(found, Strategy)) or inspect.isabstract(found):
        raise InputError(
            f"{name}: expected a subclass of phylon.extending.Strategy, with a method `step`."
        )
    return found


def strategies(family: str) -> dict[str, type[Strategy[Any]]]:
    """By the names that users give."""
    return {name: strategy_named(name, family) for name in _public_names(STRATEGIES)}


def every_strategy() -> dict[str, type[Strategy[Any]]]:
    """By the names under which they are registered."""
    return {name: _load(STRATEGIES, name) for name in _names(STRATEGIES)}


def families() -> dict[str, type[Family]]:
    return {name: family_named(name) for name in _names(FAMILIES)}


def family_named(name: str) -> type[Family]:
    _check_known("trainer", FAMILIES, name)
    family: type[Family] = _load(FAMILIES, name)
    return family


def family_for(source: str, given: Mapping[str, Any] | None = None) -> str:
    """The name of the first trainer that reads this data. Users' own are asked before ours.

    Where two read it, the `given` settings can decide: a trainer's class of settings may have a
    method `rule_out(source, given)`.
    """
    reads = []
    points = entry_points(group=FAMILIES)
    for point in sorted(points, key=lambda p: (p.module.startswith("phylon_trainers."), p.name)):
        family = family_named(point.name)
        rule_out = getattr(family.settings_type, "rule_out", None)
        if not (given and rule_out and rule_out(source, given)) and family.accepts(source):
            return point.name
        reads.append(family.reads)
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
