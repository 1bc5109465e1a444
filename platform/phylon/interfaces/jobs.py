"""Jobs, their results, and the runners that compute them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Protocol

from phylon.interfaces.genome import Genome


@dataclass(frozen=True)
class Job:
    """A request to train and score. Jobs with one `seed` see the same batches."""

    genome: Genome
    seed: int
    options: Mapping[str, Any] = field(default_factory=dict)
    weights: bytes | None = None  # to start from, as an earlier evaluation gave them


class Failure(StrEnum):
    DIVERGED = "diverged"
    TOO_LARGE = "too_large"
    OUT_OF_MEMORY = "out_of_memory"
    CRASHED = "crashed"
    HUNG = "hung"
    PRUNED = "pruned"  # stopped early as hopeless

    @property
    def repeats(self) -> bool:
        """Whether the same job would fail in the same way on any machine."""
        return self in (Failure.DIVERGED, Failure.TOO_LARGE, Failure.PRUNED)


@dataclass(frozen=True)
class Evaluation:
    """A job's stored result. `fitness` is higher-is-better, and None for a failure."""

    id: int
    fitness: float | None
    params: int | None
    metrics: Mapping[str, float]
    error: str | None = None
    weights: bytes | None = None
    has_model: bool = False  # it was a final training
    seconds: float = field(default=0.0, compare=False)  # for budgets: a strategy has no clock


@dataclass(frozen=True)
class Task:
    """A job on its way to a worker, with the snapshot to continue from, if there is one."""

    key: str
    job: Job
    snapshot: bytes | None = None


@dataclass(frozen=True)
class Outcome:
    """What a job gave. `metrics` are on validation data; only a final training has `test`."""

    key: str
    seconds: float = 0.0
    fitness: float | None = None
    params: int | None = None
    metrics: Mapping[str, float] = field(default_factory=dict)
    test: Mapping[str, float] = field(default_factory=dict)
    curve: Sequence[Mapping[str, float]] = ()
    answers: Mapping[str, Any] = field(default_factory=dict)  # a final training's, for the report
    weights: bytes | None = None  # kept in the database, and handed to the strategy
    artifact: bytes | None = None
    failure: Failure | None = None
    error: str | None = None


@dataclass(frozen=True)
class Advance:
    """How far a job has come, from 0 to 1, and now and then a snapshot of it."""

    key: str
    fraction: float
    snapshot: bytes | None = None


class Report(Protocol):
    def __call__(self, key: str, fraction: float, snapshot: Callable[[], bytes]) -> None:
        """Tell the engine of a job's progress. It calls `snapshot` only when one is due."""


class Runner(ABC):
    """The part of a trainer that travels to workers, with the data that it needs."""

    # Jobs that take microseconds would spend longer in a pipe than at work. Long ones must report.
    in_process: bool = False
    # It calls a user's code, whose meaning no key can cover. So only its own run reuses a result.
    is_private: bool = False

    @abstractmethod
    def identity(self) -> Mapping[str, Any]:
        """All that decides a result besides the job: `versions`, device, settings and data.

        Take all the settings and leave some out by name, so that a new one cannot be forgotten.
        """

    @abstractmethod
    def run(self, tasks: Sequence[Task], report: Report) -> Iterable[Outcome]:
        """An outcome for each task. Trouble that is not the candidate's is raised."""

    def cost(self, job: Job) -> float:
        """In proportion to a job's length, or 0. The longest start first, to end together."""
        return 0.0
