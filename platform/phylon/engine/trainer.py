"""All that the engine knows of a trainer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from phylon.engine.protocols import Failure, Job, Strategy
from phylon.genomes.base import Loader, digest
from phylon.settings import Settings

T = TypeVar("T")
Row = dict[str, Any]

# Where `Dataset.split` lists the examples that are in no split: of the data, and of a given test.
UNUSED = {"train": "unused", "test": "unused_test"}
LOWER_IS_BETTER = ("rmse", "mae", "loss", "weighted_loss")


class Ask(Protocol):
    def __call__(self, function: Callable[..., T], *arguments: Any) -> T:
        """Call a function on a machine where jobs will run, which may not be this one."""


def ask_here(function: Callable[..., T], *arguments: Any) -> T:
    return function(*arguments)


@dataclass(frozen=True)
class Seen:
    """The examples that a run trained and validated on, in a form that its trainer chooses."""

    train: bytes
    valid: bytes


@dataclass(frozen=True)
class Stored:
    """How a run read and split its data when it began. A resume keeps to it."""

    split: Mapping[str, Sequence[int | str]]
    fingerprints: Mapping[str, str]
    basis: Mapping[str, Any] | None


@dataclass(frozen=True)
class History:
    """What the store knows that decides how the data is read. A new run has none of it."""

    basis: Mapping[str, Any] | None = None  # that of the run from which this one starts
    seen: Sequence[Seen] = ()  # by that run and by each of its ancestors
    stored: Stored | None = None  # this run's own, on a resume


@dataclass(frozen=True)
class Sources:
    """Where the data is, as built-in names or absolute paths, and where the work will be done."""

    data: str
    valid: str | None = None
    test: str | None = None
    history: History = History()
    ask: Ask = ask_here


@dataclass(frozen=True)
class Dataset:
    """What was read. `fingerprints` has one entry for each split, so that a change can be named."""

    description: str
    fingerprints: Mapping[str, str]
    split: Mapping[str, Sequence[int | str]]
    terminals: Mapping[str, Sequence[str]] = field(default_factory=dict)  # `inputs` and `outputs`
    seen: Seen | None = None
    overlap: int = 0  # how many of its examples are among those that `History.seen` names

    @property
    def fingerprint(self) -> str:
        return digest([self.fingerprints, self.split])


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


class Model(Protocol):
    """A trained champion. A source is a name, an absolute path, or data in memory."""

    def predict(self, source: Any) -> list[Row]: ...

    def outputs(self, source: Any) -> NDArray[np.float64]:
        """A row for each input: the probabilities of the classes, or the targets."""

    def score(self, source: Any) -> dict[str, float]: ...

    def with_weights(self, weights: bytes) -> "Model":
        """Another individual of the same run, from the `weights` of its evaluation."""

    def export(self, format: str, stem: str) -> dict[str, bytes]:
        """The files of an export, by name. The first is the main one."""

    def save_for_mlflow(self, folder: Path) -> None: ...


class Trainer(ABC):
    """Reads a kind of data, and trains, scores and exports a kind of genome."""

    settings_type: ClassVar[type[Settings]]
    default_strategy: ClassVar[str]
    reads: ClassVar[str]  # for the message to a user whose data no trainer accepts
    fixed_epochs: ClassVar[int | None] = None  # if its final training has only one length
    reading_settings: ClassVar[Sequence[str]] = ()  # only these can make `__init__` refuse the data
    has_weights: ClassVar[bool] = True  # so that its models predict and export

    settings: Settings  # with every automatic value resolved
    dataset: Dataset
    space: Loader
    default_workers: int
    hardware: Mapping[str, str] = {}  # recorded with the run
    # If weights carry over to other runs: how it read the data, as JSON, for those to read alike.
    basis: Mapping[str, Any] | None = None
    # Validation metrics that can be compared across settings, and whether higher is better.
    objectives: Mapping[str, bool] = {"accuracy": True, "balanced_accuracy": True, "loss": False}

    candidates: Runner
    final: Runner  # takes the option `epochs`, and gives the model as its artifact
    pace: Runner  # times `final` for the option `seconds`, and gives the metric `epoch_seconds`

    @abstractmethod
    def __init__(self, sources: Sources, settings: Any) -> None:
        """Read the data, or raise InputError."""

    def runner_for(self, strategy: Strategy[Any]) -> Runner:
        """The one that does this strategy's search."""
        return self.candidates

    @classmethod
    def unused_by(cls, strategy: type[Strategy[Any]]) -> set[str]:
        """The settings that would have no effect under this strategy."""
        return set()

    @classmethod
    def check(cls, strategy: Strategy[Any], settings: Any) -> None:
        """Raise InputError for values that this strategy cannot work with."""
        return

    @classmethod
    @abstractmethod
    def accepts(cls, source: str) -> bool:
        """Whether `source` looks like this trainer's kind of data, without reading it."""

    @classmethod
    def to_file(cls, data: Any) -> tuple[bytes, str] | None:
        """Data in memory as the content and suffix of a file that this trainer reads, if it can."""
        return None

    @classmethod
    @abstractmethod
    def load_model(cls, artifact: bytes) -> Model: ...
