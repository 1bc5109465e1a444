"""Greedy neuroevolution: grow a network while it trains, and judge changes by their first gains.

From chapters 5 and 6 of the greedy neuroevolution thesis. A learning phase trains one network
until it stagnates. A growing or pruning phase evolves copies of it for a few generations, and the
fittest goes back to learning. Departures: fitness is minus the error and not its inverse, which
ranks alike; useless connections are trimmed before learning; a network at its size limit is pruned,
so that it can grow again; and the champion is the learner with the lowest validation error.
"""

import math
from collections.abc import Sequence
from typing import Literal, cast

from pydantic import BaseModel, Field, field_validator

from phylon.genomes.nodes import operators
from phylon.genomes.nodes.genome import NodeGraph
from phylon.genomes.nodes.space import NodeSpace
from phylon.interfaces.strategy import Generation, Member, Search, Strategy
from phylon.strategies.common import Child, born, evaluated

Phase = Literal["learning", "growing", "pruning"]


class State(BaseModel, frozen=True):
    phase: Phase = "learning"  # of the next generation
    step: int = 0  # generations that this growing or pruning phase has had
    phases: int = 0  # growing and pruning phases so far
    stale: int = 0  # of those, how many in a row gave no new champion
    best_fitness: float | None = None
    losses: tuple[float, float] | None = None  # training and validation, after the last learning


class Greedy(Strategy[State]):
    space_type = NodeSpace
    default_generations = None
    trial_phases = ("growing", "pruning")  # they are scored on samples
    implies = {"final_share": 0.1}  # the search has trained the champion already
    presets = {
        "thesis": {"population": 21, "crossover_probability": 1, "phases": 10, "stale_phases": 10}
    }

    population: int = Field(21, ge=3, le=9999, description="Copies that evolve; an odd number.")
    phase_generations: int = Field(3, ge=1, description="Generations of growing or of pruning.")
    phases: int = Field(24, ge=0, description="Most growing and pruning phases.")
    stale_phases: int = Field(
        15, ge=1, description="Stop after this many phases in a row without a new champion."
    )
    crossover_probability: float = Field(
        0.0, ge=0, le=1, description="Chance of crossover, except in a phase's first generation."
    )
    pruning: bool = Field(True, description="Without it, the search ends at the size limit.")
    random_fitness: bool = Field(False, description="The control: select at random.")

    @field_validator("population")
    @classmethod
    def _odd(cls, population: int) -> int:
        if population % 2 == 0:
            raise ValueError("expected an odd number, so that there is a median")
        return population

    def step(self, state: State | None, search: Search) -> Generation[State]:
        space = cast(NodeSpace, search.space)
        if state is None and search.ancestors:
            best = max(search.ancestors, key=lambda member: member.rank)
            genome = cast(NodeGraph, best.individual.genome)
            wiring = space.inherited(genome, best.evaluation.weights, search.rng)
            founder = search.birth(genome, "copy", {"parent": best.individual})
            return self._learn(State(), Child(founder, wiring), search)
        if state is None:
            perceptron = born(search, space.perceptron(search.rng), "perceptron")
            return self._learn(State(), perceptron, search)
        ranked = self._ranked(search)
        if state.phase != "learning":
            return self._evolve(state, ranked, search)
        wiring, changes = operators.trim(space.wiring(ranked[0].evaluation.weights))
        learner = born(search, wiring, "learning", {"parent": ranked[0].individual}, changes)
        return self._learn(state, learner, search)

    def _learn(self, state: State, learner: Child, search: Search) -> Generation[State]:
        members = evaluated(search, [learner], search.rng.getrandbits(32), do="learn")
        evaluation = members[0].evaluation
        if evaluation.fitness is None:
            return Generation(members, state, phase="learning", is_last=True)
        train, valid = evaluation.metrics["train_loss"], evaluation.metrics["loss"]
        overfits = state.losses is not None and train < state.losses[0] and valid >= state.losses[1]
        is_full = not cast(NodeSpace, search.space).can_grow(learner.wiring)
        is_best = state.best_fitness is None or evaluation.fitness > state.best_fitness
        state = State(
            phase="pruning" if self.pruning and (overfits or is_full) else "growing",
            phases=state.phases,
            stale=0 if is_best else state.stale + 1,
            best_fitness=evaluation.fitness if is_best else state.best_fitness,
            losses=(train, valid),
        )
        is_spent = state.phases >= self.phases or state.stale >= self.stale_phases
        is_last = is_spent or (is_full and not self.pruning)
        return Generation(members, state, phase="learning", is_last=is_last)

    def _evolve(self, state: State, ranked: Sequence[Member], search: Search) -> Generation[State]:
        space, rng = cast(NodeSpace, search.space), search.rng
        mutate = space.grow if state.phase == "growing" else space.prune
        parents = select(ranked, self.population)
        mutants = [
            mutate(operators.aged(space.wiring(parent.evaluation.weights)), rng)
            for parent in parents
        ]
        children, seed = [], rng.getrandbits(32)  # siblings share their sample
        for parent, (wiring, changes) in zip(parents, mutants, strict=True):
            operator, roles = "mutation", {"parent": parent.individual}
            if state.step and rng.random() < self.crossover_probability:
                mate = rng.randrange(len(parents))
                crossed, cut = operators.cross(wiring, mutants[mate][0], rng)
                if space.fits(crossed):
                    wiring, changes, operator = crossed, changes + cut, "crossover"
                    roles["mate"] = parents[mate].individual
            children.append(born(search, wiring, operator, roles, changes))
        members = evaluated(search, children, seed)

        after: dict[str, object] = {"step": state.step + 1}
        if state.step + 1 == self.phase_generations:
            after = {"phase": "learning", "step": 0, "phases": state.phases + 1}
        all_failed = all(member.rank == -math.inf for member in members)
        return Generation(
            members, state.model_copy(update=after), phase=state.phase, is_last=all_failed
        )

    def _ranked(self, search: Search) -> list[Member]:
        """The last generation, best first, without those that failed."""
        members = [member for member in search.population if member.evaluation.fitness is not None]
        if self.random_fitness:
            return search.rng.sample(members, len(members))
        return sorted(members, key=lambda member: -member.rank)


def select(ranked: Sequence[Member], count: int) -> list[Member]:
    """Two copies of everyone above the median, and one of the median.

    If there are too few, as after a learning phase, the list starts again from the best.
    """
    return [ranked[slot // 2 % len(ranked)] for slot in range(count)]
