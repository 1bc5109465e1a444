"""Moving a parent's weights into a child that `phylon.genomes.blocks.growth` made from it."""

from collections.abc import Sequence
from copy import deepcopy

import torch
from torch import Tensor, nn

from phylon.genomes.blocks.genome import CONVOLUTIONS, IMAGE
from phylon.genomes.blocks.growth import channel_groups
from phylon_trainers.cnn.narrowing import narrow
from phylon_trainers.cnn.network import Network


@torch.no_grad()
def inherit(child: Network, parent: Network, origins: Sequence[int | None], images: Tensor) -> None:
    """`child` has been initialised, and its new blocks and channels keep those initial weights.

    If it has fewer channels, the parent's activations on `images` decide which it keeps.
    """
    parent, kept = _narrowed(parent, child, origins, images)
    for position, block in enumerate(child.genome.blocks):
        if block.op not in CONVOLUTIONS:
            continue
        if (origin := origins[position]) is None:
            # Its output is zero if its last weights are: batch norm's scale, or SELU's filters.
            (child.norm(position) or child.convolutions(position)[-1]).weight.zero_()
            continue
        made, read = kept[origin], kept[parent.genome.blocks[origin].inputs[0]]
        layers = list(zip(child.layers(position), parent.layers(origin), strict=True))
        if block.op == "separable":
            own, theirs = (layer.get_parameter("weight") for layer in layers.pop(0))
            _copy_filters(own, theirs[read])
        for own_layer, their_layer in layers:
            old = their_layer.state_dict()
            for name, own in own_layer.state_dict().items():
                if own.ndim == 4:
                    _copy_filters(own, old[name][made][:, read])
                elif own.ndim == 1:
                    own[: len(made)] = old[name][made]

    classes = len(parent.linear.weight)
    columns = parent.linear.weight.view(classes, parent.tail.channels, -1, 1)
    if child.tail.channels < parent.tail.channels:
        columns = columns[:, kept[parent.genome.ends[0]]]
    _copy_filters(child.linear.weight.view(classes, child.tail.channels, -1, 1), columns)
    child.linear.bias.copy_(parent.linear.bias)
    child.stem.load_state_dict(parent.stem.state_dict())
    child.mean.copy_(parent.mean)
    child.std.copy_(parent.std)


@torch.no_grad()
def recalibrate(child: Network, parent: Network, images: Tensor) -> None:
    """Undo the shifts that pruning causes, which the first steps of a training would undo too.

    Batch norm takes its statistics from these images, and the logits their parent's means.
    """
    found, wanted = child.train()(images, momentum=1.0), parent.train()(images)
    child.linear.bias.add_((wanted - found).mean(0))


def _narrowed(
    parent: Network, child: Network, origins: Sequence[int | None], images: Tensor
) -> tuple[Network, dict[int, Tensor]]:
    """The parent, refitted to the channels that the child keeps, and those for each block."""
    kept = {at: torch.arange(shape.channels) for at, shape in parent.shape_at.items()}
    children = {origin: at for at, origin in enumerate(origins)} | {IMAGE: IMAGE}
    for group in channel_groups(parent.genome, parent.shape_at):
        widths = [child.shape_at[children[at]].channels for at in group if at in children]
        if widths and widths[0] < parent.shape_at[group[0]].channels:
            parent = deepcopy(parent)
            kept |= dict.fromkeys(group, narrow(parent, group, widths[0], images))
    return parent, kept


def _copy_filters(own: Tensor, theirs: Tensor) -> None:
    """Centre the old filters in the new ones. New taps and new input channels get zero weights."""
    margins = [(own.shape[side] - theirs.shape[side]) // 2 for side in (3, 3, 2, 2)]
    new_inputs = own.shape[1] - theirs.shape[1]
    own[: len(theirs)] = nn.functional.pad(theirs, [*margins, 0, new_inputs])
