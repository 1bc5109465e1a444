"""The training loop, which can stop after any step and go on exactly from there.

The learning rate, the batches and their augmentation are functions of the seed and the step.
So a snapshot needs no scheduler and no random state: the step stands for both.
"""

import json
import math
from collections.abc import Iterator
from typing import NamedTuple

import safetensors.torch
import torch
from torch import Tensor
from torch.nn import functional

from phylon.genomes.base import digest
from phylon_trainers.cnn.network import Network
from phylon_trainers.cnn.optimiser import AdamW
from phylon_trainers.cnn.recipe import Recipe

WARM_UP = 0.2
SCORING_BATCH = 100


class Diverged(Exception):
    """The loss is no longer a finite number."""


class Examples(NamedTuple):
    images: Tensor
    labels: Tensor
    weights: Tensor | None = None  # of each example in the loss


class Training:
    def __init__(
        self, network: Network, train: Examples, valid: Examples, recipe: Recipe, seed: int
    ) -> None:
        self.network, self.train, self.valid = network, train, valid
        self.recipe, self.seed = recipe, seed
        self.optimiser = AdamW(list(network.parameters()), recipe.weight_decay)
        # Batches are always full: batch norm cannot take a last one of a single image.
        self.batch_size = min(recipe.batch_size, len(train.labels))
        self.epoch_steps = len(train.labels) // self.batch_size
        self.total_steps = max(1, round(recipe.epochs * self.epoch_steps))
        self.step = 0
        self.curve: list[dict[str, float]] = []
        self.metrics: dict[str, float] = {}
        self._loss_total = torch.zeros((), device=train.images.device)

    def steps(self) -> Iterator[None]:
        """Train to the end, pausing after each step."""
        while self.step < self.total_steps:
            epoch, done = divmod(self.step, self.epoch_steps)
            order = torch.randperm(len(self.train.labels), generator=self._random("order", epoch))
            batches = torch.split(order.to(self.train.images.device), self.batch_size)
            last = min(self.epoch_steps, self.total_steps - epoch * self.epoch_steps)
            for index in range(done, last):
                self._learn(batches[index])
                if index + 1 == last:
                    self._end_epoch(last)
                yield

    def snapshot(self) -> bytes:
        tensors = {f"network.{name}": t for name, t in self.network.state_dict().items()}
        tensors |= {f"optimiser.{name}": t for name, t in self.optimiser.state().items()}
        progress = json.dumps([self.step, self.curve, self.metrics]).encode()
        tensors["progress"] = torch.tensor(list(progress), dtype=torch.uint8)
        tensors["loss_total"] = self._loss_total
        return safetensors.torch.save({n: t.cpu().contiguous() for n, t in tensors.items()})

    def restore(self, snapshot: bytes) -> None:
        tensors = safetensors.torch.load(snapshot)
        self.step, self.curve, self.metrics = json.loads(tensors["progress"].numpy().tobytes())
        self._loss_total.copy_(tensors["loss_total"])
        self.network.load_state_dict(_under("network.", tensors))
        for name, tensor in self.optimiser.state().items():
            tensor.copy_(tensors[f"optimiser.{name}"])

    def _learn(self, batch: Tensor) -> None:
        images = augment(self.train.images[batch], self.recipe, self._random("augment", self.step))
        self.network.train()
        loss = functional.cross_entropy(
            self.network(images),
            self.train.labels[batch],
            label_smoothing=self.recipe.label_smoothing,
            reduction="mean" if self.train.weights is None else "none",
        )
        if self.train.weights is not None:
            loss = (loss * self.train.weights[batch]).mean()
        self.optimiser.step(loss, learning_rate(self.recipe, (self.step + 0.5) / self.total_steps))
        self._loss_total += loss.detach()
        self.step += 1

    def _end_epoch(self, steps: int) -> None:
        train_loss = self._loss_total.item() / steps
        self._loss_total.zero_()
        if self.recipe.scores_train:
            train_loss = score(logits_of(self.network, self.train.images), self.train.labels)[
                "loss"
            ]
        self.metrics = score(logits_of(self.network, self.valid.images), self.valid.labels)
        if not all(map(math.isfinite, [train_loss, *self.metrics.values()])):
            raise Diverged(f"the loss was not finite in epoch {len(self.curve) + 1}")
        self.curve.append(
            {
                "epoch": len(self.curve) + 1,
                "train_loss": train_loss,
                "valid_loss": self.metrics["loss"],
                "valid_accuracy": self.metrics["accuracy"],
            }
        )

    def _random(self, purpose: str, count: int) -> torch.Generator:
        return torch.Generator().manual_seed(seed_of(self.seed, purpose, count))


def seed_of(*parts: int | str) -> int:
    return int(digest(parts)[:15], 16)


def learning_rate(recipe: Recipe, progress: float) -> float:
    """One cycle rises in a straight line to the full rate, and falls in one to zero."""
    if not recipe.one_cycle:
        return recipe.learning_rate
    return recipe.learning_rate * min(progress / WARM_UP, (1 - progress) / (1 - WARM_UP))


def augment(images: Tensor, recipe: Recipe, generator: torch.Generator) -> Tensor:
    """Shift and mirror each image at random. A shift repeats the pixels at the edge."""
    if not recipe.shift and not recipe.flip:
        return images
    count, height, width, _ = images.shape
    down, across = torch.randint(
        -recipe.shift, recipe.shift + 1, (2, count, 1), generator=generator
    )
    rows = (torch.arange(height) + down).clamp(0, height - 1)
    columns = (torch.arange(width) + across).clamp(0, width - 1)
    if recipe.flip:
        mirrored = torch.rand(count, 1, generator=generator) < 0.5
        columns = torch.where(mirrored, columns.flip(1), columns)
    return images[torch.arange(count)[:, None, None], rows[:, :, None], columns[:, None, :]]


def logits_of(network: Network, images: Tensor) -> Tensor:
    network.eval()
    with torch.no_grad():
        return torch.cat([network(batch) for batch in torch.split(images, SCORING_BATCH)])


def score(logits: Tensor, labels: Tensor) -> dict[str, float]:
    """Balanced accuracy is the mean of the accuracies of the classes that are present."""
    logits, labels = logits.cpu(), labels.cpu()
    losses = functional.cross_entropy(logits, labels, reduction="none").double()
    hits = (logits.argmax(dim=1) == labels).double()
    counts = labels.bincount()
    return {
        "accuracy": hits.mean().item(),
        "balanced_accuracy": (labels.bincount(hits) / counts)[counts > 0].mean().item(),
        "loss": losses.mean().item(),
        "loss_std": losses.std(correction=0).item(),
    }


def _under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {n.removeprefix(prefix): t for n, t in tensors.items() if n.startswith(prefix)}
