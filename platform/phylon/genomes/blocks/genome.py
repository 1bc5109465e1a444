"""The SDAG genome: a list of blocks, each of which reads the image or earlier blocks."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self, get_args

from phylon.interfaces.genome import Genome

Op = Literal[
    "conv", "separable", "max_pool", "avg_pool", "sum", "concat", "residual", "dense", "inception"
]
Activation = Literal["relu", "selu"]  # batch norm follows ReLU; SELU normalises by itself

IMAGE = -1
ARITY: dict[Op, int] = {
    "conv": 1,
    "separable": 1,
    "max_pool": 1,
    "avg_pool": 1,
    "sum": 2,
    "concat": 2,
    "residual": 1,
    "dense": 1,
    "inception": 1,
}
CONVOLUTIONS = ("conv", "separable")
MOTIFS = ("residual", "dense", "inception")  # each stands for several blocks: see block_motifs.py
SIZED = CONVOLUTIONS + MOTIFS


@dataclass(frozen=True)
class Block:
    """One gene. Only convolutions and motifs have a kernel, a depth and an activation."""

    op: Op
    inputs: tuple[int, ...]
    kernel: int = 0
    depth: int = 0
    activation: Activation = "relu"

    def __post_init__(self) -> None:
        if ARITY.get(self.op) != len(self.inputs):
            raise ValueError(f"no block {self.op!r} takes {len(self.inputs)} inputs")
        if self.activation not in get_args(Activation):
            raise ValueError(f"no activation is called {self.activation!r}")
        if self.op in SIZED:
            if self.kernel < 1 or self.kernel % 2 == 0 or self.depth < 1:
                raise ValueError(f"{self.op} needs an odd kernel and a positive depth")
        elif self.kernel or self.depth or self.activation != "relu":
            raise ValueError(f"{self.op} has no kernel, no depth and no activation")
        if self.op == "sum":  # a + b and b + a must have one hash
            object.__setattr__(self, "inputs", tuple(sorted(self.inputs)))

    def spec(self) -> dict[str, Any]:
        sizes = {"kernel": self.kernel, "depth": self.depth} if self.op in SIZED else {}
        other = {} if self.activation == "relu" else {"activation": self.activation}
        return {"op": self.op, "inputs": list(self.inputs), **sizes, **other}

    @property
    def is_normalised(self) -> bool:
        """Whether it is a convolution that ends in batch norm."""
        return self.op in CONVOLUTIONS and self.activation == "relu"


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
