"""Whether mirroring an image leaves its class as it is. It does for most photos, and not for text.

If it does, a class's images cannot be told from their mirror images. A linear classifier on random
convolutions tries to tell them apart, and is fitted to the other images of each image's class.
"""

import torch
from torch import Tensor
from torch.nn import functional

from phylon_trainers.cnn.scoring import batch_of
from phylon_trainers.data.images.mapped import Images
from phylon_trainers.data.images.pictures import ImageSet

SAMPLE, MIN_IMAGES, SIDE, FILTERS = 3000, 200, 32, 32
# Guessing has an accuracy of 0.5. Photos give a little more, because photographers have habits.
MAX_ACCURACY, MAX_CLASS_ACCURACY = 0.6, 0.7


def is_symmetric(train: ImageSet) -> bool:
    """False if there are too few images. `train` interleaves its classes, so a prefix is fair."""
    labels = torch.from_numpy(train.labels[:SAMPLE])
    sizes = labels.bincount()
    if len(labels) < MIN_IMAGES or sizes.float().median() < 10:
        return False
    is_correct = _is_told_apart(_differences(train.images[:SAMPLE]), labels).double()
    # A small class can pass the limit by luck, so each has a margin of 3 standard errors.
    lowest = labels.bincount(is_correct) / sizes.clamp(1) - 1.5 / sizes.sqrt()
    return bool(is_correct.mean() < MAX_ACCURACY and lowest.max() < MAX_CLASS_ACCURACY)


def _differences(images: Images) -> Tensor:
    """Each image's features minus its mirror's: each filter's mean by quadrant, and its maximum."""
    generator = torch.Generator().manual_seed(0)
    filters = torch.randn(FILTERS, images.shape[3], 5, 5, generator=generator)
    filters -= filters.mean(dim=(2, 3), keepdim=True)

    def features(batch: Tensor) -> Tensor:
        maps = functional.conv2d(functional.pad(batch, [2] * 4, "replicate"), filters).relu_()
        return torch.cat([functional.adaptive_avg_pool2d(maps, 2).flatten(1), maps.amax((2, 3))], 1)

    found, (_, height, width, _) = [], images.shape
    for rows in torch.split(torch.arange(len(images)), 50):
        batch = batch_of(images, rows).permute(0, 3, 1, 2).float()
        batch = functional.adaptive_avg_pool2d(batch, (min(SIDE, height), min(SIDE, width)))
        found.append(features(batch) - features(batch.flip(3)))
    return torch.cat(found).double()


def _is_told_apart(differences: Tensor, labels: Tensor) -> Tensor:
    """Whether each difference points the same way as the others in its class, after whitening."""
    scaled = differences / differences.square().mean(0).sqrt().clamp(1e-9)
    totals = scaled.new_zeros(int(labels.max()) + 1, scaled.shape[1]).index_add(0, labels, scaled)
    spread = scaled.T @ scaled / len(scaled) + 0.1 * torch.eye(scaled.shape[1])
    whitened: Tensor = torch.linalg.solve(spread, scaled.T).T
    return (whitened * (totals[labels] - scaled)).sum(1) > 0
