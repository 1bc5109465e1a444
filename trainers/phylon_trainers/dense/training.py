"""The training of one network on one fold. How it is cut into slices changes no result."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phylon.interfaces.schedule import Schedule
from phylon_trainers.dense import kernel
from phylon_trainers.dense.data import TrainingData
from phylon_trainers.dense.encoding import Floats
from phylon_trainers.dense.network import Layout

NOISE = np.random.default_rng(0).random(kernel.NOISE_STARTS + 2**16, np.float32)
RISING, FALLING = 0.1, 0.6  # the shares of a training in which its rate rises and falls
SCALE_RATE, BIAS_RATE, LEVEL_RATE = 6, 0.1, 0.1  # as multiples of the genome's rate
# A training has begun to overfit if so many checks in a row are this much worse than its best.
WORSE_CHECKS, WORSE = 3, 1.03
SLICE_COST = 2e8  # about a hundredth of a second


@dataclass(frozen=True)
class Recipe:
    """What the folds of one job share."""

    layout: Layout
    data: TrainingData
    schedule: Schedule  # in steps
    check_steps: int  # between two looks at the held-out rows
    rate: float
    row_cost: int
    stops_early: bool = False

    @property
    def step_cost(self) -> int:
        return self.row_cost * self.layout.genome.batch

    def rates(self, steps: NDArray[Any]) -> Floats:
        progress = self.schedule.progress(steps + 0.5)
        shape = np.minimum(progress / RISING, (1 - progress) / FALLING).clip(max=1)
        return np.asarray(self.rate * shape, np.float32)

    def optimiser(self) -> kernel.Optimiser:
        means, squares, average = np.zeros((3, len(self._constants[0])), np.float32)
        return kernel.Optimiser(means, squares, average, *self._constants)

    @cached_property
    def _constants(self) -> tuple[Floats, Floats, Floats, float, float]:
        layout, genome = self.layout, self.layout.genome
        rates, decays = np.zeros((2, layout.size), np.float32)
        own = {"numbers": genome.number_rate, "scales": SCALE_RATE, "bias": BIAS_RATE}
        for name, rate in layout.parts(rates).items():
            # A layer's rate falls with its inputs, so that one rate suits every width.
            rate[:] = own.get(name.partition(".")[0]) or 1 / math.sqrt(len(rate))
        for name, decay in layout.parts(decays).items():
            decay[:] = 0 if name.startswith("bias") else genome.decay
        end = layout.size - sum(map(math.prod, layout.coded.values()))
        shares = np.concatenate([[], *map(self.data.level_shares, layout.coded)])
        steps = np.asarray((genome.batch * shares).clip(1) ** -0.5, np.float32)
        level_rate = LEVEL_RATE * genome.category_rate
        return rates[:end], decays[:end], steps, level_rate, float(genome.decay)


class Training:
    """It keeps the weights that had the lowest loss on the fold's held-out rows."""

    def __init__(self, recipe: Recipe, fold: int, weights: Floats, seed: int) -> None:
        self._recipe, self._seed, self._rows = recipe, seed, recipe.data.folds[fold]
        self._loss = recipe.data.loss[recipe.data.held_out_parts[fold]]
        self._optimiser, self._weights = recipe.optimiser(), weights
        self._optimiser.average[:] = weights[: len(self._optimiser.average)]
        self.best, self.best_outputs = weights.copy(), np.full(self._loss.wanted.shape, np.nan)
        self.step, self.best_step, self.best_loss = 0, 0, math.inf
        self.curve: list[list[float]] = []  # at each check: the step, and the two losses
        self._summed = 0.0  # the training losses since the last check
        self.seconds = 0.0

    @property
    def work_left(self) -> float:
        recipe, latest = self._recipe, [loss for *_, loss in self.curve[-WORSE_CHECKS:]]
        if recipe.stops_early and latest and min(latest) > WORSE * self.best_loss:
            return 0
        return (recipe.schedule.end - self.step) * recipe.step_cost

    def advance(self) -> None:
        """By one slice, which ends at the next check or before."""
        recipe, layout, genome = self._recipe, self._recipe.layout, self._recipe.layout.genome
        checked = int(self.curve[-1][0]) if self.curve else 0
        check = min(checked + recipe.check_steps, int(recipe.schedule.end))
        steps = np.arange(self.step, min(check, self.step + 1 + int(SLICE_COST / recipe.step_cost)))
        batches = kernel.draw(self._rows.train, genome.batch, self.step, len(steps), self._seed)
        state = layout.shape, self._weights, self._optimiser, recipe.data.examples(genome)
        dropouts = float(genome.input_dropout), float(genome.dropout)
        losses = kernel.train(*state, batches, self.step, recipe.rates(steps), dropouts, NOISE)
        self._summed = float(np.append(self._summed, losses).cumsum()[-1])  # strictly in order
        self.step += len(steps)
        if self.step == check:
            self.curve.append([check, self._summed / (check - checked), self.check()])
            self._summed = 0.0

    def check(self) -> float:
        """The held-out loss of the weights' running average."""
        weights, recipe = self._weights.copy(), self._recipe
        weights[: len(self._optimiser.average)] = self._optimiser.average
        outputs = recipe.layout.outputs(weights, recipe.data.rows.inputs, self._rows.held_out)
        loss = float(self._loss.at_best_scale(outputs).mean())
        if loss < self.best_loss:
            self.best, self.best_outputs = weights, outputs
            self.best_step, self.best_loss = self.step, loss
        return loss

    def state(self) -> tuple[dict[str, NDArray[Any]], list[Any]]:
        return self._arrays(), [self.step, self.best_step, self.best_loss, self.curve, self._summed]

    def restore(self, arrays: Mapping[str, NDArray[Any]], progress: list[Any]) -> None:
        for name, own in self._arrays().items():
            own[:] = arrays[name]
        self.step, self.best_step, self.best_loss, self.curve, self._summed = progress

    def _arrays(self) -> dict[str, NDArray[Any]]:
        adam = dict(zip(("means", "squares", "average"), self._optimiser[:3], strict=True))
        return adam | {"weights": self._weights, "best": self.best, "outputs": self.best_outputs}
