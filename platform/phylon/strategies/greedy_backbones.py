"""Greedy neuroevolution from pretrained networks.

Running a backbone over the images is slow, and trying its stages and heads afterwards is quick. So
one generation brings in one new input, and the next few make the best of the features at hand.
The cheapest inputs come first, so that a short run still has a good model. One for which there is
no time is passed over.
"""

from collections.abc import Iterator, Sequence
from typing import cast

from pydantic import BaseModel, Field

from phylon.genomes.backbones.genome import BATCH, QUARTERS, BackboneSet, Input, changes
from phylon.genomes.backbones.space import BackboneSpace
from phylon.interfaces.jobs import Job
from phylon.interfaces.strategy import Generation, Member, Search, Strategy

REFINEMENTS = 3  # the most generations between two new inputs


class State(BaseModel, frozen=True):
    inputs: tuple[Input, ...]  # whose features have been computed
    refinements: int = REFINEMENTS  # that are left


class GreedyBackbones(Strategy[State]):
    space_type = BackboneSpace
    default_generations = 10
    implies = {"final_share": 0.5}

    population: int = Field(
        8, ge=1, le=1000, description="Most children in a generation without a new input."
    )
    selection: bool = Field(
        True, description="Breed from the best. Otherwise from a random member, for comparison."
    )

    def step(self, state: State | None, search: Search) -> Generation[State]:
        if state is None:
            return self._first(search)
        space = cast(BackboneSpace, search.space)
        alive = [each for each in search.population if each.evaluation.fitness is not None]
        parent = max(search.population, key=lambda member: member.rank)
        if alive and not self.selection:
            parent = search.rng.choice(alive)
        genome, inputs = cast(BackboneSet, parent.individual.genome), state.inputs
        tried = {each.individual.genome for each in search.history}
        children = [each for each in space.neighbours(genome, inputs) if each not in tried]
        search.rng.shuffle(children)
        children.sort(key=lambda each: each.gamma == genome.gamma)  # the heads are few, and matter
        children = children[: self.population]
        if not (children and state.refinements):
            options = _new_inputs(genome, inputs, search)
            new = next((each for each in options if _has_time_for(genome, each, search)), None)
            if not new and not children:  # asking for it stops the search, until it has more time
                new = next(_new_inputs(genome, inputs, search), None)
            if new:
                members = self._scored(space.with_input(genome, new), parent, search)
                return Generation([parent, *members], State(inputs=(*inputs, new)))
        members = self._scored(children, parent, search)
        has_gained = any(each.rank > parent.rank for each in members)
        left = max(0, state.refinements - 1) if has_gained else 0
        state = State(inputs=inputs, refinements=left)
        return Generation([parent, *members], state, is_last=not members)

    def _first(self, search: Search) -> Generation[State]:
        """A very short run has no other generation, so this one tries several stages."""
        if search.ancestors:
            best = max(search.ancestors, key=lambda member: member.rank)
            genomes = [cast(BackboneSet, best.individual.genome)]
            members = self._scored(genomes, best, search)
        else:
            space = cast(BackboneSpace, search.space)
            assert space.first  # or the family would have refused the caps
            genomes = space.with_input(space.first, space.first.inputs[0])
            starters = [search.birth(genome, "starter") for genome in genomes]
            results = search.evaluate([Job(genome, 0) for genome in genomes])
            members = [Member(*pair) for pair in zip(starters, results, strict=True)]
        return Generation(members, State(inputs=tuple(genomes[0].inputs)))

    @staticmethod
    def _scored(genomes: Sequence[BackboneSet], parent: Member, search: Search) -> list[Member]:
        """A head is solved for, with nothing random in it. So all jobs have the same seed."""
        children = []
        for genome in genomes:
            made = changes(cast(BackboneSet, parent.individual.genome), genome)
            operator = "mutation" if made else "copy"
            children.append(search.birth(genome, operator, {"parent": parent.individual}, made))
        results = search.evaluate([Job(genome, 0) for genome in genomes])
        return [Member(*pair) for pair in zip(children, results, strict=True)]


def _has_time_for(genome: BackboneSet, new: Input, search: Search) -> bool:
    children = cast(BackboneSpace, search.space).with_input(genome, new)
    return search.has_time_for([Job(child, 0) for child in children])


def _new_inputs(genome: BackboneSet, old: Sequence[Input], search: Search) -> Iterator[Input]:
    """The next backbone. Then the changes to those in use, from the best one's cheapest."""
    space, tried = cast(BackboneSpace, search.space), {each.backbone for each in old}
    if new := next((each for each in space.first_inputs() if each.backbone not in tried), None):
        yield new
    places: dict[str, int] = {}  # by how well each backbone has done without the others
    for member in sorted(search.history, key=lambda member: member.rank, reverse=True):
        names = {each.backbone for each in cast(BackboneSet, member.individual.genome).inputs}
        if len(names) == 1:
            places.setdefault(names.pop(), len(places))

    def order(each: Input) -> tuple[int, float]:
        deepest = max(space.backbones.widths(each.backbone))
        madds = space.backbones.size(each.backbone, each.size, deepest).madds
        tuning = each.steps * BATCH * (1 + 2 * each.tuned / QUARTERS)  # in forward passes
        return places.get(each.backbone, len(places)), madds * (
            each.views * space.landmarks + tuning
        )

    others = [each for each in space.other_inputs(genome) if each not in old]
    offered = set()
    for each in sorted(others, key=order):
        # If a cheaper change has no time, nor has a fine-tuning, and even timing one is slow.
        if not (each.tuned and each.backbone in offered) and space.with_input(genome, each):
            offered.add(each.backbone)
            yield each
