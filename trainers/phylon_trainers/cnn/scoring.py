"""A network's answers for many images."""

import numpy as np
import torch
from torch import Tensor

from phylon_trainers.cnn.network import Network
from phylon_trainers.common.lanes import in_lanes
from phylon_trainers.data.images.mapped import Images

CPU_BATCH, GPU_BATCH = 50, 500


def batch_of(images: Tensor | Images, rows: Tensor) -> Tensor:
    if isinstance(images, Tensor):
        return images[rows]
    return torch.from_numpy(np.ascontiguousarray(images[rows.numpy()]))


def logits_of(network: Network, images: Tensor | Images, lanes: int = 1) -> Tensor:
    @torch.no_grad()
    def answer(rows: Tensor) -> Tensor:
        logits: Tensor = network(batch_of(images, rows).to(network.mean.device))
        return logits

    network.eval()
    size = CPU_BATCH if network.has_kernels() else GPU_BATCH
    return torch.cat(in_lanes(lanes, answer, torch.split(torch.arange(len(images)), size)))
