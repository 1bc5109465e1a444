"""The SDAG genome: a list of blocks, each of which reads the image or earlier blocks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self, get_args

from phylon.interfaces.genome import Change, Genome, Node, Terminals

Op = Literal[
    "conv", "separable", "max_pool", "avg_pool", "sum", "concat", "residual", "dense", "inception"
]
# Batch norm comes after ReLU and before GELU. SELU normalises by itself.
Activation = Literal["relu", "gelu", "selu"]

IMAGE = -1
ARITY: dict[Op, int] = {op: 2 if op in ("sum", "concat") else 1 for op in get_args(Op)}
CONVOLUTIONS = ("conv", "separable")
MOTIFS = ("residual", "dense", "inception")  # each stands for several blocks: see motifs.py
PLAIN = tuple(op for op in ARITY if op not in MOTIFS)
SIZED = CONVOLUTIONS + MOTIFS
# A spec leaves these values out, so that a genome from before an option keeps its hash.
_USUAL = {"global_pool": True, "whiten": False}


@dataclass(frozen=True)
class Block:
    """One gene. Only convolutions and motifs have a kernel, a depth and an activation."""

    op: Op
    inputs: tuple[int, ...]
    kernel: int = 0
    depth: int = 0
    activation: Activation = "relu"
    pool: bool = False  # a max pool ahead of the batch norm, which then has a quarter of the work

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
        if self.pool and (self.op not in CONVOLUTIONS or self.activation != "gelu"):
            raise ValueError("only a convolution with GELU has a pool of its own")
        if self.op == "sum":  # a + b and b + a must have one hash
            object.__setattr__(self, "inputs", tuple(sorted(self.inputs)))

    def spec(self) -> dict[str, Any]:
        sizes = {"kernel": self.kernel, "depth": self.depth} if self.op in SIZED else {}
        other = {} if self.activation == "relu" else {"activation": self.activation}
        pool = {"pool": True} if self.pool else {}
        return {"op": self.op, "inputs": list(self.inputs), **sizes, **other, **pool}

    @property
    def ends_in_norm(self) -> bool:
        return self.op in CONVOLUTIONS and self.activation == "relu"


@dataclass(frozen=True)
class BlockDag(Genome):
    kind = "block_dag"

    blocks: tuple[Block, ...]
    global_pool: bool = True  # without it, the linear layer reads every position
    whiten: bool = False  # blocks read the image through a fixed stem that whitens its patches

    def __post_init__(self) -> None:
        if not self.blocks:
            raise ValueError("a genome needs at least one block")
        for position, block in enumerate(self.blocks):
            if not all(IMAGE <= source < position for source in block.inputs):
                raise ValueError(f"block {position} must read the image or earlier blocks")

    @classmethod
    def from_spec(cls, spec: Mapping[str, Any]) -> Self:
        blocks = tuple(Block(**g | {"inputs": tuple(g["inputs"])}) for g in spec["genes"])
        return cls(blocks, **{name: spec[name] for name in _USUAL if name in spec})

    def spec(self) -> dict[str, Any]:
        unusual = {
            name: not usual for name, usual in _USUAL.items() if getattr(self, name) != usual
        }
        return {"genes": [block.spec() for block in self.blocks], **unusual}

    @property
    def ends(self) -> list[int]:
        """The blocks that no other block reads. The classifier reads their sum."""
        read = {source for block in self.blocks for source in block.inputs}
        return [position for position in range(len(self.blocks)) if position not in read]

    def describe(self) -> list[str]:
        lines = ["     whitening stem"] if self.whiten else []
        for position, block in enumerate(self.blocks):
            inputs = ", ".join("input" if each == IMAGE else str(each) for each in block.inputs)
            own = {k: v for k, v in block.spec().items() if k not in ("op", "inputs", "pool")}
            sizes = "".join(f", {k} {v}" for k, v in own.items()) + ", max pool" * block.pool
            lines.append(f"{position:>3}  {block.op}({inputs}){sizes}")
        return lines if self.global_pool else [*lines, "     no global pooling"]

    def drawing(self, terminals: Terminals) -> list[Node]:
        boxes = [Node("input", (), ("image", *["whitened"] * self.whiten))]
        for position, block in enumerate(self.blocks):
            op, activation = block.op, () if block.activation == "relu" else (block.activation,)
            size = " ".join([f"{block.kernel}\u00d7{block.kernel}, {block.depth}", *activation])
            name = op.replace("_", " ") + ", pool" * block.pool
            lines = (f"{position}  {name}", *([size] if op in SIZED else []))
            traits = (op, f"{op} {block.kernel}", f"{op} {block.depth}", *activation)
            boxes.append(Node(op, [source + 1 for source in block.inputs], lines, traits))
        classes = [f"{len(terminals['outputs'])} classes"] if "outputs" in terminals else []
        lines = ("pool, linear" if self.global_pool else "linear", *classes)
        return [*boxes, Node("output", [end + 1 for end in self.ends], lines, ("output",))]

    @classmethod
    def describe_change(cls, change: Change) -> str:
        match change.kind, change.detail:
            case "crossover", {"start": start, "stop": stop}:
                span = f"blocks {start} to {stop - 1}" if stop - start > 1 else f"block {start}"
                return f"{span} from inner"
            case "alter", {"position": at, "unit": unit}:
                return f"unit {at} is now {unit}"
            case kind, {"position": at, "unit": unit}:
                return f"{kind} {unit} at {at}"
            case (("insert" | "delete") as kind, {"position": at, "block": block}):
                size = " {kernel}x{kernel} {depth}".format(**block) if "depth" in block else ""
                return f"{kind} {block['op']}{size} at {at}"
            case "deepen", {"position": at, "block": block}:
                return "deepen by {op} {kernel}x{kernel} {depth} after {at}".format(**block, at=at)
            case "skip", {"position": at, "source": source}:
                return f"skip from {source} to {at}"
            case "remove", {"positions": positions}:
                return f"remove {_blocks(positions)}"
            case kind, {"positions": positions, "from": old, "to": new}:
                return (
                    f"{kind} {'of ' * (kind == 'kernel')}{_blocks(positions)} from {old} to {new}"
                )
            case "rewire", {"position": at, "to": sources}:
                read = " and ".join("the image" if each == IMAGE else str(each) for each in sources)
                return f"block {at} now reads {read}"
            case kind, {"position": at, "from": old, "to": new}:
                return f"{kind} of block {at} from {old} to {new}"
        return super().describe_change(change)


def _blocks(positions: Sequence[int]) -> str:
    return f"block{'s' * (len(positions) > 1)} {', '.join(map(str, positions))}"
