"""The sets of backbones for one set of images: their sizes, and the changes that they can have."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from random import Random
from typing import NamedTuple, Protocol

from phylon.genomes.backbones.genome import BATCH, QUARTERS, BackboneSet, Input, changes
from phylon.interfaces.genome import SAMPLE_ATTEMPTS, Mutant

GAMMAS = (0.0, 0.5, 1.0, 2.0, 4.0)
VIEWS = (1, 2, 4)
MOST_TAPS = 8
FIRST_TUNED, FIRST_STEPS, MOST_EPOCHS = 2, 128, 30


class Size(NamedTuple):
    params: int
    madds: int


class Backbones(Protocol):
    """What the space must know of the pretrained networks. An answer may be slow the first time."""

    names: Sequence[str]  # in the order in which they are tried

    def first_size(self, name: str) -> int: ...

    def sizes(self, name: str) -> Sequence[int]:
        """From the smallest."""

    def widths(self, name: str) -> dict[int, int]:
        """For each of its taps, from the shallowest, how many features it gives."""

    def size(self, name: str, size: int, tap: int) -> Size:
        """Of the backbone when it is cut after this tap, for one view."""


@dataclass(frozen=True)
class BackboneSpace:
    backbones: Backbones
    outputs: int
    landmarks: int  # the training images with which a kernel head compares a new one
    max_params: int | None = None
    max_madds: int | None = None
    tuning_images: int = 0  # that fine-tuning may learn from

    load = staticmethod(BackboneSet.from_spec)

    def size(self, genome: BackboneSet) -> Size:
        width = sum(self.backbones.widths(each.backbone)[tap] for each, tap in genome.taps)
        head = self.landmarks * (width + self.outputs) if genome.gamma else width * self.outputs
        params, madds = head + 2 * width + self.outputs, head
        for each, taps in genome.branches:
            own = self.backbones.size(each.backbone, each.size, taps[-1])
            params, madds = params + own.params, madds + own.madds * each.views
        return Size(params, madds)

    def excess(self, genome: BackboneSet) -> str | None:
        if foreign := {each.backbone for each in genome.inputs} - {*self.backbones.names}:
            return f"the backbone {min(foreign)}, which is not among `backbones`"
        if not self.tuning_images and any(each.tuned for each in genome.inputs):
            return "fine-tuning, for which there are too few images"
        if not self._is_capped:
            return None
        size = self.size(genome)
        if size.params > (self.max_params or math.inf):
            return f"{size.params:,} params, over max_params = {self.max_params:,}"
        if size.madds > (self.max_madds or math.inf):
            return f"{size.madds:,} multiply-adds, over max_madds = {self.max_madds:,}"
        return None

    def first_inputs(self) -> Iterable[Input]:
        """One for each backbone. Under `max_madds`, it is small enough for the deepest cut."""
        for name in self.backbones.names:
            first = self.backbones.first_size(name)
            sizes = [size for size in self.backbones.sizes(name) if size <= first]
            if alone := [g for size in sizes for g in self._alone(Input(name, size))[-1:]]:
                yield max(alone, key=lambda g: (g.taps[0][1], g.inputs[0].size)).inputs[0]

    @cached_property
    def first(self) -> BackboneSet | None:
        """The deepest cut of the first backbone that fits. None if none does."""
        return next((self._alone(each)[-1] for each in self.first_inputs()), None)

    def other_inputs(self, genome: BackboneSet) -> list[Input]:
        """Its own, with the next size, or more views or fine-tuning. Under a cap, smaller too."""
        found = []
        for each in genome.inputs:
            sizes = self.backbones.sizes(each.backbone)
            near = [size for size in sizes if size > each.size][:1]
            near += [size for size in sizes if size < each.size][-1:] if self.max_madds else []
            found += [each._replace(size=size) for size in near]
            found += [each._replace(views=views) for views in VIEWS if views == 2 * each.views]
            found += self._more_tuned(each)
        return found

    def with_input(self, genome: BackboneSet, new: Input) -> list[BackboneSet]:
        """The ways to use it: alone, or beside the genome's other backbones."""
        taps = [(new, tap) for tap in self.backbones.widths(new.backbone)]
        moved = [(new if each.backbone == new.backbone else each, tap) for each, tap in genome.taps]
        kept = [tap for tap in genome.taps if tap in moved]
        options = [moved, taps[-1:], taps[-3:], *([*kept, tap] for tap in taps[1:] or taps)]
        found = self._fitting(BackboneSet.of(each, genome.gamma) for each in options)
        found += self._alone(new)[-1:]
        return [each for each in dict.fromkeys(found) if new in each.inputs]

    def neighbours(self, genome: BackboneSet, inputs: Iterable[Input]) -> list[BackboneSet]:
        """With another head, or with one tap more or fewer. New taps are on these inputs."""
        at, own = GAMMAS.index(genome.gamma), {*genome.taps}
        heads = [replace(genome, gamma=gamma) for gamma in GAMMAS[max(0, at - 1) : at + 2]]
        taps = [(each, tap) for each in inputs for tap in self.backbones.widths(each.backbone)]
        tapped = [BackboneSet.of(own ^ {tap}, genome.gamma) for tap in taps]
        return [each for each in dict.fromkeys(self._fitting(heads + tapped)) if each != genome]

    # The rest serves strategies that work on any kind of genome.

    def sample(self, rng: Random) -> BackboneSet:
        inputs = list(self.first_inputs())
        for _ in range(SAMPLE_ATTEMPTS):
            chosen = rng.choices(inputs, k=rng.randint(1, 4))
            taps = [(each, rng.choice([*self.backbones.widths(each.backbone)])) for each in chosen]
            if found := self._fitting([BackboneSet.of(taps, rng.choice(GAMMAS))]):
                return found[0]
        return self._alone(inputs[0])[-1]

    def mutate(self, genome: BackboneSet, rng: Random) -> Mutant[BackboneSet]:
        options = self.neighbours(genome, dict.fromkeys([*genome.inputs, *self.first_inputs()]))
        for each in self.other_inputs(genome):
            options += self.with_input(genome, each)[:1]
        child = rng.choice(options or [genome])
        return child, changes(genome, child)

    def mutate_genes(
        self, genome: BackboneSet, probability: float, rng: Random
    ) -> Mutant[BackboneSet]:
        child = genome
        for _ in range(len(genome.taps) + 1):  # the head is a gene too
            if rng.random() < probability:
                child, _changes = self.mutate(child, rng)
        return child, changes(genome, child)

    def cross(self, outer: BackboneSet, inner: BackboneSet, rng: Random) -> Mutant[BackboneSet]:
        """The taps that both have, and half of the others."""
        shared = {*outer.taps} & {*inner.taps}
        taps = [tap for tap in outer.taps + inner.taps if tap in shared or rng.random() < 0.5]
        [child, *_] = self._fitting([BackboneSet.of(taps, outer.gamma)]) or [outer]
        return child, changes(outer, child)

    @property
    def _is_capped(self) -> bool:
        return bool(self.max_params or self.max_madds)

    def _more_tuned(self, each: Input) -> list[Input]:
        most_steps = MOST_EPOCHS * self.tuning_images // BATCH
        if not each.tuned:
            options = [each._replace(tuned=FIRST_TUNED, steps=min(FIRST_STEPS, most_steps))]
        else:
            options = [each._replace(tuned=2 * each.tuned), each._replace(steps=2 * each.steps)]
        return [new for new in options if new.tuned <= QUARTERS and 0 < new.steps <= most_steps]

    def _alone(self, each: Input) -> list[BackboneSet]:
        """Each tap that fits by itself, from the shallowest."""
        taps = self.backbones.widths(each.backbone)
        return self._fitting(BackboneSet.of([(each, tap)], 1.0) for tap in taps)

    def _fitting(self, genomes: Iterable[BackboneSet]) -> list[BackboneSet]:
        """One that is too large for a kernel head gets a linear one, which is much smaller."""
        found = []
        for genome in genomes:
            if 0 < len(genome.taps) <= MOST_TAPS:
                forms = (genome, replace(genome, gamma=0.0))
                found += [each for each in forms if not self.excess(each)][:1]
        return found
