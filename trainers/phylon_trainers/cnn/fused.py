"""ReLU, batch norm and pooling as single steps of autograd, over the kernels. For the CPU only."""

from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from phylon_trainers.cnn import kernels
from phylon_trainers.cnn.kernels import Array

# What a block must give besides its totals: nothing, its values, or their 2 x 2 max pool.
Wanted = Literal["totals", "values", "pooled"]


def normalise(
    z: Tensor, norm: nn.BatchNorm2d, wanted: Wanted, momentum: float
) -> tuple[Tensor, Tensor]:
    """Batch norm of relu(z), and its totals for each image and channel. `z` is overwritten.

    The totals follow from two moments of `z`, so no values are written if only totals are used.
    """
    return _Normalise.apply(z, norm.weight, norm.bias, norm, wanted, momentum)  # type: ignore[no-any-return]


def max_pool(x: Tensor) -> Tensor:
    return _MaxPool.apply(x)  # type: ignore[no-any-return]


class _Normalise(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        convolved: Tensor,
        gamma: Tensor,
        beta: Tensor,
        norm: nn.BatchNorm2d,
        wanted: Wanted,
        momentum: float,
    ) -> tuple[Tensor, Tensor]:
        z = array_of(convolved)
        count, height, width, channels = z.shape
        sums, squares = np.zeros((count, channels), z.dtype), np.zeros(channels)
        kernels.moments(z, sums, squares)
        mean, inverse, scale, shift = norm_factors(sums, squares, height * width, norm, momentum)
        scale, shift = scale.astype(z.dtype), shift.astype(z.dtype)

        # ReLU and a positive scale keep the order, so the pool can choose before either is applied.
        kept, which = _picked(z, np.sign(scale)) if wanted == "pooled" else (z, None)
        values = empty((0, *z.shape[1:]) if wanted == "totals" else kept.shape, z)
        if wanted != "totals":
            kernels.affine(kept, scale, shift, values)
        ctx.set_materialize_grads(False)
        ctx.saved = z, kept, which, sums, mean, inverse, scale
        return tensor_of(values), torch.from_numpy(scale * sums + height * width * shift)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        (z, kept, which, sums, mean, inverse, scale), ctx.saved = ctx.saved, None
        grad_values, grad_totals = gradients
        area, channels = z.shape[1] * z.shape[2], z.shape[3]
        spread = np.zeros_like(sums) if grad_totals is None else grad_totals.numpy()
        plain, weighted = np.zeros((2, channels), z.dtype)
        given = z[:0] if grad_values is None else array_of(grad_values)
        if len(given):
            kernels.products(given, kept, plain, weighted)

        grad_beta = plain + area * spread.sum(0)
        grad_gamma = inverse * (weighted + (spread * sums).sum(0) - mean * grad_beta)
        slope = -scale * inverse * grad_gamma / (len(z) * area)
        offset = scale * (spread - grad_beta / (len(z) * area)) - slope * mean
        factors = scale, slope.astype(z.dtype), np.ascontiguousarray(offset, z.dtype)
        if which is None:
            kernels.dense_gradient(z, given, *factors)
        else:
            kernels.dense_gradient(z, z[:0], *factors)
            kernels.dense_gradient(kept, given, scale, np.zeros_like(scale), np.zeros_like(sums))
            kernels.unpick(kept, which, z)
        own = (torch.from_numpy(each.astype(z.dtype)) for each in (grad_gamma, grad_beta))
        return tensor_of(z), *own, None, None, None


class _MaxPool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor) -> Tensor:
        x = array_of(tensor)
        picked, ctx.which = _picked(x, np.ones(x.shape[3], x.dtype))
        ctx.shape = x.shape
        return tensor_of(picked)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor:
        spread = gradients[0].new_zeros(ctx.shape).numpy()
        kernels.unpick(array_of(gradients[0]), ctx.which, spread)
        return tensor_of(spread)


def array_of(tensor: Tensor) -> Array:
    """N x H x W x C. A tensor in channels-last order is not copied."""
    return tensor.detach().permute(0, 2, 3, 1).contiguous().numpy()


def tensor_of(array: Array) -> Tensor:
    return torch.from_numpy(array).permute(0, 3, 1, 2)


def norm_factors(
    sums: Array, squares: Array, area: int, norm: nn.BatchNorm2d, momentum: float
) -> tuple[Array, Array, Array, Array]:
    """Each channel's mean and inverse deviation, and the scale and shift that apply the norm."""
    mean, variance = _statistics(sums, squares, area, norm, momentum)
    inverse = (variance + norm.eps) ** -0.5
    scale = norm.weight.detach().numpy() * inverse
    return mean, inverse, scale, norm.bias.detach().numpy() - scale * mean


def _statistics(
    sums: Array, squares: Array, area: int, norm: nn.BatchNorm2d, momentum: float
) -> tuple[Array, Array]:
    assert norm.running_mean is not None
    assert norm.running_var is not None
    running_mean, running_variance = norm.running_mean.numpy(), norm.running_var.numpy()
    if not norm.training:
        return running_mean.astype(np.float64), running_variance.astype(np.float64)
    size = len(sums) * area
    mean = sums.sum(0, dtype=np.float64) / size
    variance = (squares / size - mean**2).clip(0)
    if momentum:
        running_mean += momentum * (mean - running_mean)
        running_variance += momentum * (variance * size / max(1, size - 1) - running_variance)
    return mean, variance


def _picked(x: Array, sign: Array) -> tuple[Array, Array]:
    count, height, width, channels = x.shape
    picked = empty((count, height // 2, width // 2, channels), x)
    which = np.empty(picked.shape, np.uint8)
    kernels.pick(x, sign, picked, which)
    return picked, which


def empty(shape: tuple[int, ...], like: Array) -> Array:
    """From torch, which aligns memory to cache lines."""
    return torch.empty(shape, dtype=torch.from_numpy(like).dtype).numpy()
