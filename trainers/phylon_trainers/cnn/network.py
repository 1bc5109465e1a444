"""A block DAG as a PyTorch module."""

from collections.abc import Sequence
from functools import reduce

import torch
from torch import Tensor, nn
from torch.nn import functional

from phylon.genomes.block_dag import IMAGE, Block, BlockDag
from phylon.genomes.block_size import Shape, envelope, margins, pool_window, shapes


class Network(nn.Module):
    """Takes raw pixels, N x H x W x C from 0 to 255, and gives a logit for each class."""

    mean: Tensor
    std: Tensor

    def __init__(self, genome: BlockDag, image: Shape, classes: int) -> None:
        super().__init__()
        shape_at = shapes(genome, image)
        self.inputs = [block.inputs for block in genome.blocks]
        self.ends, self.global_pool = genome.ends, genome.global_pool
        self.tail = envelope([shape_at[end] for end in self.ends])
        self.blocks = nn.ModuleList(
            _layer(block, shape_at[block.inputs[0]], shape_at[position])
            for position, block in enumerate(genome.blocks)
        )
        self.linear = nn.Linear(
            self.tail.channels if self.global_pool else self.tail.volume, classes
        )
        self.register_buffer("mean", torch.zeros(image.channels))
        self.register_buffer("std", torch.ones(image.channels))

    def initialise(self, seed: int, mean: Sequence[float], std: Sequence[float]) -> None:
        """Draw He normal weights, and take the statistics of the training pixels."""
        generator = torch.Generator().manual_seed(seed)
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                nn.init.kaiming_normal_(layer.weight, generator=generator)
                if layer.bias is not None:
                    nn.init.zeros_(layer.bias)
        self.mean.copy_(torch.tensor(mean))
        self.std.copy_(torch.tensor(std))

    def forward(self, images: Tensor) -> Tensor:
        # Permuting N x H x W x C leaves the memory as it is, which is channels last.
        outputs = {IMAGE: ((images.float() - self.mean) / self.std).permute(0, 3, 1, 2)}
        for position, (block, inputs) in enumerate(zip(self.blocks, self.inputs, strict=True)):
            output = outputs[position] = block(*(outputs[source] for source in inputs))
            if self.training and output.requires_grad:
                output.register_hook(_channels_last)
        logits: Tensor = self.linear(self._features([outputs[end] for end in self.ends]))
        return logits

    def _features(self, ends: Sequence[Tensor]) -> Tensor:
        if not self.global_pool:
            return reduce(torch.add, (_pad(end, self.tail) for end in ends)).flatten(1)
        # Zero padding adds nothing to a channel's total, so the tail can pool before it pads.
        totals = [_pad(end.sum(dim=(2, 3)), [self.tail.channels]) for end in ends]
        return torch.stack(totals).sum(dim=0) / self.tail.area


class Sum(nn.Module):
    def __init__(self, output: Shape) -> None:
        super().__init__()
        self.sides = tuple(output)

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        return _pad(first, self.sides) + _pad(second, self.sides)


class Concat(nn.Module):
    def __init__(self, output: Shape) -> None:
        super().__init__()
        self.sides = (output.height, output.width)

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        return torch.cat([_pad(first, self.sides), _pad(second, self.sides)], dim=1)


def _layer(block: Block, source: Shape, output: Shape) -> nn.Module:
    channels, kernel, depth = source.channels, block.kernel, block.depth
    match block.op:
        case "conv":
            convolutions = [nn.Conv2d(channels, depth, kernel, padding=kernel // 2)]
        case "separable":
            convolutions = [
                nn.Conv2d(
                    channels, channels, kernel, padding=kernel // 2, groups=channels, bias=False
                ),
                nn.Conv2d(channels, depth, 1),
            ]
        case "max_pool":
            return nn.MaxPool2d(pool_window(source))
        case "avg_pool":
            return nn.AvgPool2d(pool_window(source))
        case "sum":
            return Sum(output)
        case "concat":
            return Concat(output)
    return nn.Sequential(*convolutions, nn.ReLU(inplace=True), nn.BatchNorm2d(depth))


def _channels_last(gradient: Tensor) -> Tensor:
    """The tail, padding and `cat` give strided gradients, on which batch norm has no fast path."""
    return gradient.contiguous(memory_format=torch.channels_last)


def _pad(tensor: Tensor, sides: Sequence[int]) -> Tensor:
    """Centre `tensor` in zeros, so that its last dimensions are `sides`."""
    gaps = margins(tensor.shape, sides)
    return functional.pad(tensor, gaps) if any(gaps) else tensor
