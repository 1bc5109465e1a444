"""One step of a strategy: from one checkpoint to the next, with nothing stored in between."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from random import Random
from typing import Any, cast, get_type_hints

from pydantic import TypeAdapter

from phylon.engine.protocols import Birth, Evaluation, Individual, Job, Member, Strategy
from phylon.genomes.base import Change, Genome, Loader, Space
from phylon.store.checkpoints import Checkpoint


class Step:
    """The `Search` that a strategy is given."""

    def __init__(
        self,
        last: Checkpoint,
        seed: int,
        space: Loader,
        ancestors: Sequence[Member],
        evaluate: Callable[[Sequence[Job], bool], list[Evaluation]],
    ) -> None:
        self.ancestors = ancestors
        self.generation, self.population = last.generations, last.members
        self.seed, self.space = seed, cast(Space[Any], space)  # the plan has checked its type
        self.rng = Random(f"{seed}/{self.generation}")
        self.births: list[Birth] = []
        self._last, self._evaluate = last, evaluate

    def birth(
        self,
        genome: Genome,
        operator: str,
        parents: Mapping[str, Individual] | None = None,
        changes: Sequence[Change] = (),
    ) -> Individual:
        individual = Individual(self._last.individuals + len(self.births), genome, self.generation)
        self.births.append(Birth(individual, operator, dict(parents or {}), tuple(changes)))
        return individual

    def evaluate(self, jobs: Sequence[Job], *, final: bool = False) -> list[Evaluation]:
        return self._evaluate(jobs, final)

    def take(self, strategy: Strategy[Any]) -> Checkpoint:
        # The state is read from its JSON even when nothing was interrupted, so that a resumed
        # run cannot see anything that an unbroken one does not.
        codec = _state_codec(type(strategy))
        generation = strategy.step(codec.validate_json(self._last.state), self)
        new = generation.members if generation.contenders is None else generation.contenders
        contenders = [self._last.champion, *new]
        return Checkpoint(
            generations=self.generation + 1,
            individuals=self._last.individuals + len(self.births),
            members=tuple(generation.members),
            state=codec.dump_json(generation.state).decode(),
            phase=generation.phase,
            is_last=generation.is_last,
            champion=max(
                (each for each in contenders if each and each.evaluation.fitness is not None),
                key=lambda member: (member.rank, -member.individual.number),
                default=None,
            ),
        )


@cache
def _state_codec(strategy: type[Strategy[Any]]) -> TypeAdapter[Any]:
    return TypeAdapter(get_type_hints(strategy.step).get("state", Any))
