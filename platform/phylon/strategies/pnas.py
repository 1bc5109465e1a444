"""Progressive search: grow the best networks by a step, and train those that a surrogate favours.

Liu et al. 2018, Progressive Neural Architecture Search, algorithm 1 with the MLP ensemble.
Departures: the first level is a sample if it is larger than the beam; the surrogate reads counts
of layers and links, and not learned embeddings, and it fits ranks; and when the beam can grow no
more the search does not end, but goes on from the untried expansions of all earlier networks.
"""

from collections.abc import Sequence
from typing import Any, cast

from pydantic import Field

from phylon.interfaces.spaces import Expansions, Graph
from phylon.interfaces.strategy import Generation, Member, Search
from phylon.strategies.common import FromScratch, Proposal, scored
from phylon.strategies.surrogates import ensemble
from phylon.strategies.surrogates.scores import Scores

# Only the best of a long search are expanded again.
MOST_PARENTS = 200


class Pnas(FromScratch[None]):
    space_type = Expansions
    takes_ancestors = False
    slow_imports = ("sklearn.feature_extraction", "sklearn.neural_network")

    population: int = Field(8, ge=1, le=10_000, description="Networks trained at each level.")

    def step(self, state: None, search: Search) -> Generation[None]:
        space, rng = cast(Expansions[Any], search.space), search.rng
        if not search.population:
            # If none is within the caps, a failure will say so.
            smallest = [genome for genome, _ in space.expansions(None)] or [space.sample(rng)]
            chosen = rng.sample(smallest, min(self.population, len(smallest)))
            return Generation(scored(search, [search.birth(g, "smallest") for g in chosen]), None)

        history = search.history
        tried = [space.graph(member.individual.genome) for member in history]
        options = _untried(space, search.population, tried)
        if len(options) < self.population:
            best = sorted(history, key=lambda member: -member.rank)[:MOST_PARENTS]
            options = _untried(space, best, tried) | options
        if not options:
            return Generation(search.population, None, is_last=True)

        scores, candidates = Scores(history), list(options.values())
        means, spreads = ensemble.predict(tried, scores.values, list(options), rng.getrandbits(31))
        children = []
        for at in (-means).argsort(kind="stable")[: self.population]:
            genome, changes, parent = candidates[at]
            children.append(search.birth(genome, "expansion", {"parent": parent}, changes))
            if prediction := scores.as_fitness(means[at], spreads[at]):
                search.predict(children[-1], *prediction)
        return Generation(scored(search, children, self.early_stop), None)


def _untried(
    space: Expansions[Any], parents: Sequence[Member], tried: Sequence[Graph]
) -> dict[Graph, Proposal]:
    found: dict[Graph, Proposal] = {}
    for parent in (member.individual for member in parents):
        for genome, changes in space.expansions(parent.genome):
            found.setdefault(space.graph(genome), Proposal(genome, changes, parent))
    for graph in tried:
        found.pop(graph, None)
    return found
