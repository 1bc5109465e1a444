"""Training wirings in the kernel: a brief trial, or learning until the loss stagnates."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from phylon.genomes.nodes.genome import Wiring
from phylon.interfaces.settings import Settings
from phylon_trainers.graph import kernel
from phylon_trainers.graph.kernel import Descent, Examples, Floats, Indices, Networks, Totals

State = Mapping[str, NDArray[Any]]

# A round of learning is an epoch, but long enough for a steady mean and short enough to stay quick.
ROUND_ROWS = (2000, 20_000)
RATE_CUT = 0.3
# A few rows can always be told apart by their classes, and one growing phase would memorise them.
DECAY, DECAY_ROWS = 0.1, 75
# Connections times rows in one call of the kernel: a fraction of a second. It changes no result.
SLICE_WORK = 100_000_000

ACTIVATIONS = {
    "relu": kernel.RELU,
    "tanh": kernel.TANH,
    "gaussian": kernel.GAUSSIAN,
    "steep_sigmoid": kernel.STEEP_SIGMOID,
}


class Recipe(Settings):
    optimiser: Literal["adam", "sgd"] = Field("adam", description="`sgd` has momentum 0.9.")
    learning_rate: float = Field(0.01, gt=0, description="The optimiser's rate.")
    weight_decay: float | None = Field(
        None,
        ge=0,
        description=f"Decoupled, and not on biases. Unset: {DECAY}, or for classes {DECAY_ROWS} "
        "over the training rows if that is more.",
    )
    batch_size: int = Field(32, ge=1, le=65_536, description="Rows in a batch.")
    anneal: bool = Field(
        True,
        description="Lower the rate: to zero through a trial and the final training, and twice "
        "before a learning phase gives up.",
    )
    sample_rows: int = Field(
        2048, ge=1, le=10**6, description="Rows in a trial's sample; a smaller table is repeated."
    )
    trial_epochs: int = Field(
        6, ge=1, le=100, description="Epochs of a trial. The first half train only new weights."
    )
    fitness_data: Literal["train", "valid"] = Field(
        "train", description="Score a trial on its sample, or on as many validation rows."
    )
    stagnation_rounds: int = Field(
        3, ge=1, description="Learning stagnates after this many rounds without a gain."
    )
    stagnation_gain: float = Field(
        0.01, ge=0, lt=1, description="Smallest relative fall in training loss that is a gain."
    )
    learning_rounds: int = Field(100, ge=1, le=10_000, description="Most rounds of learning.")


@dataclass
class Fitting:
    """Some networks in the kernel's form, with their optimiser's state.

    `train` works in slices, and calls `on_slice` after each with the share of it that is done. The
    `state` taken there can be restored in a new Fitting. Given the same calls of `train` again,
    that one skips the steps that were taken, and returns the losses that they had.
    """

    networks: Networks
    recipe: Recipe
    on_slice: Callable[[float], None] = lambda share: None

    def __post_init__(self) -> None:
        self.calls = 0  # of `train`, since the start or `mark`
        self._totals: list[Totals] = []  # for each of those
        self._marked = self._asked = self._taken = 0  # steps

    def train(self, data: Examples, rows: Indices, rates: Floats, novel: int = 0) -> list[float]:
        batch, decay = self.recipe.batch_size, self.recipe.weight_decay
        is_adam, first = self.recipe.optimiser == "adam", self._asked
        assert decay is not None
        if self.calls == len(self._totals):
            self._totals.append(np.zeros(len(self.networks.nodes)))
        totals = self._totals[self.calls]
        self.calls, self._asked = self.calls + 1, first + len(rates)
        most = max(1, SLICE_WORK // (batch * max(1, len(self.networks.weights))))
        for start in range(self._taken - first, len(rates), most):
            end = min(start + most, len(rates))
            descent = Descent(rates[start:end], batch, self._taken, novel - start, is_adam, decay)
            kernel.run(self.networks, data, rows[start * batch : end * batch], descent, totals)
            self._taken = first + end
            self.on_slice(end / len(rates))
        losses: list[float] = (totals / len(rows)).tolist()
        return losses

    def losses(self, data: Examples, rows: Indices) -> list[float]:
        descent = Descent(np.empty(0, np.float32), 64, 0, 0, False, 0.0)
        totals = np.zeros(len(self.networks.nodes))
        kernel.run(self.networks, data, rows, descent, totals)
        losses: list[float] = (totals / len(rows)).tolist()
        return losses

    def mark(self) -> None:
        """After a restore, the calls of `train` up to here will not be made again."""
        self.calls, self._totals, self._marked = 0, [], self._taken

    def state(self, network: int = 0) -> State:
        start, end = self.networks.starts[network : network + 2]
        return {
            "weights": self.networks.weights[start:end],
            "moments": self.networks.moments[:, start:end].copy(),
            "totals": np.array([each[network] for each in self._totals]),
            "steps": np.array([self._marked, self._taken]),
        }

    def restore(self, states: Sequence[State]) -> None:
        """A state for each network. All must be from the same step."""
        self.networks.weights[:] = np.concatenate([each["weights"] for each in states])
        self.networks.moments[:] = np.hstack([each["moments"] for each in states])
        self._totals = list(np.column_stack([each["totals"] for each in states]))
        self._marked, self._taken = states[0]["steps"].tolist()
        self.calls, self._asked = 0, self._marked

    def rates(self, rows: Indices, start: float, end: float) -> Floats:
        """A rate for each batch, from one share of the full rate to another."""
        steps = -(-len(rows) // self.recipe.batch_size)
        shares = start + (end - start) * np.arange(steps) / steps
        return (self.recipe.learning_rate * shares).astype(np.float32)

    def weights(self) -> list[Floats]:
        return [self.networks.weights[a:b] for a, b in pairwise(self.networks.starts.tolist())]

    def trial(self, train: Examples, valid: Examples, seed: int) -> tuple[Examples, Indices]:
        """A few epochs on one sample, the novel weights first. Returns the rows to rank by."""
        recipe, rng = self.recipe, np.random.default_rng(seed)
        sample = draw(len(train.features), recipe.sample_rows, rng)
        rows = np.concatenate([rng.permutation(sample) for _ in range(recipe.trial_epochs)])
        rates = self.rates(rows, 1, 1)
        novel_steps = len(rates) // 2
        if recipe.anneal:
            rates[novel_steps:] *= np.linspace(1, 0, len(rates) - novel_steps, endpoint=False)
        self.train(train, rows, rates, novel_steps)
        if recipe.fitness_data == "train":
            return train, np.unique(sample)
        count = len(valid.features)
        return valid, draw(count, min(count, recipe.sample_rows), rng)

    def learn(self, train: Examples, seed: int) -> list[float]:
        """Train one network until it stagnates. Returns the training loss of each round."""
        recipe, rng = self.recipe, np.random.default_rng(seed)
        length = int(np.clip(len(train.features), *ROUND_ROWS))
        shares = [1, RATE_CUT, RATE_CUT**2] if recipe.anneal else [1.0]
        curve: list[float] = []
        for share in shares:
            best, waited = np.inf, 0
            while waited < recipe.stagnation_rounds:
                rows = draw(len(train.features), length, rng)
                curve += self.train(train, rows, self.rates(rows, share, share))
                gained = curve[-1] < best * (1 - recipe.stagnation_gain)
                best, waited = (curve[-1], 0) if gained else (best, waited + 1)
                if len(curve) >= recipe.learning_rounds:
                    return curve
        return curve


def pack(wirings: Sequence[Wiring]) -> Networks:
    edges = [wiring.edges() for wiring in wirings]
    weights = np.concatenate([wiring.active["weight"] for wiring in wirings])
    return Networks(
        starts=np.cumsum([0, *(len(each.sources) for each in edges)]),
        nodes=np.array([each.nodes for each in edges]),
        sources=np.concatenate([each.sources for each in edges]).astype(np.uint32),
        targets=np.concatenate([each.targets for each in edges]).astype(np.uint32),
        weights=weights,
        novel=np.concatenate([wiring.active["novel"] for wiring in wirings]),
        moments=np.zeros((2, len(weights)), np.float32),
        activation=ACTIVATIONS[wirings[0].activation],
    )


def draw(available: int, count: int, rng: np.random.Generator) -> Indices:
    """`count` row numbers, in which no row comes again before all have come."""
    if count <= available:
        return rng.choice(available, count, replace=False).astype(np.uint32)
    passes = np.tile(np.arange(available, dtype=np.uint32), (-(-count // available), 1))
    rows: NDArray[np.uint32] = rng.permuted(passes, axis=1).ravel()[:count]
    return rows


def spread(available: int, most: int) -> Indices:
    """The same rows every time: all of them, or `most` at even intervals."""
    return np.linspace(0, available - 1, min(available, most)).round().astype(np.uint32)
