"""Jobs, their results, and the runners that compute them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

from phylon.interfaces.artifact import Artifact
from phylon.interfaces.genome import Genome


@dataclass(frozen=True)
class Job:
    """A request to train and score. Jobs with one `seed` see the same batches."""

    genome: Genome | None  # None for a job about no one genome, such as a test of the model
    seed: int
    options: Mapping[str, Any] = field(default_factory=dict)
    weights: Artifact | None = None  # to start from, as an earlier evaluation gave them
    members: Sequence[Artifact] = ()  # the weights from which a final job may choose an ensemble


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
    weights: Artifact | None = None
    model: Artifact | None = None  # of a final training
    seconds: float = field(default=0.0, compare=False)  # for budgets: a strategy has no clock


@dataclass(frozen=True)
class Pause:
    """Asks for a job to pause after this many seconds, once it is past that fraction."""

    seconds: float
    past: float = 0.0


@dataclass
class PausedError(Exception):
    """It leaves the job from within its report, so a runner needs to know nothing of it."""

    fraction: float
    whole_seconds: float  # what the whole job would take at the speed that it had
    snapshot: bytes


@dataclass(frozen=True)
class Task:
    """A job on its way to a worker, with the snapshot to continue from, if there is one."""

    key: str
    job: Job
    snapshot: bytes | None = None
    pause: Pause | None = None


@dataclass(frozen=True)
class Outcome:
    """What a job gave. `metrics` are on validation data; only a model's test has `test`."""

    key: str
    seconds: float = 0.0
    fitness: float | None = None
    params: int | None = None
    metrics: Mapping[str, float] = field(default_factory=dict)
    test: Mapping[str, float] = field(default_factory=dict)
    curve: Sequence[Mapping[str, float]] = ()
    answers: Any = None  # a test's, for `Family.assess`
    shares: Mapping[str, float] = field(default_factory=dict)  # an ensemble's, by weights' hashes
    weights: bytes | None = None  # they are stored, and handed to the strategy
    artifact: bytes | None = None  # a final training's model
    failure: Failure | None = None
    error: str | None = None
    paused: PausedError | None = None  # then it has no result yet


@dataclass(frozen=True)
class Advance:
    """How far a job has come, from 0 to 1, and now and then a snapshot of it."""

    key: str
    fraction: float
    snapshot: bytes | None = None


# A runner calls it with a job's key, its progress, and a function for when a snapshot is due.
Report = Callable[[str, float, Callable[[], bytes]], None]


@dataclass(frozen=True)
class SharedFile:
    """A large file that a runner reads, and that never changes.

    Workers on this machine get its path. Those of a cluster get the path of a copy.
    """

    path: Path


class Runner(ABC):
    """The part of a family that travels to workers, with the data that it needs."""

    # Jobs that take microseconds would spend longer in a pipe than at work. Long ones must report.
    in_process: bool = False
    # In process, it keeps all cores busy with threads. A cluster still gets its jobs.
    is_threaded: bool = False
    # It calls a user's code, whose meaning no key can cover. So only its own run reuses a result.
    is_private: bool = False
    # Its jobs may be so quick that a worker should get many at once. Their `seconds` decide.
    may_batch: bool = False

    @abstractmethod
    def identity(self) -> Mapping[str, Any]:
        """All that decides a result besides the job: `versions`, device, settings and data.

        Take all the settings and leave some out by name, so that a new one cannot be forgotten.
        """

    @abstractmethod
    def run(self, tasks: Sequence[Task], report: Report) -> Iterable[Outcome]:
        """An outcome for each task. An error that is not the candidate's fault is raised."""

    def cost(self, job: Job) -> float:
        """In proportion to a job's length, or 0. The longest start first, to end together."""
        return 0.0

    def epoch_cost(self, job: Job) -> float:
        """The final runner's `cost` for a network whose epoch lasts as long as this job, or 0."""
        return 0.0

    def seconds(self, jobs: Sequence[Job]) -> float:
        """How long these would take now, for a runner whose jobs differ too much to be timed.

        A test runner is asked about the jobs whose genomes might become the model.
        """
        return 0.0
