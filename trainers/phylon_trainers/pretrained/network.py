"""The network. It is copied into exports, so it imports nothing of Phylon's."""

from typing import Any

import timm
import torch
from torch import nn

FLIPS = ((), (3,), (2,), (2, 3))  # of each view: none, the mirror image, and both upside down


class Trunk(nn.Module):
    """A backbone, cut after its last tap. It takes N x H x W x C pixels from 0 to 255."""

    rows: torch.Tensor
    columns: torch.Tensor
    mean: torch.Tensor
    std: torch.Tensor

    def __init__(
        self,
        name: str,
        options: dict[str, Any],
        image: list[int],
        sides: list[int],
        stages: list[int],
        has_final: bool,
        views: int = 1,
    ) -> None:
        super().__init__()
        self.stages, self.has_final, self.views = stages, has_final, views
        backbone: Any = timm.create_model(name, num_classes=0, **options)
        if not has_final:
            backbone.prune_intermediate_layers(stages, prune_norm=True, prune_head=True)
        self.backbone = backbone
        # Resizing is two matrix products, which every export format computes alike.
        self.register_buffer("rows", torch.zeros(sides[0], image[0]))
        self.register_buffer("columns", torch.zeros(image[1], sides[1]))
        self.register_buffer("mean", torch.zeros(3, 1, 1))
        self.register_buffer("std", torch.ones(3, 1, 1))

    def forward(self, images: torch.Tensor) -> list[torch.Tensor]:
        views = [self.features(self.resized(images, view)) for view in range(self.views)]
        return [torch.stack(each).mean(0) for each in zip(*views, strict=True)]

    def resized(self, images: torch.Tensor, view: int) -> torch.Tensor:
        x = self.rows @ (images.permute(0, 3, 1, 2).float() @ self.columns)
        x = (x.flip(FLIPS[view]) if view else x).sub(self.mean) / self.std
        return x.contiguous(memory_format=torch.channels_last)

    def features(self, x: torch.Tensor) -> list[torch.Tensor]:
        """For a stage, each channel's mean and deviation over the positions."""
        if not self.stages:
            return [self.backbone(x).float()]
        if self.has_final:
            x, maps = self.backbone.forward_intermediates(x, indices=self.stages)
            final = [self.backbone.forward_head(x, pre_logits=True).float()]
        else:
            cut = {"stop_early": True, "intermediates_only": True}
            maps, final = self.backbone.forward_intermediates(x, indices=self.stages, **cut), []
        pooled = []
        for each in (stage.float() for stage in maps):
            mean = each.mean((2, 3), keepdim=True)
            deviation = (each - mean).square().mean((2, 3)).sqrt()
            pooled.append(torch.cat([mean.flatten(1), deviation], 1))
        return pooled + final


class Head(nn.Module):
    """From the features of each tap to logits. With `gamma`, by their likeness to `landmarks`."""

    centre: torch.Tensor
    scale: torch.Tensor
    landmarks: torch.Tensor
    weight: torch.Tensor
    bias: torch.Tensor

    def __init__(self, widths: list[int], landmarks: int, outputs: int, gamma: float) -> None:
        super().__init__()
        self.widths, self.gamma, width = widths, gamma, sum(widths)
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))
        self.register_buffer("landmarks", torch.zeros(landmarks, width) if gamma else None)
        self.register_buffer("weight", torch.zeros(landmarks if gamma else width, outputs))
        self.register_buffer("bias", torch.zeros(outputs))

    def forward(self, features: list[torch.Tensor]) -> torch.Tensor:
        taps = torch.split((torch.cat(features, 1) - self.centre) / self.scale, self.widths, 1)
        x = torch.cat([nn.functional.normalize(each, dim=1) for each in taps], 1)
        if self.gamma:
            x = (x @ self.landmarks.T * (self.gamma / len(taps))).exp() - 1
        return x @ self.weight + self.bias


class Predictor(nn.Module):
    """Takes N x H x W x C pixels from 0 to 255, and gives probabilities, or the targets."""

    def __init__(self, trunks: list[dict[str, Any]], head: dict[str, Any], output: str) -> None:
        super().__init__()
        self.trunks = nn.ModuleList(Trunk(**each) for each in trunks)
        self.head, self.output = Head(**head), output

    def logits(self, images: torch.Tensor) -> torch.Tensor:
        found: torch.Tensor = self.head([tap for trunk in self.trunks for tap in trunk(images)])
        return found

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        x = self.logits(images)
        if self.output == "linear":
            return x
        return x.softmax(1) if self.output == "softmax" else x.sigmoid()
