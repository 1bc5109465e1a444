"""Greedy neuroevolution of block DAGs: grow a CNN while it trains.

It joins the two theses: SDAG's genome, and the phases of the greedy neuroevolution thesis. The
mutations keep the network's function, as in Net2Net (Chen et al. 2016). Departures from `greedy`
for tables: a growing or pruning phase is one generation, one of whose slots is an unchanged
control; and work, not stagnation, ends a learning phase.

A large network learns more in the end, and a small one sooner. So the cost of an image is kept near
the square root of all the work done so far. That needs no clock: whenever the time runs out, the
network has the size that suits it.
"""

import math
from collections.abc import Sequence
from typing import Literal, cast

from pydantic import BaseModel, Field

from phylon.engine.protocols import Generation, Individual, Job, Member, Search, Strategy
from phylon.genomes.block_dag import BlockDag
from phylon.genomes.block_growth import Heir
from phylon.genomes.block_motifs import expanded
from phylon.genomes.block_space import BlockSpace

Phase = Literal["learning", "growing", "pruning"]

# As shares of the images that a network must earn before it grows, and at most in epochs.
LEARNING_SHARE, LEARNING_EPOCHS = 0.15, 8


class State(BaseModel, frozen=True):
    phase: Phase = "learning"  # of the next generation
    work: float = 0.0  # images trained on, times the cost of each
    phases: int = 0  # growing and pruning phases so far
    stale: int = 0  # of those, how many in a row gave no new champion
    best_fitness: float | None = None
    has_gained: bool = False  # a new champion, since the last of them


class GreedyImages(Strategy[State]):
    space_type = BlockSpace
    inherits_weights = True
    default_generations = 15
    implies = {
        "final_share": 0.6,
        "blocks": ("conv", "max_pool", "avg_pool", "sum"),
        "conv_kernels": (1, 3, 5),
        "candidate_valid_images": 2000,
        "max_params": 20_000_000,
        "max_madds": 5_000_000_000,
        "max_activations": 5_000_000,
    }

    population: int = Field(
        6, ge=2, le=1000, description="Children in a growing or pruning phase, with the control."
    )
    start_depth: int = Field(
        128, ge=1, le=4096, description="Channels of the first network's last convolution."
    )
    growth: float = Field(
        0.25, gt=0, le=2, description="About the share by which a child's cost grows."
    )
    growth_rate: float = Field(
        80,
        gt=0,
        description="A network may grow once the run has done the work of training it on "
        "cost / `growth_rate` images. Higher gives larger networks, trained less.",
    )
    trial_share: float = Field(
        0.02, gt=0, le=1, description="The share of those images that each child trains on."
    )
    phases: int = Field(100, ge=0, description="Most growing and pruning phases.")
    stale_phases: int = Field(
        4, ge=1, description="Stop after this many in a row that give no new champion."
    )
    random_fitness: bool = Field(False, description="The control: choose a child at random.")

    def step(self, state: State | None, search: Search) -> Generation[State]:
        space = cast(BlockSpace, search.space)
        if state is None and search.ancestors:
            best = max(search.ancestors, key=lambda member: member.rank)
            founder = search.birth(_genome(best), "copy", {"parent": best.individual})
            return self._learn(State(), founder, best.evaluation.weights, space, search)
        if state is None:
            founder = search.birth(space.starter(self.start_depth), "starter")
            return self._learn(State(), founder, None, space, search)
        if state.phase != "learning":
            return self._evolve(state, search.population[0], space, search)
        best = self._winner(space, search)
        learner = search.birth(_genome(best), "learning", {"parent": best.individual})
        return self._learn(state, learner, best.evaluation.weights, space, search)

    def _learn(
        self,
        state: State,
        learner: Individual,
        weights: bytes | None,
        space: BlockSpace,
        search: Search,
    ) -> Generation[State]:
        genome = cast(BlockDag, learner.genome)
        cost = space.measure(genome).cost
        images = self._images(LEARNING_SHARE, cost, space)
        job = Job(genome, search.rng.getrandbits(32), {"images": images, "learn": True}, weights)
        [evaluation] = search.evaluate([job])
        members = [Member(learner, evaluation)]
        if evaluation.fitness is None:
            return Generation(members, state, phase="learning", is_last=True)

        is_best = state.best_fitness is None or evaluation.fitness > state.best_fitness
        after = state.model_dump() | {"work": state.work + images * cost}
        if is_best:
            after |= {"best_fitness": evaluation.fitness, "has_gained": True, "stale": 0}
        if after["work"] >= self._earned(cost, space) * cost:
            can_grow = space.grow(genome, self.growth, search.rng) is not None
            after["phase"] = "growing" if after["has_gained"] and can_grow else "pruning"
            after["stale"] += not after["has_gained"]
        is_spent = state.phases >= self.phases or after["stale"] >= self.stale_phases
        return Generation(members, State(**after), phase="learning", is_last=is_spent)

    def _evolve(
        self, state: State, parent: Member, space: BlockSpace, search: Search
    ) -> Generation[State]:
        genome, rng = _genome(parent), search.rng
        heirs = {genome.hash: Heir.of(genome)}  # the control
        for _ in range(4 * self.population):  # some draws repeat others
            grows = state.phase == "growing"
            heir = space.grow(genome, self.growth, rng) if grows else space.prune(genome, rng)
            if heir and len(heirs) < self.population:
                heirs.setdefault(heir.genome.hash, heir)

        images = self._images(self.trial_share, space.measure(genome).cost, space)
        children, jobs, seed = [], [], rng.getrandbits(32)  # siblings share their batches
        for heir in heirs.values():
            operator, roles = (
                "mutation" if heir.changes else "control",
                {"parent": parent.individual},
            )
            children.append(search.birth(heir.genome, operator, roles, heir.changes))
            options = {"images": images, "origins": heir.origins}
            jobs.append(Job(heir.genome, seed, options, parent.evaluation.weights))
        members = [Member(*pair) for pair in zip(children, search.evaluate(jobs), strict=True)]

        work = state.work + images * sum(space.measure(h.genome).cost for h in heirs.values())
        after = {"phase": "learning", "work": work, "phases": state.phases + 1, "has_gained": False}
        return Generation(
            members,
            state.model_copy(update=after),
            phase=state.phase,
            contenders=(),  # the best of several scores flatters, so only learners can be champion
            is_last=all(member.rank == -math.inf for member in members),
        )

    def _winner(self, space: BlockSpace, search: Search) -> Member:
        alive = [member for member in search.population if member.evaluation.fitness is not None]
        if self.random_fitness:
            return search.rng.choice(alive)
        return winner(alive, [space.measure(_genome(member)).cost for member in alive])

    def _earned(self, cost: int, space: BlockSpace) -> float:
        """The images that a network must be trained on, in all, before it may grow."""
        return min(cost / self.growth_rate, LEARNING_EPOCHS * space.examples / LEARNING_SHARE)

    def _images(self, share: float, cost: int, space: BlockSpace) -> int:
        return math.ceil(share * self._earned(cost, space))


def winner(members: Sequence[Member], costs: Sequence[int]) -> Member:
    """Of those that beat the first, which is the control, the one with most gain for its cost.

    Pruned children all save something, so among them the gain alone counts.
    """

    def merit(slot: int) -> tuple[float, int]:
        gain, added = members[slot].rank - members[0].rank, costs[slot] - costs[0]
        return (gain / added if added > 0 else gain), -costs[slot]

    return members[max(range(len(members)), key=merit)]


def _genome(member: Member) -> BlockDag:
    return expanded(cast(BlockDag, member.individual.genome))
