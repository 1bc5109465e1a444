"""The training loop, which can stop after any step and go on exactly from there.

The learning rate, the batches and their augmentation are functions of the seed and the step.
So a snapshot needs no scheduler and no random state: the step stands for both.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from phylon.interfaces.jobs import Failure
from phylon.interfaces.schedule import Schedule
from phylon.utils.hashing import digest
from phylon_trainers.cnn.augmentation import augment
from phylon_trainers.cnn.cuda_graph import GraphedStep, Step
from phylon_trainers.cnn.network import Network
from phylon_trainers.cnn.optimiser import Optimiser
from phylon_trainers.cnn.recipe import Recipe
from phylon_trainers.cnn.scoring import batch_of, logits_of
from phylon_trainers.common import saving
from phylon_trainers.common.hardware import Hardware
from phylon_trainers.common.image_model import score
from phylon_trainers.common.lanes import in_lanes
from phylon_trainers.data.images.mapped import Images

NORM_MOMENTUM = 0.1
SMALLEST_SHARD = 16


@dataclass
class StoppedError(Exception):
    """The training has diverged, or is hopeless."""

    failure: Failure
    reason: str
    metrics: Mapping[str, float]


class Examples(NamedTuple):
    images: Tensor | Images  # a tensor if they are on a card
    labels: Tensor
    weights: Tensor | None = None  # of each example in the loss


@dataclass(eq=False)
class Training:
    network: Network
    train: Examples
    valid: Examples
    recipe: Recipe
    seed: int
    hardware: Hardware

    def __post_init__(self) -> None:
        self.optimiser = Optimiser(self.network, self.recipe, self.hardware)
        # Batches are always full: batch norm cannot take a last one of a single image.
        self.batch_size = min(self.recipe.batch_size, len(self.train.labels))
        self.epoch_steps = len(self.train.labels) // self.batch_size
        schedule = self.recipe.schedule or Schedule.lasting(self.recipe.epochs)
        self._schedule = schedule.in_steps(self.epoch_steps)
        self.total_steps = int(self._schedule.end)
        self.step = 0
        # Mirroring in alternate epochs repeats an image less often than chance would (Jordan 2024).
        sides = torch.randint(2, (len(self.train.labels),), generator=self._random("side", 0))
        self._sides = sides.to(self.train.labels.device)
        self.curve: list[dict[str, float]] = []
        self.metrics: dict[str, float] = {}
        self._valid_logits: Tensor | None = None  # from the end of the last epoch
        third = math.ceil(self.total_steps / 3)
        self._early_steps = range(third // 2, third)
        # This epoch's total and the early mean. They stay on the device, so no step waits for it.
        self._losses = torch.zeros(2, device=self.network.mean.device)

    @property
    def early_loss(self) -> float:
        """The mean training loss over the second sixth of the steps."""
        return self._losses[1].item()

    def valid_logits(self) -> Tensor:
        """Once it is over. They are computed again only if it ended before a resume."""
        return self._logits(self.valid) if self._valid_logits is None else self._valid_logits

    def steps(self) -> Iterator[None]:
        """Train to the end, pausing after each step."""
        update = GraphedStep(self._update) if self.hardware.device == "cuda" else self._update
        while self.step < self.total_steps:
            epoch, done = divmod(self.step, self.epoch_steps)
            order = torch.randperm(len(self.train.labels), generator=self._random("order", epoch))
            batches = torch.split(order.to(self.train.labels.device), self.batch_size)
            last = min(self.epoch_steps, self.total_steps - epoch * self.epoch_steps)
            for index in range(done, last):
                self._learn(batches[index], update)
                if index + 1 == last:
                    self._end_epoch(last)
                yield

    def snapshot(self) -> bytes:
        arrays = {name: tensor.cpu().numpy() for name, tensor in self._state().items()}
        return saving.save_snapshot(arrays, [self.step, self.curve, self.metrics])

    def restore(self, snapshot: bytes) -> None:
        arrays, (self.step, self.curve, self.metrics) = saving.load_snapshot(snapshot)
        for name, tensor in self._state().items():
            tensor.copy_(torch.tensor(arrays[name]))

    def _state(self) -> dict[str, Tensor]:
        tensors = {f"network.{name}": t for name, t in self.network.state_dict().items()}
        tensors |= {f"optimiser.{name}": t for name, t in self.optimiser.state().items()}
        return tensors | {"losses": self._losses}

    def _learn(self, rows: Tensor, update: Step) -> None:
        share = rate_share(self.recipe, float(self._schedule.progress(self.step + 0.5)))
        # The running statistics begin as a plain mean, to suit short jobs.
        momentum = max(NORM_MOMENTUM, 1 / (self.step + 1))
        loss = update([self._losses.new_full((), share), *self._batch(rows)], momentum)
        self._losses[0] += loss
        if self.step in self._early_steps:
            self._losses[1] += loss / len(self._early_steps)
        self.step += 1
        bar = self.recipe.give_up_above
        if bar is not None and self.step == self._early_steps.stop and self.early_loss > bar:
            reason = f"stopped early: its early_loss of {self.early_loss:.4g} was over {bar:.4g}"
            raise StoppedError(Failure.PRUNED, reason, {"early_loss": self.early_loss})

    def _batch(self, rows: Tensor) -> list[Tensor]:
        """The augmented images, their labels and their weights, on the network's device."""
        (images, labels, weights), random = self.train, self._random("augment", self.step)
        mirrored = (self._sides[rows] + self.step // self.epoch_steps) % 2 == 1
        weights = torch.ones_like(rows, dtype=torch.float32) if weights is None else weights[rows]
        batch = (batch_of(images, rows), mirrored, labels[rows], weights)
        images, mirrored, labels, weights = (each.to(self.network.mean.device) for each in batch)
        return [augment(images, mirrored, self.recipe, random), labels, weights]

    def _update(self, tensors: Sequence[Tensor], momentum: float) -> Tensor:
        """It gives the loss. It may be recorded as a graph, and so must not read `step`."""
        share, *batch = tensors
        parts = min(self.recipe.shards, math.ceil(self.batch_size / SMALLEST_SHARD))
        momenta = [momentum] + [0.0] * (parts - 1)  # one shard keeps the running statistics
        shards = zip(momenta, *(each.tensor_split(parts) for each in batch), strict=True)
        self.network.train()
        results = in_lanes(self.hardware.lanes, lambda shard: self._gradients(*shard), shards)
        losses, gradients = zip(*results, strict=True)
        self.optimiser.step(gradients, share)
        return torch.stack(losses).sum()

    def _gradients(
        self, momentum: float, images: Tensor, labels: Tensor, weights: Tensor
    ) -> tuple[Tensor, Sequence[Tensor]]:
        """One shard's part of the batch's loss, and of its gradients."""
        with self.hardware.autocast():
            logits = self.network(images, momentum)
        losses = functional.cross_entropy(
            logits.float(), labels, label_smoothing=self.recipe.label_smoothing, reduction="none"
        )
        loss = (losses * weights).sum() / self.batch_size
        return loss.detach(), torch.autograd.grad(loss, self.optimiser.parameters)

    def _logits(self, examples: Examples) -> Tensor:
        # The earlier epochs are scored only for the curve, and so in the cheapest way.
        is_last = self.step == self.total_steps
        self.network.mirrors = self.recipe.mirror_average and is_last
        with nullcontext() if is_last or self.network.has_kernels() else self.hardware.autocast():
            return logits_of(self.network, examples.images, self.hardware.lanes).float()

    def _end_epoch(self, steps: int) -> None:
        train_loss = self._losses[0].item() / steps
        self._losses[0] = 0
        if self.recipe.scores_train:
            train_loss = score(self._logits(self.train), self.train.labels)["loss"]
        self._valid_logits = self._logits(self.valid)
        self.metrics = score(self._valid_logits, self.valid.labels)
        if not all(map(math.isfinite, [train_loss, *self.metrics.values()])):
            reason = f"the loss was not finite in epoch {len(self.curve) + 1}"
            raise StoppedError(Failure.DIVERGED, reason, {})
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


def rate_share(recipe: Recipe, progress: float) -> float:
    """One cycle rises in a straight line to the full rate, and falls in one to zero.

    A later part of it warms up too, since its optimiser is new.
    """
    if not recipe.one_cycle:
        return 1.0
    start, end = recipe.part
    at = start + (end - start) * progress
    return min(min(progress, at) / recipe.warm_up, (1 - at) / (1 - recipe.warm_up))
