"""What the family needs of a task, be it a user's `NetworkProblem` or a gymnasium environment."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from phylon.errors import InputError, PhylonError
from phylon.interfaces.problem import NetworkProblem, ProblemJob, Result
from phylon.utils import user_code
from phylon_trainers.common import problems, results

MOST_PAINTED = 10**8  # weights of a substrate
RESERVED_METRICS = frozenset({"reward", "reward_std", "fitness_std", "train_fitness"})


class ControlTask(ABC):
    """It travels to workers, and what it builds for playing does not."""

    name: str
    inputs: int
    outputs: int
    goal: float | None = None
    is_deterministic = False
    coordinates: list[list[list[float]]] | None = None  # of each layer's nodes

    @abstractmethod
    def about(self) -> dict[str, Any]:
        """As JSON, what turns an evolved graph into a network for this task."""

    @abstractmethod
    def play(self, network: Any, seed: int, is_test: bool) -> Result:
        """One episode."""

    def play_together(self, network: Any, seed: int) -> list[Result]:
        """One validation episode, or more where the task can play them at once."""
        return [self.play(network, seed, is_test=False)]

    def prepare(self) -> None:
        """Load what `play` needs, so that no job's time includes that."""
        return


class OwnTask(ControlTask):
    def __init__(self, problem: NetworkProblem) -> None:
        self._problem, self.name, self.goal = problem, type(problem).__name__, problem.goal
        self.is_deterministic = problem.deterministic
        layers = user_code.call(problem, "coordinates", problem.coordinates)
        self.coordinates = None if layers is None else self._checked(layers)
        self.inputs, self.outputs = self._count("inputs", 0), self._count("outputs", -1)

    def about(self) -> dict[str, Any]:
        own = {"name": self.name, "fields": self._problem.model_dump(mode="json")}
        return {"activation": self._problem.output_activation, "problem": own}

    def play(self, network: Any, seed: int, is_test: bool) -> Result:
        problem, method = self._problem, "test" if is_test else "evaluate"
        problems.seed_libraries(seed)
        value = user_code.call(problem, method, getattr(problem, method), network, ProblemJob(seed))
        result = results.checked(value, f"{self.name}.{method}")
        if taken := RESERVED_METRICS.intersection(result.metrics):
            raise PhylonError(
                f"{self.name}.{method} gave a metric named {min(taken)!r}, which Phylon uses "
                "itself. Rename it."
            )
        return result

    def _count(self, name: str, layer: int) -> int:
        points = len(self.coordinates[layer]) if self.coordinates else None
        count = getattr(self._problem, name, points)
        if not isinstance(count, int | np.integer) or count < 1:
            raise InputError(
                f"{self.name} must say how many {name} its network has, as in `{name}: int = 4`. "
                f"Found {count!r}."
            )
        if points not in (None, count):
            raise InputError(f"{self.name} has {count} {name}, and coordinates for {points}.")
        return int(count)

    def _checked(self, layers: Any) -> list[list[list[float]]]:
        try:
            found = [np.array(each, float).reshape(len(each), -1) for each in layers]
        except (TypeError, ValueError):
            found = []
        is_alike = len({each.shape[1] for each in found}) == 1
        if not (found[1:] and is_alike and all(np.isfinite(each).all() for each in found)):
            raise InputError(
                f"{self.name}.coordinates must return two layers or more, each an array with a row "
                "for each node. All rows must have the same number of finite values."
            )
        count = sum(len(a) * len(b) for a, b in pairwise(found))
        if count > MOST_PAINTED:
            raise InputError(f"{self.name}'s layers have {count:,} weights, over {MOST_PAINTED:,}.")
        return [each.tolist() for each in found]


class TravellingTask(OwnTask):
    """A worker builds the problem again, from its class and the run's settings."""

    def __init__(self, source: str, problem: NetworkProblem, values: Mapping[str, Any]) -> None:
        super().__init__(problem)
        self._code, self._values = user_code.Portable(source), values
        self._code.check_travels()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_problem"}

    @cached_property
    def _problem(self) -> NetworkProblem:  # type: ignore[override]
        problem: NetworkProblem = problems.prepared(self._code.load, self._values)
        return problem

    def prepare(self) -> None:
        assert self._problem
