"""A baseline for CIFAR-10 in plain PyTorch: a fixed network and recipe after Jordan's airbench.

    python benchmarks/plain_cnn.py cifar10 [--seconds 600] [--widths 32 128 128] [--seeds 0 1 2]

It learns from Phylon's training split, ends by the clock, and is scored as Phylon's model is: on
the mean logits of an image and its mirror image. Its process gets the allocator settings of
Phylon's workers. Importing torch and reading the data do not count against its time.
"""

import argparse
import os
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import torch
from common import show
from torch import Tensor, nn
from torch.nn import functional

from phylon.executors.pool import WORKER_DEFAULTS
from phylon.interfaces.data_source import Sources
from phylon_trainers.cnn.augmentation import augment
from phylon_trainers.cnn.optimiser import orthogonalised
from phylon_trainers.cnn.recipe import Recipe
from phylon_trainers.cnn.stem import whitening_filters
from phylon_trainers.common.image_model import Inputs
from phylon_trainers.data.images.dataset import ImageSource
from phylon_trainers.data.images.pictures import ImageSet
from phylon_trainers.data.images.settings import ImageSettings

BATCH, SMOOTHING, SMALL_SIDE = 500, 0.2, 25
MUON_RATE, MUON_MOMENTUM, BIAS_RATE, HEAD_RATE, MOMENTUM = 0.12, 0.6, 0.053, 0.67, 0.85
SCORING_SHARE = 0.02  # of the time
AUGMENTING = Recipe(1, BATCH, 0, flip=True, shift=2)


class Network(nn.Module):
    def __init__(self, train: ImageSet, widths: list[int]) -> None:
        super().__init__()
        inputs = Inputs.fit(train)
        self.mean, self.std = torch.tensor(inputs.mean), torch.tensor(inputs.std)
        self.stem = whitening_filters(train.images, inputs.std)
        layers = []
        for read, width in zip([len(self.stem), *widths], widths, strict=False):
            layers += [convolution(read, width), nn.MaxPool2d(2), norm(width), nn.GELU()]
            layers += [convolution(width, width), norm(width), nn.GELU()]
        self.layers = nn.Sequential(*layers)
        self.head = nn.Linear(widths[-1], len(train.classes), bias=False)
        self.head.weight.data /= self.head.weight.data.std()

    def forward(self, images: Tensor, side: int | None = None) -> Tensor:
        x = ((images - self.mean) / self.std).permute(0, 3, 1, 2)
        x = functional.interpolate(x, side, mode="bilinear") if side else x
        features = self.layers(functional.gelu(functional.conv2d(x, self.stem)))
        features = functional.max_pool2d(features, features.shape[2:]).flatten(1)
        return self.head(features) / self.head.in_features


def convolution(read: int, width: int) -> nn.Conv2d:
    layer = nn.Conv2d(read, width, 3, padding=1, bias=False)
    nn.init.dirac_(layer.weight.data[:read])
    return layer


def norm(width: int) -> nn.BatchNorm2d:
    layer = nn.BatchNorm2d(width, momentum=0.4)
    layer.weight.requires_grad_(False)
    return layer


@torch.no_grad()
def muon_step(weight: Tensor, momentum: Tensor, rate: float) -> None:
    momentum.mul_(MUON_MOMENTUM).add_(weight.grad)
    direction = orthogonalised((weight.grad + MUON_MOMENTUM * momentum).flatten(1))
    weight.mul_(len(weight) ** 0.5 / weight.norm()).sub_(rate * direction.view(weight.shape))


def fit(network: Network, train: ImageSet, began: float, seconds: float) -> float:
    """Returns the epochs that it made."""
    images, labels = torch.from_numpy(np.array(train.images)), torch.from_numpy(train.labels)
    momenta = {each: torch.zeros_like(each) for each in network.parameters() if each.ndim == 4}
    biases = [each for each in network.parameters() if each.ndim == 1 and each.requires_grad]
    groups = [{"params": biases}, {"params": [network.head.weight]}]
    sgd = torch.optim.SGD(groups, momentum=MOMENTUM, nesterov=True)
    sides, seen = torch.randint(2, labels.shape), 0
    while True:
        for rows in torch.randperm(len(labels)).split(BATCH)[: len(labels) // BATCH]:
            if (left := 1 - (time.monotonic() - began) / seconds) <= 0:
                return seen / len(labels)
            batch = augment(images[rows], sides[rows] == 1, AUGMENTING, torch.default_generator)
            logits = network(batch, SMALL_SIDE if left > 0.5 else None)
            network.zero_grad()
            losses = functional.cross_entropy(
                logits, labels[rows], label_smoothing=SMOOTHING, reduction="sum"
            )
            losses.backward()
            for group, rate in zip(sgd.param_groups, (BIAS_RATE, HEAD_RATE), strict=True):
                group["lr"] = left * rate
            sgd.step()
            for weight, momentum in momenta.items():
                muon_step(weight, momentum, left * MUON_RATE)
            seen += len(rows)
        sides = 1 - sides


@torch.no_grad()
def accuracy(network: Network, split: ImageSet) -> str:
    batches = torch.from_numpy(np.array(split.images)).split(100)
    logits = torch.cat([network(each) + network(each.flip(2)) for each in batches])
    return f"{(logits.argmax(1).numpy() == split.labels).mean():.2%}"


def measure(folder: str, widths: list[int], seconds: float, seed: int) -> dict[str, object]:
    splits = ImageSource(Sources(folder), ImageSettings()).images.splits
    torch.manual_seed(seed)
    began = time.monotonic()
    network = Network(splits["train"], widths).to(memory_format=torch.channels_last)
    epochs = fit(network, splits["train"], began, (1 - SCORING_SHARE) * seconds)
    scores = {name: accuracy(network.eval(), splits[name]) for name in ("valid", "test")}
    took = round(time.monotonic() - began)
    return {"seed": seed, "seconds": took, "epochs": f"{epochs:.1f}", **scores}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--widths", type=int, nargs="+", default=[32, 128, 128])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    asked = parser.parse_args()
    os.environ.update(WORKER_DEFAULTS)
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        common = asked.data, asked.widths, asked.seconds
        show([process.submit(measure, *common, seed).result() for seed in asked.seeds])


if __name__ == "__main__":
    main()
