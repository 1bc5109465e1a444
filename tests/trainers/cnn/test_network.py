"""The network against a plain version that pads everything, as the thesis writes it."""

from random import Random

import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional

from phylon.genomes.block_operators import BlockChoices, random_genome
from phylon.genomes.block_size import Shape, measure
from phylon_trainers.cnn.network import Network
from phylon_trainers.cnn.optimiser import AdamW

CHOICES = BlockChoices(depths=(2, 5, 8), min_genes=1, max_genes=10, chain_probability=0.3)
genomes = st.integers(0, 2**32).map(lambda seed: random_genome(CHOICES, Random(seed)))
images = st.builds(Shape, st.sampled_from([1, 3]), st.integers(1, 9), st.integers(1, 9))


def centred(tensors, dimensions):
    padded = []
    for tensor in tensors:
        for d in dimensions:
            size = list(tensor.shape)
            size[d] = max(each.shape[d] for each in tensors)
            zeros = tensor.new_zeros(size)
            zeros.narrow(d, (size[d] - tensor.shape[d]) // 2, tensor.shape[d]).copy_(tensor)
            tensor = zeros
        padded.append(tensor)
    return padded


def plain_forward(genome, network, pixels):
    outputs = {-1: ((pixels - network.mean) / network.std).permute(0, 3, 1, 2).contiguous()}
    for position, (block, layers) in enumerate(zip(genome.blocks, network.blocks, strict=True)):
        inputs = [outputs[source] for source in block.inputs]
        x = inputs[0]
        if block.op == "sum":
            x = sum(centred(inputs, (1, 2, 3)))
        elif block.op == "concat":
            x = torch.cat(centred(inputs, (2, 3)), dim=1)
        elif block.op.endswith("pool"):
            x = getattr(functional, f"{block.op}2d")(
                x, [2 if side > 1 else 1 for side in x.shape[2:]]
            )
        else:
            *first, last, _, norm = layers
            for depthwise in first:
                x = functional.conv2d(x, depthwise.weight, padding="same", groups=x.shape[1])
            x = functional.conv2d(x, last.weight, last.bias, padding="same").relu()
            x = functional.batch_norm(x, None, None, norm.weight, norm.bias, training=True)
        outputs[position] = x
    read = {source for block in genome.blocks for source in block.inputs}
    tail = sum(centred([x for at, x in outputs.items() if at not in read], (1, 2, 3)))
    return network.linear(tail.mean(dim=(2, 3)))


@settings(max_examples=60)
@given(genomes, images)
def test_outputs_and_gradients_equal_the_plain_versions(genome, image):
    network = Network(genome, image, classes=4)
    network.initialise(0, [128.0] * image.channels, [64.0] * image.channels)
    network.double().to(memory_format=torch.channels_last)
    shape = (6, image.height, image.width, image.channels)
    pixels = torch.randint(
        256, shape, dtype=torch.uint8, generator=torch.Generator().manual_seed(0)
    )

    results = []
    for logits in (network(pixels), plain_forward(genome, network, pixels)):
        gradients = torch.autograd.grad(logits.square().sum(), list(network.parameters()))
        results.append((logits, gradients))
    torch.testing.assert_close(*results, rtol=1e-6, atol=1e-6)


@given(genomes, images)
def test_the_genome_alone_gives_the_parameter_count(genome, image):
    built = sum(parameter.numel() for parameter in Network(genome, image, 7).parameters())
    assert measure(genome, image, 7).params == built


def test_the_optimiser_takes_the_steps_of_torchs_class():
    ours, theirs = (torch.nn.Parameter(torch.linspace(-1, 1, 9)) for _ in range(2))
    optimiser, plain = AdamW([ours], 0.1), torch.optim.AdamW([theirs], 0.05, weight_decay=0.1)
    for _ in range(5):
        optimiser.step(ours.sin().sum(), 0.05)
        plain.zero_grad()
        theirs.sin().sum().backward()
        plain.step()
    assert torch.equal(ours, theirs)
