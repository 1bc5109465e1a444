"""Node splitting: when learning stagnates, split the node whose updates vary most.

Wynne-Jones 1992, Node Splitting: A Constructive Algorithm for Feed-Forward Neural Networks. In one
hidden layer, the node whose weight updates have the largest first principal component becomes two,
a standard deviation to either side along it. Departures: an update is a row's gradient times
`split_step`; Adam does the learning; and validation data ends it.
"""

from typing import cast

from pydantic import Field

from phylon.genomes.nodes import operators
from phylon.genomes.nodes.space import NodeSpace
from phylon.interfaces.strategy import Generation, Search, Strategy
from phylon.strategies.common import Stagnation, born, evaluated


class NodeSplitting(Strategy[Stagnation]):
    space_type = NodeSpace
    default_generations = None
    takes_ancestors = False
    implies = {"final_share": 0.1}

    first_nodes: int = Field(2, ge=1, le=10_000, description="Hidden nodes at the start.")
    split_step: float = Field(
        10.0, gt=0, description="The rate that turns a row's gradient into its weight update."
    )
    stale_nodes: int = Field(
        15, ge=1, description="Stop after this many nodes in a row that give no new champion."
    )

    def step(self, state: Stagnation | None, search: Search) -> Generation[Stagnation]:
        space, rng = cast(NodeSpace, search.space), search.rng
        inputs, options = range(1, space.inputs + 1), dict[str, object](do="learn")
        if state is None:
            bare, _ = operators.unplug_outputs(space.perceptron(rng))
            count = max(1, min(self.first_nodes, space.nodes_that_fit(bare, len(inputs))))
            nodes = dict.fromkeys(operators.next_nodes(bare, count), inputs)
            wiring, _ = operators.add_nodes(bare, nodes, rng)
            learner = born(search, wiring, "layer")
        else:
            # All nodes are wired alike, so the genome is the same whichever the job splits.
            [parent] = search.population
            before = space.wiring(parent.evaluation.weights)
            twin = dict.fromkeys(operators.next_nodes(before, 1), inputs)
            wiring, changes = operators.add_nodes(before, twin, rng)
            learner = born(search, wiring, "split", {"parent": parent.individual}, changes)
            options["split_step"] = self.split_step
        [member] = evaluated(search, [learner], rng.getrandbits(32), **options)
        record = (state or Stagnation()).after(member.rank)
        is_spent = record.stale >= self.stale_nodes or not space.nodes_that_fit(wiring, len(inputs))
        is_last = is_spent or member.evaluation.fitness is None
        return Generation([member], record, phase="learning", is_last=is_last)
