"""Fine-tuning a backbone's last layers. The result is kept in the workspace's cache.

It learns from images that judge no candidate, under a linear layer that is then thrown away. Each
batch is a function of the step, so a training that resumes from a snapshot ends as an unbroken one.
"""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from phylon.genomes.backbones.genome import BATCH, FINAL, QUARTERS, Input
from phylon.utils.hashing import digest
from phylon_trainers.common import saving
from phylon_trainers.common.hardware import Hardware
from phylon_trainers.common.image_model import Output
from phylon_trainers.data.cache import Cache
from phylon_trainers.pretrained import threads
from phylon_trainers.pretrained.backbones import VERSIONS, TimmBackbones
from phylon_trainers.pretrained.chunks import Chunks
from phylon_trainers.pretrained.network import Trunk

# A tensor's learning rate is this share of the size of its values, which differs between models.
RELATIVE_RATE, SIZES = 2e-3, (0.01, 0.1)
HEAD_RATE, WARM_UP = 2e-3, 0.15
CPU_SHARDS = 4  # of a batch, for any number of cores, so that their number changes no result
SMALLEST_CROP = 0.8  # of each side

OnStep = Callable[[float, Callable[[], bytes]], None]  # with the fraction done, and a snapshot


@dataclass(eq=False)
class Tuner:
    backbones: TimmBackbones
    cache: Cache
    hardware: Hardware
    chunks: Chunks
    wanted: NDArray[np.float32]
    output: Output
    _step_seconds: dict[Input, float] = field(default_factory=dict)
    _keys: dict[Input, str] = field(default_factory=dict)

    def key(self, each: Input) -> str:
        if each not in self._keys:
            weights = self.backbones.weights[each.backbone].sha256
            targets = hashlib.sha256(self.wanted.tobytes()).hexdigest()
            data = [self.backbones.image, self.chunks.names, targets, self.output]
            self._keys[each] = digest([VERSIONS, self.hardware.identity(), weights, each, data])
        return self._keys[each]

    def is_missing(self, each: Input) -> bool:
        return bool(each.tuned) and not self.cache.has(self.key(each))

    def seconds(self, each: Input) -> float:
        """By the time of a step. The very first one is slower."""
        if (timed := each._replace(steps=2)) not in self._step_seconds:
            tuning = Tuning(self, timed)
            tuning.learn()
            began = monotonic()
            tuning.learn()
            self._step_seconds[timed] = monotonic() - began
        return each.steps * self._step_seconds[timed]

    def trunk(
        self, each: Input, snapshot: bytes | None = None, on_step: OnStep | None = None
    ) -> Trunk:
        """A snapshot of another training is ignored."""

        def trained() -> NDArray[np.float32]:
            tuning = Tuning(self, each)
            if snapshot:
                tuning.restore(snapshot)
            while tuning.step < each.steps:
                tuning.learn()
                if on_step:
                    on_step(tuning.step / each.steps, tuning.snapshot)
            return np.concatenate([_array(own).ravel() for own in _tuned(tuning.trunk, each)])

        values = torch.tensor(self.cache.array(self.key(each), trained))
        tensors = _tuned(trunk := self.backbones.loaded(each.backbone, each.size), each)
        parts = torch.split(values, [tensor.numel() for tensor in tensors])
        for tensor, own in zip(tensors, parts, strict=True):
            tensor.copy_(own.view(tensor.shape))
        return trunk


class Tuning:
    """The backbone stays in evaluation mode: its batch norms keep their statistics."""

    def __init__(self, tuner: Tuner, each: Input) -> None:
        self._tuner, self._input, self.step = tuner, each, 0
        device, width = tuner.hardware.device, tuner.backbones.widths(each.backbone)[FINAL]
        self.trunk = tuner.backbones.loaded(each.backbone, each.size)
        self.trunk.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._head = nn.Parameter(torch.zeros(width + 1, tuner.wanted.shape[1], device=device))
        tuned = [tensor.requires_grad_() for tensor in _tuned(self.trunk, each)]
        sizes = [np.square(_array(tensor), dtype=float).mean() ** 0.5 for tensor in tuned]
        self._rates = [HEAD_RATE, *(RELATIVE_RATE * np.clip(sizes, *SIZES)).tolist()]
        self._tensors: list[Tensor] = [self._head, *tuned]
        self._optimiser = torch.optim.Adam([{"params": own} for own in self._tensors], fused=True)

    def learn(self) -> None:
        hardware, count = self._tuner.hardware, len(self._tuner.wanted)
        epoch, done = divmod(self.step, count // BATCH)
        rows = np.random.default_rng([0, epoch]).permutation(count)[done * BATCH :][:BATCH]
        crops = _random_crops(np.random.default_rng([1, self.step]), self._input.views)
        parts = CPU_SHARDS if hardware.device == "cpu" else 1
        shards = zip(np.split(rows, parts), crops.chunk(parts), strict=True)
        gradients = list(threads.mapped(hardware.lanes, self._gradients, shards))
        list(threads.mapped(1, self._update, [gradients]))
        self.step += 1

    def snapshot(self) -> bytes:
        arrays: dict[str, NDArray[Any]] = {}
        for at, tensor in enumerate(self._tensors):
            own = {"value": tensor, **self._optimiser.state[tensor]}
            arrays |= {f"{at}.{name}": _array(each) for name, each in own.items()}
        return saving.save_snapshot(arrays, [self._tuner.key(self._input), self.step])

    @torch.no_grad()
    def restore(self, snapshot: bytes) -> None:
        arrays, (key, step) = saving.load_snapshot(snapshot)
        if key != self._tuner.key(self._input):
            return
        state: dict[int, dict[str, Tensor]] = {}
        for whole, array in arrays.items():
            at, name = whole.split(".")
            tensor = self._tensors[int(at)]
            # The fused optimiser needs its averages laid out in memory as the tensor is.
            own = torch.empty(()) if name == "step" else torch.empty_like(tensor)
            state.setdefault(int(at), {})[name] = own.copy_(torch.tensor(array))
        for place, tensor in enumerate(self._tensors):
            tensor.copy_(state[place].pop("value"))
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": state})
        self.step = step

    def _gradients(self, shard: tuple[NDArray[np.intp], Tensor]) -> tuple[Tensor, ...]:
        (rows, crops), tuner, device = shard, self._tuner, self._head.device
        images = torch.tensor(np.asarray(tuner.chunks.images[rows]), device=device)
        x = self.trunk.resized(images, 0)
        grid = functional.affine_grid(crops.to(device), list(x.shape), align_corners=False)
        x = functional.grid_sample(x, grid, padding_mode="border", align_corners=False)
        with tuner.hardware.autocast():
            final = self.trunk.backbone(x.contiguous(memory_format=torch.channels_last))
        outputs = functional.layer_norm(final.float(), final.shape[1:]) @ self._head[1:]
        wanted = torch.tensor(tuner.wanted[rows], device=device)
        loss = LOSSES[tuner.output](outputs + self._head[0], wanted)
        return torch.autograd.grad(loss, self._tensors, materialize_grads=True)

    def _update(self, gradients: list[tuple[Tensor, ...]]) -> None:
        progress = (self.step + 0.5) / self._input.steps
        share = min(progress / WARM_UP, (1 - progress) / (1 - WARM_UP))
        groups = self._optimiser.param_groups
        for tensor, group, rate, *own in zip(
            self._tensors, groups, self._rates, *gradients, strict=True
        ):
            tensor.grad = torch.empty_like(tensor).copy_(sum(own[1:], own[0]))
            group["lr"] = share * rate
        self._optimiser.step()


LOSSES: Mapping[Output, Callable[[Tensor, Tensor], Tensor]] = {
    "softmax": functional.cross_entropy,
    "binary": functional.binary_cross_entropy_with_logits,
    "linear": functional.mse_loss,
}


def _tuned(trunk: Trunk, each: Input) -> list[Tensor]:
    """timm's models list their weights in the order of their layers."""
    tensors: list[Tensor] = list(trunk.backbone.parameters())
    return tensors[len(tensors) * (QUARTERS - each.tuned) // QUARTERS :]


def _random_crops(rng: np.random.Generator, views: int) -> Tensor:
    """An affine map for each image. It is flipped only in the ways that the input's views are."""
    scales = rng.uniform(SMALLEST_CROP, 1, (BATCH, 2))
    flips = np.where([views > 1, views > 2], rng.choice([-1, 1], (BATCH, 2)), 1)
    maps = np.zeros((BATCH, 2, 3), np.float32)
    maps[:, [0, 1], [0, 1]], maps[:, :, 2] = scales * flips, rng.uniform(scales - 1, 1 - scales)
    return torch.from_numpy(maps)


def _array(tensor: Tensor) -> NDArray[Any]:
    return tensor.detach().cpu().numpy()
