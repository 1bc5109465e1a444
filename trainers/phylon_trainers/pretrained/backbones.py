"""The backbones of a run: their stages, input sizes and costs, and each as a `Trunk`."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import timm
import torch
from PIL import Image
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from phylon.errors import InputError, first_line
from phylon.genomes.backbones.genome import FINAL, Branch, Input
from phylon.genomes.backbones.space import Size
from phylon.genomes.blocks.size import Shape
from phylon_trainers.pretrained import hub
from phylon_trainers.pretrained.network import Trunk

# Part of every key. Raise it with any change that alters a feature, a fine-tuning or a head.
VERSION = 1
VERSIONS = {"trainer": VERSION, "torch": str(torch.__version__), "timm": timm.__version__}
SIZES = (64, 96, 128, 160, 224, 288, 384, 512)
USUAL_SIZE = 224  # smaller images gain from being enlarged up to it
# The later default backbones cost several times as much, and begin with smaller images.
FIRST_SIZES = dict(zip(hub.DEFAULTS, (224, 128, 128), strict=True))
STAGES = 4
STEP, SHORTEST = 16, 32  # of a side, for a network without patches


class Traits(NamedTuple):
    widths: dict[int, int]
    patch: int | None  # of a vision transformer, which is built for one size of input
    only_sides: tuple[int, int] | None  # if it takes no other
    usual_size: int


class TimmBackbones:
    def __init__(self, weights: Sequence[hub.Weights], image: Shape) -> None:
        self.weights, self.image = {each.name: each for each in weights}, image
        self.names: Sequence[str] = list(self.weights)

    def first_size(self, name: str) -> int:
        wanted = FIRST_SIZES.get(name) or min(_traits(name).usual_size, USUAL_SIZE)
        return min(self.sizes(name), key=lambda size: abs(size - wanted))

    def sizes(self, name: str) -> Sequence[int]:
        if (traits := _traits(name)).only_sides:
            return [traits.usual_size]
        return [size for size in SIZES if size <= max(USUAL_SIZE, 1.2 * self.image.area**0.5)]

    def widths(self, name: str) -> dict[int, int]:
        return _traits(name).widths

    def size(self, name: str, size: int, tap: int) -> Size:
        return _size(self.image, name, size, tap)

    def arguments(self, branch: Branch) -> dict[str, Any]:
        """Of its `Trunk`, as JSON."""
        return _arguments(self.image, branch)

    def loaded(self, name: str, size: int) -> Trunk:
        """With its weights, and all its taps."""
        arguments = self.arguments(Branch(Input(name, size), tuple(self.widths(name))))
        path = hub.path_of(self.weights[name])
        source = {"file": str(path), "custom_load": False}
        arguments["options"] |= {"pretrained": True, "pretrained_cfg_overlay": source}
        with torch.random.fork_rng([]), _as_input_error(f"{path} cannot be loaded as {name}"):
            trunk = Trunk(**arguments)
        about, (height, width) = trunk.backbone.pretrained_cfg, arguments["sides"]
        trunk.rows[:] = _resize_matrix(self.image.height, height)
        trunk.columns[:] = _resize_matrix(self.image.width, width).T
        trunk.mean[:, 0, 0], trunk.std[:, 0, 0] = 255 * torch.tensor([about["mean"], about["std"]])
        return trunk.requires_grad_(False).eval()

    def names_in(self, branch: Branch) -> list[str]:
        """Of the weights that it keeps."""
        with torch.device("meta"):
            return list(Trunk(**self.arguments(branch)).state_dict())


def _arguments(image: Shape, branch: Branch) -> dict[str, Any]:
    (name, size, views, *_), traits = branch.input, _traits(branch.input.backbone)
    step, stretch = traits.patch or STEP, math.sqrt(image.height / image.width)
    shortest = step * math.ceil(SHORTEST / step)
    sides = [max(shortest, step * round(side / step)) for side in (size * stretch, size / stretch)]
    return {
        "name": name,
        "options": {"img_size": sides} if traits.patch else {},
        "image": [image.height, image.width],
        "sides": list(traits.only_sides or sides),
        "stages": [tap - 1 for tap in branch.taps if tap != FINAL],
        "has_final": FINAL in branch.taps,
        "views": views,
    }


@cache
def _traits(name: str) -> Traits:
    """Found on the meta device, which computes shapes and needs no weights."""
    with torch.device("meta"), _as_input_error(f"The timm model {name} cannot be used"):
        model: Any = timm.create_model(name, num_classes=0).eval()
        about, patch, widths = model.pretrained_cfg, None, {}
        sides = about["input_size"][1:]
        image = torch.zeros(1, 3, *sides)
        if type(model) is timm.models.VisionTransformer and hasattr(model.patch_embed, "proj"):
            patch = model.patch_embed.patch_size[0]
        if hasattr(model, "prune_intermediate_layers"):
            last, maps = model.forward_intermediates(image)
            step = math.ceil((len(maps) - 1) / STAGES) or 1
            stages = sorted(range(len(maps), 0, -step)[:STAGES])
            widths = {stage: 2 * maps[stage - 1].shape[1] for stage in stages}
            widths[FINAL] = model.forward_head(last, pre_logits=True).shape[1]
        else:
            widths[FINAL] = model(image).shape[1]
    is_fixed = (about.get("fixed_input_size") or about.get("min_input_size")) and not patch
    return Traits(widths, patch, sides if is_fixed else None, sides[0])


@cache
def _size(image: Shape, name: str, size: int, tap: int) -> Size:
    with torch.device("meta"), _as_input_error(f"{name} cannot be used at the size {size}"):
        trunk = Trunk(**_arguments(image, Branch(Input(name, size), (tap,))))
        with FlopCounterMode(display=False) as counter:
            trunk.requires_grad_(False).eval()(torch.zeros(1, *image[1:], image.channels))
    return Size(sum(each.numel() for each in trunk.parameters()), counter.get_total_flops() // 2)


def _resize_matrix(length: int, side: int) -> Tensor:
    identity = Image.fromarray(np.eye(length, dtype=np.float32))
    return torch.tensor(np.asarray(identity.resize((length, side), Image.Resampling.BICUBIC)))


@contextmanager
def _as_input_error(what: str) -> Iterator[None]:
    """timm has over a thousand models, and each can fail in a way of its own."""
    try:
        yield
    except (MemoryError, InputError):
        raise
    except Exception as error:
        raise InputError(f"{what}: {first_line(error).rstrip(': ')}.") from None
