"""The two kinds of entry in `[space]`. A choice is a plain value, which Optuna can store."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Self

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from pydantic import ConfigDict, Field, model_validator

from phylon.config.run_settings import Budget
from phylon.errors import InputError
from phylon.interfaces.settings import Settings

Choice = str | int | float | bool | None


@dataclass(frozen=True)
class Listed:
    """Each choice stands for the values of one setting, or of several that move together."""

    options: Mapping[Choice, Mapping[str, Any]]

    @classmethod
    def read(cls, name: str, entries: Sequence[Any]) -> Self:
        if not entries or len({isinstance(entry, Mapping) for entry in entries}) > 1:
            raise InputError("expected a list of values, or of tables such as { elitism = 0.2 }")
        return cls({label(e): e if isinstance(e, Mapping) else {name: e} for e in entries})

    @property
    def names(self) -> set[str]:
        return {name for option in self.options.values() for name in option}

    @property
    def count(self) -> float:
        return len(self.options)

    def choices(self) -> list[Choice]:
        return list(self.options)

    def to_check(self) -> list[Choice]:
        return self.choices()

    def contains(self, choice: Choice) -> bool:
        return choice in self.options

    def settings(self, choice: Choice) -> Mapping[str, Any]:
        return self.options[choice]

    def distribution(self, also: Iterable[Choice] = ()) -> BaseDistribution:
        return CategoricalDistribution(list(dict.fromkeys([*self.options, *also])))


class Bounds(Settings):
    model_config = ConfigDict(strict=True)

    low: float
    high: float
    step: float | None = Field(None, gt=0)
    log: bool = False

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.low > self.high:
            raise ValueError("low exceeds high")
        if self.log and (self.step or self.low <= 0):
            raise ValueError("a range with log = true needs low above 0, and no step")
        return self


@dataclass(frozen=True)
class Range:
    name: str
    bounds: Bounds
    is_whole: bool

    @classmethod
    def read(cls, name: str, table: Mapping[str, Any], is_whole: bool) -> Self:
        if not {"low", "high"} <= table.keys() <= Bounds.model_fields.keys():
            raise InputError(
                "expected a range such as { low = 0.1, high = 0.5 }, with an optional `step` or "
                f"`log`, found the keys {', '.join(table)}"
            )
        if name == "time":
            table = {k: v if k == "log" else Budget.pick({name: v}).time for k, v in table.items()}
        bounds = Bounds.pick(table)
        if is_whole and any(each % 1 for each in (bounds.low, bounds.high, bounds.step or 1)):
            raise InputError("expected whole numbers")
        return cls(name, bounds, is_whole)

    @property
    def names(self) -> set[str]:
        return {self.name}

    @property
    def count(self) -> float:
        span = _exact(self.bounds.high) - _exact(self.bounds.low)
        return int(span / _exact(self._step)) + 1 if self._step else math.inf

    @property
    def _step(self) -> float | None:
        return self.bounds.step or (1 if self.is_whole else None)

    def choices(self) -> list[Choice]:
        return [self._at(index) for index in range(int(self.count))]

    def to_check(self) -> list[Choice]:
        """Values to check: both ends, and the second, which is even if the first is odd."""
        if not self._step:
            return [self.bounds.low, self.bounds.high]
        last = int(self.count) - 1
        return [self._at(index) for index in sorted({0, min(1, last), last})]

    def contains(self, choice: Choice) -> bool:
        if not isinstance(choice, int | float) or not self.bounds.low <= choice <= self.bounds.high:
            return False
        return self.snapped(choice) == choice

    def snapped(self, value: float) -> float:
        """Optuna's steps are in floats, where 0.1 + 0.2 is not 0.3."""
        return self._at(round((value - self.bounds.low) / self._step)) if self._step else value

    def settings(self, choice: Choice) -> Mapping[str, Any]:
        return {self.name: choice}

    def distribution(self, also: Iterable[Choice] = ()) -> BaseDistribution:
        """It is widened, and loses its step, if that is needed to include the choices `also`."""
        outside = [choice for choice in also if not self.contains(choice)]
        numbers: list[Any] = [*self.to_check(), *outside]
        if not all(isinstance(each, int | float) for each in numbers):
            return CategoricalDistribution(list(dict.fromkeys([*numbers, *also])))
        low, high = min(numbers), max(numbers)
        step, log = None if outside else self.bounds.step, self.bounds.log and low > 0
        if self.is_whole:
            return IntDistribution(int(low), int(high), log, int(step or 1))
        return FloatDistribution(low, high, log, step)

    def _at(self, index: int) -> float:
        value = _exact(self.bounds.low) + index * _exact(self._step or 0)
        return int(value) if self.is_whole else float(value)


Axis = Listed | Range


def label(value: Any) -> Choice:
    if isinstance(value, Mapping):
        return ", ".join(f"{name}={label(each)}" for name, each in value.items()) or "defaults"
    return value if isinstance(value, Choice) else json.dumps(value, default=str)


def _exact(number: float) -> Decimal:
    return Decimal(str(number))
