"""All that a strategy knows of the engine."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from enum import StrEnum
from itertools import cycle, islice
from random import Random
from typing import Any, ClassVar, Generic, Protocol, TypeVar

from pydantic import Field

from phylon.genomes.base import Change, Genome, Space
from phylon.settings import Settings

State = TypeVar("State")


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
class Generation(Generic[State]):
    members: Sequence[Member]
    state: State
    _: KW_ONLY
    phase: str | None = None  # for the `generations` view
    contenders: Sequence[Member] | None = None  # who may become champion, if not every member
    is_last: bool = False  # the method has come to its own end


class Search(Protocol):
    """What a strategy may use during one generation."""

    @property
    def generation(self) -> int:
        """The number of the generation being made."""

    @property
    def population(self) -> Sequence[Member]:
        """The generation before this one, in slot order. It is empty at the start."""

    @property
    def history(self) -> Sequence[Member]:
        """Everyone who has been a member, by number, each as first scored and without weights."""

    @property
    def ancestors(self) -> Sequence[Member]:
        """The individuals of another run from which this one starts, if it does."""

    @property
    def space(self) -> Space[Any]: ...

    @property
    def seed(self) -> int:
        """The run's seed."""

    @property
    def rng(self) -> Random:
        """Derived from the run's seed and the generation's number."""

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

    def evaluate(self, jobs: Sequence[Job], *, final: bool = False) -> list[Evaluation]:
        """Results in the order asked: parallel, cached and durable. `final` trains as champions."""


class Strategy(Settings, Generic[State]):
    """A search method. It has no clock, no I/O and no randomness but `search.rng`.

    The state goes to JSON and back between steps, as the type that `step` declares for it.
    """

    space_type: ClassVar[type] = Space  # what it needs of the trainer's space
    default_generations: ClassVar[int | None] = 10  # None for a method that ends by itself
    implies: ClassVar[Mapping[str, Any]] = {}  # its own defaults for the run and the trainer
    inherits_weights: ClassVar[bool] = False  # its jobs go on from those of earlier ones
    # Their scores cannot be compared with a champion's, so these phases never give a new one.
    trial_phases: ClassVar[Sequence[str]] = ()
    takes_ancestors: ClassVar[bool] = True  # it can start from another run's individuals
    slow_imports: ClassVar[Sequence[str]] = ()  # made before its steps, so that none pays for them
    command: ClassVar[str] = "evolve"  # the one that starts it

    @abstractmethod
    def step(self, state: State | None, search: Search) -> Generation[State]:
        """Make one generation."""


class FromScratch(Strategy[State]):
    """A method whose every candidate trains from new weights."""

    early_stop: float = Field(
        0.0,
        ge=0,
        lt=1,
        description="Stop an image candidate after a third of its training, if its loss would be "
        "in this worst share of the last generation's. 0 stops none.",
    )


def founders(search: Search, count: int) -> list[Individual]:
    """Random individuals, but in generation 0 of a run that starts from another.

    There they are copies of its best, and where those are too few, mutants of them.
    """
    if search.generation or not search.ancestors:
        return [search.birth(search.space.sample(search.rng), "random") for _ in range(count)]
    best = [each.individual for each in sorted(search.ancestors, key=lambda each: -each.rank)]
    born = [search.birth(each.genome, "copy", {"parent": each}) for each in best[:count]]
    for parent in islice(cycle(best), count - len(born)):
        genome, changes = search.space.mutate(parent.genome, search.rng)
        born.append(search.birth(genome, "mutation", {"parent": parent}, changes))
    return born


def offspring(
    search: Search, outer: Individual, inner: Individual, crossover: float, mutation: float
) -> Individual:
    """Crossed, and then mutated once, each by its chance. If neither is, `outer` lives on."""
    genome, rng = outer.genome, search.rng
    changes: list[Change] = []
    if is_crossed := rng.random() < crossover:
        genome, changes = search.space.cross(genome, inner.genome, rng)
    if rng.random() < mutation:
        genome, made = search.space.mutate(genome, rng)
        changes = changes + made
    if is_crossed:
        return search.birth(genome, "crossover", {"outer": outer, "inner": inner}, changes)
    return search.birth(genome, "mutation", {"parent": outer}, changes) if changes else outer


def scored(
    search: Search, individuals: Sequence[Individual], early_stop: float = 0.0
) -> list[Member]:
    """Train each from scratch on the run's batches, so that a genome is only ever trained once.

    The bar for `early_stop` comes from the last generation, and so not from the order of the jobs.
    """
    before = [member.evaluation.metrics.get("early_loss") for member in search.population]
    losses = sorted(loss for loss in before if loss is not None)
    options, known = {}, {}
    if early_stop and losses:
        options = {"give_up_above": losses[-1 - int(early_stop * len(losses))]}
        # The bar is in a job's key, so the cache would not find those that live on.
        known = {m.individual.genome: m.evaluation for m in search.population if m.rank > -math.inf}
    new = [each.genome for each in individuals if each.genome not in known]
    known |= zip(
        new, search.evaluate([Job(each, search.seed, options) for each in new]), strict=True
    )
    return [Member(each, known[each.genome]) for each in individuals]
