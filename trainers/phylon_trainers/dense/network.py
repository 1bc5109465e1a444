"""Where a genome's weights lie in one flat array, how they start, and what they compute."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phylon.genomes.layers.genome import LayerStack
from phylon.genomes.layers.size import level_size
from phylon_trainers.dense import kernel
from phylon_trainers.dense.encoding import Encoding, Floats, Inputs

FIRST_SCALE = 0.3  # of the first values of embeddings, biases and output weights
FEW_LEVELS = 30  # with more, embeddings start at 0: a rare level's first values would stay as noise
Parts = dict[str, Floats]


@dataclass(frozen=True)
class Layout:
    genome: LayerStack
    encoding: Encoding

    @cached_property
    def plain(self) -> list[int]:
        """The columns of `Inputs.values` that enter as they are."""
        numbers, found = self.encoding.numbers, []
        for place, at in enumerate(numbers):
            if (treatment := self.genome.columns[at]) != "unused":
                found += [place + len(numbers) * (treatment == "rank"), *self.encoding.extras[at]]
        return found

    @cached_property
    def embedded(self) -> list[int]:
        numbers, columns = self.encoding.numbers, self.genome.columns
        return [len(numbers) + n for n, at in enumerate(numbers) if columns[at] == "embedded"]

    @property
    def medians(self) -> Floats:
        places = np.array(self.embedded, int) - len(self.encoding.numbers)
        return np.asarray(self.encoding.medians[places])

    @cached_property
    def coded(self) -> dict[int, tuple[int, int]]:
        """For each column that is read as categories, the rows and columns of its embedding."""
        counts = enumerate(map(len, self.encoding.levels))
        return {
            at: (count + 1, level_size(self.genome, count))
            for at, count in counts
            if self.genome.columns[at] == "category"
        }

    @cached_property
    def input_names(self) -> list[tuple[str, int, int]]:
        """By these, a child finds its inputs among its parent's."""
        return [
            *(("plain", at, 0) for at in self.plain),
            *(("embedded", at, k) for at in self.embedded for k in range(self.genome.number_size)),
            *(("coded", at, k) for at, (_, size) in self.coded.items() for k in range(size)),
        ]

    @property
    def widths(self) -> list[int]:
        hidden = (layer.width for layer in self.genome.layers)
        return [len(self.input_names), *hidden, self.encoding.schema.outputs]

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        found: dict[str, tuple[int, ...]] = {"scales": (len(self.plain),)}
        found["numbers"] = self.genome.bins, len(self.embedded) * self.genome.number_size
        for at, (inputs, outputs) in enumerate(pairwise(self.widths)):
            found |= {f"weight.{at}": (inputs, outputs), f"bias.{at}": (outputs,)}
        return found | {f"levels.{at}": shape for at, shape in self.coded.items()}

    @cached_property
    def starts(self) -> dict[str, int]:
        sizes = accumulate(map(math.prod, self.shapes.values()), initial=0)
        return dict(zip([*self.shapes, "end"], sizes, strict=True))

    @property
    def size(self) -> int:
        return self.starts["end"]

    @cached_property
    def basis(self) -> Floats:
        """Each coefficient is the rise of an embedding over one bin, as in Gorishniy et al. 2022.

        Centred and scaled like this, the same rate suits any number of bins.
        """
        bins = self.genome.bins
        steps = np.tri(bins + 1, bins, -1)
        return np.asarray((steps - steps.mean(0)) * math.sqrt(6 / bins), np.float32)

    def parts(self, weights: Floats) -> Parts:
        """Views, by name."""
        return {
            name: weights[self.starts[name] :][: math.prod(shape)].reshape(shape)
            for name, shape in self.shapes.items()
        }

    @cached_property
    def shape(self) -> kernel.Shape:
        def indices(values: Any) -> kernel.Indices:
            return np.array(values, np.uint64)

        genome, schema = self.genome, self.encoding.schema
        firsts = accumulate((count for count, _ in self.coded.values()), initial=0)
        coded = [
            (at, size, self.starts[f"levels.{at}"], first)
            for (at, (_, size)), first in zip(self.coded.items(), firsts, strict=False)
        ]
        loss = kernel.POISSON if genome.target == "log" else kernel.SQUARED
        loss = {"softmax": kernel.SOFTMAX, "binary": kernel.BINARY}.get(schema.output, loss)
        return kernel.Shape(
            indices(self.plain),
            indices(self.embedded),
            self.medians,
            self.basis,
            genome.number_size,
            indices(coded).reshape(-1, 4),
            indices(self.widths),
            indices([self.starts[f"weight.{at}"] for at in range(len(genome.layers) + 1)]),
            indices([kernel.ACTIVATIONS[layer.activation] for layer in genome.layers]),
            indices([*(layer.has_skip for layer in genome.layers), False]),
            loss,
        )

    def fresh(self, bias: NDArray[Any], rng: np.random.Generator) -> Floats:
        """`bias` is the output's, so that a new network starts near the best constant answer."""
        weights, last = rng.standard_normal(self.size, np.float32), len(self.genome.layers)
        for name, part in (parts := self.parts(weights)).items():
            kind = name.partition(".")[0]
            if kind == "weight":
                part /= math.sqrt(len(part))
            else:
                part *= FIRST_SCALE * (kind != "levels" or len(part) <= FEW_LEVELS)
        for at in self.coded:
            parts[f"levels.{at}"][0] = 0  # the unknown level, which may never be trained
        parts["scales"][:], parts[f"bias.{last}"][:] = 1, bias
        parts[f"weight.{last}"] *= FIRST_SCALE
        return weights

    def outputs(self, weights: Floats, inputs: Inputs, rows: kernel.Indices) -> NDArray[np.float64]:
        """Logits, or the targets on the schema's scale. Ensembles average these."""
        shape = self.shape._replace(basis=self.basis.astype(weights.dtype, copy=False))
        found: NDArray[np.float64] = kernel.logits(shape, weights, *inputs, rows).astype(float)
        if self.genome.target == "log":
            factor, offset = self.encoding.from_log
            found = np.exp(found.clip(max=kernel.MOST_LOG)) * factor + offset
        return found

    def table(self, weights: Floats) -> Floats:
        """The embeddings of the numbers: by the edge of a bin, by column, and by value."""
        flat = self.basis @ self.parts(weights)["numbers"]
        table = flat.reshape(len(flat), len(self.embedded), self.genome.number_size)
        edges = (self.medians.astype(float) * self.genome.bins + 0.5).astype(int)
        return np.asarray(table - table[edges, range(len(edges))])
