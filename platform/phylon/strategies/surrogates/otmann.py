"""OTMANN: the distance between two networks, as the cost of moving one's layers onto the other's.

Kandasamy et al. 2018, section 3 and appendix A. A unit of mass pays for a change of variant, and
for a change of place between input and output. Mass that is left unmatched pays 1.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import get_args

import numpy as np
from scipy.spatial.distance import cdist

from phylon.interfaces.spaces import Graph, LayerKind
from phylon.strategies.surrogates.scores import Floats

OTHER_VARIANT, UNMATCHED = 0.2, 1.0
OTHER_KIND = 3.0  # the paper's infinity: it costs more than leaving both unmatched
STRUCTURE = 0.5  # the paper's nu_str
TERMINAL_SHARE = 0.1  # of the other layers' mass, for the input and again for the output
# Paths are measured three times: in all layers, in convolutions, and in pooling layers.
COUNTED = (get_args(LayerKind), ("conv",), ("pool",))


class Profile:
    """A graph as arrays. Its last entry is the sink that takes the other's unmatched mass."""

    def __init__(self, graph: Graph) -> None:
        terminal = TERMINAL_SHARE * (sum(layer.mass for layer in graph) or 1)
        self.masses = np.array([terminal, *(layer.mass for layer in graph[1:-1]), terminal, 0.0])
        self.total = float(self.masses.sum())
        self.kinds = np.array([*(layer.kind for layer in graph), ""])
        self.variants = np.array([*(layer.variant for layer in graph), ""])
        self.places = np.pad(_places(graph), ((0, 1), (0, 0)))
        self._known: dict[Profile, float] = {}

    def distances(self, others: Sequence["Profile"]) -> Floats:
        if new := [each for each in others if each not in self._known]:
            self._known.update(zip(new, self._transport(new), strict=True))
        return np.array([self._known[each] for each in others])

    def _transport(self, others: Sequence["Profile"]) -> list[float]:
        # POT takes seconds to import. Its public `emd` spends most of its time on checks.
        from ot.lp.emd_wrap import emd_c

        kinds, variants, places = (
            np.concatenate([getattr(each, name) for each in others])
            for name in ("kinds", "variants", "places")
        )
        costs = STRUCTURE / places.shape[1] * cdist(places, self.places, "cityblock")
        costs += OTHER_VARIANT * (variants[:, None] != self.variants)
        costs[kinds[:, None] != self.kinds] = OTHER_KIND
        sinks = kinds == ""
        costs[sinks] = costs[:, -1] = UNMATCHED
        costs[sinks, -1] = 0
        ours, start, found = self.masses.copy(), 0, []
        for other in others:
            theirs = other.masses.copy()
            theirs[-1], ours[-1] = self.total, other.total
            # The solver wants sums that are equal to within a fixed margin.
            whole, end = self.total + other.total, start + len(theirs)
            found.append(whole * emd_c(theirs / whole, ours / whole, costs[start:end], 10**6, 1)[1])
            start = end
        return found


profile = lru_cache(maxsize=2048)(Profile)


def _places(graph: Graph) -> Floats:
    """For each layer, its shortest, longest and random-walk paths to the input and the output."""
    sources = [layer.sources for layer in graph]
    readers = [[r for r, own in enumerate(sources) if at in own] for at in range(len(graph))]
    columns = []
    for kinds in COUNTED:
        steps = [float(layer.kind in kinds) for layer in graph]
        for links, order in ((sources, range(len(graph))), (readers, range(len(graph))[::-1])):
            for combine in (min, max, lambda values: sum(values) / len(values)):
                lengths = [0.0] * len(graph)
                for at in order:
                    lengths[at] = combine([lengths[n] + steps[n] for n in links[at]] or [0.0])
                columns.append(lengths)
    return np.array(columns).T
