"""One step of a strategy: from one checkpoint to the next, with nothing stored in between."""

import reprlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from random import Random
from typing import Any, cast, get_type_hints

from pydantic import TypeAdapter

from phylon.errors import PhylonError, first_line
from phylon.interfaces.artifact import Artifact
from phylon.interfaces.genome import Change, Genome, Space
from phylon.interfaces.jobs import Evaluation, Job
from phylon.interfaces.strategy import (
    SHARED,
    Birth,
    Generation,
    Individual,
    Member,
    Method,
    Prediction,
)
from phylon.store.checkpoints import Checkpoint, Checkpoints
from phylon.store.generation_details import Details


class Step:
    """The `Search` that a strategy is given."""

    inherits_weights = False

    def __init__(
        self,
        checkpoints: Checkpoints,
        seed: int,
        ancestors: Sequence[Member] = (),
        evaluate: Callable[[Sequence[Job]], list[Evaluation]] | None = None,
        has_time_for: Callable[[Sequence[Job]], bool] = lambda _: True,
        share_of_time: Callable[[Job], float] = lambda _: 0.0,
    ) -> None:
        last, space = checkpoints.last, checkpoints.space
        self.ancestors = ancestors
        self.generation, self.population = last.generations, last.members
        self.seed, self.space = seed, cast(Space[Any], space)  # the plan has checked its type
        self.rng = Random(f"{seed}/{self.generation}")
        self.births: list[Birth] = []
        self.details = Details()
        self._last, self._evaluate, self._history = last, evaluate, checkpoints.history
        self._has_time_for, self._share_of_time = has_time_for, share_of_time

    @property
    def history(self) -> Sequence[Member]:
        return self._history()

    def birth(
        self,
        genome: Genome,
        operator: str,
        parents: Mapping[str, Individual] | None = None,
        changes: Sequence[Change] = (),
    ) -> Individual:
        if not isinstance(genome, Genome):
            raise PhylonError(
                f"search.birth expected a genome, found {type(genome).__name__}. `mutate` and "
                "`cross` return a pair: the genome, and its changes."
            )
        roles = {} if parents is None else parents
        if not isinstance(roles, Mapping) or not all(
            isinstance(p, Individual) for p in roles.values()
        ):
            raise PhylonError(
                'search.birth expected parents such as {"parent": member.individual}, found '
                f"{reprlib.repr(parents)}."
            )
        individual = Individual(self._last.individuals + len(self.births), genome, self.generation)
        self.births.append(Birth(individual, operator, dict(roles), tuple(changes)))
        return individual

    def predict(self, individual: Individual, fitness: float, deviation: float | None) -> None:
        if individual.run_id or individual.born != self.generation:
            raise PhylonError(
                "search.predict expected an individual born in this generation, found one of "
                f"generation {individual.born}."
            )
        spread = None if deviation is None else float(deviation)
        prediction = Prediction(individual, float(fitness), spread)
        self.details.predictions[individual.number] = prediction

    def evaluate(self, jobs: Sequence[Job]) -> list[Evaluation]:
        assert self._evaluate
        return self._evaluate(jobs)

    def has_time_for(self, jobs: Sequence[Job]) -> bool:
        return self._has_time_for(jobs)

    def share_of_time(self, job: Job) -> float:
        return self._share_of_time(job)

    def take(self, method: Method[Any]) -> Checkpoint:
        # The state is read from its JSON even when nothing was interrupted, so that a resumed
        # run cannot see anything that an unbroken one does not.
        codec = _state_codec(type(method))
        state = codec.validate_json(self._last.state, context=self._last.artifacts)
        self.inherits_weights = method.inherits_weights
        generation = method.step(state, self)
        self._check(generation, type(method).__name__)
        if generation.phase in method.trial_phases:
            generation = replace(generation, contenders=())
        self.details.mixing_weights = generation.mixing_weights
        self.details.parts = generation.parts
        state, artifacts = _state_json(codec, generation.state)
        return replace(self.checkpoint(generation), state=state, artifacts=artifacts)

    def checkpoint(self, generation: Generation[Any]) -> Checkpoint:
        new = generation.members if generation.contenders is None else generation.contenders
        before = self._last.champion
        contenders = new if generation.phase == SHARED else [before, *new]
        champion = max(
            (each for each in contenders if each and each.evaluation.fitness is not None),
            key=lambda member: (member.rank, -member.individual.number),
            default=before,
        )
        is_same = (champion and champion.individual) == (before and before.individual)
        return Checkpoint(
            generations=self.generation + 1,
            individuals=self._last.individuals + len(self.births),
            members=tuple(generation.members),
            phase=generation.phase,
            is_last=generation.is_last,
            champion=champion,
            champion_since=self._last.champion_since if is_same else self.generation,
        )

    def _check(self, generation: object, name: str) -> None:
        """The mistakes of a user's strategy, which would otherwise surface as errors of SQL."""
        members = list(generation.members) if isinstance(generation, Generation) else []
        if not members or not all(isinstance(member, Member) for member in members):
            raise PhylonError(
                f"{name}.step must return Generation(members, state), with at least one member, "
                f"as `scored` gives them. Found {reprlib.repr(generation)}."
            )
        if any(member.individual.run_id for member in members):
            raise PhylonError(
                f"{name}.step returned an individual of another run. Give it a child in this one "
                "with search.birth, as `founders` does."
            )


def _state_json(codec: TypeAdapter[Any], state: object) -> tuple[str, dict[str, Artifact]]:
    """A state that cannot be read back must not become the checkpoint."""
    artifacts: dict[str, Artifact] = {}
    try:
        text = codec.dump_json(state, warnings="error", context=artifacts)
        codec.validate_json(text, context=artifacts)
    except ValueError as error:
        raise PhylonError(
            "A strategy's state must go to JSON and back, as the type that `step` declares for "
            f"it. Found {reprlib.repr(state)}: {first_line(error)}."
        ) from None
    return text.decode(), artifacts


@cache
def _state_codec(method: type[Method[Any]]) -> TypeAdapter[Any]:
    declared = get_type_hints(method.step).get("state", Any)
    return TypeAdapter(declared | None)  # there is none before the first step
