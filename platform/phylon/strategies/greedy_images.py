"""Greedy neuroevolution of block DAGs: grow a CNN while it trains, and keep what earns its cost.

It joins the two theses: SDAG's genome, and the greedy neuroevolution thesis's judging of changes
by their immediate effect. Growth keeps the network's function, as in Net2Net (Chen et al. 2016).

Departure from `greedy` for tables: a training is too costly to discard. So one child takes many
mutations and trains, and selection decides which parts it loses again, as in NetAdapt (Yang et al.
2018). The children that compete there are scored with no training.

A large network learns more in the end, and a small one sooner. So a training lasts in proportion to
the network's cost, which keeps that cost near the square root of all the work done so far. That
needs no clock: whenever the time runs out, the network has the size that suits it. Only the
training past a size cap is sized by the time that is left: see past_cap.py.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, cast

from pydantic import BaseModel, Field

from phylon.genomes.blocks.genome import BlockDag
from phylon.genomes.blocks.growth import Child
from phylon.genomes.blocks.motifs import expanded
from phylon.genomes.blocks.space import GROWTH, START_DEPTH, BlockSpace
from phylon.interfaces.jobs import Job
from phylon.interfaces.strategy import Generation, Individual, Member, Search, Strategy
from phylon.strategies.past_cap import Part, is_worth_growing, part_after

Phase = Literal[
    "learning", "growing", "pruning", "growing_past_cap", "learning_past_cap", "pruning_to_cap"
]
PAST_CAP = ("growing_past_cap", "learning_past_cap", "pruning_to_cap")

MOST_EPOCHS = 8  # of one generation's training
LENGTHENING = 1.3  # a training is at least this many times as long as the one before
KEPT_GROWTH = 2 / 3  # of the cost that a growth added, if it gave a new champion


class State(BaseModel, frozen=True):
    parent: int = 0  # the slot of the last generation's winner
    best_fitness: float | None = None
    stale: int = 0  # trainings within the caps, in a row, without a new champion
    images: int = 0  # of the last training, if it had the usual length
    most_cost: float | None = None  # pruning goes on until the cost is under this, and the caps
    is_pruned: bool = False  # the parent has not trained since
    has_passed_caps: bool = False  # in the last training
    # Of the training past a cap. The clock decides its length, which is stored before it is used.
    next_part: Part | None = None
    # The champion has trained for more than a moment. To compete with it, a network that was pruned
    # to fit a cap must first end its cycle, which the final training does otherwise.
    has_rival: bool = False
    closing_images: int = 0


class GreedyImages(Strategy[State]):
    space_type = BlockSpace
    inherits_weights = True
    default_generations = 4
    trial_phases = ("pruning", *PAST_CAP)
    unfinished_phases = PAST_CAP
    implies = {
        "final_share": 0.75,
        "blocks": ("conv", "separable", "max_pool", "avg_pool", "sum"),
        "activations": ("gelu",),
        "conv_kernels": (1, 3),
        "separable_kernels": (3,),
        "whiten": True,
        "candidate_valid_images": 1000,
        "max_params": 20_000_000,
        "max_madds": 5_000_000_000,
        "max_activations": 5_000_000,
    }

    population: int = Field(6, ge=1, le=1000, description="Children in a pruning generation.")
    start_depth: int = Field(
        START_DEPTH, ge=1, le=4096, description="Channels of the first network's last convolution."
    )
    growth: float = Field(
        GROWTH, gt=0, le=2, description="Approximate share by which a growing child's cost rises."
    )
    trial_images: float = Field(
        400,
        gt=0,
        description="Images that a child trains on, for each million of its cost. Fewer give "
        "larger networks in the same time, chosen with less care.",
    )
    phases: int = Field(
        1000, ge=0, description="Most generations after the first. 0 keeps the first network."
    )
    stale_phases: int = Field(
        4, ge=1, description="Stop after this many trainings in a row without a new champion."
    )
    random_fitness: bool = Field(False, description="The control: choose a child at random.")

    def step(self, state: State | None, search: Search) -> Generation[State]:
        space = cast(BlockSpace, search.space)
        if state is None:
            return self._begin(space, search)
        parent = search.population[state.parent]
        if state.next_part:
            return self._learn(state, "learning_past_cap", state.next_part.images, parent, search)
        if mutants := space.prunings(_genome(parent), state.most_cost):
            chosen = search.rng.sample(mutants, min(self.population, len(mutants)))
            return self._prune(state, parent, chosen, space, search)
        genome, seed = _genome(parent), search.rng.getrandbits(32)
        # Once it is back within the caps, it trains as it is, so that it can become the champion.
        grown = None if state.has_passed_caps else space.grow(genome, self.growth, search.rng)
        if grown and space.excess(grown.genome):
            grown = space.widen_cheaply(genome, self.growth) or grown
        if grown is None:
            images = state.closing_images or self._images(genome, state, space)
            return self._learn(state, "learning", images, parent, search)
        phase: Phase = "growing_past_cap" if space.excess(grown.genome) else "growing"
        if phase == "growing_past_cap" and not is_worth_growing(genome, grown.genome, search):
            return self._learn(state, "learning", MOST_EPOCHS * space.examples, parent, search)
        job = _job(grown, parent, seed, self._images(grown.genome, state, space), phase)
        return self._train(state, phase, _born(grown, parent, search), job, space, search)

    def _learn(
        self, state: State, phase: Phase, images: int, parent: Member, search: Search
    ) -> Generation[State]:
        same, space = Child.of(_genome(parent)), cast(BlockSpace, search.space)
        job = _job(same, parent, search.rng.getrandbits(32), images, phase)
        if state.next_part:
            job = replace(job, options={**job.options, "part": state.next_part.of_cycle()})
        return self._train(state, phase, _born(same, parent, search), job, space, search)

    def _begin(self, space: BlockSpace, search: Search) -> Generation[State]:
        if search.ancestors:
            best = max(search.ancestors, key=lambda member: member.rank)
            genome, weights = _genome(best), best.evaluation.weights
            founder = search.birth(genome, "copy", {"parent": best.individual})
        else:
            genome, weights = space.starter(self.start_depth), None
            founder = search.birth(genome, "starter")
        options = {"images": self._images(genome, State(), space)}
        job = Job(genome, search.rng.getrandbits(32), options, weights)
        return self._train(State(), "learning", founder, job, space, search)

    def _train(
        self,
        state: State,
        phase: Phase,
        child: Individual,
        job: Job,
        space: BlockSpace,
        search: Search,
    ) -> Generation[State]:
        member = Member(child, search.evaluate([job])[0])
        if member.evaluation.fitness is None:
            return Generation([member], state, phase=phase, is_last=True)
        best, stale, most_cost = state.best_fitness, state.stale, None
        if phase not in PAST_CAP:
            best, stale = (
                (member.rank, 0) if best is None or member.rank > best else (best, stale + 1)
            )
        if phase == "growing":
            old = space.measure(_genome(search.population[state.parent])).cost
            added = space.measure(_genome(member)).cost - old
            most_cost = old + (0 if stale else KEPT_GROWTH * added)
        part, is_past_cap = state.next_part, phase in PAST_CAP
        is_starter = not search.generation and not search.ancestors
        after = State(
            best_fitness=best,
            stale=stale,
            images=state.images if part else self._images(_genome(member), state, space),
            most_cost=most_cost,
            has_passed_caps=is_past_cap,
            next_part=part_after(part, _genome(member), search) if is_past_cap else None,
            has_rival=state.has_rival or (not is_past_cap and not is_starter),
            closing_images=part.images_after() if part and state.has_rival else 0,
        )
        return self._generation([member], after, phase, search)

    def _prune(
        self, state: State, parent: Member, mutants: list[Child], space: BlockSpace, search: Search
    ) -> Generation[State]:
        phase: Phase = "pruning_to_cap" if state.has_passed_caps else "pruning"
        # A parent that has just trained is scored again, with statistics made as its children's.
        again = [] if state.is_pruned else [Child.of(_genome(parent))]
        results = search.evaluate([_job(each, parent, 0, 0, phase) for each in mutants + again])
        members = [
            Member(_born(mutant, parent, search), result)
            for mutant, result in zip(mutants, results, strict=False)
        ]
        alive = [slot for slot, each in enumerate(members) if each.evaluation.fitness is not None]
        before = (results[-1] if again else parent.evaluation).fitness
        if not alive or before is None:
            return Generation(members, state, phase=phase, is_last=True)
        surplus = space.surplus(_genome(parent), state.most_cost)
        savings = [surplus - space.surplus(each.genome, state.most_cost) for each in mutants]
        best = winner([before - member.rank for member in members], savings)
        slot = search.rng.choice(alive) if self.random_fitness else best
        after = state.model_copy(update={"parent": slot, "is_pruned": True})
        return self._generation(members, after, phase, search)

    def _generation(
        self, members: list[Member], state: State, phase: Phase, search: Search
    ) -> Generation[State]:
        is_last = search.generation >= self.phases or state.stale >= self.stale_phases
        return Generation(members, state, phase=phase, is_last=is_last)

    def _images(self, genome: BlockDag, state: State, space: BlockSpace) -> int:
        for_cost = self.trial_images * space.measure(genome).cost / 1e6
        images = math.ceil(max(for_cost, LENGTHENING * state.images))
        return min(images, MOST_EPOCHS * space.examples)


def winner(fitness_lost: Sequence[float], savings: Sequence[float]) -> int:
    """The slot that loses least for what it saves, and in a tie saves most."""
    return min(range(len(savings)), key=lambda at: (fitness_lost[at] / savings[at], -savings[at]))


def _born(mutant: Child, parent: Member, search: Search) -> Individual:
    operator = "mutation" if mutant.changes else "learning"
    return search.birth(mutant.genome, operator, {"parent": parent.individual}, mutant.changes)


def _job(mutant: Child, parent: Member, seed: int, images: int, phase: Phase) -> Job:
    is_trial = phase in GreedyImages.trial_phases
    options = {"images": images, "origins": mutant.origins, "may_pass_caps": is_trial}
    return Job(mutant.genome, seed, options, parent.evaluation.weights)


def _genome(member: Member) -> BlockDag:
    return expanded(cast(BlockDag, member.individual.genome))
