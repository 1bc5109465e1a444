"""Removing channels from a trained network, so that the layers that read them change least.

A channel can often be predicted from the others, whose weights then take over its part. This is
Optimal Brain Surgeon (Hassibi and Stork 1993), for whole channels and one layer at a time.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from phylon.genomes.blocks.genome import CONVOLUTIONS
from phylon_trainers.cnn.network import Network

RIDGE = 0.01  # of the channels' mean variance. The classifier may have fewer examples than inputs


class Reader:
    """The weights of a layer that mixes the channels, and how those vary in its input."""

    def __init__(self, weight: Tensor, inputs: Tensor, gains: Tensor) -> None:
        """Both have channels second. `gains` are those of the batch norm that follows."""
        self._weight = weight.movedim(1, -1)
        self._rows = self._weight.double().flatten(0, -2).clone()
        self._gains = gains.double().square().repeat_interleave(len(self._rows) // len(gains))
        samples = inputs.movedim(1, -1).flatten(0, -2).double()
        centred = samples - samples.mean(0)
        covariance = centred.T @ centred / len(samples)
        covariance.diagonal().add_(RIDGE * covariance.diagonal().mean() + 1e-12)
        self._inverse = torch.linalg.inv(covariance)
        self._variance = (self._gains @ (self._rows @ covariance * self._rows)).sum().clamp(1e-30)

    def losses(self) -> Tensor:
        """For each channel, the share of the output's variance that would be lost without it."""
        lost: Tensor = self._gains @ self._rows.square() / self._inverse.diagonal()
        return lost / self._variance

    def remove(self, channel: int) -> None:
        shares = self._inverse[channel] / self._inverse[channel, channel]
        self._rows -= self._rows[:, channel, None] * shares
        self._inverse -= self._inverse[:, channel, None] * shares

    def store(self) -> None:
        self._weight.copy_(self._rows.view(self._weight.shape))


@torch.no_grad()
def narrow(network: Network, group: Sequence[int], width: int, images: Tensor) -> Tensor:
    """The channels of `group` to keep. The weights that read them are refitted in place."""
    readers = _readers(network, group, images)
    is_kept = torch.ones(network.shape_at[group[0]].channels, dtype=torch.bool)
    for _ in range(len(is_kept) - width):
        losses = torch.stack([reader.losses() for reader in readers]).sum(0)
        channel = int(losses.where(is_kept, torch.inf).argmin())
        is_kept[channel] = False
        for reader in readers:
            reader.remove(channel)
    for reader in readers:
        reader.store()
    return is_kept.nonzero().flatten()


def _readers(network: Network, group: Sequence[int], images: Tensor) -> list[Reader]:
    (values, features), found = network.eval().activations(images), []
    for at, block in enumerate(network.genome.blocks):
        if block.op in CONVOLUTIONS and block.inputs[0] in group:
            *depthwise, mixing = network.convolutions(at)
            inputs = values[network.program.blocks[at].inputs[0]]
            inputs = depthwise[0](inputs) if depthwise else inputs
            found.append(Reader(mixing.weight, inputs, _gains(network, at)))
    if network.genome.ends[0] in group:
        weight, inputs = (
            each.view(len(each), network.tail.channels, -1)
            for each in (network.linear.weight, features)
        )
        found.append(Reader(weight, inputs, torch.ones(len(weight))))
    return found


def _gains(network: Network, position: int) -> Tensor:
    if (norm := network.norm(position)) is None:
        return torch.ones(network.shape_at[position].channels)
    assert norm.running_var is not None
    return norm.weight / (norm.running_var + norm.eps).sqrt()
