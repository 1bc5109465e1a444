"""Whether mirroring an image leaves its class as it is. It does for most photos, and not for text.

If it does, nothing tells an image of a class from the mirror of one. So a linear classifier on
random convolutions tries to, and each image is judged by a rule fitted to the others of its class.
"""

import torch
from torch import Tensor
from torch.nn import functional

from phylon_trainers.data.images.pictures import ImageSet
from phylon_trainers.data.images.pixels import Pixels

SAMPLE, FEWEST, SIDE, FILTERS = 3000, 200, 32, 32
# Guessing tells half of the images. Photos pass that a little, as photographers have habits.
MOST_TOLD, MOST_TOLD_OF_A_CLASS = 0.6, 0.7


def is_symmetric(train: ImageSet) -> bool:
    """Too few images to tell count as no. `train` has its classes in turn, so any head is fair."""
    labels = torch.from_numpy(train.labels[:SAMPLE])
    sizes = labels.bincount()
    if len(labels) < FEWEST or sizes.float().median() < 10:
        return False
    told = _told(_differences(train.images[:SAMPLE]), labels).double()
    # A small class passes the mark by luck, so each gets a margin of three standard errors.
    lowest = labels.bincount(told) / sizes.clamp(1) - 1.5 / sizes.sqrt()
    return bool(told.mean() < MOST_TOLD and lowest.max() < MOST_TOLD_OF_A_CLASS)


def _differences(images: Pixels) -> Tensor:
    """Each image's features less its mirror's: where they are, and how strong at the most."""
    generator = torch.Generator().manual_seed(0)
    filters = torch.randn(FILTERS, images.shape[3], 5, 5, generator=generator)
    filters -= filters.mean(dim=(2, 3), keepdim=True)

    def features(batch: Tensor) -> Tensor:
        maps = functional.conv2d(functional.pad(batch, [2] * 4, "replicate"), filters).relu_()
        return torch.cat([functional.adaptive_avg_pool2d(maps, 2).flatten(1), maps.amax((2, 3))], 1)

    found, (_, height, width, _) = [], images.shape
    for chunk in torch.split(torch.from_numpy(images), 50):
        batch = chunk.permute(0, 3, 1, 2).float()
        batch = functional.adaptive_avg_pool2d(batch, (min(SIDE, height), min(SIDE, width)))
        found.append(features(batch) - features(batch.flip(3)))
    return torch.cat(found).double()


def _told(differences: Tensor, labels: Tensor) -> Tensor:
    """Whether each difference points the way of the others in its class, once they are whitened."""
    scaled = differences / differences.square().mean(0).sqrt().clamp(1e-9)
    totals = scaled.new_zeros(int(labels.max()) + 1, scaled.shape[1]).index_add(0, labels, scaled)
    spread = scaled.T @ scaled / len(scaled) + 0.1 * torch.eye(scaled.shape[1])
    whitened: Tensor = torch.linalg.solve(spread, scaled.T).T
    return (whitened * (totals[labels] - scaled)).sum(1) > 0
