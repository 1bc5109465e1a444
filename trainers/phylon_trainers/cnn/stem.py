"""A fixed first layer that whitens an image's 2 x 2 patches, after Jordan 2024.

Neighbouring pixels are so alike that a plain first layer learns their differences only slowly.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from phylon.genomes.blocks.size import STEM_GAIN, STEM_PATCH
from phylon_trainers.cnn import gelu
from phylon_trainers.data.images.mapped import Images

IMAGES, PATCHES = 500, 500_000  # the most that it is fitted to
LEAST_VARIANCE = 5e-4  # so that a direction with nothing but noise is not blown up


class Stem(nn.Conv2d):
    def __init__(self, channels: int) -> None:
        super().__init__(channels, STEM_GAIN * channels, 2, bias=False)
        self.requires_grad_(False)

    def forward(self, input: Tensor) -> Tensor:
        """The last row and column are repeated, so that the size stays."""
        padded = functional.pad(input, (0, 1, 0, 1), "replicate")
        z = super().forward(padded).to(input.dtype)
        return gelu.activated(z) if z.is_cpu else functional.gelu(z)


def whitening_filters(images: Images, std: Sequence[float]) -> Tensor:
    """Each principal direction of the patches at unit variance, and its negative for the GELU."""
    count, height, width, channels = images[:IMAGES].shape
    step = math.ceil(math.sqrt(count * height * width / PATCHES))
    rows, columns = np.arange(0, height, step), np.arange(0, width, step)
    down = np.minimum(rows[:, None, None, None] + [[0], [1]], height - 1)
    across = np.minimum(columns[:, None, None] + [0, 1], width - 1)
    patches = np.stack([np.asarray(images[n : n + 1])[0, down, across] for n in range(count)])
    values = patches.reshape(-1, STEM_PATCH * channels).astype(float)
    # Sums of whole pixel values are exact, and so do not depend on how BLAS orders them.
    mean, scale = values.mean(0), np.tile(std, STEM_PATCH)
    covariance = (values.T @ values / len(values) - np.outer(mean, mean)) / np.outer(scale, scale)
    variances, directions = np.linalg.eigh(covariance)
    filters = (directions / np.sqrt(variances.clip(0) + LEAST_VARIANCE)).T
    both = torch.from_numpy(np.vstack([filters, -filters])).float()
    return both.view(-1, 2, 2, channels).permute(0, 3, 1, 2)
