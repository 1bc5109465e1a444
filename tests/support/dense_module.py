"""A dense network in plain PyTorch, against which the compiled kernel is tested."""

import torch
from torch.nn import functional

from phylon_trainers.dense.encoding import RANK_RANGE


def outputs(layout, weights, inputs):
    """`weights` is the flat tensor. The result is before any exponential or softmax."""
    genome, values = layout.genome, torch.from_numpy(inputs.values).double()
    part = {
        name: weights[layout.starts[name] :][: torch.Size(shape).numel()].reshape(shape)
        for name, shape in layout.shapes.items()
    }
    x = [values[:, layout.plain] * part["scales"]]
    table = torch.from_numpy(layout.basis).double() @ part["numbers"]
    for at, (column, median) in enumerate(zip(layout.embedded, layout.medians, strict=True)):
        own = table[:, at * genome.number_size :][:, : genome.number_size]
        place = (values[:, column] / RANK_RANGE + float(median)) * genome.bins
        nearness = (1 - (place[:, None] - torch.arange(genome.bins + 1)).abs()).clamp(min=0)
        x.append(nearness @ (own - own[int(float(median) * genome.bins + 0.5)]))
    x += [part[f"levels.{at}"][inputs.codes[:, at].astype(int)] for at in layout.coded]
    x = torch.cat(x, dim=1)
    for at, layer in enumerate(genome.layers):
        y = getattr(functional, layer.activation)(x @ part[f"weight.{at}"] + part[f"bias.{at}"])
        x = x + y if layer.has_skip else y
    return x @ part[f"weight.{len(genome.layers)}"] + part[f"bias.{len(genome.layers)}"]


def loss(layout, found, targets, shares):
    """The one whose gradient the kernel follows."""
    targets, shares = torch.from_numpy(targets).double(), torch.from_numpy(shares).double()
    if (output := layout.encoding.schema.output) == "softmax":
        each = -found.log_softmax(1) * targets
    elif output == "binary":
        each = functional.binary_cross_entropy_with_logits(found, targets, reduction="none")
    elif layout.genome.target == "log":
        each = found.exp() - targets * found
    else:
        each = (found - targets) ** 2 / 2
    return (each.sum(1) * shares).mean()
