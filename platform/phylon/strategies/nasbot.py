"""Bayesian optimisation, with a Gaussian process on the transport distance between networks.

Kandasamy, Neiswanger, Schneider, Poczos and Xing 2018, Neural Architecture Search with Bayesian
Optimisation and Optimal Transport. Evolution finds the networks of highest expected improvement,
and those already chosen for a generation are taken to score as predicted. Departures: the kernel
has one weight for structure and not four; its parameters are the likeliest of a grid, and not
sampled; all variants of a kind of layer are equally far apart; it fits ranks; the mutations are
the space's own; and generation 0 is random.
"""

from collections.abc import Mapping, Sequence
from random import Random
from typing import Any, cast

import numpy as np
from pydantic import Field

from phylon.interfaces.spaces import Graph, Graphs
from phylon.interfaces.strategy import Generation, Individual, Search
from phylon.strategies.common import FromScratch, Proposal, founders, scored
from phylon.strategies.surrogates.gaussian_process import Process
from phylon.strategies.surrogates.otmann import Profile, profile
from phylon.strategies.surrogates.scores import Floats, Scores

MUTATION_COUNTS = {1: 0.5, 2: 0.25, 3: 0.125, 4: 0.075, 5: 0.05}
ROUNDS, ATTEMPTS = 3, 5
# A fit takes time with the cube of its networks, so a long search keeps the best.
MOST_KNOWN = 500


class Nasbot(FromScratch[None]):
    space_type = Graphs
    slow_imports = ("ot",)

    population: int = Field(8, ge=1, le=100, description="Networks trained between two fits.")
    proposals: int = Field(
        150, ge=100, le=1500, description="Mutants that the Gaussian process ranks in a generation."
    )

    def step(self, state: None, search: Search) -> Generation[None]:
        if not search.population:
            return Generation(scored(search, founders(search, self.population)), None)
        space, history = cast(Graphs[Any], search.space), search.history
        best = sorted(history, key=lambda member: -member.rank)[:MOST_KNOWN]
        known = sorted(best, key=lambda member: member.individual.number)
        scores, measured = Scores(known), [member.individual for member in known]
        process = Process([profile(space.graph(each.genome)) for each in measured], scores.values)

        tried = {space.graph(member.individual.genome) for member in history}
        parents, merits = [Proposal(each.genome, [], each) for each in measured], scores.values
        pool: dict[Graph, Proposal] = {}
        for _ in range(ROUNDS):
            pool |= self._mutants(parents, merits, tried | pool.keys(), space, search.rng)
            if pool:
                parents, merits = list(pool.values()), process.improvements([*map(profile, pool)])
        if not pool:
            return Generation(search.population, None, is_last=True)
        children = self._best(pool, process, scores, search)
        return Generation(scored(search, children, self.early_stop), None)

    def _mutants(
        self,
        parents: Sequence[Proposal],
        merits: Floats,
        taken: set[Graph],
        space: Graphs[Any],
        rng: Random,
    ) -> dict[Graph, Proposal]:
        """As in the paper, a parent's odds are exponential in its merit over their deviation."""
        odds = np.exp((merits - merits.max()) / (merits.std() or 1)).tolist()
        wanted, found = self.proposals // ROUNDS, {}
        for genome, changes, parent in rng.choices(parents, odds, k=wanted * ATTEMPTS):
            [count] = rng.choices(list(MUTATION_COUNTS), list(MUTATION_COUNTS.values()))
            for _ in range(count):
                genome, made = space.mutate(genome, rng)
                changes = [*changes, *made]
            if not space.excess(genome) and (graph := space.graph(genome)) not in taken:
                found[graph] = Proposal(genome, changes, parent)
            if len(found) == wanted:
                break
        return found

    def _best(
        self, pool: Mapping[Graph, Proposal], process: Process, scores: Scores, search: Search
    ) -> list[Individual]:
        left = {profile(graph): proposal for graph, proposal in pool.items()}
        children, pending = list[Individual](), list[Profile]()
        while left and len(children) < self.population:
            pending.append(list(left)[process.improvements(list(left), pending).argmax()])
            genome, changes, parent = left.pop(pending[-1])
            children.append(search.birth(genome, "mutation", {"parent": parent}, changes))
            [mean], [deviation] = process.predict(pending[-1:])
            if prediction := scores.as_fitness(mean, deviation):
                search.predict(children[-1], *prediction)
        return children
