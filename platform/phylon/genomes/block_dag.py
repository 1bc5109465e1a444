"""The SDAG genome: a list of blocks, each of which reads the image or earlier blocks."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

from phylon.genomes.base import Genome

Op = Literal["conv", "separable", "max_pool", "avg_pool", "sum", "concat"]

IMAGE = -1
ARITY: dict[Op, int] = {
    "conv": 1,
    "separable": 1,
    "max_pool": 1,
    "avg_pool": 1,
    "sum": 2,
    "concat": 2,
}
CONVOLUTIONS = ("conv", "separable")


@dataclass(frozen=True)
class Block:
    """One gene. Only convolutions have a kernel and a depth (their output channels)."""

    op: Op
    inputs: tuple[int, ...]
    kernel: int = 0
    depth: int = 0

    def __post_init__(self) -> None:
        if ARITY.get(self.op) != len(self.inputs):
            raise ValueError(f"no block {self.op!r} takes {len(self.inputs)} inputs")
        if self.op in CONVOLUTIONS:
            if self.kernel < 1 or self.kernel % 2 == 0 or self.depth < 1:
                raise ValueError(f"{self.op} needs an odd kernel and a positive depth")
        elif self.kernel or self.depth:
            raise ValueError(f"{self.op} has no kernel and no depth")
        if self.op == "sum":  # a + b and b + a must have one hash
            object.__setattr__(self, "inputs", tuple(sorted(self.inputs)))

    def spec(self) -> dict[str, Any]:
        sizes = {"kernel": self.kernel, "depth": self.depth} if self.op in CONVOLUTIONS else {}
        return {"op": self.op, "inputs": list(self.inputs), **sizes}


@dataclass(frozen=True)
class BlockDag(Genome):
    kind = "block_dag"

    blocks: tuple[Block, ...]
    global_pool: bool = True  # without it, the linear layer reads every position

    def __post_init__(self) -> None:
        if not self.blocks:
            raise ValueError("a genome needs at least one block")
        for position, block in enumerate(self.blocks):
            if not all(IMAGE <= source < position for source in block.inputs):
                raise ValueError(f"block {position} must read the image or earlier blocks")

    @classmethod
    def from_spec(cls, spec: Mapping[str, Any]) -> Self:
        blocks = tuple(Block(**g | {"inputs": tuple(g["inputs"])}) for g in spec["genes"])
        return cls(blocks, spec.get("global_pool", True))

    def spec(self) -> dict[str, Any]:
        tail = {} if self.global_pool else {"global_pool": False}
        return {"genes": [block.spec() for block in self.blocks], **tail}

    @property
    def ends(self) -> list[int]:
        """The blocks that no other block reads. The tail sums them."""
        read = {source for block in self.blocks for source in block.inputs}
        return [position for position in range(len(self.blocks)) if position not in read]
