"""All that the engine knows of a trainer."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Protocol

import numpy as np
from numpy.typing import NDArray

from phylon.interfaces.data_source import Dataset, Sources
from phylon.interfaces.genome import Loader
from phylon.interfaces.jobs import Runner
from phylon.interfaces.settings import Settings
from phylon.interfaces.strategy import Strategy

Row = dict[str, Any]

LOWER_IS_BETTER = ("rmse", "mae", "loss", "weighted_loss")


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


class Family(ABC):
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
