"""A block DAG as a PyTorch module. `source.py` writes the plain version that this must equal."""

from collections.abc import Sequence
from functools import reduce

import torch
from torch import Tensor, nn
from torch.nn import functional

from phylon.genomes.blocks.genome import CONVOLUTIONS, IMAGE, Block, BlockDag
from phylon.genomes.blocks.motifs import expanded
from phylon.genomes.blocks.size import Shape, envelope, margins, pool_window, shapes
from phylon_trainers.cnn import fused, gelu, winograd
from phylon_trainers.cnn.program import Program
from phylon_trainers.cnn.stem import Stem

Tensors = dict[int, Tensor]


class Network(nn.Module):
    """Takes raw pixels, N x H x W x C from 0 to 255, and gives a logit for each class."""

    mean: Tensor
    std: Tensor
    mirrors = False  # out of training, it averages the logits of an image and of its mirror image
    scale = 1.0  # and multiplies them by this, to calibrate them. Children do not inherit it

    def __init__(self, genome: BlockDag, image: Shape, classes: int) -> None:
        super().__init__()
        self.genome = genome = expanded(genome)
        self.shape_at = shape_at = shapes(genome, image)
        self.program = Program.of(genome, shape_at)
        self.tail = envelope([shape_at[end] for end in genome.ends])
        self.stem = Stem(image.channels) if genome.whiten else nn.Identity()
        self.blocks = nn.ModuleList(
            _layers(block, shape_at[block.inputs[0]]) for block in genome.blocks
        )
        features = self.tail.channels if genome.global_pool else self.tail.volume
        self.linear = nn.Linear(features, classes)
        self.register_buffer("mean", torch.zeros(image.channels))
        self.register_buffer("std", torch.ones(image.channels))

    def initialise(self, seed: int, mean: Sequence[float], std: Sequence[float]) -> None:
        """Draw He normal weights, or LeCun's before SELU, and store the pixel statistics.

        Before GELU, as many filters as there are inputs each pass one input on (Jordan 2024).
        """
        generator = torch.Generator().manual_seed(seed)
        owners = [*zip(self.genome.blocks, self.blocks, strict=True), (None, self.linear)]
        for block, owner in owners:
            for layer in owner.modules():
                if isinstance(layer, nn.Conv2d | nn.Linear):
                    slope = 1 if block and block.activation != "relu" else 0
                    nn.init.kaiming_normal_(layer.weight, slope, generator=generator)
                    if layer.bias is not None:
                        nn.init.zeros_(layer.bias)
                    if block and block.activation == "gelu" and block.op == "conv":
                        nn.init.dirac_(layer.weight[: layer.weight.shape[1]])
        self.mean.copy_(torch.tensor(mean))
        self.std.copy_(torch.tensor(std))

    def forward(self, images: Tensor, momentum: float = 0.0) -> Tensor:
        """In training, batch norm's running statistics move by `momentum`."""
        logits = self._logits(images, momentum)
        if self.training:
            return logits
        if self.mirrors:
            logits = (logits + self._logits(images.flip(2), momentum)) / 2
        return self.scale * logits

    def activations(self, images: Tensor, momentum: float = 0.0) -> tuple[Tensors, Tensor]:
        """The values of the blocks that `program` needs in full, and the classifier's inputs."""
        # Permuting N x H x W x C leaves the memory as it is, which is channels last.
        values = {IMAGE: self.stem(((images - self.mean) / self.std).permute(0, 3, 1, 2))}
        totals: Tensors = {}
        program = self.program
        for position in (IMAGE, *program.blocks):
            block = program.blocks.get(position)
            if block and block.op in CONVOLUTIONS:
                self._convolve(position, values, totals, momentum)
            elif block and position not in program.values:
                totals[position] = self._totals_of(position, [totals[s] for s in block.inputs])
            elif block and position not in values:
                values[position] = self._values_of(position, [values[s] for s in block.inputs])
            if position in program.totals and position not in totals:
                totals[position] = values[position].sum(dim=(2, 3))
        if self.genome.global_pool:
            ends = [totals[end] for end in program.ends]
            return values, _added(ends, [self.tail.channels]) / self.tail.area
        return values, _added([values[end] for end in program.ends], self.tail).flatten(1)

    def layers(self, position: int) -> list[nn.Module]:
        return list(self.blocks[position].children())

    def convolutions(self, position: int) -> list[nn.Conv2d]:
        return [each for each in self.layers(position) if isinstance(each, nn.Conv2d)]

    def norm(self, position: int) -> nn.BatchNorm2d | None:
        return next((n for n in self.layers(position) if isinstance(n, nn.BatchNorm2d)), None)

    def has_kernels(self) -> bool:
        return self.mean.device.type == "cpu"

    def _logits(self, images: Tensor, momentum: float) -> Tensor:
        logits: Tensor = self.linear(self.activations(images, momentum)[1])
        return logits

    def _convolve(self, position: int, values: Tensors, totals: Tensors, momentum: float) -> None:
        block = self.program.blocks[position]
        z = self._filtered(position, values[block.inputs[0]])
        norm, pool = self.norm(position), self.program.pooled.get(position)
        if norm is None:
            values[position] = functional.selu(z)
        elif block.activation == "gelu" and self.has_kernels():
            values[position] = gelu.normalised(z, norm, momentum)
        elif block.activation == "gelu":
            values[position] = functional.gelu(_normalised(z, norm, momentum))
        elif not self.has_kernels():
            values[position] = _normalised(z.relu_(), norm, momentum)
        elif pool is not None:
            values[pool], totals[position] = fused.normalise(z, norm, "pooled", momentum)
        else:
            wanted: fused.Wanted = "values" if position in self.program.values else "totals"
            values[position], totals[position] = fused.normalise(z, norm, wanted, momentum)

    def _filtered(self, position: int, x: Tensor) -> Tensor:
        """Through a block's convolutions, and its pool if it has one."""
        block, layers = self.program.blocks[position], self.convolutions(position)
        if self.has_kernels() and winograd.suits(x, layers[0]):
            return winograd.convolve(x, layers[0], pool=block.pool)
        for layer in layers:
            x = layer(x)
        if self.has_kernels():
            x = x.to(self.mean.dtype)  # the kernels cannot read the bfloat16 of mixed precision
        return self._max_pool(x) if block.pool else x

    def _max_pool(self, x: Tensor) -> Tensor:
        window = pool_window(Shape(*x.shape[1:]))
        if window == (2, 2) and self.has_kernels():
            return fused.max_pool(x)
        return functional.max_pool2d(x, window)

    def _values_of(self, position: int, inputs: Sequence[Tensor]) -> Tensor:
        """The values of a block without parameters."""
        block, output = self.program.blocks[position], self.shape_at[position]
        window = pool_window(self.shape_at[block.inputs[0]])
        match block.op:
            case "max_pool":
                return self._max_pool(inputs[0])
            case "avg_pool":
                return functional.avg_pool2d(inputs[0], window)
            case "avg_pool_3x3":
                return functional.avg_pool2d(inputs[0], 3, 1, 1, count_include_pad=False)
            case "sum" | "identity":
                return _added(inputs, output)
        return torch.cat([_pad(each, output[1:]) for each in inputs], dim=1)

    def _totals_of(self, position: int, totals: Sequence[Tensor]) -> Tensor:
        """The totals of a block without parameters, from the totals of its inputs."""
        block, output = self.program.blocks[position], self.shape_at[position]
        match block.op:
            case "avg_pool":
                return totals[0] * (output.area / self.shape_at[block.inputs[0]].area)
            case "sum":
                return _added(totals, [output.channels])
        return torch.cat(list(totals), dim=1)


def _layers(block: Block, source: Shape) -> nn.Sequential:
    kernel, depth, padding = block.kernel, block.depth, block.kernel // 2
    channels, bias = source.channels, block.activation != "gelu"
    match block.op:
        case "conv":
            convolutions = [nn.Conv2d(channels, depth, kernel, padding=padding, bias=bias)]
        case "separable":
            convolutions = [
                nn.Conv2d(channels, channels, kernel, padding=padding, groups=channels, bias=False),
                nn.Conv2d(channels, depth, 1, bias=bias),
            ]
        case _:
            return nn.Sequential()
    if block.activation == "gelu":
        pool = nn.MaxPool2d(pool_window(source)) if block.pool else nn.Identity()
        return nn.Sequential(*convolutions, pool, nn.BatchNorm2d(depth), nn.GELU())
    after = [nn.ReLU(), nn.BatchNorm2d(depth)] if block.ends_in_norm else [nn.SELU()]
    return nn.Sequential(*convolutions, *after)


def _normalised(z: Tensor, norm: nn.BatchNorm2d, momentum: float) -> Tensor:
    """Without momentum it leaves the running statistics alone: another thread may be at them."""
    is_unused = norm.training and not momentum
    running = (None, None) if is_unused else (norm.running_mean, norm.running_var)
    return functional.batch_norm(z, *running, norm.weight, norm.bias, norm.training, momentum)


def _added(tensors: Sequence[Tensor], sides: Sequence[int]) -> Tensor:
    return reduce(torch.add, (_pad(each, sides) for each in tensors))


def _pad(tensor: Tensor, sides: Sequence[int]) -> Tensor:
    """Centre `tensor` in zeros, so that its last dimensions are `sides`."""
    gaps = margins(tensor.shape, sides)
    return functional.pad(tensor, gaps) if any(gaps) else tensor
