"""What every kind of genome and search space has in common."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from random import Random
from typing import Any, ClassVar, Protocol, TypeVar, runtime_checkable

from phylon.utils.hashing import digest

# Caps that no genome meets must end in failed evaluations, and not in an endless search for one.
SAMPLE_ATTEMPTS = 100


class Genome(ABC):
    """An immutable topology in canonical form, named by its hash."""

    kind: ClassVar[str]

    @abstractmethod
    def spec(self) -> dict[str, Any]:
        """JSON that rebuilds the genome. The `genes` view reads its list `genes`."""

    @cached_property
    def hash(self) -> str:
        return digest([self.kind, self.spec()])


@dataclass(frozen=True)
class Change:
    """One change made at a birth: a row of `mutations`."""

    kind: str
    detail: Mapping[str, Any]


G = TypeVar("G", bound=Genome)


class Loader(Protocol):
    """The least that a trainer's space can do, and all that the engine asks of it."""

    def load(self, spec: Mapping[str, Any]) -> Genome:
        """The genome that has this spec."""

    def excess(self, genome: Any) -> str | None:
        """Why the genome is too large, if it is."""


@runtime_checkable
class Space(Loader, Protocol[G]):
    """The operations through which a strategy searches genomes of any kind from scratch."""

    def sample(self, rng: Random) -> G:
        """A random genome."""

    def mutate(self, genome: G, rng: Random) -> tuple[G, list[Change]]:
        """Make one change, or none if none is possible."""

    def mutate_genes(self, genome: G, probability: float, rng: Random) -> tuple[G, list[Change]]:
        """Give every gene the same chance of a change."""

    def cross(self, outer: G, inner: G, rng: Random) -> tuple[G, list[Change]]:
        """A copy of `outer` with a part of `inner` in it."""
