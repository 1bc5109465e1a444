"""A network's answers for many images, and how good they are."""

import torch
from torch import Tensor
from torch.nn import functional

from phylon_trainers.cnn.lanes import Lanes
from phylon_trainers.cnn.network import Network

CPU_BATCH, GPU_BATCH = 50, 500
ONE_LANE = Lanes()


def logits_of(network: Network, images: Tensor, lanes: Lanes = ONE_LANE) -> Tensor:
    @torch.no_grad()
    def answer(batch: Tensor) -> Tensor:
        logits: Tensor = network(batch.to(network.mean.device))
        return logits

    network.eval()
    size = CPU_BATCH if network.has_kernels() else GPU_BATCH
    return torch.cat(lanes.map(answer, torch.split(images, size)))


def score(logits: Tensor, labels: Tensor) -> dict[str, float]:
    """Balanced accuracy is the mean of the accuracies of the classes that are present."""
    logits, labels = logits.cpu(), labels.cpu()
    losses = functional.cross_entropy(logits, labels, reduction="none").double()
    hits = (logits.argmax(dim=1) == labels).double()
    counts = labels.bincount()
    return {
        "accuracy": hits.mean().item(),
        "balanced_accuracy": (labels.bincount(hits) / counts)[counts > 0].mean().item(),
        "loss": losses.mean().item(),
        "loss_std": losses.std(correction=0).item(),
    }
