"""Cascade-correlation: add one hidden node at a time, and never train its inputs again.

Fahlman and Lebiere 1990, The Cascade-Correlation Learning Architecture. A pool of candidates, each
of which reads the inputs and all earlier nodes, learns to covary with the remaining error. The best
is frozen, and the outputs learn again. Departures: L-BFGS stands in for quickprop; classes have the
cross-entropy and not the squared error; weights have an L2 penalty; and validation data ends it.
"""

from typing import cast

from pydantic import Field

from phylon.genomes.nodes import operators
from phylon.genomes.nodes.genome import Wiring
from phylon.genomes.nodes.space import NodeSpace
from phylon.interfaces.strategy import Generation, Individual, Search, Strategy
from phylon.strategies.common import Child, Stagnation, born, evaluated


class Cascade(Strategy[Stagnation]):
    space_type = NodeSpace
    default_generations = None
    trial_phases = ("growing",)  # its fitness is a covariance
    takes_ancestors = False
    implies = {"activation": "tanh", "max_params": 100_000, "final_share": 0.1}

    population: int = Field(8, ge=1, le=1000, description="Candidates in the pool.")
    penalty: float = Field(
        3.0, ge=0, description="L2 penalty, added to the loss summed over the rows."
    )
    stale_nodes: int = Field(
        15, ge=1, description="Stop after this many nodes in a row that give no new champion."
    )

    def step(self, state: Stagnation | None, search: Search) -> Generation[Stagnation]:
        space = cast(NodeSpace, search.space)
        if state is None:
            founder = born(search, space.perceptron(search.rng), "perceptron")
            return self._settle(Stagnation(), founder, search)
        best = max(search.population, key=lambda member: member.rank)
        wiring = space.wiring(best.evaluation.weights)
        if search.generation % 2:
            return self._pool(state, best.individual, wiring, search)
        learner = born(search, wiring, "learning", {"parent": best.individual})
        return self._settle(state, learner, search)

    def _settle(self, record: Stagnation, learner: Child, search: Search) -> Generation[Stagnation]:
        wiring, frozen = learner.wiring, len(learner.wiring.hidden)
        [member] = evaluated(search, [learner], 0, do="settle", frozen=frozen, penalty=self.penalty)
        record = record.after(member.rank)
        room = cast(NodeSpace, search.space).nodes_that_fit(wiring, len(_sources(wiring)))
        is_last = member.evaluation.fitness is None or record.stale >= self.stale_nodes or not room
        return Generation([member], record, phase="learning", is_last=is_last)

    def _pool(
        self, record: Stagnation, parent: Individual, wiring: Wiring, search: Search
    ) -> Generation[Stagnation]:
        options = {"do": "correlate", "frozen": len(wiring.hidden), "penalty": self.penalty}
        node = dict.fromkeys(operators.next_nodes(wiring, 1), _sources(wiring))
        candidates = []
        for _ in range(self.population):
            grown, changes = operators.add_nodes(wiring, node, search.rng)
            candidates.append(born(search, grown, "candidate", {"parent": parent}, changes))
        members = evaluated(search, candidates, 0, **options)
        all_failed = all(member.evaluation.fitness is None for member in members)
        return Generation(members, record, phase="growing", is_last=all_failed)


def _sources(wiring: Wiring) -> list[int]:
    return wiring.ids[1 : -wiring.outputs]
