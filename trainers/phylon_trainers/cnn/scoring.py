"""A network's answers for many images, and how good they are."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from phylon_trainers.cnn.network import Network
from phylon_trainers.cnn.threads import in_lanes
from phylon_trainers.common.metrics import of_classes

CPU_BATCH, GPU_BATCH = 50, 500


def logits_of(network: Network, images: Tensor, lanes: int = 1) -> Tensor:
    @torch.no_grad()
    def answer(batch: Tensor) -> Tensor:
        logits: Tensor = network(batch.to(network.mean.device))
        return logits

    network.eval()
    size = CPU_BATCH if network.has_kernels() else GPU_BATCH
    return torch.cat(in_lanes(lanes, answer, torch.split(images, size)))


def score(logits: Tensor, labels: Tensor) -> dict[str, float]:
    logits, labels = logits.cpu(), labels.cpu()
    losses = functional.cross_entropy(logits, labels, reduction="none").double().numpy()
    metrics = of_classes(labels.numpy(), logits.argmax(dim=1).numpy(), losses)
    with np.errstate(invalid="ignore"):  # the engine stores NaN as a divergence
        return metrics | {"loss_std": float(losses.std())}
