"""Greedy neuroevolution of block DAGs: grow a CNN while it trains.

It joins the two theses: SDAG's genome, and the greedy neuroevolution thesis's judging of changes
by their immediate gain. The mutations keep the network's function, as in Net2Net (Chen et al.
2016). Departures from `greedy` for tables: a phase is one generation, and since a trial is training
enough, only the first generation is a learning phase.

A large network learns more in the end, and a small one sooner. So a trial lasts in proportion to
the network's cost, which keeps that cost near the square root of all the work done so far. That
needs no clock: whenever the time runs out, the network has the size that suits it.
"""

import math
from collections.abc import Sequence
from typing import Literal, cast

from pydantic import BaseModel, Field

from phylon.genomes.blocks.genome import BlockDag
from phylon.genomes.blocks.growth import Child
from phylon.genomes.blocks.motifs import expanded
from phylon.genomes.blocks.space import BlockSpace
from phylon.interfaces.jobs import Job
from phylon.interfaces.strategy import Generation, Member, Search, Strategy

Phase = Literal["learning", "growing", "pruning"]

LEARNING_TRIALS = 2  # the first network trains for as long as this many trials
MOST_EPOCHS = 8  # of a trial


class State(BaseModel, frozen=True):
    parent: int = 0  # the slot of the last generation's winner
    best_fitness: float | None = None
    stale: int = 0  # generations in a row without a new champion


class GreedyImages(Strategy[State]):
    space_type = BlockSpace
    inherits_weights = True
    default_generations = 4
    implies = {
        "final_share": 0.7,
        "blocks": ("conv", "max_pool", "avg_pool", "sum"),
        "conv_kernels": (1, 3, 5),
        "candidate_valid_images": 2000,
        "max_params": 20_000_000,
        "max_madds": 5_000_000_000,
        "max_activations": 5_000_000,
    }

    population: int = Field(4, ge=1, le=1000, description="Children in each generation.")
    start_depth: int = Field(
        128, ge=1, le=4096, description="Channels of the first network's last convolution."
    )
    growth: float = Field(
        0.5, gt=0, le=2, description="Approximate share by which a child's cost grows."
    )
    trial_images: float = Field(
        900,
        gt=0,
        description="Images that a child trains on, for each million of its parent's cost. Fewer "
        "give larger networks in the same time, chosen with less care.",
    )
    phases: int = Field(
        100, ge=0, description="Most growing and pruning phases. 0 trains the first network alone."
    )
    stale_phases: int = Field(
        4, ge=1, description="Stop after this many phases in a row without a new champion."
    )
    random_fitness: bool = Field(False, description="The control: choose a child at random.")

    def step(self, state: State | None, search: Search) -> Generation[State]:
        space = cast(BlockSpace, search.space)
        if state is None:
            return self._select(State(), "learning", [self._learn(space, search)], space, search)
        parent = search.population[state.parent]
        # One generation without a gain may be luck. Two say that more of the same will not help.
        order: list[Phase] = ["growing", "pruning"] if state.stale < 2 else ["pruning", "growing"]
        for phase in order:
            if mutants := self._mutants(phase, _genome(parent), space, search):
                break
        else:
            phase, mutants = "learning", [Child.of(_genome(parent))]

        children, jobs, seed = [], [], search.rng.getrandbits(32)  # siblings share their batches
        for mutant in mutants:
            operator = "mutation" if mutant.changes else "learning"
            roles = {"parent": parent.individual}
            children.append(search.birth(mutant.genome, operator, roles, mutant.changes))
            options = {"images": self._images(_genome(parent), space), "origins": mutant.origins}
            jobs.append(Job(mutant.genome, seed, options, parent.evaluation.weights))
        members = [Member(*pair) for pair in zip(children, search.evaluate(jobs), strict=True)]
        return self._select(state, phase, members, space, search)

    def _learn(self, space: BlockSpace, search: Search) -> Member:
        if search.ancestors:
            best = max(search.ancestors, key=lambda member: member.rank)
            genome, weights = _genome(best), best.evaluation.weights
            founder = search.birth(genome, "copy", {"parent": best.individual})
        else:
            genome, weights = space.starter(self.start_depth), None
            founder = search.birth(genome, "starter")
        options = {"images": LEARNING_TRIALS * self._images(genome, space), "learn": True}
        [evaluation] = search.evaluate([Job(genome, search.rng.getrandbits(32), options, weights)])
        return Member(founder, evaluation)

    def _mutants(
        self, phase: Phase, genome: BlockDag, space: BlockSpace, search: Search
    ) -> list[Child]:
        mutants: dict[str, Child] = {}
        for _ in range(20 * self.population):  # some draws repeat others
            if phase == "growing":
                mutant = space.grow(genome, self.growth, search.rng)
            else:
                mutant = space.prune(genome, search.rng)
            if mutant is None or len(mutants) == self.population:
                break
            mutants.setdefault(mutant.genome.hash, mutant)
        return list(mutants.values())

    def _select(
        self, state: State, phase: Phase, members: list[Member], space: BlockSpace, search: Search
    ) -> Generation[State]:
        alive = [member for member in members if member.evaluation.fitness is not None]
        if not alive:
            return Generation(members, state, phase=phase, is_last=True)
        best = winner(alive, [space.measure(_genome(member)).cost for member in alive])
        best = search.rng.choice(alive) if self.random_fitness else best
        has_gained = state.best_fitness is None or best.rank > state.best_fitness
        after = State(
            parent=members.index(best),
            best_fitness=best.rank if has_gained else state.best_fitness,
            stale=0 if has_gained else state.stale + 1,
        )
        is_last = search.generation >= self.phases or after.stale >= self.stale_phases
        return Generation(members, after, phase=phase, contenders=[best], is_last=is_last)

    def _images(self, genome: BlockDag, space: BlockSpace) -> int:
        images = math.ceil(self.trial_images * space.measure(genome).cost / 1e6)
        return min(images, MOST_EPOCHS * space.examples)


def winner(members: Sequence[Member], costs: Sequence[int]) -> Member:
    """The one with most gain for its cost. What all gain is the training's, and so is left out."""
    least = min(member.rank for member in members)

    def merit(slot: int) -> tuple[float, int]:
        return (members[slot].rank - least) / costs[slot], -costs[slot]

    return members[max(range(len(members)), key=merit)]


def _genome(member: Member) -> BlockDag:
    return expanded(cast(BlockDag, member.individual.genome))
