"""A network's answers for many images."""

import torch
from torch import Tensor

from phylon_trainers.cnn.network import Network
from phylon_trainers.common.lanes import in_lanes

CPU_BATCH, GPU_BATCH = 50, 500


def logits_of(network: Network, images: Tensor, lanes: int = 1) -> Tensor:
    @torch.no_grad()
    def answer(batch: Tensor) -> Tensor:
        logits: Tensor = network(batch.to(network.mean.device))
        return logits

    network.eval()
    size = CPU_BATCH if network.has_kernels() else GPU_BATCH
    return torch.cat(in_lanes(lanes, answer, torch.split(images, size)))
