"""Random changes to a whole batch of images, which leave their classes as they are."""

import torch
from torch import Tensor

from phylon_trainers.cnn.recipe import Recipe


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
    starts = (torch.arange(count)[:, None] * height + rows) * width
    pixels = (starts[:, :, None] + columns[:, None, :]).flatten().to(images.device)
    return images.flatten(0, 2).index_select(0, pixels).view(images.shape)
