"""What a data source provides: it reads and splits one kind of data, and knows no model."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from phylon.interfaces.executor import Ask
from phylon.utils.hashing import digest

# Where `Dataset.split` lists the examples that are in no split: of the data, and of a given test.
UNUSED = {"train": "unused", "test": "unused_test"}


@dataclass(frozen=True)
class Seen:
    """The examples that a run trained and validated on, in a form that its data source chooses."""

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
    ask: Ask = operator.call
    cache: Path | None = None  # a folder for what can be computed again. `gc` empties it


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


class DataSource(ABC):
    """Several families can share one, and each takes the examples from its other attributes."""

    reads: ClassVar[str]  # for the message to a user whose data no source accepts
    dataset: Dataset
    basis: Mapping[str, Any] | None = None  # how it read the data, as JSON, for a resume to repeat

    @abstractmethod
    def __init__(self, sources: Sources, settings: Any) -> None:
        """Read and split the data, or raise InputError."""

    @classmethod
    @abstractmethod
    def accepts(cls, source: str, given: Mapping[str, Any]) -> bool:
        """Whether `source` looks like its kind of data under these settings, without reading it."""

    @classmethod
    def to_file(cls, data: Any) -> tuple[bytes, str] | None:
        """Data in memory as the content and suffix of a file that it reads, if it can."""
        return None
