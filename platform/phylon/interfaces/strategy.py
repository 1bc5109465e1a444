"""All that a strategy knows of the engine."""

import math
from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from random import Random
from typing import Any, ClassVar, Generic, Protocol, TypeVar

from phylon.interfaces.genome import Change, Genome, Space
from phylon.interfaces.jobs import Evaluation, Job
from phylon.interfaces.settings import Settings

State = TypeVar("State")

# The phase of a generation that is scored with shared weights. Those go on training, so its scores
# hold only within it, and its best contender replaces the champion.
SHARED = "shared"


@dataclass(frozen=True)
class Individual:
    number: int
    genome: Genome
    born: int
    run_id: int | None = None  # only for one of another run


@dataclass(frozen=True)
class Birth:
    individual: Individual
    operator: str
    parents: Mapping[str, Individual]
    changes: Sequence[Change]


@dataclass(frozen=True)
class Prediction:
    """What a surrogate expects of an individual's fitness, before it is measured."""

    individual: Individual
    fitness: float
    deviation: float | None = None


@dataclass(frozen=True)
class Member:
    """An individual in a slot of a generation."""

    individual: Individual
    evaluation: Evaluation
    niche: str | None = None  # its part of the generation: a species, a front, a population

    @property
    def rank(self) -> float:
        """Fitness as a sort key, in which a failure comes last."""
        return -math.inf if self.evaluation.fitness is None else self.evaluation.fitness


@dataclass(frozen=True)
class Part:
    """Something that evolves by itself, and is scored only within the individuals that use it."""

    number: int
    kind: str
    spec: Mapping[str, Any]
    born: int
    operator: str
    parent: int | None = None  # these two are the numbers of other parts
    mate: int | None = None
    species: int = 0
    fitness: float | None = None  # these two are credited to it
    params: float | None = None
    used_by: Sequence[int] = ()  # the numbers of individuals born in this generation


@dataclass(frozen=True)
class Generation(Generic[State]):
    members: Sequence[Member]
    state: State
    _: KW_ONLY
    phase: str | None = None  # for the `generations` view
    contenders: Sequence[Member] | None = None  # who may become champion, if not every member
    is_last: bool = False  # the method has come to its own end
    # These are only recorded. A distribution over architectures has a weight for each decision's
    # every option.
    mixing_weights: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    parts: Sequence[Part] = ()


class Search(Protocol):
    """What a strategy may use during one generation."""

    generation: int  # the number of the one being made
    population: Sequence[Member]  # the generation before it, in slot order; empty at the start
    ancestors: Sequence[Member]  # the individuals of another run from which this one starts
    space: Space[Any]
    inherits_weights: bool  # as its strategy declares
    seed: int  # the run's
    rng: Random  # derived from that seed and the generation's number

    @property
    def history(self) -> Sequence[Member]:
        """Everyone who has been a member, by number, each as first scored and without weights."""

    def birth(
        self,
        genome: Genome,
        operator: str,
        parents: Mapping[str, Individual] | None = None,
        changes: Sequence[Change] = (),
    ) -> Individual:
        """A new individual. `parents` are named by their roles."""

    def predict(self, individual: Individual, fitness: float, deviation: float | None) -> None:
        """Record what a surrogate expects of one that was born in this generation."""

    def evaluate(self, jobs: Sequence[Job]) -> list[Evaluation]:
        """Results in the order asked: parallel, cached, stored and charged to the budget."""

    def has_time_for(self, jobs: Sequence[Job]) -> bool:
        """False if evaluating these would end the search, because of the limit on time."""

    def share_of_time(self, job: Job) -> float:
        """How much this training would take of the run's remaining time, or 0 with no limit.

        The time for a given number of `final_epochs` is not counted as remaining.
        """


class Method(Settings, Generic[State]):
    """Makes a run's generations: a strategy, or a study.

    It has no clock, no I/O and no randomness but `search.rng`. Its state goes to JSON and back
    between steps, as the type that `step` declares for it, and may hold an `Artifact`.
    """

    space_type: ClassVar[type] = Space  # what it needs of the family's space
    default_generations: ClassVar[int | None] = 10  # None for a method that ends by itself
    implies: ClassVar[Mapping[str, Any]] = {}  # its own defaults for the run and the family
    inherits_weights: ClassVar[bool] = False  # its jobs go on from those of earlier ones
    shares_weights: ClassVar[bool] = False  # its jobs train one supernet, and score its parts
    ignores: ClassVar[Collection[str]] = ()  # the family's settings that have no effect under it
    # Their scores cannot be compared with a champion's, so these phases never give a new one.
    trial_phases: ClassVar[Sequence[str]] = ()
    # The work of these phases is lost unless more generations follow. So the limit on time never
    # stops the search after one, and the method must keep to it itself.
    unfinished_phases: ClassVar[Sequence[str]] = ()
    takes_ancestors: ClassVar[bool] = True  # it can start from another run's individuals
    slow_imports: ClassVar[Sequence[str]] = ()  # made before its steps, so that none pays for them

    @property
    def uses_crossover(self) -> bool:
        """So that a space without one can refuse it before the run starts."""
        return False

    def check(self, settings: Any) -> None:
        """Raise InputError if it cannot work with these settings of the family."""
        return

    def caution(self, generations: int) -> str | None:
        """What a user should be told of a search that stopped after so many generations."""
        return None

    @abstractmethod
    def step(self, state: State | None, search: Search) -> Generation[State]:
        """Make one generation."""


class Strategy(Method[State]):
    """A search method: it decides who is born and who survives."""
