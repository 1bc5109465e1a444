"""Pretrained backbones side by side, and a head that reads some of their stages."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from phylon.interfaces.genome import Change, Genome, Node, Terminals

FINAL = 1000  # as a tap, the features that the backbone's own classifier had. It sorts last
QUARTERS = 4
BATCH = 32  # images in a step of fine-tuning


class Input(NamedTuple):
    """A backbone and how it sees an image. Its features are computed once, for all its stages."""

    backbone: str
    size: int  # the side of a square with the area to which images are resized
    views: int = 1  # features are averaged over the image, its mirror, and both upside down
    tuned: int = 0  # how many quarters of its layers are fine-tuned, from the last
    steps: int = 0  # of that

    @property
    def tuning(self) -> str:
        return f"{self.tuned / QUARTERS:.0%} for {self.steps} steps" if self.tuned else "none"

    def __str__(self) -> str:
        views, tuning = f" in {self.views} views", f", fine-tuned {self.tuning}"
        return (
            f"{self.backbone} at {self.size}{views * (self.views > 1)}{tuning * (self.tuned > 0)}"
        )


class Branch(NamedTuple):
    input: Input
    taps: tuple[int, ...]  # the stages that the head reads, counted from 1

    def __str__(self) -> str:
        return f"{self.input}: {listed(self.taps)}"


@dataclass(frozen=True)
class BackboneSet(Genome):
    kind = "pretrained"

    branches: tuple[Branch, ...]
    gamma: float = 1.0  # of the head's kernel. With 0 the head is linear

    @classmethod
    def of(cls, taps: Iterable[tuple[Input, int]], gamma: float) -> Self:
        """In canonical form."""
        by_input: dict[Input, list[int]] = {}
        for each, tap in sorted(set(taps)):
            by_input.setdefault(each, []).append(tap)
        return cls(tuple(Branch(each, tuple(own)) for each, own in by_input.items()), float(gamma))

    @property
    def taps(self) -> list[tuple[Input, int]]:
        return [(branch.input, tap) for branch in self.branches for tap in branch.taps]

    @property
    def inputs(self) -> list[Input]:
        return [branch.input for branch in self.branches]

    @property
    def head(self) -> str:
        return f"kernel with gamma {self.gamma:g}" if self.gamma else "linear"

    def spec(self) -> dict[str, Any]:
        genes = [
            {"op": each.backbone, "inputs": [], "size": each.size, "views": each.views}
            | {"tuned": each.tuned, "steps": each.steps}
            | {"taps": ["final" if tap == FINAL else tap for tap in taps]}
            for each, taps in self.branches
        ]
        return {"genes": genes, "gamma": self.gamma}

    @classmethod
    def from_spec(cls, spec: Mapping[str, Any]) -> Self:
        taps = (
            (
                Input(gene["op"], *(gene[name] for name in Input._fields[1:])),
                FINAL if tap == "final" else tap,
            )
            for gene in spec["genes"]
            for tap in gene["taps"]
        )
        return cls.of(taps, spec["gamma"])

    def describe(self) -> list[str]:
        return [*map(str, self.branches), f"head: {self.head}"]

    def drawing(self, terminals: Terminals) -> list[Node]:
        nodes, tapped = [Node("input", lines=("image",))], []
        for each, taps in self.branches:
            views = f", {each.views} views" * (each.views > 1)
            tuning = [f"fine-tuned {each.tuning}"] if each.tuned else []
            nodes.append(Node("conv", [0], (each.backbone, f"at {each.size}{views}", *tuning)))
            backbone = len(nodes) - 1
            for tap in taps:
                lines = (listed([tap]),)
                nodes.append(Node("avg_pool", [backbone], lines, (each.backbone, *lines)))
                tapped.append(len(nodes) - 1)
        return [*nodes, Node("output", tapped, ("head", self.head))]

    @classmethod
    def describe_change(cls, change: Change) -> str:
        match change.kind, change.detail:
            case "add_backbone" | "remove_backbone", {"branch": branch}:
                return f"{'with' if change.kind == 'add_backbone' else 'without'} {branch}"
            case kind, {"backbone": backbone, "from": old, "to": new}:
                return f"{kind} of {backbone} from {old} to {new}"
        return super().describe_change(change)


def listed(taps: Iterable[int]) -> str:
    return " + ".join("final features" if tap == FINAL else f"stage {tap}" for tap in taps)


def changes(parent: BackboneSet, child: BackboneSet) -> list[Change]:
    found, lost = [], [each for each in parent.branches if each.input not in child.inputs]
    for new in child.branches:
        name = new.input.backbone
        same = [each for each in parent.branches if each.input == new.input]
        old = next(iter(same + [each for each in lost if each.input.backbone == name]), None)
        if old is None:
            found.append(Change("add_backbone", {"branch": str(new)}))
            continue
        lost = [each for each in lost if each != old]
        pairs = {
            "size": (old.input.size, new.input.size),
            "views": (old.input.views, new.input.views),
            "tuning": (old.input.tuning, new.input.tuning),
            "taps": (listed(old.taps), listed(new.taps)),
        }
        found += [
            Change(kind, {"backbone": name, "from": before, "to": after})
            for kind, (before, after) in pairs.items()
            if before != after
        ]
    found += [Change("remove_backbone", {"branch": str(each)}) for each in lost]
    head = Change("head", {"from": parent.head, "to": child.head})
    return found + [head] * (parent.gamma != child.gamma)
