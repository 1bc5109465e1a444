"""A recurrent policy: an LSTM that makes one decision at a time, and reads what it last chose.

Its output is added to the log of the space's own odds, so it starts as random search.
"""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
import safetensors.numpy
from scipy.special import expit, softmax

from phylon.strategies.surrogates.scores import Floats

WIDTH, SPREAD = 35, 0.08  # the paper's units, and the bound of their first weights
MOMENTUM, SQUARE_MOMENTUM = 0.9, 0.999
MOMENTS = ("first/", "second/")


class Decision(NamedTuple):
    kind: str
    chosen: int
    chances: Floats
    read: Floats  # the last choice's embedding, the last output, and 1
    gates: Floats
    old_cell: Floats
    cell: Floats
    output: Floats  # with a 1 at its end


@dataclass
class Controller:
    """`arrays` has the weights and Adam's moments. Each kind of decision adds its own."""

    rng: np.random.Generator
    arrays: dict[str, Floats] = field(default_factory=dict)

    @classmethod
    def from_text(cls, text: str | None, rng: np.random.Generator) -> Self:
        return cls(rng, safetensors.numpy.load(base64.b64decode(text)) if text else {})

    def to_text(self) -> str:
        return base64.b64encode(safetensors.numpy.save(self.arrays)).decode()

    def choose(self, episode: list[Decision], kind: str, weights: Sequence[float]) -> int:
        """Draw the next decision, and add it to `episode`."""
        embedded = output = old_cell = np.zeros(WIDTH)
        if episode:
            last = episode[-1]
            embedded = self.arrays[f"embedding/{last.kind}"][last.chosen]
            output, old_cell = last.output[:-1], last.cell
        read = np.concatenate([embedded, output, [1.0]])
        sums = (self._rows("lstm", 4 * WIDTH, len(read), SPREAD) @ read).reshape(4, WIDTH)
        gates = np.vstack([expit(sums[:3]), np.tanh(sums[3])])
        in_gate, forget, out_gate, candidate = gates
        cell = forget * old_cell + in_gate * candidate
        output = np.append(out_gate * np.tanh(cell), 1.0)
        self._rows(f"embedding/{kind}", len(weights), WIDTH, SPREAD)
        head = self._rows(f"head/{kind}", len(weights), WIDTH + 1, 0.0)
        with np.errstate(divide="ignore"):  # odds of 0 rule an option out
            chances = softmax(np.log(weights) + head @ output)
        chosen = int(self.rng.choice(len(chances), p=chances))
        episode.append(Decision(kind, chosen, chances, read, gates, old_cell, cell, output))
        return chosen

    def gradients(
        self, episodes: Sequence[Sequence[Decision]], advantages: Sequence[float]
    ) -> dict[str, Floats]:
        """The gradients of the sum over episodes of log probability times advantage."""
        found = {n: np.zeros_like(a) for n, a in self.arrays.items() if not n.startswith(MOMENTS)}
        for episode, advantage in zip(episodes, advantages, strict=True):
            d_embedded = d_output = d_cell = np.zeros(WIDTH)
            for step in reversed(episode):
                found[f"embedding/{step.kind}"][step.chosen] += d_embedded
                count = len(step.chances)
                d_logits = advantage * ((np.arange(count) == step.chosen) - step.chances)
                found[f"head/{step.kind}"][:count] += np.outer(d_logits, step.output)
                d_output = d_output + d_logits @ self.arrays[f"head/{step.kind}"][:count, :-1]
                (in_gate, forget, out_gate, candidate), tanh_cell = step.gates, np.tanh(step.cell)
                d_cell = d_cell + d_output * out_gate * (1 - tanh_cell**2)
                d_sums = np.concatenate(
                    [
                        d_cell * candidate * in_gate * (1 - in_gate),
                        d_cell * step.old_cell * forget * (1 - forget),
                        d_output * tanh_cell * out_gate * (1 - out_gate),
                        d_cell * in_gate * (1 - candidate**2),
                    ]
                )
                found["lstm"] += np.outer(d_sums, step.read)
                d_embedded, d_output = np.split(d_sums @ self.arrays["lstm"][:, :-1], 2)
                d_cell = d_cell * forget
        return found

    def ascend(self, gradients: Mapping[str, Floats], rate: float, step: int) -> None:
        """Adam's `step`th step, counting from 1."""
        for name, gradient in gradients.items():
            count, width = gradient.shape
            first, second = (self._rows(each + name, count, width, 0.0) for each in MOMENTS)
            first += (1 - MOMENTUM) * (gradient - first)
            second += (1 - SQUARE_MOMENTUM) * (gradient**2 - second)
            deviation = np.sqrt(second / (1 - SQUARE_MOMENTUM**step)) + 1e-8
            self.arrays[name] += rate * first / (1 - MOMENTUM**step) / deviation

    def _rows(self, name: str, count: int, width: int, spread: float) -> Floats:
        known = self.arrays.get(name, np.empty((0, width)))
        if (missing := count - len(known)) > 0:
            shape = (missing, width)
            new = self.rng.uniform(-spread, spread, shape) if spread else np.zeros(shape)
            self.arrays[name] = np.vstack([known, new])
        return self.arrays[name][:count]
