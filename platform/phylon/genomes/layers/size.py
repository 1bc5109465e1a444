"""The size of a dense network, from its genome and its table's columns."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from phylon.genomes.layers.genome import LayerStack, Treatment


class Column(NamedTuple):
    name: str
    features: int  # that it has as a number: a date has several, and text has none
    values: int  # how many different numbers it has, up to a limit
    levels: int  # that it has as a category; 0 if it cannot be one

    @property
    def treatments(self) -> list[Treatment]:
        """Those that it can have."""
        possible: dict[Treatment, int] = {
            "number": self.features,
            "rank": self.values > 2,
            "embedded": self.values > 2,
            "category": self.levels or not self.features,
            "unused": True,
        }
        return [name for name, is_possible in possible.items() if is_possible]


class Size(NamedTuple):
    params: int
    madds: int  # for one row
    cost: int  # of training on one row, in the time of a multiply-add


def level_size(genome: LayerStack, levels: int) -> int:
    """The length of a column's embedding."""
    return max(1, min(genome.category_size, levels - 1, math.ceil(2 * math.sqrt(levels))))


def size_of(genome: LayerStack, columns: Sequence[Column], outputs: int) -> Size:
    pairs = [pair for pair in zip(columns, genome.columns, strict=True) if pair[1] != "unused"]
    plain = sum(column.features for column, _ in pairs)
    embedded = genome.number_size * genome.columns.count("embedded")
    coded = [(c.levels + 1, level_size(genome, c.levels)) for c, how in pairs if how == "category"]
    inputs = plain + embedded + sum(size for _, size in coded)
    widths = [inputs, *(layer.width for layer in genome.layers), outputs]
    products = sum(first * second for first, second in pairwise(widths))
    by_adam = plain + genome.bins * embedded + products + sum(widths[1:])
    params = by_adam + sum(count * size for count, size in coded)
    # Besides the three matrix products, these were measured on two cores of an AMD EPYC.
    cost = 3 * products + 150 * inputs + 50 * sum(widths[1:]) + 30 * by_adam // genome.batch + 2000
    return Size(params, plain + embedded + products, cost)
