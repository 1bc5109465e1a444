"""Greedy neuroevolution of dense networks: try a few changes to the best, and keep what gains.

A child first trains on one fold, and is dropped there if it is clearly behind its parent. The
longest training that a child may have grows with the work done so far. That needs no clock:
whenever the time runs out, the networks have the size and the epochs that suit it.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple, cast

from pydantic import BaseModel, Field

from phylon.genomes.layers.genome import LayerStack
from phylon.genomes.layers.space import LayerSpace
from phylon.interfaces.genome import SAMPLE_ATTEMPTS
from phylon.interfaces.jobs import Job
from phylon.interfaces.strategy import Generation, Member, Search, Strategy

PARENT_ODDS = (4, 2, 1)  # of the best, the second and the third, which survive
MUTATION_COUNTS = {1: 0.35, 2: 0.35, 3: 0.2, 4: 0.1}
CROSSOVER = 0.15
# Work is counted in trainings of the first network. A child may have so much, or this share of all
# the work so far if that is more.
EARLY_WORK, WORK_SHARE = 1.5, 0.08
DROPPED_WORK = 0.25  # the share of its work that a dropped child counts for
RIVALRY = 1.02  # the second and third become parents only if their loss is this near the best's
# By the share of its training at which a parent's held-out loss was lowest: before the first it
# overfits, and its children get half the epochs. After the second they may get more.
OVERFITS, UNFINISHED, LONGER = 0.35, 0.9, 1.5


class State(BaseModel, frozen=True):
    work: float = 0.0  # in first networks


class Draft(NamedTuple):
    """A child that is not born yet. It descends from `parents[0]`, and may have another."""

    genome: LayerStack
    parents: Sequence[Member] = ()


class GreedyLayers(Strategy[State]):
    space_type = LayerSpace
    default_generations = 20
    implies = {"final_share": 0.04}  # the search has trained the ensemble already

    population: int = Field(2, ge=1, le=1000, description="Children in each generation.")
    drop_margin: float | None = Field(
        0.01,
        ge=0,
        description="Drop a child if its loss on one fold is above its parent's by this share, "
        "and by half a standard error more. `none` drops no child.",
    )
    inheritance: float = Field(
        0.5,
        ge=0,
        le=1,
        description="Chance that a child starts from its parent's weights, if the parent was "
        "still improving when its training ended.",
    )
    control: Literal["seeds", "random"] | None = Field(
        None,
        description="No evolution, for comparison: every child has the first genome and a new "
        "seed, or a random genome.",
    )

    def step(self, state: State | None, search: Search) -> Generation[State]:
        space, done = cast(LayerSpace, search.space), state.work if state else 0.0
        alive = [each for each in search.population if each.evaluation.fitness is not None]
        elite = sorted(alive, key=lambda member: -member.rank)[: len(PARENT_ODDS)]
        most = max(EARLY_WORK, WORK_SHARE * done)
        if state is None and search.ancestors:
            best = max(search.ancestors, key=lambda member: member.rank)
            drafts = [Draft(_genome(best), [best])]
        elif state is None:
            drafts = [Draft(space.first)]
        elif self.control == "seeds" and elite:
            drafts = [Draft(_genome(elite[0]), elite[:1])] * self.population
        elif self.control or not elite:
            drawn = (space.sample(search.rng) for _ in range(self.population))
            drafts = [Draft(space.within(genome, most)) for genome in drawn]
        else:
            drafts = self._children(elite, most, search)
        members = self._trained(drafts, search)
        for member in members:
            share = DROPPED_WORK if member.evaluation.fitness is None else 1
            done += share * space.work(_genome(member))
        return Generation([*elite, *members], State(work=done))

    def _children(self, elite: Sequence[Member], most: float, search: Search) -> list[Draft]:
        space, rng = cast(LayerSpace, search.space), search.rng
        most = max(most, space.work(_genome(elite[0])))  # an ancestor's may be more
        elite = [each for each in elite if _loss(each) <= RIVALRY * _loss(elite[0])]
        tried, drafts = {each.individual.genome for each in search.history}, list[Draft]()
        variants = [] if search.ancestors else space.variants()
        variants = variants[(search.generation - 1) * self.population :]
        for _ in range(SAMPLE_ATTEMPTS * self.population):
            parents = rng.choices(elite, PARENT_ODDS[: len(elite)])
            if variants:
                parents = elite[:1]
                genome = space.crossed(_genome(elite[0]), variants.pop(0), rng)
            elif elite[1:] and rng.random() < CROSSOVER:
                parents = [elite[0], rng.choice(elite[1:])]
                genome = space.crossed(_genome(parents[0]), _genome(parents[1]), rng)
            else:
                genome = _genome(parents[0])
                [count] = rng.choices(list(MUTATION_COUNTS), list(MUTATION_COUNTS.values()))
                for _ in range(count):
                    genome = space.mutant(genome, rng)
            if genome == _genome(parents[0]):
                continue
            best_at = parents[0].evaluation.metrics["best_at"]
            factor = 0.5 if best_at < OVERFITS else LONGER if best_at >= UNFINISHED else 1
            genome = replace(genome, epochs=genome.epochs * factor)
            if (genome := space.within(genome, most)) not in tried:
                tried.add(genome)
                drafts.append(Draft(genome, parents))
            if len(drafts) == self.population:
                break
        return drafts

    def _trained(self, drafts: Sequence[Draft], search: Search) -> list[Member]:
        """Each has a seed of its own, since networks that differ more make a better ensemble."""
        space, children, jobs = cast(LayerSpace, search.space), [], []
        for genome, parents in drafts:
            seed = search.rng.getrandbits(32)
            if not parents:
                children.append(search.birth(genome, "random" if search.generation else "starter"))
                jobs.append(Job(genome, seed))
                continue
            changes = space.changes(_genome(parents[0]), genome)
            operator = "crossover" if parents[1:] else "mutation" if changes else "copy"
            roles = ("outer", "inner") if parents[1:] else ("parent",)
            named = {role: each.individual for role, each in zip(roles, parents, strict=True)}
            children.append(search.birth(genome, operator, named, changes))
            options = self._options(parents[0], search)
            jobs.append(Job(genome, seed, options, parents[0].evaluation.weights))
        return [Member(*pair) for pair in zip(children, search.evaluate(jobs), strict=True)]

    def _options(self, parent: Member, search: Search) -> dict[str, object]:
        if self.control or not search.generation:
            return {"inherit": not self.control}
        can_learn = parent.evaluation.metrics["best_at"] >= UNFINISHED
        return {
            "inherit": can_learn and search.rng.random() < self.inheritance,
            "drop_margin": self.drop_margin,
            "drop_fold": search.generation,  # so that no one fold's luck decides the whole search
        }


def _loss(member: Member) -> float:
    metrics = member.evaluation.metrics
    return metrics.get("weighted_loss", metrics["loss"])


def _genome(member: Member) -> LayerStack:
    return cast(LayerStack, member.individual.genome)
