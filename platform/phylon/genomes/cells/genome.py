"""The NAS-Bench-201 genome: a cell of four nodes, with one of five operations on each edge.

Dong and Yang 2020. A node is the sum of the edges that enter it.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from phylon.interfaces.genome import Genome
from phylon.interfaces.spaces import LayerKind

NONE = "none"
KINDS: dict[str, LayerKind] = {
    "skip_connect": "skip",
    "nor_conv_1x1": "conv",
    "nor_conv_3x3": "conv",
    "avg_pool_3x3": "pool",
}
OPS = (NONE, *KINDS)
EDGES = ((0, 1), (0, 2), (1, 2), (0, 3), (1, 3), (2, 3))
LAST_NODE = 3
# Of the CIFAR-10 network, which stacks 15 cells between fixed parts.
FIXED_PARAMS, OP_PARAMS = 73_306, {"nor_conv_1x1": 28_000, "nor_conv_3x3": 243_040}


@dataclass(frozen=True)
class Cell(Genome):
    kind = "cell"

    ops: tuple[str, ...]  # one for each of EDGES

    def spec(self) -> dict[str, Any]:
        edges = zip(self.ops, EDGES, strict=True)
        return {"genes": [{"op": op, "inputs": [a], "target": b} for op, (a, b) in edges]}

    @property
    def name(self) -> str:
        """As the benchmark spells it."""
        return "|{}~0|+|{}~0|{}~1|+|{}~0|{}~1|{}~2|".format(*self.ops)

    @property
    def params(self) -> int:
        return FIXED_PARAMS + sum(OP_PARAMS.get(op, 0) for op in self.ops)

    @cached_property
    def live(self) -> list[int]:
        """The edges that lie on a path from the first node to the last."""
        present = [(at, *edge) for at, edge in enumerate(EDGES) if self.ops[at] != NONE]
        fed, needed = {0}, {LAST_NODE}
        for _, source, target in present:
            fed |= {target} if source in fed else set()
        for _, source, target in reversed(present):
            needed |= {source} if target in needed else set()
        return [at for at, source, target in present if source in fed and target in needed]
