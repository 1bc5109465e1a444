"""A network whose first hidden nodes are frozen. The rest trains as a shallower network."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from phylon.genomes.nodes.genome import Wiring, ends, innovation
from phylon_trainers.graph import kernel
from phylon_trainers.graph.fitting import pack, spread
from phylon_trainers.graph.kernel import Examples, Floats, Indices

# The frozen nodes' values are kept in memory, and so only for this many rows.
MAX_ROWS = 100_000


@dataclass(frozen=True)
class PartlyFrozen:
    whole: Wiring
    frozen: int

    @cached_property
    def top(self) -> Wiring:
        """The nodes that learn, with the frozen ones as further inputs."""
        if not self.frozen:
            return self.whole
        inputs, ids = self.whole.inputs + self.frozen, np.array(self.whole.ids)
        links = self.whole.active[ends(self.whole.active["innovation"])[1] > ids[inputs]]
        sources, targets = ends(links["innovation"])
        sources = np.where(sources <= ids[inputs], ids.searchsorted(sources), sources)
        links["innovation"] = innovation(sources, targets)
        return replace(self.whole, inputs=inputs, links=links)

    def top_examples(self, data: Examples) -> Examples:
        """The examples as `top` reads them."""
        if not self.frozen:
            return data
        features, targets, reading, shares = data
        rows, end = self.rows_of(data), self.top.inputs + 1
        values = kernel.node_values(pack([self.whole]), features[rows], self.whole.outputs, 1, end)
        return Examples(values, targets[rows], reading, shares[rows] if len(shares) else shares)

    def rows_of(self, data: Examples) -> Indices:
        """The rows that `pushed` keeps."""
        return spread(len(data.features), MAX_ROWS if self.frozen else len(data.features))

    def with_top(self, weights: Floats) -> Wiring:
        kept = self.whole.active["weight"][: len(self.whole.active) - len(weights)]
        return self.whole.with_weights(np.concatenate([kept, weights]))
