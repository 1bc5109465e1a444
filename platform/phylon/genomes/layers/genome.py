"""A dense network for a table: its layers, how it reads each column, and how it trains."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal, NamedTuple, Self

from phylon.interfaces.genome import Change, Genome, Node, Terminals

Activation = Literal["silu", "relu"]
# `embedded` and `category` add an embedding to a number, which the network also gets as it is.
Treatment = Literal["number", "rank", "embedded", "category", "unused"]

MOST_LISTED = 4


class Layer(NamedTuple):
    width: int
    activation: Activation = "silu"
    has_skip: bool = False  # it adds its input to its output, so the two are equally wide

    def __str__(self) -> str:
        return f"{self.width} {self.activation}" + " + skip" * self.has_skip


@dataclass(frozen=True)
class LayerStack(Genome):
    kind = "dense"

    layers: tuple[Layer, ...]
    columns: tuple[Treatment, ...]  # in the order of the data's inputs
    bins: int = 32  # an embedded number is linear within each of these
    number_size: int = 4
    category_size: int = 8  # at most: a column with few categories gets fewer values
    target: Literal["plain", "log"] = "plain"
    epochs: float = 32.0
    batch: int = 128
    rate: float = 0.1
    number_rate: float = 1.0  # these two are for the embeddings, as multiples of `rate`
    category_rate: float = 1.0
    decay: float = 0.02
    dropout: float = 0.1
    input_dropout: float = 0.0

    def spec(self) -> dict[str, Any]:
        genes = [
            {"op": "dense", "inputs": [at], "depth": each.width}
            | {"activation": each.activation, "skip": each.has_skip}
            for at, each in enumerate(self.layers)
        ]
        scalars = {name: getattr(self, name) for name in SCALARS}
        return {"genes": genes, "columns": list(self.columns), **scalars}

    @classmethod
    def from_spec(cls, spec: Mapping[str, Any]) -> Self:
        layers = (Layer(each["depth"], each["activation"], each["skip"]) for each in spec["genes"])
        return cls(tuple(layers), tuple(spec["columns"]), *(spec[name] for name in SCALARS))

    def describe(self) -> list[str]:
        columns = ", ".join(f"{count} {kind}" for kind, count in Counter(self.columns).items())
        return [
            f"columns: {columns}" + "; the target on a log scale" * (self.target == "log"),
            f"layers: {', '.join(map(str, self.layers)) or 'none hidden'}",
            f"training: {self.epochs:g} epochs, batch {self.batch}, rate {self.rate:g}, "
            f"decay {self.decay:g}, dropout {self.dropout:g}",
        ]

    def drawing(self, terminals: Terminals) -> list[Node]:
        names = terminals.get("columns") or [str(at) for at in range(len(self.columns))]
        titles = {
            "number": "numbers",
            "rank": "ranks",
            "embedded": f"embedded: {self.bins} bins to {self.number_size}",
            "category": f"categories: up to {self.category_size}",
        }
        nodes = []
        for kind, title in titles.items():
            if own := [n for n, each in zip(names, self.columns, strict=True) if each == kind]:
                more = [f"and {len(own) - MOST_LISTED} more"] * (len(own) > MOST_LISTED)
                lines = (title, *(name[:24] for name in own[:MOST_LISTED]), *more)
                nodes.append(Node("input", lines=lines, traits=(title, *own)))
        sources = list(range(len(nodes)))
        for layer in self.layers:
            nodes.append(Node("dense", sources, ("dense", str(layer))))
            sources = [len(nodes) - 1]
        return [
            *nodes,
            Node("output", sources, ("output", *["log scale"] * (self.target == "log"))),
        ]

    @classmethod
    def describe_change(cls, change: Change) -> str:
        match change.kind, change.detail:
            case "columns", {"names": names, "to": treatment}:
                more = f" and {len(names) - MOST_LISTED} more" * (len(names) > MOST_LISTED)
                return f"{', '.join(names[:MOST_LISTED])}{more} to {treatment}"
        return super().describe_change(change)


SCALARS = [each.name for each in fields(LayerStack)][2:]
