"""NEAT: evolve weights and topology together, in species that protect new structures.

Stanley and Miikkulainen 2002, Evolving Neural Networks through Augmenting Topologies, with the
rates of its section 4.1. Selection sees only training rows, and validation names the champion.
Departures: a species keeps its best from two members on, and not from six; the chance of a new
connection lies between the paper's 0.05 and 0.3; there are no recurrent connections; an innovation
number is a pair of nodes, and so is the same in every generation; outputs are read as the data
asks; a large network has only some of its weights mutated; the distance is not divided by a large
genome's size, which would leave a wide table with one species; and a fitness that can be negative,
such as a loss, is shared by its rank.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from random import Random
from typing import cast

import numpy as np
from pydantic import BaseModel, Field

from phylon.genomes.nodes import operators
from phylon.genomes.nodes.genome import NodeGraph, Wiring
from phylon.genomes.nodes.operators import Mutant
from phylon.genomes.nodes.space import NodeSpace
from phylon.interfaces.genome import Change
from phylon.interfaces.strategy import Generation, Member, Search, Strategy
from phylon.strategies.common import Child, Stagnation, born, evaluated
from phylon.strategies.surrogates.scores import quantiles

WEIGHT_MUTATION, REPLACED, UNCROSSED, INTERSPECIES, STAYS_DISABLED = 0.8, 0.1, 0.25, 0.001, 0.75
BREEDING_SHARE = 0.2  # of a species, its best
ELITE_ABOVE = 1  # a species with more members keeps its best unchanged
STALE_POPULATION = 20  # after so many generations without a gain, only two species breed

Genes = Mapping[int, float]  # weights, by innovation number


class State(BaseModel, frozen=True):
    species: dict[str, Stagnation] = {}
    founded: int = 0
    record: Stagnation = Stagnation()


class Neat(Strategy[State]):
    space_type = NodeSpace
    default_generations = 100
    implies = {"activation": "steep_sigmoid", "final_share": 0.1}

    population: int = Field(150, ge=2, le=10_000, description="Networks in each generation.")
    species_distance: float = Field(
        3.0, gt=0, description="Networks at least this far apart are in different species."
    )
    weight_distance: float = Field(
        0.4, ge=0, description="Factor on the mean weight difference in that distance."
    )
    stale_generations: int = Field(
        15, ge=1, description="A species is removed after this many without a gain."
    )
    node_probability: float = Field(0.03, ge=0, le=1, description="Chance of a new node.")
    link_probability: float = Field(0.15, ge=0, le=1, description="Chance of a new connection.")
    weight_step: float = Field(2.5, gt=0, description="Most by which a mutation moves a weight.")
    mutated_weights: int = Field(20, ge=1, description="Most weights that one mutation moves.")

    def step(self, state: State | None, search: Search) -> Generation[State]:
        state = state or State()
        species = by_species(search.population)
        elites, children = (
            self._bred(species, state, search) if species else ([], self._first(search))
        )
        members = [*elites, *evaluated(search, children, 0, do="score")]
        members, founded = self._speciated(members, species, state.founded, search)
        bests = {name: merit(own[0]) for name, own in by_species(members).items()}
        records = {n: state.species.get(n, Stagnation()).after(best) for n, best in bests.items()}
        # After the cut to two species, the count starts again.
        before = state.record.model_copy(update={"stale": state.record.stale % STALE_POPULATION})
        record = before.after(max(bests.values(), default=-math.inf))
        state = State(species=records, founded=founded, record=record)
        return Generation(members, state, is_last=not bests)

    def distance(self, first: Genes, second: Genes) -> float:
        """The paper's equation 1 with N = 1, in which disjoint and excess genes weigh alike."""
        shared = first.keys() & second.keys()
        unmatched = len(first) + len(second) - 2 * len(shared)
        gap = math.fsum(abs(first[n] - second[n]) for n in shared) / (len(shared) or 1)
        return unmatched + self.weight_distance * gap

    def _speciated(
        self,
        members: Sequence[Member],
        before: Mapping[str, Sequence[Member]],
        founded: int,
        search: Search,
    ) -> tuple[list[Member], int]:
        """Each joins the first species whose random member of the last generation is near it.

        Failing that it founds one, so the count of all species ever founded is returned too.
        """
        space, placed = cast(NodeSpace, search.space), list(members)
        kin = {
            name: genes(space.wiring(search.rng.choice(own).evaluation.weights))
            for name, own in before.items()
        }
        for slot, member in enumerate(members):
            if member.evaluation.fitness is None:
                continue
            own = genes(space.wiring(member.evaluation.weights))
            near = (name for name in kin if self.distance(own, kin[name]) < self.species_distance)
            if (niche := next(near, None)) is None:
                founded += 1
                niche = f"species {founded}"
                kin[niche] = own
            placed[slot] = replace(member, niche=niche)
        return placed, founded

    def _first(self, search: Search) -> list[Child]:
        """Perceptrons with random weights, or copies and then mutants of another run's networks."""
        space, rng, found = cast(NodeSpace, search.space), search.rng, []
        ancestors = sorted(search.ancestors, key=lambda member: -member.rank)
        for slot in range(self.population):
            if not ancestors:
                wiring, _ = self._perturbed(space.perceptron(rng), rng)
                found.append(born(search, wiring, "perceptron"))
                continue
            parent, operator = ancestors[slot % len(ancestors)], "copy"
            genome = cast(NodeGraph, parent.individual.genome)
            wiring = space.inherited(genome, parent.evaluation.weights, rng)
            changes: list[Change] = []
            if slot >= len(ancestors):
                (wiring, changes), operator = self._perturbed(wiring, rng), "mutation"
            found.append(born(search, wiring, operator, {"parent": parent.individual}, changes))
        return found

    def _bred(
        self, species: Mapping[str, Sequence[Member]], state: State, search: Search
    ) -> tuple[list[Member], list[Child]]:
        ranked = sorted(species, key=lambda name: -merit(species[name][0]))
        alive = [
            n for n in ranked if n == ranked[0] or state.species[n].stale < self.stale_generations
        ]
        alive = ranked[:2] if state.record.stale >= STALE_POPULATION else alive
        counts = quotas([[merit(each) for each in species[n]] for n in alive], self.population)
        elites, children, rng = list[Member](), [], search.rng
        for own, count in zip((species[name] for name in alive), counts, strict=True):
            kept = 1 if count and len(own) > ELITE_ABOVE else 0
            elites += own[:kept]
            parents = own[: int(BREEDING_SHARE * len(own)) + 1]
            for _ in range(count - kept):
                mates = species[rng.choice(alive)][:1] if rng.random() < INTERSPECIES else parents
                children.append(self._child(rng.choice(parents), rng.choice(mates), search))
        return elites, children

    def _child(self, parent: Member, mate: Member, search: Search) -> Child:
        space, rng = cast(NodeSpace, search.space), search.rng
        wiring, changes = space.wiring(parent.evaluation.weights), list[Change]()
        operator, roles = "mutation", {"parent": parent.individual}
        if rng.random() >= UNCROSSED and mate is not parent:
            pair = sorted([parent, mate], key=lambda member: -merit(member))
            fitter, other = (space.wiring(each.evaluation.weights) for each in pair)
            mixed = crossed(fitter, other, rng)
            if space.fits(mixed[0]) and len(mixed[0].active):
                (wiring, changes), operator = mixed, "crossover"
                roles = {"parent": pair[0].individual, "mate": pair[1].individual}
        mutant, made = self._mutated(wiring, rng)
        if space.fits(mutant):
            wiring, changes = mutant, changes + made
        return born(search, wiring, operator, roles, changes)

    def _mutated(self, wiring: Wiring, rng: Random) -> Mutant:
        """As in the authors' program, a new structure and new weights exclude each other."""
        if rng.random() < self.node_probability:
            return operators.split_connection(wiring, rng, spare_bias=True)
        if rng.random() < self.link_probability:
            grown, changes = operators.add_connections(wiring, 1, 1.0, rng)
            if changes:
                return grown, changes
        return self._perturbed(wiring, rng) if rng.random() < WEIGHT_MUTATION else (wiring, [])

    def _perturbed(self, wiring: Wiring, rng: Random) -> Mutant:
        weights = wiring.active["weight"].copy()
        chosen = rng.sample(range(len(weights)), min(len(weights), self.mutated_weights))
        for at in chosen:
            step = rng.uniform(-self.weight_step, self.weight_step)
            weights[at] = step if rng.random() < REPLACED else weights[at] + step
        return wiring.with_weights(weights), [Change("weights", {"count": len(chosen)})]


def merit(member: Member) -> float:
    return member.evaluation.metrics["train_fitness"]


def genes(wiring: Wiring) -> Genes:
    return dict(zip(*(wiring.links[n].tolist() for n in ("innovation", "weight")), strict=True))


def by_species(members: Sequence[Member]) -> dict[str, list[Member]]:
    """Each from its best down. Those that failed have no species."""
    found: dict[str, list[Member]] = {}
    for member in members:
        if member.niche:
            found.setdefault(member.niche, []).append(member)
    return {name: sorted(own, key=lambda each: -merit(each)) for name, own in found.items()}


def quotas(merits: Sequence[Sequence[float]], total: int) -> list[int]:
    """Members share their fitness with their species, so its children go by its mean."""
    every = [each for own in merits for each in own]
    is_positive = min(every) >= 0 and max(every) > 0
    means = [np.mean(own if is_positive else quantiles(own, every)) for own in merits]
    edges = np.round(total * np.cumsum([0, *means]) / sum(means))
    return [int(count) for count in np.diff(edges)]


def crossed(fitter: Wiring, other: Wiring, rng: Random) -> Mutant:
    """The fitter's genes. One that both have takes either's weight, and may stay disabled."""
    theirs, links = {link[0]: link for link in other.links.tolist()}, []
    switched: dict[str, list[int]] = {"on": [], "off": []}
    for number, weight, was_active, _ in fitter.links.tolist():
        _, alternative, is_active, _ = theirs.get(number, (number, weight, was_active, False))
        is_active = (was_active and is_active) or rng.random() >= STAYS_DISABLED
        links.append((number, rng.choice((weight, alternative)), is_active, False))
        if is_active != was_active:
            switched["on" if is_active else "off"].append(number)
    return fitter.with_links(np.array(links, fitter.links.dtype)), [Change("crossover", switched)]
